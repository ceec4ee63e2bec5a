"""R and c with a decay for each pair of types, at a cost of events × types².

    R[i,v] = Σ{j: tⱼ<tᵢ, sⱼ=v} β[sᵢ,v]·exp(−β[sᵢ,v]·(tᵢ−tⱼ))·⟨mᵢ,mⱼ⟩·size[j]

Each source is a process of one type, whose other events have no size, with a component for each target.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.excitation import scan_kernel_sums
from jaxproc.hawkes._model.likelihood import offspring_mass


def pair_sums(decays: Float[Array, "types types"], events: Events) -> Float[Array, "n types"]:
    def pick(_: None, sums: Array, types: Array, real: Array) -> tuple[None, Array]:
        return None, jnp.take_along_axis(sums[..., 0], types[:, None], 1)[:, 0]

    def of_source(source: Array) -> Array:
        return scan_kernel_sums(decays[:, source], _only(source, events), pick, None, events.types)[1]

    return jax.lax.map(of_source, jnp.arange(events.n_types)).T


def pair_masses(decays: Float[Array, "types types"], events: Events) -> Float[Array, "types types"]:
    def of_pair(pair: Array) -> Array:
        target, source = jnp.divmod(pair, events.n_types)
        alone = replace(_only(source, events), mark_moment=events.mark_moment[target][None])
        return offspring_mass(decays[target, source], alone)

    return jax.lax.map(of_pair, jnp.arange(decays.size)).reshape(decays.shape)


def _only(source: Array, events: Events) -> Events:
    sizes = (events.types == source) * (jnp.ones((), events.dtype) if events.sizes is None else events.sizes)
    return replace(events, types=0 * events.types, sizes=sizes, mark_moment=events.mark_moment[:1])
