"""Plots of a `HawkesProcess`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator

from jaxproc._core.inputs.checks import require_count
from jaxproc._core.types import ArrayLike, Frame, Label
from jaxproc.plots._axes import axes, diagonal, label_times, shown
lazy from jaxproc.hawkes import Events, HawkesProcess

_MOST_NAMED_TYPES, _MOST_CURVES, _MOST_POINTS = 40, 4, 2000

type EventsLike = Events | Sequence[Events] | Frame | ArrayLike | None


def influence(model: HawkesProcess, *, ax: Axes | None = None) -> Axes:
    """The mean number of events of each type that one event sets off directly.

    Args:
        model: A fitted process.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes, with `branching_matrix_` as a heat map.
    """
    ax, matrix = axes(ax, title="Influence", xlabel="from", ylabel="to"), model.branching_matrix_
    highest = matrix.max() or 1
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=highest, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="direct children of one event")
    if len(matrix) <= _MOST_NAMED_TYPES:
        names, size = [shown(name, 20) for name in model.types_], min(10, 220 / len(matrix))
        ax.set_xticks(range(len(names)), names, rotation=90 * (sum(map(len, names)) > 36), fontsize=size)
        ax.set_yticks(range(len(names)), names, fontsize=size)
    if len(matrix) <= 8:
        for (row, column), value in np.ndenumerate(matrix):
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color="w" if value > 0.6 * highest else "k")
    return ax


def intensity(
    model: HawkesProcess, events: EventsLike = None, *, last: int = 200, sequence: Label = None, ax: Axes | None = None
) -> Axes:
    """Each type's rate over the last events, with a tick for each. It is the total if there are over four types.

    Args:
        model: A fitted process.
        events: As for the model's methods. By default, the training events.
        last: How many events to show.
        sequence: The name of the sequence. By default, the one with most events.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    require_count(last, "last", 2)
    times, types, sequences, *_ = model.event_table(events).values()
    names, counts = np.unique(sequences, return_counts=True)
    sequence = names[counts.argmax()] if sequence is None else sequence
    rows = np.flatnonzero((sequences == sequence) & (times == times))
    rows = rows[np.argsort(times[rows], kind="stable")][-last:]
    if len(rows) < 2:
        raise ValueError(f"the sequence {sequence!r} has fewer than two events")
    times, types = times[rows], types[rows]
    span = (times[-1] - times[0]).astype("m8[us]") if times.dtype.kind in "mM" else float(times[-1] - times[0])
    # The rate jumps just after each event.
    grid = np.sort(np.concatenate([times[0] + span * np.linspace(0, 1, 1000), times, times + span * 1e-6]))
    rates = model.intensity(grid, events, sequence=sequence)
    title = f"Intensity over the last {len(rows):,} events"
    ax = axes(ax, title=title, ylabel=f"events per {model.time_unit_ or 'unit'}")
    apart = 1 < len(model.types_) <= _MOST_CURVES
    for place, name in enumerate(model.types_ if apart else ["all types"]):
        (line,) = ax.plot(grid, rates[:, place] if apart else rates.sum(1), linewidth=1, label=shown(name))
        ticks = times[types == name] if apart else times
        height = np.full(len(ticks), 0.02 + 0.025 * place)
        ax.plot(ticks, height, "|", color=line.get_color(), transform=ax.get_xaxis_transform())
    ax.set_ylim(bottom=-(0.04 + 0.03 * place) * ax.get_ylim()[1])
    ax.set_xlim(grid[0], grid[-1])
    label_times(ax, times)
    if apart:
        ax.legend(loc="upper left")
    return ax


def residual_qq(model: HawkesProcess, events: EventsLike = None, *, ax: Axes | None = None) -> Axes:
    """The rescaled gaps against Exp(1). They lie on the diagonal if the model holds.

    Args:
        model: A fitted process.
        events: As for the model's methods. By default, the training events.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    gaps = model.residuals(events)
    gaps = np.sort(gaps[~np.isnan(gaps)])
    ranks = len(gaps) - np.unique(np.geomspace(1, len(gaps), _MOST_POINTS).round().astype(int))
    ax = axes(ax, title="Residuals", xlabel="quantile of Exp(1)", ylabel="rescaled gap")
    ax.plot(-np.log1p(-(ranks + 0.5) / len(gaps)), gaps[ranks], ".", markersize=4)
    diagonal(ax)
    return ax


def linked_events(
    model: HawkesProcess,
    events: EventsLike = None,
    *,
    top: int = 12,
    names: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Chains of probable links, each on a time line from its first event. A darker arc is more probable.

    Args:
        model: A fitted process.
        events: As for the model's methods. By default, the training events.
        top: How many chains, at most.
        names: A label for each event, such as its text. By default a chain is named by its first event's type.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    require_count(top, "top")
    times, types, *_ = model.event_table(events).values()
    child, parent, probability = (column[:, 0] for column in model.parents(events))
    # Even chance, or for a fit with no link so sure, its best few.
    least = min(0.5, max(np.sort(probability)[-3 * top :][0], 1e-6))
    groups, linked = model.groups(events, least), probability >= least
    strength = np.bincount(groups[linked], probability[linked] ** 2, len(groups))
    firsts = np.argsort(-strength, kind="stable")[: min(top, np.count_nonzero(strength))]
    ax = axes(ax, title="Linked events", xlabel=f"{model.time_unit_ or 'time unit'}s after the first")
    in_order = model.as_events(events)  # these times are in the model's unit
    offsets = np.add(in_order.clock.high, in_order.clock.low, dtype=float)[np.argsort(in_order.rows)]
    since = offsets - offsets[groups]
    for line, first in enumerate(firsts):
        ax.plot(since[groups == first], np.full(np.sum(groups == first), line), "o", color="C0", markersize=4)
        for link in np.flatnonzero(linked & (groups == first)):
            width, turn = since[child[link]] - since[parent[link]], np.linspace(0, np.pi, 30)
            arc = since[parent[link]] + width * (1 - np.cos(turn)) / 2, line - 0.5 * np.sin(turn)
            alpha = 0.15 + 0.85 * min(probability[link], 1)
            ax.add_patch(Polygon(np.transpose(arc), closed=False, fill=False, color="C3", alpha=alpha))
    dated, named = times.dtype.kind == "M", names is not None or len(model.types_) > 1
    starts = [np.datetime_as_string(time, "m").replace("T", " ") if dated else f"{time:.10g}" for time in times[firsts]]
    titles = [shown(name, 32) if named else "" for name in np.asarray(types if names is None else names)[firsts]]
    labels = [f"{title}  {start}" for title, start in zip(titles, starts, strict=True)]
    ax.set_yticks(range(len(firsts)), labels, fontsize=8)
    ax.set_ylim(max(len(firsts), 1) - 0.5, -1)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    if not len(firsts):
        ax.text(0.5, 0.5, "the fit links no events", ha="center", transform=ax.transAxes)
    return ax
