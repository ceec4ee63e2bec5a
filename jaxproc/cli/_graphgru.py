"""`jaxproc graphgru fit` and `jaxproc graphgru predict`."""

import argparse
from functools import partial

import numpy as np

from jaxproc.cli._output import Folder, deliver, report, say
from jaxproc.graphgru import Forecaster, Series, as_covariates
from jaxproc.tables import held_out_steps, read_edges, read_series, read_stations
lazy from jaxproc import plots

type Columns = dict[str, np.ndarray]

_FORECAST = "forecast.csv"
_SETTINGS = "window", "horizon", "loss", "quantiles", "hidden_size", "max_steps"


def fit(options: argparse.Namespace) -> None:
    frame, series, covariates = _read(options)
    if covariates and options.out:
        as_covariates(covariates, series, options.horizon)
    coords = options.stations and read_stations(options.stations, series, options.decimal)
    graph = options.edges and read_edges(options.edges, series, options.decimal)
    folder = Folder(options, _FORECAST, "backtest.csv", "strongest_edges.csv") if options.out else None
    settings = {name: getattr(options, name) for name in _SETTINGS}
    model = Forecaster(**settings, edges=options.edge_kind, random_state=options.seed)
    keys = {"time": series.layout.time, "station": series.layout.station}

    def train(rows: Columns, coords: Columns | None = None, graph: Columns | None = None) -> None:
        if model.fit(rows, coords, graph, covariates=covariates, **keys).interrupted_:
            if folder:
                folder.model(model, "interrupted.npz")
                folder.close()
            raise KeyboardInterrupt

    n_steps, n_stations = series.values.shape[:2]
    n_held_out = held_out_steps(n_steps, options.holdout, options.horizon)
    roles = [f"{role}s from {name!r}" for role, name in keys.items() if name is not None]
    say(f"Reading {' and '.join(roles) or 'each row as a step'}")
    say(f"Fitting {n_steps - n_held_out:,} of {n_steps:,} steps at {n_stations:,} stations")
    try:
        train(_first_steps(frame, series, max(n_steps - n_held_out, 2)), coords, graph)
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
    folder.text("summary.txt", text)
    folder.table("backtest.csv", backtest.table())
    folder.plot(plots.learning_curve, model)
    folder.plot(plots.error_by_lead, backtest, "mae" if options.loss == "absolute" else "rmse")
    if n_held_out:
        say(f"Going on with all {n_steps:,} steps")
        model.set_params(warm_start=True, max_steps=-(-model.n_steps_ // 4))
        train(frame)
    folder.model(model.set_params(warm_start=False, max_steps=options.max_steps))
    folder.table("strongest_edges.csv", model.strongest_edges()._asdict())
    if model.coords_ is not None and model.edges_ != "none":
        folder.plot(plots.edges, model)
    folder.table(_FORECAST, _forecast(model))
    folder.plot(plots.forecast, model)
    folder.close()


def predict(options: argparse.Namespace) -> None:
    model = Forecaster.load(options.model)
    frame, _, covariates = _read(options, model.series_, model.covariates_)
    folder = Folder(options, _FORECAST) if options.out else None
    deliver(options, folder, _FORECAST, _forecast(model, frame, covariates))
    if folder:
        folder.plot(plots.forecast, model, frame, covariates)
        folder.close()


def _read(
    options: argparse.Namespace, fitted: Series | None = None, known: Series | None = None
) -> tuple[Columns, Series, Columns | None]:
    """The readings, their series, and the covariates. A saved model lends those that it was fitted to."""
    read = partial(read_series, decimal=options.decimal, date_order=options.date_order)
    frame, series = read(options.file, options.time, options.station, options.ignore, like=fitted)
    return frame, series, options.covariates and read(options.covariates, like=known)[0]


def _first_steps(frame: Columns, series: Series, n_steps: int) -> Columns:
    time = series.layout.time
    rows = slice(n_steps) if time is None else series.timeline.rows(frame[str(time)]) < series.first + n_steps
    return {name: values[rows] for name, values in frame.items()}


def _forecast(model: Forecaster, history: Columns | None = None, covariates: Columns | None = None) -> Columns:
    """A long table, with a row for each step, station and variable."""
    outlook = model.outlook(history, covariates)
    lead, node, variable = np.indices(outlook.point.shape).reshape(3, -1)
    columns = {"time": outlook.times[lead], "lead": lead + 1, "station": model.stations_[node]}
    columns |= {"variable": model.variables_[variable]} if len(model.variables_) > 1 else {}
    columns["forecast"] = outlook.point.ravel()
    return columns | {f"quantile_{level:g}": values.ravel() for level, values in outlook.quantiles.items()}
