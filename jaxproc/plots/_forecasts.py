"""Plots of a `Forecaster`."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxproc._core.types import ArrayLike, Frame, Label
from jaxproc.plots._axes import axes, label_times, shown
lazy from jaxproc.graphgru import Backtest, Forecaster

type _Rows = ArrayLike | Frame | None


def forecast(
    model: Forecaster,
    history: _Rows = None,
    covariates: _Rows = None,
    *,
    station: Label = None,
    variable: Label = None,
    ax: Axes | None = None,
) -> Axes:
    """One station's window, its forecast, and its outermost band.

    Args:
        model: A fitted forecaster.
        history, covariates: As in `Forecaster.predict`.
        station: Its name. By default, the first with the most readings in the window.
        variable: Its name, where there are several. By default, the first.
        ax: The axes to draw on. By default, new pyplot axes.

    Returns:
        The axes.
    """
    outlook = model.outlook(history, covariates)
    column = 0 if variable is None else _place(variable, model.variables_, "variable")
    readings = outlook.readings[..., column]
    node = np.isfinite(readings).sum(0).argmax() if station is None else _place(station, model.stations_, "station")
    ax = axes(ax, title=f"Forecast for {shown(model.stations_[node])}")
    if len(model.variables_) > 1:
        ax.set_ylabel(shown(model.variables_[column]))
    ax.plot(outlook.past_times, readings[:, node], ".-", color="0.25", linewidth=1, label="readings")
    (line,) = ax.plot(outlook.times, outlook.point[:, node, column], ".-", label="forecast")
    if len(outlook.quantiles) > 1:
        low, *_, high = outlook.quantiles
        lower, upper = (outlook.quantiles[level][:, node, column] for level in (low, high))
        ax.fill_between(outlook.times, lower, upper, color=line.get_color(), alpha=0.2, label=f"{high - low:.0%} band")
    ax.margins(x=0.01)
    label_times(ax, outlook.times)
    ax.legend()
    return ax


def error_by_lead(backtest: Backtest, measure: str = "rmse", *, variable: Label = None, ax: Axes | None = None) -> Axes:
    """The network's error beside the baselines', lead by lead.

    Args:
        backtest: From `Forecaster.backtest`.
        measure: "rmse", "mae", "pinball" or "coverage".
        variable: Its name, where there are several. By default, the first.
        ax: The axes to draw on. By default, new pyplot axes.

    Returns:
        The axes.
    """
    _place(measure, list(backtest.by_lead), "measure")
    column = 0 if variable is None else _place(variable, backtest.variables, "variable")
    title = "Error by lead" + ("" if backtest.held_out else ", on the validation rows")
    label = measure.upper() if measure in ("rmse", "mae") else measure
    ax = axes(ax, title=title, xlabel="lead, in steps", ylabel=label)
    for name, errors in backtest.by_lead[measure].items():
        style = {"marker": "o", "markersize": 4, "zorder": 3} if name == "network" else {"linestyle": "--"}
        ax.plot(np.arange(1, len(errors) + 1), errors.reshape(len(errors), -1)[:, column], label=name)[0].set(**style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def edges(
    model: Forecaster, history: _Rows = None, covariates: _Rows = None, *, top: int = 1, ax: Axes | None = None
) -> Axes:
    """A map of the stations, with an arrow for each of their strongest edges.

    Args:
        model: A forecaster that was fitted with `coords`.
        history, covariates: As in `Forecaster.edge_weights`.
        top: The arrows into each station.
        ax: The axes to draw on. By default, new pyplot axes.

    Returns:
        The axes.
    """
    source, target, weight = model.strongest_edges(top, history, covariates)
    if model.coords_ is None:
        raise ValueError("a map needs the stations' coordinates; give them to fit")
    latitude, longitude = model.coords_.T
    longitude = min(longitude, longitude % 360, key=np.ptp)  # whichever does not cut the network in two
    ax = axes(ax, title="Strongest edges", xlabel="longitude", ylabel="latitude")
    places = {name: place for place, name in enumerate(model.stations_)}
    points = np.c_[longitude, latitude]
    tails, heads = (points[[places[name] for name in names]] for names in (source, target))
    ax.plot(*points.T, ".", color="0.3", markersize=np.clip(60 / len(points) ** 0.5, 1.5, 6))
    if len(weight):
        shades = 0.2 + 0.7 * np.abs(weight) / np.abs(weight).max()
        width = np.clip(0.04 / len(points) ** 0.5, 0.0012, 0.004)
        arrows = *tails.T, *(heads - tails).T
        ax.quiver(*arrows, angles="xy", scale_units="xy", scale=1, color="C0", alpha=shades, width=width, headwidth=5)
    ax.set_aspect(1 / max(np.cos(np.radians(latitude.mean())), 0.1), "datalim")
    return ax


def _place(name: Label, names: Iterable[Label], what: str) -> int:
    known = list(map(str, names))
    if str(name) not in known:
        raise ValueError(f"there is no {what} {name!r}; choose one such as {', '.join(known[:10])}")
    return known.index(str(name))
