"""The fit for a fixed shape: a separate concave problem for each type, laid out for matrix products.

A type's baseline cells and its row of A are weights θ on features x[i] = (cell of i, R[i]), with
ℓ = Σᵢ log θ·x[i] − θ·c. The solvers work with shares, θ·c over the type's count of events, which have no unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.chunks import chunk_length
from jaxproc._core.arrays.indexing import EXACT, add_at, put, rank_by, running_total, sum_by, take, total
from jaxproc._core.distribution.shards import Shards, split_fields
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._excitation import sweep
from jaxproc.hawkes._likelihood import baseline_mass, offspring_mass
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._shapes import Shape

Weights = Float[Array, "types features"]


class Constraints(NamedTuple):
    """What a fit holds fixed, and what it charges for.

    Attributes:
        baseline: Values to hold, with NaN where they are to be learned. None learns them all.
        adjacency: Likewise. A pair that is not allowed is an entry held at 0.
        l1: The fit maximises ℓ − l1·ΣA − l2·ΣA².
        l2: See `l1`.
    """

    baseline: Any = None
    adjacency: Any = None
    l1: Any = 0.0
    l2: Any = 0.0


@split_fields("places", "filled", "types")
class Tiling(NamedTuple):
    """The scored events in tiles of one type each, and the tiles in groups that fit the cache."""

    places: Int[Array, " n"]
    """Each event's place in the flattened tiles, or past them all if it is not scored."""
    filled: Bool[Array, "groups tiles length"]
    types: Int[Array, "groups tiles"]
    counts: Float[Array, " types"]
    """In all the shards. Each shard tiles its own events."""
    shards: Shards

    @classmethod
    def of(cls, events: Events, n_features: int) -> "Tiling":
        size, n_types = len(events), events.n_types
        length = min(max(16, 1 << (size // (8 * n_types)).bit_length()), 512)
        needed = size // length + n_types
        per_group = chunk_length(needed, 2 * n_features * (length + n_features))
        n_tiles = -(-needed // per_group) * per_group

        kinds = jnp.where(events.mask, events.types, n_types)
        counts = sum_by(events.mask.astype(jnp.int32), events.types, n_types)
        tiles = -(-counts // length)
        first_tile = jnp.append(jnp.cumsum(tiles) - tiles, n_tiles)
        ranks = running_total(1 - kinds) - events.mask if n_types == 1 else rank_by(kinds, n_types + 1)
        places = take(first_tile, kinds) * length + ranks
        starts = length * jnp.arange(n_tiles).reshape(-1, per_group)
        types = jnp.searchsorted(length * first_tile[1:-1], starts, "right").astype(jnp.int32)
        filled = starts[..., None] + jnp.arange(length) < take(length * first_tile[:-1] + counts, types)[..., None]
        return cls(places, filled, types, events.shards.sum(counts.astype(events.dtype)), events.shards)

    def sum_by_type(self, values: Array) -> Array:
        """Totals of (groups, tiles, ...) values."""
        return self.shards.sum(sum_by(values.reshape(-1, *values.shape[2:]), self.types.ravel(), len(self.counts)))


@split_fields("features")
class Problem(NamedTuple):
    """For each type, maximise Σᵢ log shares·features[i] − price·shares − ridge·shares²/2 over shares ≥ lower."""

    tiling: Tiling
    features: Float[Array, "groups tiles features length"]
    unit: Weights
    """The weight that a share of 1 stands for."""
    price: Weights
    ridge: Weights
    lower: Weights
    free: Bool[Array, "types features"]
    """False for a weight that is held fixed, or on which ℓ does not depend."""
    held: Weights
    """The values that the caller holds fixed, and NaN elsewhere."""
    fixed: Weights
    """The weights that are not free."""

    def admit(self, shares: Weights) -> Weights:
        return jnp.where(self.free, jnp.maximum(shares, self.lower), self.fixed / self.unit)

    def weights(self, shares: Weights) -> Weights:
        return jnp.where(self.free, shares * self.unit, self.fixed)

    def combine(self, shares: Weights) -> Float[Array, "groups tiles length"]:
        """shares·features[i] for each event."""
        return _combine(self.features, take(shares, self.tiling.types))

    def rates(self, shares: Weights) -> Float[Array, "groups tiles length"]:
        """Each event's intensity over its type's mean rate, and 1 in the empty places."""
        return jnp.where(self.tiling.filled, self.combine(shares), 1)

    def gain(self, shares: Weights, rates: Array | None = None) -> Float[Array, ""]:
        """The objective, less a Poisson fit's ℓ. That keeps it small enough for float32."""
        cost = (self.price * shares + self.ridge * shares**2 / 2).sum(1) - self.tiling.counts
        return self.tiling.shards.sum(total(jnp.log(self.rates(shares) if rates is None else rates))) - cost.sum()

    def gradient(self, shares: Weights) -> Weights:
        return self._gradient(shares, self._totals(shares, _excess)[0])

    def curvature(self, shares: Weights) -> tuple[Weights, Float[Array, "types features features"], Array]:
        """The gradient, minus the Hessian, and the rates, from one pass over the features."""

        def both(ratios: Array, filled: Array) -> tuple[Array, Array]:
            return _excess(ratios, filled), jnp.matmul(ratios, ratios.mT, precision=EXACT)

        (excess, information), rates = self._totals(shares, both)
        return self._gradient(shares, excess), information + jax.vmap(jnp.diag)(self.ridge), rates

    def _gradient(self, shares: Weights, excess: Weights) -> Weights:
        return excess + (self.tiling.counts[:, None] - self.price) - self.ridge * shares

    def _totals(self, shares: Weights, statistic: Callable[[Array, Array], Any]) -> tuple[Any, Array]:
        """Each type's total of a statistic of its tiles of features[i]/rate[i]; and the rates."""

        def of_group(features: Array, filled: Array, types: Array) -> tuple[Any, Array]:
            rates = jnp.where(filled, _combine(features, take(shares, types)), 1)
            return statistic(features * (1 / rates)[:, None], filled.sum(-1).astype(rates.dtype)), rates

        def add(totals: Any, group: tuple[Array, Array, Array]) -> tuple[Any, Array]:
            parts, rates = of_group(*group)
            return jax.tree.map(lambda sums, part: add_at(sums, group[2], part), totals, parts), rates

        groups = self.features, self.tiling.filled, self.tiling.types
        shapes, _ = jax.eval_shape(of_group, *(part[0] for part in groups))
        zeros = jax.tree.map(lambda part: jnp.zeros((len(shares), *part.shape[1:]), part.dtype), shapes)
        totals, rates = jax.lax.scan(add, zeros, groups)
        return self.tiling.shards.sum(totals), rates


def _excess(ratios: Array, filled: Array) -> Array:
    """At the optimum the ratios average 1. Taking that off in each tile keeps the running totals small."""
    return ratios.sum(-1) - filled[:, None]


def _combine(features: Array, shares: Array) -> Array:
    return jnp.einsum("...fi,...f->...i", features, shares, precision=EXACT)


def pose(events: Events, tiling: Tiling, shape: Shape, position: Array, constraints: Constraints) -> Problem:
    decays, mixing = shape.components(position)
    n_types, n_cells, dtype = events.n_types, len(events.exposure), events.dtype

    def mix(by_component: Array) -> Array:
        """(rows, components, types) to (rows, features)."""
        if shape.power_law:
            by_component = jnp.einsum("gk,ikv->igv", mixing, by_component, precision=EXACT)
        return by_component.reshape(len(by_component), -1)

    def side_by_side(for_baseline: Any, for_adjacency: Any) -> Array:
        """(types, cells) beside (adjacencies, types, types), from anything that broadcasts to them."""
        for_adjacency = jnp.broadcast_to(jnp.asarray(for_adjacency, dtype), (len(mixing), n_types, n_types))
        for_baseline = jnp.broadcast_to(jnp.asarray(for_baseline, dtype), (n_types, n_cells))
        return jnp.hstack([for_baseline, *for_adjacency])

    cell_mass = baseline_mass(events)
    masses = jax.lax.map(lambda decay: offspring_mass(decay, events), decays)
    mass = jnp.hstack([jnp.broadcast_to(cell_mass, (n_types, n_cells)), mix(masses.swapaxes(0, 1))])
    counts, window = jnp.maximum(tiling.counts, 1)[:, None], cell_mass.sum()
    felt = mass > 0
    mass = jnp.where(felt, mass, side_by_side(window, 1))
    unit = counts / mass

    features = _tiled_features(events, tiling, decays, mix, window / mass)

    # A baseline that fits to 0 would score a held-out event as impossible, so each cell keeps one expected
    # event, or a tenth of its type's mean rate if that is less. A cell never observed takes the mean rate.
    floor = jnp.minimum(1 / counts, 0.1 * cell_mass / window)
    given = _held(constraints, side_by_side)
    return Problem(
        tiling=tiling,
        features=features,
        unit=unit,
        price=felt * counts + side_by_side(0, constraints.l1) * unit,
        ridge=2 * side_by_side(0, constraints.l2) * unit * unit,
        lower=side_by_side(floor, 0),
        free=jnp.isnan(given) & felt & (tiling.counts[:, None] > 0),
        held=given,
        fixed=jnp.where(jnp.isnan(given), side_by_side(tiling.counts[:, None] / window, 0), given),
    )


def _tiled_features(events: Events, tiling: Tiling, decays: Array, mix: Callable[..., Array], scale: Weights) -> Array:
    """x[i]·scale[sᵢ], tile by tile. This is the fit's one large array, so it is filled and turned in place."""
    (groups, tiles, length), width = tiling.filled.shape, scale.shape[1]

    def place(features: Array, sums: Array, columns: Any, real: Array) -> tuple[Array, None]:
        places, cells = columns
        options: Any = {"mode": "drop", "wrap_negative_indices": False}
        features = features.at[places, len(events.exposure) :].set(mix(sums), **options)
        return features.at[places, 0 if cells is None else cells].set(1, **options), None

    def turn(group: Array, features: Array) -> Array:
        turned = features[group].reshape(tiles, length, width).mT * take(scale, tiling.types[group])[..., None]
        return put(features, group, turned)

    empty = jnp.zeros((tiling.filled.size, width), events.dtype)
    features, _ = sweep(decays, events, place, empty, (tiling.places, events.cells))
    return jax.lax.fori_loop(0, groups, turn, features.reshape(groups, tiles, width, length))


def _held(constraints: Constraints, side_by_side: Callable[[Any, Any], Array]) -> Array:
    baseline, adjacency = (jnp.asarray(jnp.nan if held is None else held) for held in constraints[:2])
    return side_by_side(baseline[:, None] if baseline.ndim == 1 else baseline, adjacency)


def poisson_log_likelihood(events: Events, tiling: Tiling) -> Float[Array, ""]:
    """What `Problem.gain` is measured from."""
    counts = tiling.counts
    return (counts * (jnp.log(jnp.maximum(counts, 1) / baseline_mass(events).sum()) - 1)).sum()


def to_estimates(weights: Weights, shape: Shape, position: Array) -> Params:
    """The parameters as people read them: a power law keeps its one adjacency matrix, scale and exponent."""
    n_types, count = len(weights), shape.n_adjacencies
    n_cells = weights.shape[1] - count * n_types
    adjacency = weights[:, n_cells:].reshape(n_types, count, n_types).swapaxes(0, 1)
    return Params(
        baseline=weights[:, 0] if n_cells == 1 else weights[:, :n_cells],
        adjacency=adjacency[0] if count == 1 else adjacency,
        decay=shape.describe(position),
    )


def to_params(weights: Weights, shape: Shape, position: Array) -> Params:
    """The parameters as the kernels take them."""
    baseline, adjacency, decay = estimates = to_estimates(weights, shape, position)
    return decay.as_params(baseline, adjacency) if shape.power_law else estimates
