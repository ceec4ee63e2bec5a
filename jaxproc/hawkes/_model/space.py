"""Places and magnitudes: their parameters, the spatial kernel, and the process that is left when places are ignored.

    h[i,j] = A[sᵢ,sⱼ]·g(tᵢ−tⱼ)·f(xᵢ−xⱼ)·⟨mᵢ,mⱼ⟩·size[j]·exp(α·Mⱼ)
    f(r)   = ρ/(π·s)·(1 + ‖r‖²/s)^−(1+ρ),    s = d·exp(γ·Mⱼ)

M is a magnitude less the least one. On the sphere ‖r‖ is the chord, within which the area is π‖r‖², as on a plane.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxproc.hawkes._model.events import Events, Places
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.params import Params, align
from jaxproc.hawkes._model.triggering import TriggeringKernel, as_exponentials, count_adjacencies

EARTH_RADIUS = 6371.0088

MAP_TAIL = 2
"""ρ of the kernels that a background map is made of, which have the form of f."""


class SpaceTimeParams(NamedTuple):
    """Parameters of a Hawkes process whose events have places, magnitudes or both. What is None takes no part.

    Attributes:
        baseline: μ in events per unit time over the whole region, shaped as in `Params`.
        adjacency: A[target, source], for a parent of the least magnitude.
        decay: β, an array of them, or a `TriggeringKernel` whose parameters are all given.
        range: The median distance from a parent of the least magnitude to its children, √(d·(2^(1/ρ) − 1)).
        tail: ρ. The share of children beyond r falls as r^−2ρ, and a large ρ gives a Gaussian. It goes with `range`.
        productivity: α. A parent's children are multiplied by exp(α) for each unit of its magnitude.
        range_growth: γ. Their squared distances are multiplied by exp(γ).
        repeat_share: The share of children that are at their parent's very address. `range` is that of the others.
    """

    baseline: Any
    adjacency: Any
    decay: Any
    range: Any = None
    tail: Any = None
    productivity: Any = None
    range_growth: Any = None
    repeat_share: Any = None


type AnyParams = Params | SpaceTimeParams


def is_spatial(params: AnyParams) -> bool:
    return isinstance(params, SpaceTimeParams) and params.range is not None


def require_suited(params: SpaceTimeParams, events: Events) -> None:
    if (params.range is None) != (params.tail is None):
        raise ValueError("range and tail go together; tail=100.0 is close to a Gaussian")
    if params.range is not None and events.places is None:
        raise ValueError("the parameters have a range, but the events have no places")
    if events.magnitudes is None and (params.productivity is not None or params.range_growth is not None):
        raise ValueError("the parameters have a productivity or a range_growth, but the events have no magnitudes")


def productivities(params: SpaceTimeParams, magnitudes: Array | None, places: Places | None = None) -> Array | float:
    """exp(α·M), times the places' weights."""
    weights = places.weights if is_spatial(params) and places and places.weights is not None else 1.0
    return weights if params.productivity is None else weights * jnp.exp(params.productivity * magnitudes)


def squared_scales(params: SpaceTimeParams, magnitudes: Array | None) -> Array:
    """s, for parents of these magnitudes."""
    least = params.range**2 / jnp.expm1(math.log(2) / params.tail)
    return least if params.range_growth is None else least * jnp.exp(params.range_growth * magnitudes)


def log_spread(squared_distances: Array, scales: Array, tail: Array) -> Array:
    """log f."""
    return jnp.log(tail / (jnp.pi * scales)) - (1 + tail) * jnp.log(1 + squared_distances * (1 / scales))


def share_in_region[Values: (np.ndarray, Array)](boundary: Values, scales: Values, tail: Array | float) -> Values:
    """∫ f over the region, as the mean along rays of what lies before each exit less what lies before each entry."""
    within = 1 - (1 + abs(boundary) / scales[..., None, None]) ** -tail
    return ((2 * (boundary > 0) - 1) * within).sum(-2).mean(-1)


