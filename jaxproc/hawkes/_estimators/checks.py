"""Checks of `HawkesProcess`'s settings, and their translation for the `fit` kernel."""

import sys
import warnings
from typing import Any, Literal, Protocol

import jax
import numpy as np
import numpy.typing as npt

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.checks import require, require_memory
from jaxproc._core.loop import Status
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._estimators.kernel_checks import checked_by_pair, checked_count
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.triggering import (
    PowerLaw,
    TaperedPowerLaw,
    TriggeringKernel,
    as_kernel,
    count_adjacencies,
    mixture_of,
    named_parameters,
)
from jaxproc.hawkes._solvers.subproblem import Constraints

type Held = npt.ArrayLike | None

WORTH_A_PARAMETER = 2.0
"""What a taper, or a heavy tail in space, must add to ℓ. It is about the likelihood-ratio test at 5%."""


class Settings(Protocol):
    """Those of a `HawkesProcess` that steer a fit."""

    taper: bool
    background_map: bool
    trend: bool | int
    l1: float | None
    solver: Literal["newton", "em"]
    tol: float
    progress: bool


def checked_kernel(decay: Any) -> TriggeringKernel:
    """With a float or None for each parameter."""
    if (kernel := checked_by_pair(decay)) is not None:
        return kernel
    kernel = as_kernel(decay)
    if kernel is not decay:
        several = np.ndim(decay) == 1 and len(decay)
        return as_kernel([_positive(value, "decay") for value in (decay if several else [decay])])
    parameters, name = named_parameters(kernel), type(kernel).__name__
    if not parameters or parameters[0][1] is kernel:
        raise TypeError(f"{name} must be a NamedTuple, or a dataclass registered with JAX, with at least one parameter")
    names, values = zip(*parameters, strict=True)
    kernel = jax.tree.unflatten(jax.tree.structure(kernel, lambda node: node is None), map(_positive, values, names))
    bounds = np.array(kernel.bounds(sys.float_info.min, np.inf))
    for number, (given, (lowest, highest)) in enumerate(zip(kernel.coordinates(), bounds, strict=True)):
        if given is not None and not lowest <= given <= highest:
            limits = sorted(float(jax.tree.leaves(kernel.with_coordinates(ends))[number]) for ends in bounds.T)
            raise ValueError(f"{name}'s {names[number]} {values[number]} is outside {limits}")
    return kernel


def not_finite(events: Events) -> FloatingPointError:
    return FloatingPointError(
        f"the fit {Status.NOT_FINITE.message}. A baseline held at 0 makes the first event impossible; "
        f"otherwise marks, sizes or a decay are beyond the range of {events.dtype}"
    )


def has_negative_weight(decay: object) -> bool:
    weights = (
        mixture_of(decay)[1] if isinstance(decay, TriggeringKernel) and not hasattr(decay, "log_density") else None
    )
    return weights is not None and bool((weights < 0).any())


def tapered(kernel: TriggeringKernel) -> TaperedPowerLaw | None:
    """A power law with its held parameters, and a taper to learn."""
    return TaperedPowerLaw(kernel.scale, kernel.exponent, None) if isinstance(kernel, PowerLaw) else None


def checked_constraints(
    events: Events, kernel: TriggeringKernel, baseline: Held, adjacency: Held, allowed: Held, l1: float, l2: float
) -> Constraints:
    n_types, n_cells = events.n_types, len(events.exposure)
    count = checked_count(kernel, events, adjacency)
    _require_room(events, 60 * count * n_types**2)
    for name, penalty in {"l1": l1, "l2": l2}.items():
        require(0 <= penalty < np.inf, penalty, name, "must be 0 or more")
    square = n_types, n_types
    baseline = _held(baseline, "baseline", [(), (n_types,), (n_types, n_cells)])
    adjacency = _held(adjacency, "adjacency", [(), square, (count, *square)])
    if allowed is not None:
        if np.shape(allowed) != square:
            raise ValueError(f"allowed has shape {np.shape(allowed)}, but there are {n_types} types")
        given = np.asarray(np.nan if adjacency is None else adjacency)
        adjacency = np.where(np.asarray(allowed, bool), given, 0)
    # One shape, whatever is held, so that the fits share compiled code.
    adjacency = np.nan if adjacency is None else adjacency
    return Constraints(
        baseline, np.broadcast_to(adjacency, np.broadcast_shapes(np.shape(adjacency), square)), float(l1), float(l2)
    )


def is_scalable(held: Constraints) -> bool:
    """Whether ℓ alone decides the scale of A."""
    return not (held.l1 or held.l2 or np.nan_to_num(np.asarray(held.adjacency)).any())


def require_room_for_every_pair(events: Events, kernel: TriggeringKernel) -> None:
    features = len(events.exposure) + count_adjacencies(kernel, len(kernel.coordinates())) * events.n_types
    _require_room(events, features * (3 * len(events) / events.shards.count + 10 * events.n_types * features))


def _require_room(events: Events, numbers: float) -> None:
    require_memory(
        events.dtype.itemsize * numbers,
        f"fitting {len(events):,} events with {events.n_types:,} types",
        "Use fewer types: a fine category, or a column of ids, suits marks.",
    )


def _positive(value: Any, name: str) -> float | None:
    if value is None:
        return None
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not 0 < value < np.inf:
        raise ValueError(f"{name} is {value}; it must be a positive number, or None to learn it")
    return float(value)


def _held(values: Held, name: str, shapes: list[tuple[int, ...]]) -> np.ndarray | None:
    if values is None:
        return None
    values = np.asarray(values, float)
    if values.shape not in shapes:
        raise ValueError(f"{name} has shape {values.shape}; for these events it must be one of {shapes}")
    require(~((values < 0) | np.isinf(values)), values, name, "must be 0 or more, or NaN to learn it")
    return values


def check_fittable(log: EventLog, processes: Processes) -> int:
    """Refuse events that cannot be fitted. Gives their number."""
    n_events = int(processes.sum(np.count_nonzero(log.scored)))
    if not n_events:
        raise ValueError("there are no events to fit")
    if log.n_types > 100 and (n_types := np.count_nonzero(processes.sum(log.counts))) > max(100, n_events / 2):
        advice = "A column of ids is no type; a fine category suits marks"
        raise ValueError(f"{n_events:,} events have {n_types:,} types. {advice}")
    return n_events


def warn_of_other_ground(log: EventLog, training: EventLog) -> None:
    """A few new events may well fall just outside a region that was drawn around the training ones."""
    if log.coords is None or log.geography.given is not None:
        return

    def outside(events: EventLog) -> np.ndarray:
        coords = np.asarray(events.coords)
        return ~log.geography.contains(coords) & ~np.isnan(coords[:, 0])

    if (count := outside(log).sum()) > 5 + 0.05 * len(log) and count / len(log) > 0.05 + outside(training).mean():
        warnings.warn(
            f"{count:,} of these {len(log):,} events lie outside the region that the model was fitted to, where it "
            "knows no background. Fit with a region that holds them",
            stacklevel=4,
        )
