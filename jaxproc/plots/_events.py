"""Plots of a `HawkesProcess`. `events` is as for its methods."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.ticker import MaxNLocator

from jaxproc._core.inputs.checks import require_count
from jaxproc.hawkes._times import elapsed
from jaxproc.plots._axes import axes, diagonal, label_times, shown

if TYPE_CHECKING:
    from jaxproc.hawkes import HawkesProcess

_MOST_NAMED_TYPES, _MOST_CURVES, _MOST_POINTS = 40, 4, 2000


def influence(model: "HawkesProcess", *, ax: Axes | None = None) -> Axes:
    """The mean number of events of each type that one event sets off directly."""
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
    model: "HawkesProcess", events: Any = None, *, last: int = 200, sequence: Any = None, ax: Axes | None = None
) -> Axes:
    """The rate over the `last` events, with a tick for each. It is the total if there are over four types.

    Of several sequences, the default is the one with most events.
    """
    require_count(last, "last", 2)
    times, types, sequences = model.event_table(events).values()
    names, counts = np.unique(sequences, return_counts=True)
    sequence = names[counts.argmax()] if sequence is None else sequence
    own = np.flatnonzero((sequences == sequence) & (times == times))
    own = own[np.argsort(times[own], kind="stable")][-last:]
    if len(own) < 2:
        raise ValueError(f"the sequence {sequence!r} has fewer than two events")
    times, types = times[own], types[own]
    span = (times[-1] - times[0]).astype("m8[us]") if times.dtype.kind in "mM" else float(times[-1] - times[0])
    # The rate jumps just after each event.
    grid = np.sort(np.concatenate([times[0] + span * np.linspace(0, 1, 1000), times, times + span * 1e-6]))
    rates = model.intensity(grid, events, sequence=sequence)
    ax = axes(
        ax, title=f"Intensity over the last {len(own):,} events", ylabel=f"events per {model.time_unit_ or 'unit'}"
    )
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


def residual_qq(model: "HawkesProcess", events: Any = None, *, ax: Axes | None = None) -> Axes:
    """The rescaled gaps against Exp(1). They lie on the diagonal if the model holds."""
    gaps = model.residuals(events)
    gaps = np.sort(gaps[~np.isnan(gaps)])
    ranks = len(gaps) - np.unique(np.geomspace(1, len(gaps), _MOST_POINTS).round().astype(int))
    ax = axes(ax, title="Residuals", xlabel="quantile of Exp(1)", ylabel="rescaled gap")
    ax.plot(-np.log1p(-(ranks + 0.5) / len(gaps)), gaps[ranks], ".", markersize=4)
    diagonal(ax)
    return ax


def linked_events(
    model: "HawkesProcess", events: Any = None, *, top: int = 12, names: Any = None, ax: Axes | None = None
) -> Axes:
    """The `top` chains of probable links, each on a time line from its first event. A darker arc is more probable.

    `names` has a label for each event, such as its text. By default a chain is named by its first event's type.
    """
    require_count(top, "top")
    times, types, _ = model.event_table(events).values()
    child, parent, probability = (part[:, 0] for part in model.parents(events))
    # Even chance, or for a fit with no link so sure, its best few.
    least = min(0.5, max(np.sort(probability)[-3 * top :][0], 1e-6))
    groups, linked = model.groups(events, least), probability >= least
    strength = np.bincount(groups[linked], probability[linked] ** 2, len(groups))
    firsts = np.argsort(-strength, kind="stable")[: min(top, np.count_nonzero(strength))]
    ax = axes(ax, title="Linked events", xlabel=f"{model.time_unit_ or 'time unit'}s after the first")
    since = elapsed(times, times[groups], model.time_unit_)
    for line, first in enumerate(firsts):
        ax.plot(since[groups == first], np.full(np.sum(groups == first), line), "o", color="C0", markersize=4)
        for link in np.flatnonzero(linked & (groups == first)):
            width, turn = since[child[link]] - since[parent[link]], np.linspace(0, np.pi, 30)
            arc = since[parent[link]] + width * (1 - np.cos(turn)) / 2, line - 0.5 * np.sin(turn)
            ax.add_patch(
                Polygon(
                    np.transpose(arc),
                    closed=False,
                    fill=False,
                    color="C3",
                    alpha=0.15 + 0.85 * min(probability[link], 1),
                )
            )
    starts = (
        np.datetime_as_string(times[firsts], "m") if times.dtype.kind == "M" else [f"{t:.10g}" for t in times[firsts]]
    )
    named = (
        np.asarray(types if names is None else names)[firsts] if names is not None or len(model.types_) > 1 else None
    )
    labels = [
        f"{'' if named is None else shown(named[line], 32)}  {start.replace('T', ' ')}"
        for line, start in enumerate(starts)
    ]
    ax.set_yticks(range(len(firsts)), labels, fontsize=8)
    ax.set_ylim(max(len(firsts), 1) - 0.5, -1)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    if not len(firsts):
        ax.text(0.5, 0.5, "the fit links no events", ha="center", transform=ax.transAxes)
    return ax