def log_relative_spread(params: SpaceTimeParams, children: Places, parents: Places, magnitudes: Array | None) -> Array:
    """log f(xᵢ−xⱼ)/u(xᵢ). Where either place is unknown, the child falls as a background event does."""
    axes = zip(children.points.T, parents.points.T, strict=True)
    squared = jnp.asarray(sum((child[:, None] - parent) ** 2 for child, parent in axes))
    scales, repeats, area = squared_scales(params, magnitudes), params.repeat_share, children.address_area
    logs = log_spread(squared, scales, params.tail)
    if repeats is not None:  # an address also gets what f puts within its area
        elsewhere = jnp.log1p(-repeats) - params.tail * jnp.log1p(area / (jnp.pi * scales))
        logs = jnp.where(squared == 0, jnp.log(-jnp.expm1(elsewhere) / area), logs + jnp.log1p(-repeats))
    logs -= jnp.log(children.density)[:, None]
    return jnp.where(both_known(children, parents), logs, 0)


def both_known(children: Places, parents: Places) -> Array:
    return (
        jnp.array(True) if children.known is None or parents.known is None else children.known[:, None] & parents.known
    )


def in_time_alone(params: AnyParams, events: Events, whole_plane: bool = False) -> tuple[Params, Events]:
    """The process summed over the region: productivity, and the share of children that stay inside, become sizes."""
    if not isinstance(params, SpaceTimeParams):
        return as_exponentials(params), events
    require_suited(params, events)
    places, factors = events.places, productivities(params, events.magnitudes, events.places)
    if is_spatial(params) and places is not None and places.boundary is not None and not whole_plane:
        factors *= _share_observed(params, places, places.boundary, events.magnitudes)
    sizes = factors * (events.present if events.sizes is None else events.sizes)
    return as_exponentials(Params(*params[:3])), replace(events, sizes=sizes, places=None, magnitudes=None, pairs=None)


def align_in_space(params: AnyParams, events: Events) -> tuple[SpaceTimeParams, Events]:
    """As `align`, but a triggering kernel stays whole, with the adjacency matrices that it has."""
    params = SpaceTimeParams(*params)
    dtype, decay = jnp.result_type(events.dtype, *jax.tree.leaves(params)), params.decay
    if isinstance(decay, TriggeringKernel | Histogram):
        decay = jnp.ones(count_adjacencies(decay, len(decay.coordinates())))
    (baseline, adjacency, _), events = align(Params(*params[:2], jnp.asarray(decay, dtype)), events)
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, dtype), params._replace(baseline=baseline, adjacency=adjacency)
    ), events


def _share_observed(params: SpaceTimeParams, places: Places, boundary: Array, magnitudes: Array | None) -> Array:
    shares = share_in_region(boundary, squared_scales(params, magnitudes), params.tail)
    if params.repeat_share is not None:
        shares += params.repeat_share * (jnp.sign(boundary).sum(-2).mean(-1) - shares)
    return shares if places.known is None else jnp.where(places.known, shares, 1)


def flattened[Values: (np.ndarray, Array)](points: Float[Values, "... axes"]) -> Float[Values, "... 2"]:
    """Lambert's azimuthal projection of points on the sphere, which keeps areas. Points in a plane stay as they are."""
    return points if points.shape[-1] == 2 else points[..., :2] / (1 + points[..., 2:] / (2 * EARTH_RADIUS)) ** 0.5


def displaced(points: Float[Array, "n axes"], offsets: Float[Array, "n 2"]) -> Float[Array, "n axes"]:
    """Points moved by offsets. On the sphere, directions are true only at the origin, and too long a one gives NaN."""
    if points.shape[-1] == 2:
        return points + offsets
    drop = -(offsets**2).sum(-1, keepdims=True) / (2 * EARTH_RADIUS)
    from_origin = jnp.concatenate([-offsets * jnp.sqrt(1 + drop / (2 * EARTH_RADIUS)), drop], -1)
    # Half a turn about this axis takes the vertical at the origin to the vertical at the point.
    axis = points.at[..., 2].add(2 * EARTH_RADIUS)
    return points - from_origin + 2 * axis * ((axis * from_origin).sum(-1) / (axis**2).sum(-1))[..., None]


def is_inside[Values: (np.ndarray, Array)](points: Float[Values, "n 2"], ring: Float[Values, "corners+1 2"]) -> Values:
    """Whether a ray to the east crosses an odd number of the closed polygon's edges."""
    (x, y), (east, north) = (points[:, None] - ring[:-1]).transpose(2, 0, 1), (ring[1:] - ring[:-1]).T
    straddles = (points[:, 1:] < ring[:-1, 1]) != (points[:, 1:] < ring[1:, 1])
    return (straddles & ((east * y > north * x) == (north > 0))).sum(-1) % 2 == 1
