"""The plot of a `HawkesProcess`'s triggering kernel."""

import numpy as np
from matplotlib.axes import Axes

from jaxproc._core.inputs.checks import require_count
from jaxproc._core.types import ArrayLike, Label
from jaxproc.plots._axes import axes, shown
lazy from jaxproc.hawkes import HawkesProcess

# Lags that span more than this factor are drawn on logarithmic axes.
_WIDEST_LINEAR = 300


def triggering_kernel(
    model: HawkesProcess,
    lags: ArrayLike | None = None,
    *,
    target: Label = None,
    source: Label = None,
    top: int = 4,
    level: float = 0.95,
    log: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What one event adds to the intensity at each lag, with its confidence band, for the strongest pairs of types.

    Args:
        model: A fitted process.
        lags: Where to draw it. By default, over most of each pair's children.
        target, source: The name of one type, or None for any.
        top: How many pairs, at most.
        level: The bands' coverage, between 0 and 1.
        log: Whether both axes are logarithmic. By default they are for a kernel with a long tail.
        ax: Where to draw. By default, a new figure.

    Returns:
        The axes.
    """
    require_count(top, "top")
    names, strengths = model.types_.tolist(), model.branching_matrix_
    if target is not None or source is not None:
        model.triggering_kernel([0], target=target, source=source)  # refuses a name that it does not know
    rows, columns = ([name is None or str(each) == str(name) for each in names] for name in (target, source))
    order = np.argsort(np.where(np.outer(rows, columns), -strengths, 1), None, kind="stable")
    count = min(top, max(np.count_nonzero(strengths[np.ix_(rows, columns)]), 1))
    edges, unit = getattr(model.decay_, "edges", None) if lags is None else None, model.time_unit_ or "time unit"
    ax = axes(ax, title="Triggering kernel", xlabel=f"lag ({unit}s)", ylabel=f"added events per {unit}")
    starts, ends = [], []
    for row, column in zip(*np.unravel_index(order[:count], strengths.shape), strict=True):
        at, *curves = model.triggering_kernel(lags, target=names[row], source=names[column], level=level)
        starts.append(at[min(len(at) // 8, len(at) - 1)] if edges is None else edges[1])
        if edges is not None:
            at, curves = np.repeat(edges, 2)[1:-1], [np.repeat(curve, 2) for curve in curves]
        (line,) = ax.plot(at, curves[0], linewidth=1.5, label=f"{shown(names[column], 20)} → {shown(names[row], 20)}")
        ax.fill_between(at, curves[1], curves[2], color=line.get_color(), alpha=0.2, linewidth=0)
        ends.append(at.max())
    if log is None:
        log = bool(lags is None and strengths.any() and max(ends) > _WIDEST_LINEAR * min(starts))
    if log:
        ax.set(xscale="log", yscale="log")
    else:
        ax.set_ylim(bottom=0)
    if len(names) > 1:
        ax.legend(loc="upper right")
    if not strengths.any():
        ax.text(0.5, 0.5, "the fit has no excitation", ha="center", transform=ax.transAxes)
    return ax
