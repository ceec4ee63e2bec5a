"""The two kernels whose results are n×n. `top_links` and `top_parents` give their largest entries without that."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc.hawkes._boundary import on_all_events
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._likelihood import background, sum_over_components
from jaxproc.hawkes._marks import gram
from jaxproc.hawkes._params import Params, align


@jax.jit
@on_all_events
def h_matrix(params: Params, events: Events) -> Float[Array, "n n"]:
    """h[i,j] = A[sᵢ,sⱼ]·β·exp(−β(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j] for tⱼ < tᵢ, else 0, in time order."""
    params, events = align(params, events)
    everyone = jnp.s_[:]
    return pair_excitation(params, events, everyone, everyone) * gram(events.marks)


@jax.jit
@on_all_events
def responsibilities(params: Params, events: Events) -> Float[Array, "n n"]:
    """P[i,j], the probability that event j set off event i; P[i,i], that event i is background."""
    params, events = align(params, events)
    rates = h_matrix(params, events) + jnp.diag(jnp.where(events.mask, background(params, events), 0))
    return rates / jnp.where(events.mask, rates.sum(1), 1)[:, None]


def pair_excitation(params: Params, events: Events, children: Array | slice, parents: Array | slice) -> Array:
    """A block of h without the marks' inner products, for expanded parameters."""
    lag = events.clock.at(children).at(jnp.s_[:, None]).since(events.clock.at(parents))

    def component(decay: Array, adjacency: Array) -> Array:
        return (decay * adjacency)[:, events.types[parents]][events.types[children]] * lag.strict_fade(decay)

    sizes = 1 if events.sizes is None else events.sizes[parents]
    return jnp.where(events.mask[children, None], sum_over_components(component, params) * sizes, 0)
