"""Checks of `HawkesProcess`'s settings, and their translation for the `fit` kernel."""

import warnings
from typing import Any

import numpy as np

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.checks import require, require_memory
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._problem import Constraints
from jaxproc.hawkes._shapes import EXPONENT_RANGE, PowerLaw


def checked_decay(decay: Any) -> Any:
    """None, a float, a tuple of those, or a `PowerLaw` of them."""
    if isinstance(decay, PowerLaw):
        scale, exponent = (_positive(decay.scale, "the power law's scale"), _positive(decay.exponent, "its exponent"))
        if exponent is not None and not EXPONENT_RANGE[0] <= exponent <= EXPONENT_RANGE[1]:
            raise ValueError(f"the power law's exponent {exponent} is outside {list(EXPONENT_RANGE)}")
        return PowerLaw(scale, exponent)
    if np.ndim(decay) == 1 and len(decay):
        return tuple(_positive(value, "decay") for value in decay)
    return _positive(decay, "decay")


def checked_constraints(
    events: Events, decay: Any, baseline: Any, adjacency: Any, allowed: Any, l1: float, l2: float
) -> Constraints:
    n_types, n_cells = events.n_types, len(events.exposure)
    count = len(decay) if type(decay) is tuple else 1
    features = n_cells + count * n_types
    require_memory(
        events.dtype.itemsize * features * (3 * len(events) / events.shards.count + 10 * n_types * features),
        f"fitting {len(events):,} events with {n_types:,} types",
        "Use fewer types: a fine category, or a column of ids, suits marks.",
    )
    for name, penalty in {"l1": l1, "l2": l2}.items():
        require(0 <= penalty < np.inf, penalty, name, "must be 0 or more")
    square = n_types, n_types
    baseline = _held(baseline, "baseline", [(), (n_types,), (n_types, n_cells)])
    adjacency = _held(adjacency, "adjacency", [(), square, (count, *square)])
    if allowed is not None:
        if np.shape(allowed) != square:
            raise ValueError(f"allowed has shape {np.shape(allowed)}, but there are {n_types} types")
        adjacency = np.where(np.asarray(allowed, bool), np.nan if adjacency is None else adjacency, 0)
    return Constraints(baseline, adjacency, float(l1), float(l2))


def _positive(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not 0 < value < np.inf:
        raise ValueError(f"{name} is {value}; it must be a positive number, or None to learn it")
    return float(value)


def _held(values: Any, name: str, shapes: list[tuple[int, ...]]) -> np.ndarray | None:
    if values is None:
        return None
    values = np.asarray(values, float)
    if values.shape not in shapes:
        raise ValueError(f"{name} has shape {values.shape}; for these events it must be one of {shapes}")
    require(~((values < 0) | np.isinf(values)), values, name, "must be 0 or more, or NaN to learn it")
    return values


def check_fittable(log: EventLog, processes: Processes) -> int:
    """Refuse events that cannot be fitted, and warn of those whose fit would mislead. Gives their number."""
    n_events, gaps = int(processes.sum(np.count_nonzero(log.scored))), log.gaps
    if not n_events:
        raise ValueError("there are no events to fit")
    if log.n_types > 100 and (n_types := np.count_nonzero(processes.sum(log.counts))) > max(100, n_events / 2):
        raise ValueError(
            f"{n_events:,} events have {n_types:,} types. A column of ids is no type; a fine category suits marks"
        )
    if (
        len(gaps) >= 50
        and 0.25 < np.count_nonzero(gaps == 0) / len(gaps) < 1
        and gaps[gaps > 0].min() > gaps.mean() / 2
    ):
        warnings.warn(
            f"the times are rounded to steps of {gaps[gaps > 0].min():.3g}, and {np.mean(gaps == 0):.0%} of the events "
            "are tied. Ties do not excite each other, so the fit understates the excitation. Use finer times, or "
            "spread each at random within its step",
            stacklevel=3,
        )
    return n_events
