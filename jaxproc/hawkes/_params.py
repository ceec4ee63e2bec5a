"""The model's parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxproc.hawkes._events import Events


class Params(NamedTuple):
    """Parameters of a Hawkes process.

    Attributes:
        baseline: μ, (types,); or (types, cells) for events with a schedule.
        adjacency: A[target, source], (types, types); or (components, types, types) for a sum of exponentials.
        decay: β, a scalar; or (components,).
    """

    baseline: Any
    adjacency: Any
    decay: Any

    def expand(self, n_types: int, n_cells: int, dtype: Any) -> "Params":
        """The most general shapes, (types, cells), (components, types, types) and (components,)."""
        baseline, adjacency, decay = map(jnp.asarray, self)
        components, single = decay.size, n_types == 1
        square = (n_types, n_types)
        if decay.ndim > 1 or not (
            adjacency.shape == (components, *square)
            or (components == 1 and adjacency.shape == square)
            or (single and adjacency.size == components)
        ):
            raise ValueError(
                f"adjacency has shape {adjacency.shape} and decay {decay.shape}, but the events have "
                f"{n_types} types (see n_types). Expected {square} and (), or (k, {n_types}, {n_types}) and (k,)"
            )
        if baseline.shape not in [(n_types,), (n_types, n_cells)] and not (single and baseline.ndim == 0):
            raise ValueError(
                f"baseline has shape {baseline.shape}, but the events have {n_types} types and "
                f"{n_cells} baseline cells (see n_types and with_schedule)"
            )
        baseline = baseline[:, None] if baseline.ndim == 1 else baseline
        return Params(
            jnp.broadcast_to(baseline, (n_types, n_cells)).astype(dtype),
            adjacency.reshape(components, *square).astype(dtype),
            decay.reshape(components).astype(dtype),
        )

    def squeeze(self) -> "Params":
        """Undo `expand`: drop the axis of a single cell or component."""
        baseline, adjacency, decay = self
        if len(decay) == 1:
            adjacency, decay = adjacency[0], decay[0]
        return Params(baseline[:, 0] if baseline.shape[1] == 1 else baseline, adjacency, decay)


def align(params: Params, events: Events) -> tuple[Params, Events]:
    """Expanded parameters and events, both in the wider of their float types."""
    dtype = jnp.result_type(events.dtype, *jax.tree.leaves(params))
    events = jax.tree.map(lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, events)
    return params.expand(events.n_types, len(events.exposure), dtype), events
