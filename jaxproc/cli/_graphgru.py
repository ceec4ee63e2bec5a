"""`jaxproc graphgru fit` and `jaxproc graphgru predict`."""

import argparse
from typing import Any

import numpy as np

from jaxproc._core.checks import require
from jaxproc._core.labels import is_missing
from jaxproc.cli._output import Folder, deliver, report, say
from jaxproc.graphgru import Forecaster
from jaxproc.graphgru._series import TIME_NAMES, read_series
from jaxproc.graphgru._stations import LATITUDE, LONGITUDE, read_coords, read_graph
from jaxproc.tables import Table, read_table

_FORECAST = "forecast.csv"

Frame = dict[str, np.ndarray]


def fit(options: argparse.Namespace) -> None:
    require(0 <= options.holdout < 1, options.holdout, "--holdout", "must be from 0 and below 1")
    table, frame, keys = _read_series(options.file, options)
    with table.naming_lines():
        series = read_series(frame, **keys)
    given = {"covariates": _read_covariates(options), **keys}
    links = {"coords": _read_stations(options, series), "graph": _read_edges(options, series)}
    folder = Folder(options, _FORECAST, "backtest.csv", "strongest_edges.csv") if options.out else None
    settings = {
        name: getattr(options, name) for name in ("window", "horizon", "loss", "quantiles", "hidden_size", "max_steps")
    }
    model = Forecaster(**settings, edges=options.graph, random_state=options.seed)

    n_steps, n_stations = series.values.shape[:2]
    n_held_out = options.holdout and max(round(options.holdout * n_steps), options.horizon)
    early = _before(frame, keys["time"], series, n_steps - int(n_held_out))
    say(f"Fitting {n_steps - n_held_out:,.0f} of {n_steps:,} steps at {n_stations:,} stations")
    try:
        _fit(model, folder, early, **links, **given)
    except ValueError as error:
        if n_held_out and "validation" in str(error):
            error.add_note(f"the last {n_held_out:,} steps are held out, unless you give --holdout 0")
        raise
    backtest = model.backtest(frame)
    text = f"Forecaster for {n_stations:,} stations, with edges: {model.edges_}\n{backtest}"
    facts = {"n_steps": n_steps, "n_stations": n_stations, "edges": model.edges_, "training_steps": model.n_steps_}
    report(options, text, facts | {"backtest": vars(backtest)})
    if folder is None:
        return
    from jaxproc import plots

    folder.text("summary.txt", text)
    folder.table("backtest.csv", backtest.table())
    folder.plot(plots.learning_curve, model)
    folder.plot(plots.error_by_lead, backtest, "mae" if options.loss == "absolute" else "rmse")
    if n_held_out:
        say(f"Going on with all {n_steps:,} steps")
        _fit(model.set_params(warm_start=True, max_steps=-(-model.n_steps_ // 4)), folder, frame, **given)
    folder.model(model.set_params(warm_start=False, max_steps=options.max_steps))
    folder.table("strongest_edges.csv", model.strongest_edges()._asdict())
    if model.coords_ is not None and model.edges_ != "none":
        folder.plot(plots.edges, model)
    folder.table(_FORECAST, _forecast(model))
    folder.plot(plots.forecast, model)
    folder.close()


def predict(options: argparse.Namespace) -> None:
    model = Forecaster.load(options.model)
    layout = model._record.series.layout
    table, frame, _ = _read_series(options.file, options, layout)
    covariates, folder = _read_covariates(options), Folder(options, _FORECAST) if options.out else None
    with table.naming_lines():
        deliver(options, folder, _FORECAST, _forecast(model, frame, covariates))
    if folder:
        from jaxproc import plots

        folder.plot(plots.forecast, model, frame, covariates)
        folder.close()


def _fit(model: Forecaster, folder: Folder | None, series: Frame, **arguments: Any) -> None:
    if model.fit(series, **arguments).interrupted_:
        if folder:
            folder.model(model)
            folder.close()
        raise KeyboardInterrupt


def _before(frame: Frame, time: str | None, series: Any, n_steps: int) -> Frame:
    rows = (
        slice(max(n_steps, 2)) if time is None else series.timeline.rows(frame[time]) < series.first + max(n_steps, 2)
    )
    return {name: values[rows] for name, values in frame.items()}


def _forecast(model: Forecaster, history: Any = None, covariates: Any = None) -> dict[str, Any]:
    """A long table, with a row for each step, station and variable."""
    outlook = model.outlook(history, covariates)
    lead, node, variable = np.indices(outlook.point.shape).reshape(3, -1)
    columns = {"time": outlook.times[lead], "lead": lead + 1, "station": model.stations_[node]}
    columns |= {"variable": model.variables_[variable]} if len(model.variables_) > 1 else {}
    values = {"forecast": outlook.point} | {f"quantile_{level:g}": own for level, own in outlook.quantiles.items()}
    return columns | {name: own.ravel() for name, own in values.items()}


def _read_series(
    path: str, options: argparse.Namespace, fitted: Any = None, chosen: bool = True
) -> tuple[Table, Frame, dict[str, Any]]:
    """The table, its columns as values, and the names of its time and station columns."""
    time, station, ignore = (options.time, options.station, options.ignore) if chosen else (None, None, [])
    names = [name for name in (time, station, *ignore) if name]
    table = read_table(path, names, options.decimal, options.date_order, rest=True)
    names = [name for name in table.columns if name not in ignore]
    recalled = [options.time, options.station] if fitted is None else [fitted.time, fitted.station]
    time, station = (
        own or (name if name in names else None) for own, name in zip((time, station), recalled, strict=True)
    )
    worded = [name for name in names if table.is_mostly_text(name)]
    time = time or _find_time(table, names, worded)
    station = station or next((name for name in worded if name != time), None)
    readings = [name for name in names if name not in (time, station)]
    if not readings:
        raise ValueError(f"{path} has no column of readings")
    with table.naming_lines(path):
        frame = {} if time is None else {time: table.times(time, unix=True)}
        if station is not None:
            frame[station] = np.where(table.text(station) == "", np.array(None), table.text(station))
        frame |= dict(zip(readings, table.matrix(readings).T, strict=True))
        if (
            station is not None
            and time is not None
            and len(set(frame[time])) == len(table)
            and len(set(frame[station])) > 1
        ):
            require(
                is_missing(frame[station]),
                frame[station],
                station,
                "is not a number; leave the column out with --ignore",
            )
    return table, frame, {"time": time, "station": station}


def _find_time(table: Table, names: list[str], worded: list[str]) -> str | None:
    """The column with dates or a time's name, or else a first one that counts evenly, as years do."""
    dated = [name for name in dict.fromkeys([*worded, names[0]]) if table.kind(name) == "dates"]
    found = dated or [name for name in names if name.lower() in TIME_NAMES]
    if found or not table.is_numeric(names[0]):
        return next(iter(found), None)
    with table.naming_lines():
        gaps = np.diff(np.unique(table.numbers(names[0])))
    return (
        names[0] if len(gaps) > 10 and np.isclose(gaps, gaps[0]).mean() > 0.9 and _is_ordered(table, names[0]) else None
    )


def _is_ordered(table: Table, name: str) -> bool:
    signs = np.sign(np.diff(table.numbers(name)))
    return bool(abs(signs.sum()) > 0.8 * np.abs(signs).sum())


def _read_covariates(options: argparse.Namespace) -> Frame | None:
    if not options.covariates:
        return None
    table, frame, keys = _read_series(options.covariates, options, chosen=False)
    with table.naming_lines(options.covariates):
        read_series(frame, **keys)
    return frame


def _read_stations(options: argparse.Namespace, series: Any) -> Frame | None:
    if not options.stations:
        return None
    table = read_table(options.stations, (), options.decimal)
    names = [name for name in table.columns if name.lower() in LATITUDE + LONGITUDE]
    with table.naming_lines(options.stations):
        frame = table.columns | (dict(zip(names, table.matrix(names).T, strict=True)) if names else {})
        read_coords(frame, series)
    return frame


def _read_edges(options: argparse.Namespace, series: Any) -> Frame | None:
    if not options.edges:
        return None
    table = read_table(options.edges, ["source", "target"], options.decimal, rest=True)
    with table.naming_lines(options.edges):
        frame = table.columns | {name: table.numbers(name) for name in table.columns if name.lower() == "weight"}
        read_graph(frame, series)
    return frame
