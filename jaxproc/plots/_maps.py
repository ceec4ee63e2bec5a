"""Maps of a `HawkesProcess` in space."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize

from jaxproc._core.inputs.checks import require_count
from jaxproc.plots._axes import axes
from jaxproc.plots._events import EventsLike
lazy from jaxproc.hawkes import ForecastMap, HawkesProcess

_PIXELS, _MOST_DOTS = 200, 20_000


def background_map(model: HawkesProcess, *, ax: Axes | None = None) -> Axes:
    """Where events fall that nothing set off.

    Args:
        model: A process fitted with `coords`.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes, with `background_density` over the region.
    """
    ax, outline = _map_of(model, ax, "Background")
    x, y = (np.linspace(*ends, _PIXELS) for ends in zip(outline.min(0), outline.max(0), strict=True))
    pixels = np.reshape(np.meshgrid(x, y), (2, -1))
    points = {"longitude": pixels[0], "latitude": pixels[1]} if model.distance_unit_ else pixels.T
    density = model.background_density(points).reshape(_PIXELS, _PIXELS)
    _shade(ax, x, y, density, f"share of the background per {'km²' if model.distance_unit_ else 'unit area'}")
    return ax


def link_map(model: HawkesProcess, events: EventsLike = None, *, top: int = 500, ax: Axes | None = None) -> Axes:
    """The events, and a line for each of the most probable links. A darker line is more probable.

    Args:
        model: A process fitted with `coords`.
        events: As for the model's methods. By default, the training events.
        top: How many links, at most.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    require_count(top, "top")
    ax, outline = _map_of(model, ax, "Links")
    table, (child, parent, probability) = model.event_table(events), model.links(events, top)
    places = np.c_[table["x"], table["y"]]
    ax.plot(*places[:: 1 + len(places) // _MOST_DOTS].T, ".", color="0.7", markersize=2, zorder=1)
    colours = np.c_[np.tile([0.8, 0.1, 0.1], (len(child), 1)), 0.15 + 0.85 * probability.clip(0, 1)]
    # A round cap keeps a link in sight when it is shorter than a pixel.
    ax.add_collection(
        LineCollection(list(places[np.c_[parent, child]]), colors=colours, linewidths=2, capstyle="round")
    )
    margin = 0.03 * np.ptp(outline, axis=0)
    x_limits, y_limits = np.c_[outline.min(0) - margin, outline.max(0) + margin]
    ax.set(xlim=x_limits, ylim=y_limits)
    return ax


def forecast_map(
    forecast: ForecastMap, show: Literal["mean", "lower", "upper", "probability"] = "mean", *, ax: Axes | None = None
) -> Axes:
    """A forecast's cells. Those with no event are left blank.

    Args:
        forecast: From `HawkesProcess.forecast_map`.
        show: Which of its figures.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    labels = {"mean": "expected events", "probability": "chance of an event"}
    labels |= {end: f"events, {end} {forecast.level:.0%} limit" for end in ("lower", "upper")}
    if show not in labels:
        raise ValueError(f"show is {show!r}; it must be one of {', '.join(labels)}")
    ax = _map_axes(ax, "Forecast", forecast.y.mean() if forecast.degrees else None)
    _shade(ax, forecast.x, forecast.y, getattr(forecast, show).T, labels[show])
    return ax


def _map_of(model: HawkesProcess, ax: Axes | None, title: str) -> tuple[Axes, np.ndarray]:
    if (outline := model.region_) is None:
        raise ValueError("the model has no places; fit it with coords")
    ax = _map_axes(ax, title, outline[:, 1].mean() if model.distance_unit_ else None)
    ax.plot(*outline.T, color="0.3", linewidth=1)
    return ax, outline


def _map_axes(ax: Axes | None, title: str, latitude: float | None) -> Axes:
    names = ("x", "y") if latitude is None else ("longitude", "latitude")
    ax = axes(ax, title=title, xlabel=names[0], ylabel=names[1])
    ax.set_aspect(1 if latitude is None else 1 / max(np.cos(np.radians(latitude)), 0.1))
    return ax


def _shade(ax: Axes, x: np.ndarray, y: np.ndarray, values: np.ndarray, label: str) -> None:
    """On a logarithmic scale if the values span a factor of 30, which it cuts off at 10,000."""
    highest = values.max() or 1
    lowest = values[values > 0].min(initial=highest)
    norm = LogNorm(max(lowest, highest / 1e4), highest) if highest > 30 * lowest else Normalize(0, highest)
    mesh = ax.pcolormesh(x, y, np.ma.masked_equal(values, 0), cmap="YlOrRd", norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=label)
