"""Plots of a `Forecaster`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxproc.plots._axes import axes, label_times, shown

if TYPE_CHECKING:
    from jaxproc.graphgru import Backtest, Forecaster


def forecast(
    model: "Forecaster",
    history: Any = None,
    covariates: Any = None,
    *,
    station: Any = None,
    variable: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """One station's window, its forecast, and its outermost band. By default, the first with the most readings."""
    outlook = model.outlook(history, covariates)
    kind = 0 if variable is None else _place(variable, model.variables_, "variable")
    readings = outlook.readings[..., kind]
    node = np.isfinite(readings).sum(0).argmax() if station is None else _place(station, model.stations_, "station")
    ax = axes(ax, title=f"Forecast for {shown(model.stations_[node])}")
    if len(model.variables_) > 1:
        ax.set_ylabel(shown(model.variables_[kind]))
    ax.plot(outlook.past_times, readings[:, node], ".-", color="0.25", linewidth=1, label="readings")
    (line,) = ax.plot(outlook.times, outlook.point[:, node, kind], ".-", label="forecast")
    if len(outlook.quantiles) > 1:
        low, *_, high = outlook.quantiles
        lower, upper = (outlook.quantiles[level][:, node, kind] for level in (low, high))
        ax.fill_between(outlook.times, lower, upper, color=line.get_color(), alpha=0.2, label=f"{high - low:.0%} band")
    ax.margins(x=0.01)
    label_times(ax, outlook.times)
    ax.legend()
    return ax


def error_by_lead(backtest: "Backtest", measure: str = "rmse", *, variable: Any = None, ax: Axes | None = None) -> Axes:
    """The network's error beside the baselines', for "rmse", "mae", "pinball" or "coverage"."""
    _place(measure, list(backtest.by_lead), "measure")
    kind = 0 if variable is None else _place(variable, backtest.variables, "variable")
    title = "Error by lead" + ("" if backtest.held_out else ", on the validation rows")
    ax = axes(
        ax, title=title, xlabel="lead, in steps", ylabel=measure.upper() if measure in ("rmse", "mae") else measure
    )
    for name, errors in backtest.by_lead[measure].items():
        style: dict[str, Any] = (
            {"marker": "o", "markersize": 4, "zorder": 3} if name == "network" else {"linestyle": "--"}
        )
        ax.plot(np.arange(1, len(errors) + 1), errors.reshape(len(errors), -1)[:, kind], label=name, **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax


def edges(
    model: "Forecaster", history: Any = None, covariates: Any = None, *, top: int = 1, ax: Axes | None = None
) -> Axes:
    """An arrow to each station from the `top` that it listens to most. The model must be fitted with `coords`."""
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
        shades, width = (
            0.2 + 0.7 * np.abs(weight) / np.abs(weight).max(),
            np.clip(0.04 / len(points) ** 0.5, 0.0012, 0.004),
        )
        ax.quiver(
            *tails.T,
            *(heads - tails).T,
            color="C0",
            alpha=shades,
            width=width,
            headwidth=5,
            angles="xy",
            scale_units="xy",
            scale=1,
        )
    ax.set_aspect(1 / max(np.cos(np.radians(latitude.mean())), 0.1), "datalim")
    return ax


def _place(name: Any, names: Any, what: str) -> int:
    known = list(map(str, names))
    if str(name) not in known:
        raise ValueError(f"there is no {what} {name!r}; choose one such as {', '.join(known[:10])}")
    return known.index(str(name))
