"""`jaxproc hawkes fit`."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from jaxproc import RowError
from jaxproc.cli._output import Folder, report, say
from jaxproc.hawkes import FreeForm, HawkesProcess, PerPair, PowerLaw, SpaceTimeParams
from jaxproc.tables import Table, aligned, read_table
lazy from jaxproc import plots

_ROLES = "time", "type", "marks", "text", "coords", "magnitude", "size", "sequence", "count"
_FORECAST = (
    "\n\nIn the next {horizon:g} {unit}s: {mean:,.1f} events, and with a chance of 90%, from {lower:,} to {upper:,}."
)
_LINKS_TO_WRITE = 1000
_TABLES = "links.csv", "parents.csv", "influence.csv"


def fit(options: argparse.Namespace) -> None:
    roles = {role: getattr(options, role) for role in _ROLES}
    names = [name for value in roles.values() if value for name in ([value] if isinstance(value, str) else value)]
    names = list(dict.fromkeys([*options.keep, *names]))
    _check_options(options)
    table, region = read_table(options.file, names, options.decimal, options.date_order), _region(options)
    folder = Folder(options, *_TABLES, *["forecast.csv"] * bool(options.forecast)) if options.out else None
    unix = options.time_unit is not None or options.zone is not None or options.schedule in ("day", "week")
    model = HawkesProcess(_decay(options), trend=options.trend, l1=options.l1)
    model.set_params(schedule=None if options.schedule == "none" else options.schedule)
    model.set_params(
        taper=not options.no_taper, background_map=not options.uniform, edge_correction=not options.whole_plane
    )
    with table.naming_lines():
        frame = _frame(table, options, unix)
        window: dict[str, Any] = {edge: _window_edge(table, options, edge, unix) for edge in ("start", "end", "since")}
        zone = options.zone or table.zone(options.time)
    clock = _clock_tables(options, frame[options.time].dtype.kind == "M", zone)
    with table.naming_lines():
        model.fit(
            frame,
            **roles,
            **window,
            **clock,
            region=region,
            time_unit=options.time_unit,
            resolution=options.resolution,
            zone=zone,
        )

    rows = np.repeat(np.arange(len(table)), frame[options.count].astype(int) if options.count else 1)
    cells = {name: (frame[name] if name == options.time else table.text(name))[rows] for name in names}
    links = _links(model, options.links or _LINKS_TO_WRITE, cells, rows + 1) if options.links or folder else {}
    facts, summary = _facts(model), "" if options.json and not folder else model.summary()
    if options.links:
        facts["links"] = [dict(zip(links, row, strict=True)) for row in zip(*links.values(), strict=True)]
    if options.forecast:
        future = model.forecast(options.forecast, random_state=0)
        facts["forecast"] = {name: getattr(future.total(), name)[0] for name in ("mean", "lower", "upper")}
        summary += _FORECAST.format(horizon=options.forecast, unit=model.time_unit_ or "time unit", **facts["forecast"])
    report(options, summary + (f"\n\n{_listed(links, table, names)}" if options.links else ""), facts)
    if folder:
        folder.model(model)
        folder.text("summary.txt", summary)
        for name, columns in zip(_TABLES, (links, _parents(model, cells, rows + 1), _influence(model)), strict=True):
            folder.table(name, columns)
        _plot(folder, model, next((cells[name] for name in options.text + options.marks), None))
        if options.forecast and options.coords:
            _forecast_map(folder, model, options)
        elif options.forecast:
            counts = {name: getattr(future, name)[0] for name in ("mean", "lower", "upper")}
            folder.table("forecast.csv", {"type": model.types_, **counts})
        folder.close()


def _decay(options: argparse.Namespace) -> Any:
    kernels = {"power_law": PowerLaw(), "per_pair": PerPair(), "free_form": FreeForm(options.support, options.bins)}
    return next((kernel for name, kernel in kernels.items() if getattr(options, name)), options.decay)


def _check_options(options: argparse.Namespace) -> None:
    """Before the fit, which may be long."""
    needs = {"region": ["coords"], "min_magnitude": ["magnitude", "coords", "forecast", "out"]}
    needs |= {"support": ["free_form"], "bins": ["free_form"]}
    for name, others in needs.items():
        for other in others:
            if getattr(options, name) is not None and not getattr(options, other):
                raise ValueError(f"--{name.replace('_', '-')} needs --{other.replace('_', '-')}")
    if options.forecast and options.sequence:
        raise ValueError("--forecast goes on from one sequence, so it cannot be used with --sequence")


def _region(options: argparse.Namespace) -> dict[str, np.ndarray] | None:
    if options.region is None:
        return None
    corners = read_table(options.region, options.coords, options.decimal)
    with corners.naming_lines(options.region):
        columns = {name: corners.numbers(name) for name in options.coords}
        for row in np.flatnonzero(np.isnan(sum(columns.values())))[:1]:
            raise RowError("a coordinate", int(row), "is missing")
    return columns


def _clock_tables(options: argparse.Namespace, dated: bool, zone: str | None) -> dict[str, Any]:
    """Their dates are on the events' own clock."""
    tables = {}
    for role, columns_of in ("covariates", _covariate_columns), ("observed", _observed_columns):
        if (path := getattr(options, role)) is None:
            continue
        table = read_table(path, (), options.decimal, options.date_order)
        times, others = columns_of(table, options)
        with table.naming_lines(path):
            columns = {new: table.column(name, "dates" if dated else "numbers", zone) for name, new in times.items()}
            for name, values in zip(times, columns.values(), strict=True):
                if dated and values.dtype.kind != "M":
                    raise ValueError(f"{name!r} in {path} holds numbers, but the events' times are dates")
                for row in np.flatnonzero(np.isnan(values))[:1]:
                    raise RowError(name, int(row), "is missing")
            tables[role] = columns | {name: table.numbers(name) for name in others}
    return tables


