"""The places and magnitudes of simulated events.

Background events are proposed over the whole plane, and children around their parents. Those that fall outside the
region are dropped, as they are from the events that the model is fitted to.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxproc._core.arrays.indexing import take
from jaxproc.hawkes._model.space import MAP_TAIL, SpaceTimeParams, displaced, flattened, is_inside, squared_scales
from jaxproc.hawkes._model.triggering import Scalar


class GutenbergRichter(NamedTuple):
    """A law of magnitudes: each unit up is 10^b times rarer.

    Attributes:
        b_value: b.
        least: The least magnitude, M₀.
        greatest: The law is cut off here. Without that, an event could be expected to have infinitely many children.
        step: What magnitudes are rounded to, or 0.
        complete: The magnitude from which the law holds, if that is not the least. Catalogues miss some below it.
        smaller_share: With `complete`, the share of the events that are below it.
        smaller: Equally likely magnitudes for those.
    """

    b_value: Scalar
    least: Scalar
    greatest: Scalar
    step: Scalar = 0.0
    complete: Scalar | None = None
    smaller_share: Scalar = 0.0
    smaller: Sequence[Scalar] = ()


class PlacePool(NamedTuple):
    """Tables for drawing places. Make one with `place_pool`.

    Attributes:
        ring: (corners + 1, 2): the region's outline.
        centres, scales: The background map's kernels: (kernels, axes) points, and their squared scales.
        cumulative: (1 + kernels,) running masses: of a uniform density on the region's bounding box, and then of the
            kernels. Within the region they add up to 1.
        area, address_area: Of the region, and of one address.
    """

    ring: Float[Array, "corners+1 2"]
    centres: Float[Array, "kernels axes"]
    scales: Float[Array, " kernels"]
    cumulative: Float[Array, " 1+kernels"]
    area: Float[Array, ""]
    address_area: Float[Array, ""]


def draw_magnitudes(law: GutenbergRichter, uniform: Array) -> Array:
    """Less the least one."""
    rate, step, first = (
        law.b_value * math.log(10),
        jnp.asarray(law.step),
        law.least if law.complete is None else law.complete,
    )
    among_larger = jnp.maximum(uniform - law.smaller_share, 0) / (1 - law.smaller_share)
    exact = -jnp.log1p(among_larger * jnp.expm1(-rate * (law.greatest - first + step))) / rate
    drawn = first + jnp.where(step > 0, jnp.floor(exact / jnp.where(step > 0, step, 1)) * step, exact)
    if len(law.smaller):
        chosen = (uniform / law.smaller_share * len(law.smaller)).astype(jnp.int32)
        drawn = jnp.where(uniform < law.smaller_share, jnp.asarray(law.smaller).at[chosen].get(mode="clip"), drawn)
    return (drawn - law.least).astype(uniform.dtype)


def background_places(pool: PlacePool, uniforms: Array) -> Float[Array, "n axes"]:
    """From three rows of uniform draws."""
    kernel = jnp.searchsorted(pool.cumulative[:-1], uniforms[0] * pool.cumulative[-1], "right") - 1
    lowest, highest, chosen = pool.ring.min(0), pool.ring.max(0), jnp.maximum(kernel, 0)
    uniform, in_box = (kernel < 0)[:, None], lowest + uniforms[1:3].T * (highest - lowest)
    offsets = _offsets(take(pool.scales, chosen), MAP_TAIL, uniforms[1:])
    return displaced(jnp.where(uniform, 0, take(pool.centres, chosen)), jnp.where(uniform, in_box, offsets))


def child_places(
    params: SpaceTimeParams, pool: PlacePool, parents: Array, magnitudes: Array | None, uniforms: Array
) -> Array:
    """Likewise. The children of a parent whose place is NaN fall as background events do."""
    moved = displaced(parents, _offsets(squared_scales(params, magnitudes), params.tail, uniforms[1:]))
    if params.repeat_share is not None:
        moved = jnp.where(uniforms[0, :, None] < params.repeat_share, parents, moved)
    return jnp.where(jnp.isnan(parents), background_places(pool, uniforms), moved)


def in_region(pool: PlacePool, points: Array) -> Bool[Array, " n"]:
    return is_inside(flattened(points), pool.ring)


def _offsets(scales: Array, tail: Array | float, uniforms: Array) -> Float[Array, "n 2"]:
    distances, angles = jnp.sqrt(scales * jnp.expm1(-jnp.log1p(-uniforms[0]) / tail)), 2 * jnp.pi * uniforms[1]
    return distances[:, None] * jnp.stack([jnp.cos(angles), jnp.sin(angles)], -1)
