"""`jaxproc hawkes fit`."""

import argparse
import json
from dataclasses import replace
from typing import Any

import numpy as np

from jaxproc._core.checks import RowError, require_count
from jaxproc.hawkes import HawkesProcess
from jaxproc.tables import Table, read_table


def run(options: argparse.Namespace) -> None:
    require_count(options.links, "--links", 0)
    roles = {role: getattr(options, role) for role in ("time", "type", "marks", "text", "coords", "size", "sequence")}
    names = [name for value in roles.values() if value for name in ([value] if isinstance(value, str) else value)]
    table = read_table(options.file, list(dict.fromkeys(names)), options.decimal, options.date_order)
    unix = options.time_unit is not None or options.schedule is not None
    model = HawkesProcess(options.decay, schedule=options.schedule)
    with table.naming_lines():
        frame = _frame(table, options, unix)
        start, end = (_window_edge(table, options, edge, unix) for edge in ("start", "end"))
        model.fit(frame, **roles, start=start, end=end, time_unit=options.time_unit)
    links = [
        {"child_row": int(child) + 1, "parent_row": int(parent) + 1, "probability": float(probability)}
        for child, parent, probability in (zip(*model.links(top=options.links), strict=True) if options.links else [])
    ]
    if options.json:
        print(json.dumps(_report(model) | ({"links": links} if options.links else {}), allow_nan=False))
        return
    print(model.summary())
    if links:
        print("\nprobability  parent row  child row")
        print("\n".join("{probability:11.4f}  {parent_row:10}  {child_row:9}".format(**link) for link in links))


def _frame(table: Table, options: argparse.Namespace, unix: bool) -> dict[str, np.ndarray]:
    frame = {name: table.labels(name) for name in options.text}
    for name in options.marks:
        frame[name] = table.numbers(name) if table.is_numeric(name) else table.labels(name)
    for name in filter(None, [options.type, options.sequence]):
        frame[name] = np.where(table.text(name) == "", "(blank)", table.text(name))
    for name in filter(None, [*options.coords, options.size]):
        frame[name] = table.numbers(name)
    return frame | {options.time: table.times(options.time, unix)}


def _window_edge(table: Table, options: argparse.Namespace, edge: str, unix: bool) -> Any:
    """Read as one more cell of the time column, which settles its order of day and month."""
    text = getattr(options, edge)
    if text is None:
        return None
    try:
        return replace(table, columns={edge: np.append(table.text(options.time), text)}).times(edge, unix)[-1]
    except RowError:
        raise ValueError(
            f"--{edge} {text} is not written like the times, such as {table.text(options.time)[0]}"
        ) from None


def _report(model: HawkesProcess) -> dict[str, Any]:
    def plain(values: Any) -> Any:
        return np.where(np.isfinite(values), values, np.array(None)).tolist()

    return {
        "n_events": model.n_events_,
        "types": model.types_.tolist(),
        "time_unit": model.time_unit_,
        "baseline": plain(model.baseline_),
        "adjacency": plain(model.adjacency_),
        "decay": plain(model.decay_),
        "log_likelihood": model.log_likelihood_,
        "aic": model.aic_,
        "converged": model.converged_,
        "decay_at_bound": model.decay_at_bound_,
        "spectral_radius": model.spectral_radius_,
        "standard_errors": {name: plain(errors) for name, errors in model.standard_errors_._asdict().items()},
    }