def _covariate_columns(table: Table, options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """The column of times, with its name for the model; and those of numbers."""
    names = list(table.columns)
    time = next((name for name in names if name.lower() == options.time.lower()), None)
    time = time or next((name for name in names if table.kind(name) == "dates"), names[0])
    text = [name for name in names if name != time and table.is_mostly_text(name) and not table.is_boolean(name)]
    if text:
        say(f"Left out of the covariates, as text: {', '.join(text)}")
    return {time: options.time}, [name for name in names if name not in (time, *text)]


def _observed_columns(table: Table, options: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    if len(table.columns) < 2:
        raise ValueError(f"{options.observed} must have two columns, from and to")
    return dict(zip(table.columns, ("from", "to"), strict=False)), []


def _forecast_map(folder: Folder, model: HawkesProcess, options: argparse.Namespace) -> None:
    future = model.forecast_map(
        options.forecast, grid=options.grid, min_magnitude=options.min_magnitude, random_state=0
    )
    x, y = np.indices(future.mean.shape).reshape(2, -1)
    first, second = ("longitude", "latitude") if future.degrees else options.coords
    cells = {f"{first}_from": future.x[x], f"{first}_to": future.x[x + 1]}
    cells |= {f"{second}_from": future.y[y], f"{second}_to": future.y[y + 1]}
    counts = {name: getattr(future, name).ravel() for name in ("mean", "lower", "upper", "probability")}
    folder.table("forecast.csv", cells | counts)
    folder.plot(plots.forecast_map, future)


def _frame(table: Table, options: argparse.Namespace, unix: bool) -> dict[str, np.ndarray]:
    frame = {name: table.labels(name) for name in options.text}
    for name in options.marks:
        frame[name] = table.numbers(name) if table.is_numeric(name) else table.labels(name)
    for name in filter(None, [options.type, options.sequence]):
        frame[name] = np.where(table.text(name) == "", "(blank)", table.text(name))
    for name in filter(None, [*options.coords, options.magnitude, options.size, options.count]):
        frame[name] = table.numbers(name)
    return frame | {options.time: table.times(options.time, unix)}


def _window_edge(table: Table, options: argparse.Namespace, edge: str, unix: bool) -> np.generic | None:
    """Read as one more cell of the time column, which settles its order of day and month."""
    text, cells = getattr(options, edge), table.text(options.time)
    if text is None:
        return None
    try:
        return replace(table, columns={edge: np.append(cells, text)}).times(edge, unix)[-1]
    except RowError:
        raise ValueError(f"--{edge} {text} is not written like the times, such as {cells[0]}") from None


def _facts(model: HawkesProcess) -> dict[str, Any]:
    names = "n_events", "types", "time_unit", "baseline", "adjacency", "decay", "log_likelihood", "aic", "converged"
    facts = {name: getattr(model, name + "_") for name in (*names, "decay_at_bound", "spectral_radius")}
    if isinstance(model.params_, SpaceTimeParams):
        facts |= {
            name: getattr(model, name + "_")
            for name in (*SpaceTimeParams._fields[3:], "distance_unit", "magnitude_law")
        }
    clock = "resolution", "closed_hours", "coefficients", "coefficient_errors"
    facts |= {name: getattr(model, name + "_") for name in clock} | {"cycles": list(model.cycles_)}
    return facts | {"key_figures": model.key_figures(), "standard_errors": model.standard_errors_}


def _links(model: HawkesProcess, top: int, cells: dict[str, np.ndarray], numbers: np.ndarray) -> dict[str, np.ndarray]:
    child, parent, probability = model.links(top=top)
    columns = {"probability": probability, "parent_row": numbers[parent], "child_row": numbers[child]}
    for end, rows in ("parent", parent), ("child", child):
        columns |= {f"{end}_{'input_' * (name == 'row')}{name}": values[rows] for name, values in cells.items()}
    return columns


def _listed(links: dict[str, np.ndarray], table: Table, names: list[str]) -> str:
    """Each link as two lines, the parent's and then the child's."""
    rows = [["probability", "row", *names]]
    for probability, *ends in zip(links["probability"], links["parent_row"], links["child_row"], strict=True):
        for label, row in zip((f"{probability:.4f}", "  sets off"), ends, strict=True):
            rows.append([label, str(row), *(" ".join(table.text(name)[row - 1].split())[:50] for name in names)])
    return "\n".join(aligned(rows, left=len(rows[0])))


def _parents(model: HawkesProcess, cells: dict[str, np.ndarray], numbers: np.ndarray) -> dict[str, np.ndarray]:
    child, parent, probability = (column[:, 0] for column in model.parents())
    columns = {
        "row": numbers[child],
        "background_probability": model.background_probabilities(),
        "parent_row": np.where(parent < 0, np.array(None), numbers[parent]),
        "parent_probability": probability,
        "group": numbers[model.groups()],
    }
    return columns | {f"input_{name}" if name in columns else name: values for name, values in cells.items()}


def _influence(model: HawkesProcess) -> dict[str, np.ndarray]:
    children = model.branching_matrix_
    target, source = np.unravel_index(np.argsort(-children, None, "stable"), children.shape)
    adjacency, errors = model.adjacency_, model.standard_errors_.adjacency
    if adjacency.ndim == 3:  # the bins of a free form
        adjacency, errors = adjacency.sum(0), model.standard_error(lambda params: params.adjacency.sum(0))
    matrices = {"children": children, "adjacency": adjacency, "standard_error": errors}
    ends = {"source": model.types_[source], "target": model.types_[target]}
    return ends | {name: matrix[target, source] for name, matrix in matrices.items()}


def _plot(folder: Folder, model: HawkesProcess, names: np.ndarray | None) -> None:
    for plot in plots.influence, plots.intensity, plots.residual_qq, plots.triggering_kernel:
        folder.plot(plot, model)
    folder.plot(plots.linked_events, model, names=names)
    if model.region_ is not None:
        folder.plot(plots.background_map, model)
        folder.plot(plots.link_map, model)
