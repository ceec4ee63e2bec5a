"""The model's parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import Histogram, by_bin, count_components

MOST_TYPES_PER_PAIR = 20
"""A decay for each pair makes types² components, each with a matrix of its own."""


class Params[Values](NamedTuple):
    """Parameters of a Hawkes process.

    Attributes:
        baseline: μ in events per unit time, (types,); or (types, cells) for events with a schedule.
        adjacency: A[target, source], (types, types); or (components, types, types) for a sum of exponentials
            or a `Histogram`.
        decay: β per unit time, a scalar; (components,); or (types, types), one for each [target, source]. Or a
            `Histogram`. In a fit's estimates it may be a `TriggeringKernel`.
    """

    baseline: Values
    adjacency: Values
    decay: Values

    def expand(self, n_types: int, n_cells: int, dtype: np.dtype) -> Params[Array]:
        """Broadcast to the most general shapes.

        Args:
            n_types, n_cells: How many types the events have, and how many cells their baseline has.
            dtype: The float type.

        Returns:
            Arrays of shape (types, cells), (components, types, types) and (components,). A decay for each pair
            becomes a component for each, and a `Histogram` stays, with a matrix for each bin.
        """
        bins = self.decay if isinstance(self.decay, Histogram) else None
        decays = self.decay if bins is None else np.ones(count_components(bins, len(bins.edges)), dtype)
        baseline, adjacency, decay = map(jnp.asarray, (*self[:2], decays))
        components, single = decay.size, n_types == 1
        square = (n_types, n_types)
        if decay.shape == adjacency.shape == square:
            require_few_types(n_types)
            adjacency, decay = jnp.diag(adjacency.ravel()).reshape(components, *square), decay.ravel()
        if decay.ndim > 1 or not (
            adjacency.shape == (components, *square)
            or (components == 1 and adjacency.shape == square)
            or (single and adjacency.size == components)
        ):
            raise ValueError(
                f"adjacency has shape {adjacency.shape} and decay {decay.shape}, but the events have "
                f"{n_types} types (see n_types). Expected {square} and (), or (k, {n_types}, {n_types}) and (k,) "
                f"for k exponentials or bins, or {square} for both"
            )
        if baseline.shape not in [(n_types,), (n_types, n_cells)] and not (single and baseline.ndim == 0):
            raise ValueError(
                f"baseline has shape {baseline.shape}, but the events have {n_types} types and "
                f"{n_cells} baseline cells (see n_types and with_schedule)"
            )
        baseline = baseline[:, None] if baseline.ndim == 1 else baseline
        adjacency = adjacency.reshape(components, *square).astype(dtype)
        kernel: Any = (adjacency, decay.reshape(components).astype(dtype)) if bins is None else by_bin(bins, adjacency)
        return Params(jnp.broadcast_to(baseline, (n_types, n_cells)).astype(dtype), *kernel)


def require_few_types(n_types: int) -> None:
    if n_types > MOST_TYPES_PER_PAIR:
        raise ValueError(
            f"a decay for each pair takes at most {MOST_TYPES_PER_PAIR} types, not {n_types}. A sum of exponentials, "
            "decay=[None, None], lets each pair mix a fast decay and a slow one"
        )


def align(params: Params, events: Events) -> tuple[Params[Array], Events]:
    """Expanded parameters and events, both in the wider of their float types."""
    dtype = jnp.result_type(events.dtype, *jax.tree.leaves(params))
    events = jax.tree.map(lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, events)
    return params.expand(events.n_types, len(events.exposure), dtype), events


def align_for_pairs(params: Params, events: Events) -> tuple[Params[Array], Events]:
    """As `align`, but decays by pair of types stay a matrix, since a pair of events needs only one of them."""
    (baseline, adjacency, decay), events = align(params, events)
    if not isinstance(decay, Histogram) and jnp.asarray(params.decay).ndim == 2:
        adjacency, decay = adjacency.sum(0), decay.reshape(adjacency.shape[1:])
    return Params(baseline, adjacency, decay), events
