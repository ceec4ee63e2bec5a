"""What the plots share."""

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
lazy from matplotlib import pyplot


def axes(ax: Axes | None, **labels: str) -> Axes:
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(**labels)
    return ax


def shown(name: object, most: int = 40) -> str:
    """A user's name as a label: short, and never read as a formula or hidden from a legend."""
    text = " ".join(str(name).split())
    text = text if len(text) <= most else text[: most - 1] + "…"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def label_times(ax: Axes, times: np.ndarray) -> None:
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.set_xlabel("time")


def diagonal(ax: Axes, through: float = 0) -> None:
    ax.axline((through, through), slope=1, color="0.6", linewidth=1, linestyle="--", zorder=0)
