"""The log-likelihood and its terms. Only `h_matrix` and `responsibilities` go pair by pair.

λᵢ     = μ[sᵢ] + Σⱼ h[i,j] = μ[sᵢ] + A[sᵢ]·R[i]
c[u,v] = Σ{j: sⱼ=v} (1 − exp(−β(end−tⱼ)))·⟨b[u],mⱼ⟩·size[j]
ℓ      = Σᵢ log λᵢ − W·(end−start)·Σᵤ μ[u] − Σᵤᵥ A[u,v]·c[u,v]

In space, μ is multiplied by u(xᵢ), and h is that of `space.py`. A `Modulation` multiplies μ too, and c leaves out the
children that `closures.py` says are lost.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import EXACT, look_up
from jaxproc._core.arrays.padding import from_blocks
from jaxproc._core.distribution.shard_maps import on_each_shard, rows_on_each_shard
from jaxproc.hawkes._model.boundary import on_all_events
from jaxproc.hawkes._model.closures import lost_shares
from jaxproc.hawkes._model.events import Events, sum_of_parents
from jaxproc.hawkes._model.excitation import excitation, excitation_through_sums
from jaxproc.hawkes._model.histogram import Histogram, bin_masses, binned_excitation, density_at, require_binnable
from jaxproc.hawkes._model.marks import Marks, gram
from jaxproc.hawkes._model.pairs import Meetings, Tile, relative_effects, relative_sums
from jaxproc.hawkes._model.params import Params, align, align_for_pairs
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams, align_in_space, in_time_alone, is_spatial


@jax.jit
@on_each_shard
def log_likelihood(params: AnyParams, events: Events) -> Float[Array, ""]:
    """ℓ = Σᵢ log λᵢ − the `compensator`, in time linear in the events. In space it goes pair by pair.

    Args:
        params: μ, A and β; or `SpaceTimeParams`, without which places and magnitudes take no part.
        events: The events, with their windows.

    Returns:
        ℓ in nats: the total over the events, not a mean.

    Examples:
        >>> from jaxproc import hawkes
        >>> events = hawkes.as_events([1.0, 2.0, 3.0], start=0, end=4)
        >>> float(hawkes.log_likelihood(hawkes.Params(baseline=1.0, adjacency=0.0, decay=1.0), events))
        -4.0
    """
    log_rates = jnp.log(jnp.where(events.mask, intensities(params, events), 1)).sum()
    return events.shards.sum(log_rates) - compensator(params, events)


@jax.jit
@rows_on_each_shard
def intensities(params: AnyParams, events: Events) -> Float[Array, " n"]:
    """λᵢ = μ[sᵢ] + Σⱼ h[i,j], the intensity of each event's own type and mark just before it.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        (n,) rates per unit time, and in space per unit area too, in time order.
    """
    return _rates(excitation, params, events)


@jax.jit
@on_each_shard
def compensator(params: AnyParams, events: Events) -> Float[Array, ""]:
    """The intensity's integral over the window, types and marks: W·(end−start)·Σᵤ μ[u] + Σᵤᵥ A[u,v]·c[u,v].

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        The number of events to expect, a scalar.
    """
    immigrants, children = _expected_counts(params, events)
    return immigrants.sum() + children.sum()


@jax.jit
@on_all_events
def h_matrix(params: AnyParams, events: Events) -> Float[Array, "n n"]:
    """h[i,j] = A[sᵢ,sⱼ]·β·exp(−β(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j] for tⱼ < tᵢ, else 0.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        (n, n) rates per unit time, in time order.
    """
    if is_spatial(params):
        return _h_matrix_in_space(*align_in_space(params, replace(events, pairs=None)))
    params, events = align_for_pairs(*in_time_alone(params, events))
    return pair_excitation(params, events, jnp.s_[:], jnp.s_[:]) * gram(events.marks)


def _h_matrix_in_space(params: SpaceTimeParams, events: Events) -> Array:
    everyone = jax.tree.map(
        lambda tiles: from_blocks(tiles, len(events)) if tiles.ndim else tiles, Meetings.of(events).tiles
    )
    relative = pair_effects(params, events.marks, everyone, everyone)
    return jnp.where(events.mask[:, None], relative * density_of(params, events)[:, None], 0)


def pair_effects(params: SpaceTimeParams, marks: Marks, children: Tile, parents: Tile) -> Array:
    """A block of h[i,j]/u(xᵢ), for expanded parameters."""
    effects, factors = relative_effects(params, marks, children, parents)
    adjacency = params.adjacency[:, children.types[:, None], parents.types]
    return (adjacency * jnp.stack(effects)).sum(0) * factors * (parents.weights > 0)


@jax.jit
@on_all_events
def responsibilities(params: AnyParams, events: Events) -> Float[Array, "n n"]:
    """P[i,j] = h[i,j]/λᵢ, the probability that event j set off event i; P[i,i] = μ[sᵢ]/λᵢ, that it is background.

    Args:
        params: μ, A and β.
        events: The events, with their windows.

    Returns:
        (n, n) in time order. The row of a scored event sums to 1.
    """
    rates = h_matrix(params, events) + jnp.diag(jnp.where(events.mask, background_rates(params, events), 0))
    return rates / jnp.where(events.mask, rates.sum(1), 1)[:, None]


def pair_excitation(params: Params[Array], events: Events, children: Array | slice, parents: Array | slice) -> Array:
    """A block of h without the marks' inner products, for parameters from `align` or `align_for_pairs`."""
    lag = events.clock.at(children).at(jnp.s_[:, None]).since(events.clock.at(parents))

    def component(decay: Array, adjacency: Array) -> Array:
        return (decay * adjacency)[:, events.types[parents]][events.types[children]] * lag.strict_decay_factor(decay)

    sizes = 1 if events.sizes is None else events.sizes[parents]
    if isinstance(params.decay, Histogram):
        require_binnable(events)
        block = density_at(
            params.decay, params.adjacency, lag.time, events.types[children, None], events.types[parents]
        )
    elif params.decay.ndim == 2:
        adjacency, decay = (matrix[events.types[children, None], events.types[parents]] for matrix in params[1:])
        block = adjacency * decay * lag.strict_decay_factor(decay)
    else:
        block = sum_over_components(component, params)
    return jnp.where(events.mask[children, None], block * sizes, 0)


@jax.jit
def log_likelihood_terms(params: AnyParams, events: Events) -> tuple[Array, tuple[Array, Array]]:
    """λᵢ (1 where not scored) and the expected counts, each at full accuracy, for the host to sum in float64."""
    return _exact_rates(params, events), _expected_counts(params, events)


@rows_on_each_shard
def _exact_rates(params: AnyParams, events: Events) -> Array:
    return jnp.where(events.mask, _rates(excitation_through_sums, params, events), 1)


def _rates(excite: Callable[[Array, Array, Events], Array], params: AnyParams, events: Events) -> Array:
    if is_spatial(params):
        params, events = align_in_space(params, events)
        excited = (look_up(params.adjacency.swapaxes(0, 1), events.types) * relative_sums(params, events)).sum((1, 2))
        return (background(params, events) + excited) * density_of(params, events)
    params, events = align(*in_time_alone(params, events))
    if isinstance(params.decay, Histogram):
        return background(params, events) + binned_excitation(params.decay, params.adjacency, events)
    excited = sum_over_components(lambda decay, adjacency: excite(decay, adjacency, events), params)
    return background(params, events) + excited


@on_each_shard
def _expected_counts(params: AnyParams, events: Events) -> tuple[Array, Array]:
    params, events = align(*in_time_alone(params, events))
    if isinstance(params.decay, Histogram):
        excited = (params.adjacency * bin_masses(params.decay, events)).sum(0)
    else:
        excited = sum_over_components(lambda decay, adjacency: adjacency * offspring_mass(decay, events), params)
    return params.baseline * baseline_mass(events), excited


def density_of(params: AnyParams, events: Events) -> Float[Array, " n"]:
    """u at each event, or 1 for a process in time alone."""
    return events.places.density if is_spatial(params) and events.places else jnp.ones_like(events.until_end)


def background_rates(params: AnyParams, events: Events) -> Float[Array, " n"]:
    """μ·u at each event."""
    return background(*align_in_space(params, events)) * density_of(params, events)


def background(params: AnyParams, events: Events) -> Float[Array, " n"]:
    """μ at each event, for expanded parameters."""
    return look_up(params.baseline.ravel(), baseline_entries(events)) * baseline_factors(events)


def baseline_factors(events: Events) -> Float[Array, " n"]:
    return jnp.ones_like(events.until_end) if events.modulation is None else events.modulation.factors


def baseline_entries(events: Events) -> Int[Array, " n"]:
    """Each event's place in a flattened (types, cells) table."""
    return events.types if events.cells is None else events.types * len(events.exposure) + events.cells


def baseline_mass(events: Events) -> Float[Array, "types cells"]:
    """What one unit of baseline adds to the compensator."""
    means = jnp.ones((events.n_types, 1), events.dtype) if events.modulation is None else events.modulation.means
    return events.mark_mass * events.exposure * means


def offspring_mass(decay: Float[Array, ""], events: Events) -> Float[Array, "types types"]:
    """c: what one unit of adjacency adds to the compensator."""

    def inside(times: Array, until_end: Array, lost: Array | None) -> Array:
        until_start = jnp.where(times < 0, -times, 0)  # history only
        shares = -jnp.expm1(-decay * (until_end - until_start)) * jnp.exp(-decay * until_start)
        return shares if lost is None else shares - lost

    lost = events.closures and lost_shares(decay, events.closures)
    parents = sum_of_parents(events, inside, (events.times, events.until_end, lost))
    return events.shards.sum(jnp.matmul(events.mark_moment, parents.T, precision=EXACT))


def sum_over_components(term: Callable[[Array, Array], Array], params: Params[Array]) -> Array:
    """Σₖ term(βₖ, Aₖ) for expanded parameters, one component at a time to bound the memory."""
    first = params.decay[0], params.adjacency[0]
    if len(params.decay) == 1:
        return term(*first)
    zero = jnp.zeros_like(jax.eval_shape(term, *first))
    add = jax.checkpoint(lambda total, component: (total + term(*component), None))
    return jax.lax.scan(add, zero, (params.decay, params.adjacency))[0]
