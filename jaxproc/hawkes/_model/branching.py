"""How many events each event sets off, and whether the cascade dies out."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import EXACT, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.hawkes._model.events import Events, count_by_type
from jaxproc.hawkes._model.marks import project_on_type, sum_by_type
from jaxproc.hawkes._model.params import align
from jaxproc.hawkes._model.space import AnyParams, in_time_alone

_SQUARINGS = 30
_MAX_ITERATIONS = 1000


@jax.jit
@on_each_shard
def branching_matrix(params: AnyParams, events: Events) -> Float[Array, "types types"]:
    """The mean number of direct children of type u of an event of type v: A[u,v]·⟨b[u], Eᵥ[size·m]⟩.

    Without marks, sizes or magnitudes this is A. Children count whether or not they fall inside the region.

    Args:
        params: μ, A and β.
        events: Those whose marks and sizes are averaged.

    Returns:
        (types, types), as [target, source].
    """
    params, events = align(*in_time_alone(params, events, whole_plane=True))
    adjacency = params.adjacency.sum(0)
    if events.marks is None and events.sizes is None:
        return adjacency * events.mark_moment
    parents = sum_by_type(events.marks, _mean_weights(events), events.types, events.n_types)
    return adjacency * events.shards.sum(jnp.matmul(events.mark_moment, parents.T, precision=EXACT))


@jax.jit
@on_each_shard
def spectral_radius(params: AnyParams, events: Events) -> Float[Array, ""]:
    """The growth of a cascade from one generation to the next. The process is stable if it is below 1.

    With marks it is that of the block matrix A[u,v]·Eᵤ[size·m mᵀ], since children take after their parents'
    marks. That is found by power iteration, for the empirical measure on marks, and has no derivative.

    Args:
        params: μ, A and β.
        events: Those whose marks and sizes are averaged.

    Returns:
        A scalar with no unit. With one type it is the branching ratio.
    """
    if events.marks is None:
        return _perron_root(branching_matrix(params, events))
    if events.mark_measure != "empirical":
        raise ValueError("the spectral radius with marks needs mark_measure='empirical'")
    params, events = align(*in_time_alone(params, events, whole_plane=True))
    adjacency, weights = params.adjacency.sum(0), _mean_weights(events)

    def power_step(carry: tuple[Array, ...]) -> tuple[Array, Array, Array, Array]:
        parents, growth, _, count = carry
        excited = project_on_type(events.marks, jnp.matmul(adjacency, parents, precision=EXACT), events.types)
        children = events.shards.sum(sum_by_type(events.marks, weights * excited, events.types, events.n_types))
        new_growth = children.sum()
        # Keeping some of the parents stops the iteration from cycling between types.
        mixed = (2 * children / jnp.where(new_growth > 0, new_growth, 1) + parents) / 3
        change = jnp.abs(new_growth - growth) + new_growth * jnp.abs(mixed - parents).sum()
        return mixed, new_growth, change, count + 1

    def unsettled(carry: tuple[Array, ...]) -> Array:
        return (carry[2] > 2e-6 * jnp.maximum(carry[1], 0.1)) & (carry[3] < _MAX_ITERATIONS)

    start, one = jnp.full_like(events.mark_moment, 1 / events.mark_moment.size), jnp.ones((), events.dtype)
    return jax.lax.while_loop(unsettled, power_step, (start, 0 * one, one, jnp.array(0)))[1]


def _mean_weights(events: Events) -> Float[Array, " n"]:
    """Weights whose sum over a type's events gives the mean of size times anything."""
    counts = jnp.maximum(count_by_type(events), 1)
    return events.mask * (1 if events.sizes is None else events.sizes) / take(counts, events.types)


def _perron_root(matrix: Array) -> Array:
    """Gelfand's formula, lim ‖Mᵏ‖^(1/k), by repeated squaring. Unlike an eigenvalue routine it runs on every device."""

    def square(matrix: Array, _: None) -> tuple[Array, Array]:
        norm = matrix.sum()
        matrix /= jnp.where(norm > 0, norm, 1)
        return jnp.matmul(matrix, matrix, precision=EXACT), norm

    _, norms = jax.lax.scan(square, matrix, length=_SQUARINGS)
    logs = jnp.log(jnp.where(norms > 0, norms, 1)) * 0.5 ** jnp.arange(_SQUARINGS, dtype=matrix.dtype)
    return jnp.where((norms == 0).any(), 0, jnp.exp(logs.sum()))
