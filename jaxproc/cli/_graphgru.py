"""`jaxproc graphgru fit` and `jaxproc graphgru predict`."""

import argparse
from typing import Any

import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc.cli._output import Folder, deliver, report, say
from jaxproc.cli._series_files import Frame, edges_file, series_file, stations_file
from jaxproc.graphgru import Forecaster
from jaxproc.graphgru._record import Record

_FORECAST = "forecast.csv"


def fit(options: argparse.Namespace) -> None:
    require(0 <= options.holdout < 1, options.holdout, "--holdout", "must be from 0 and below 1")
    frame, keys, series = series_file(options.file, options)
    given = {"covariates": options.covariates and series_file(options.covariates, options, chosen=False)[0], **keys}
    if options.covariates and options.out:
        Record.read(frame, **given).require_covariates(series.end, series.end + options.horizon)
    links = {
        "coords": options.stations and stations_file(options, series),
        "graph": options.edges and edges_file(options, series),
    }
    folder = Folder(options, _FORECAST, "backtest.csv", "strongest_edges.csv") if options.out else None
    settings = {
        name: getattr(options, name) for name in ("window", "horizon", "loss", "quantiles", "hidden_size", "max_steps")
    }
    model = Forecaster(**settings, edges=options.graph, random_state=options.seed)

    n_steps, n_stations = series.values.shape[:2]
    n_held_out = options.holdout and max(round(options.holdout * n_steps), options.horizon)
    early = _before(frame, keys["time"], series, max(n_steps - int(n_held_out), 2))
    roles = [f"{role}s from {name!r}" for role, name in keys.items() if name is not None]
    say(f"Reading {' and '.join(roles) or 'each row as a step'}")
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
    fitted, known = model._record
    frame = series_file(options.file, options, fitted)[0]
    covariates = options.covariates and series_file(options.covariates, options, known, chosen=False)[0]
    folder = Folder(options, _FORECAST) if options.out else None
    deliver(options, folder, _FORECAST, _forecast(model, frame, covariates))
    if folder:
        from jaxproc import plots

        folder.plot(plots.forecast, model, frame, covariates)
        folder.close()


def _fit(model: Forecaster, folder: Folder | None, series: Frame, **arguments: Any) -> None:
    if model.fit(series, **arguments).interrupted_:
        if folder:
            folder.model(model, "interrupted.npz")
            folder.close()
        raise KeyboardInterrupt


def _before(frame: Frame, time: str | None, series: Any, n_steps: int) -> Frame:
    rows = slice(n_steps) if time is None else series.timeline.rows(frame[time]) < series.first + n_steps
    return {name: values[rows] for name, values in frame.items()}


def _forecast(model: Forecaster, history: Any = None, covariates: Any = None) -> dict[str, Any]:
    """A long table, with a row for each step, station and variable."""
    outlook = model.outlook(history, covariates)
    lead, node, variable = np.indices(outlook.point.shape).reshape(3, -1)
    columns = {"time": outlook.times[lead], "lead": lead + 1, "station": model.stations_[node]}
    columns |= {"variable": model.variables_[variable]} if len(model.variables_) > 1 else {}
    values = {"forecast": outlook.point} | {f"quantile_{level:g}": own for level, own in outlook.quantiles.items()}
    return columns | {name: own.ravel() for name, own in values.items()}
