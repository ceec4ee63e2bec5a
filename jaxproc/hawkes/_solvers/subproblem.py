"""The fit for a fixed triggering kernel: a separate concave problem for each type, laid out for matrix products.

A type's baseline cells and its row of A are weights θ on features x[i] = (cell of i, R[i]), with
ℓ = Σᵢ log θ·x[i] − θ·c. The solvers work with shares, θ·c over the type's count of events, which have no unit.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxproc._core.arrays.chunks import chunk_length
from jaxproc._core.arrays.indexing import EXACT, add_at, put, rank_by, running_total, sum_by, take, total
from jaxproc._core.distribution.shards import Shards, split_fields
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.excitation import Visit, scan_kernel_sums
from jaxproc.hawkes._model.histogram import Histogram, bin_masses
from jaxproc.hawkes._model.likelihood import baseline_mass, offspring_mass
from jaxproc.hawkes._model.per_pair import pair_masses, pair_sums
from jaxproc.hawkes._model.triggering import PerPair, Scalar
from jaxproc.hawkes._solvers.search import SearchSpace, Weights

type ScanSums = Callable[[Visit[Array, None], Array, PyTree], tuple[Array, None]]
"""As `scan_kernel_sums` from its `visit` on, with chunks of R as (rows, adjacencies·types)."""


class Constraints(NamedTuple):
    """What a fit holds fixed, and its penalties.

    Attributes:
        baseline: Values to hold, with NaN where they are to be learned. None learns them all.
        adjacency: Likewise. A pair that is not allowed is an entry held at 0.
        l1: The fit maximises ℓ − l1·ΣA − l2·ΣA².
        l2: See `l1`.
    """

    baseline: npt.ArrayLike | None = None
    adjacency: npt.ArrayLike | None = None
    l1: Scalar = 0.0
    l2: Scalar = 0.0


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
    def of(cls, events: Events, n_features: int) -> Tiling:
        size, n_types = len(events), events.n_types
        length = min(max(16, 1 << (size // (8 * n_types)).bit_length()), 512)
        needed = size // length + n_types
        per_group = chunk_length(needed, 2 * n_features * (length + n_features))
        n_tiles = -(-needed // per_group) * per_group

        bins = jnp.where(events.mask, events.types, n_types)
        counts = sum_by(events.mask.astype(jnp.int32), events.types, n_types)
        tiles = -(-counts // length)
        first_tile = jnp.append(jnp.cumsum(tiles) - tiles, n_tiles)
        ranks = running_total(1 - bins) - events.mask if n_types == 1 else rank_by(bins, n_types + 1)
        places = take(first_tile, bins) * length + ranks
        starts = length * jnp.arange(n_tiles).reshape(-1, per_group)
        types = jnp.searchsorted(length * first_tile[1:-1], starts, "right").astype(jnp.int32)
        filled = starts[..., None] + jnp.arange(length) < take(length * first_tile[:-1] + counts, types)[..., None]
        return cls(places, filled, types, events.shards.sum(counts.astype(events.dtype)), events.shards)

    def sum_by_type(self, values: Array) -> Array:
        """Totals of (groups, tiles, ...) values."""
        return self.shards.sum(sum_by(values.reshape(-1, *values.shape[2:]), self.types.ravel(), len(self.counts)))


@split_fields("features")
class Subproblem(NamedTuple):
    """For each type, maximise Σᵢ log shares·features[i] − cost·shares − ridge·shares²/2 over shares ≥ lower."""

    tiling: Tiling
    features: Float[Array, "groups tiles features length"]
    unit: Weights
    """The weight that a share of 1 stands for."""
    cost: Weights
    ridge: Weights
    lower: Weights
    free: Bool[Array, "types features"]
    """False for a weight that is held fixed, or on which ℓ does not depend."""
    held: Weights
    """The values that the caller holds fixed, and NaN elsewhere."""
    fixed: Weights
    """The weights that are not free."""

    def project(self, shares: Weights) -> Weights:
        return jnp.where(self.free, jnp.maximum(shares, self.lower), self.fixed / self.unit)

    def weights(self, shares: Weights) -> Weights:
        return jnp.where(self.free, shares * self.unit, self.fixed)

    def inside(self, shares: Weights) -> Bool[Array, "types features"]:
        """The shares that are free, and not on their bound."""
        return self.free & (shares > self.lower * (1 + 1e-5))

    def combine(self, shares: Weights) -> Float[Array, "groups tiles length"]:
        """shares·features[i]: each event's rate, which here is its intensity over its type's mean rate."""
        return _combine(self.features, take(shares, self.tiling.types))

    def gain(self, shares: Weights, rates: Array | None = None) -> Float[Array, ""]:
        """The objective, less a Poisson fit's ℓ. That keeps it small enough for float32."""
        rates = jnp.where(self.tiling.filled, self.combine(shares), 1) if rates is None else rates
        return self.tiling.shards.sum(total(jnp.log(rates))) - self._costs(shares).sum()

    def gain_by_type(self, shares: Weights) -> Float[Array, " types"]:
        logs = jnp.log(jnp.where(self.tiling.filled, self.combine(shares), 1))
        return self.tiling.sum_by_type(logs.sum(-1)) - self._costs(shares)

    def _costs(self, shares: Weights) -> Float[Array, " types"]:
        return (self.cost * shares + self.ridge * shares**2 / 2).sum(1) - self.tiling.counts

    def gradient(self, shares: Weights) -> Weights:
        return self._gradient(shares, self._totals(shares, _excess)[0])

    def curvature(self, shares: Weights) -> tuple[Weights, Float[Array, "types features features"], Array]:
        """The gradient, minus the Hessian, and the rates, from one pass over the features."""

        def both(ratios: Array, filled: Array) -> tuple[Array, Array]:
            return _excess(ratios, filled), jnp.matmul(ratios, ratios.mT, precision=EXACT)

        (excess, information), rates = self._totals(shares, both)
        return self._gradient(shares, excess), information + jax.vmap(jnp.diag)(self.ridge), rates

    def information_alone(self, shares: Weights) -> Weights:
        """The diagonal of minus the Hessian."""
        return self._totals(shares, lambda ratios, _: jnp.square(ratios).sum(-1))[0] + self.ridge

    def _gradient(self, shares: Weights, excess: Weights) -> Weights:
        return excess + (self.tiling.counts[:, None] - self.cost) - self.ridge * shares

    def _totals[Sums](self, shares: Weights, statistic: Callable[[Array, Array], Sums]) -> tuple[Sums, Array]:
        """Each type's total of a statistic of its tiles of features[i]/rate[i]; and the rates."""

        def of_group(features: Array, filled: Array, types: Array) -> tuple[Sums, Array]:
            rates = jnp.where(filled, _combine(features, take(shares, types)), 1)
            return statistic(features * (1 / rates)[:, None], filled.sum(-1).astype(rates.dtype)), rates

        def add(totals: Sums, group: tuple[Array, Array, Array]) -> tuple[Sums, Array]:
            by_tile, rates = of_group(*group)
            return jax.tree.map(lambda sums, new: add_at(sums, group[2], new), totals, by_tile), rates

        groups = self.features, self.tiling.filled, self.tiling.types
        shapes, _ = jax.eval_shape(of_group, *(leaf[0] for leaf in groups))
        zeros = jax.tree.map(lambda leaf: jnp.zeros((len(shares), *leaf.shape[1:]), leaf.dtype), shapes)
        totals, rates = jax.lax.scan(add, zeros, groups)
        return self.tiling.shards.sum(totals), rates


def _excess(ratios: Array, filled: Array) -> Array:
    """At the optimum the ratios average 1. Taking that off in each tile keeps the running totals small."""
    return ratios.sum(-1) - filled[:, None]


def _combine(features: Array, shares: Array) -> Array:
    return jnp.einsum("...fi,...f->...i", features, shares, precision=EXACT)


def subproblem_of(events: Events, tiling: Tiling, space: SearchSpace, position: Array, held: Constraints) -> Subproblem:
    decays, mixing = space.mixture_at(position)
    if isinstance(space.kernel, PerPair):
        decays, everyone = decays.reshape(events.n_types, -1), jnp.ones(len(events), bool)

        def all_at_once(visit: Visit[Array, None], carry: Array, columns: PyTree) -> tuple[Array, None]:
            return visit(carry, pair_sums(decays, events), columns, everyone)

        return subproblem_from(events, tiling, all_at_once, pair_masses(decays, events), held)

    def scan_sums(visit: Visit[Array, None], carry: Array, columns: PyTree) -> tuple[Array, None]:
        def with_features(own: Array, sums: Array, both: PyTree, real: Array) -> tuple[Array, None]:
            return visit(own, space.features(mix(mixing, sums), both[0]), both[1], real)

        return scan_kernel_sums(decays, events, with_features, carry, (events.types, columns))

    masses = space.features(mixed_masses(decays, mixing, events), jnp.arange(events.n_types))
    return subproblem_from(events, tiling, scan_sums, masses, held)


def mix(mixing: Array | None, by_component: Array) -> Array:
    """(rows, components, types) to (rows, adjacencies·types)."""
    if mixing is not None:
        by_component = jnp.einsum("gk,ikv->igv", jnp.atleast_2d(mixing), by_component, precision=EXACT)
    return by_component.reshape(len(by_component), -1)


def mixed_masses(decays: Array, mixing: Array | None, events: Events) -> Float[Array, "types adjacencies*types"]:
    if isinstance(decays, Histogram):
        return mix(mixing, bin_masses(decays, events).swapaxes(0, 1))
    return mix(mixing, jax.lax.map(lambda decay: offspring_mass(decay, events), decays).swapaxes(0, 1))


def subproblem_from(
    events: Events, tiling: Tiling, scan_sums: ScanSums, masses: Array, held: Constraints
) -> Subproblem:
    """From R and c, for whatever kernel."""
    n_types, n_cells, dtype = events.n_types, len(events.exposure), events.dtype

    def side_by_side(for_baseline: ArrayLike, for_adjacency: ArrayLike) -> Array:
        """(types, cells) beside a value for each of the masses: a number, their like, or one or more matrices."""
        for_baseline = jnp.broadcast_to(jnp.asarray(for_baseline, dtype), (n_types, n_cells))
        for_adjacency = jnp.asarray(for_adjacency, dtype)
        if for_adjacency.shape in ((), masses.shape):
            return jnp.hstack([for_baseline, jnp.broadcast_to(for_adjacency, masses.shape)])
        return jnp.hstack(
            [for_baseline, *jnp.broadcast_to(for_adjacency, (masses.shape[1] // n_types, n_types, n_types))]
        )

    cell_mass = baseline_mass(events)
    mass = jnp.hstack([cell_mass, masses])
    counts, window = jnp.maximum(tiling.counts, 1)[:, None], cell_mass.sum(1, keepdims=True)
    has_effect = mass > 0
    mass = jnp.where(has_effect, mass, side_by_side(window, 1))
    unit = counts / mass

    features = _tiled_features(events, tiling, scan_sums, window / mass)

    # A baseline that fits to 0 would score a held-out event as impossible, so each cell keeps one expected
    # event, or a tenth of its type's mean rate if that is less. A cell never observed takes the mean rate.
    floor = jnp.minimum(1 / counts, 0.1 * cell_mass / window)
    baseline, adjacency = (jnp.asarray(jnp.nan if values is None else values) for values in held[:2])
    given = side_by_side(baseline[:, None] if baseline.ndim == 1 else baseline, adjacency)
    return Subproblem(
        tiling=tiling,
        features=features,
        unit=unit,
        cost=has_effect * counts + side_by_side(0, held.l1) * unit,
        ridge=2 * side_by_side(0, held.l2) * unit * unit,
        lower=side_by_side(floor, 0),
        free=jnp.isnan(given) & has_effect & (tiling.counts[:, None] > 0),
        held=given,
        fixed=jnp.where(jnp.isnan(given), side_by_side(tiling.counts[:, None] / window, 0), given),
    )


def _tiled_features(events: Events, tiling: Tiling, scan_sums: ScanSums, scale: Weights) -> Array:
    """x[i]·scale[sᵢ], tile by tile. This is the fit's one large array, so it is filled and transposed in place."""
    (groups, tiles, length), width = tiling.filled.shape, scale.shape[1]

    def place(features: Array, sums: Array, columns: PyTree, real: Array) -> tuple[Array, None]:
        places, cells, factors = columns
        features = features.at[places, len(events.exposure) :].set(sums, mode="drop", wrap_negative_indices=False)
        in_cell = features.at[places, 0 if cells is None else cells]
        return in_cell.set(1 if factors is None else factors, mode="drop", wrap_negative_indices=False), None

    def transpose(group: Array, features: Array) -> Array:
        transposed = features[group].reshape(tiles, length, width).mT * take(scale, tiling.types[group])[..., None]
        return put(features, group, transposed)

    empty = jnp.zeros((tiling.filled.size, width), events.dtype)
    features, _ = scan_sums(
        place, empty, (tiling.places, events.cells, events.modulation and events.modulation.factors)
    )
    return jax.lax.fori_loop(0, groups, transpose, features.reshape(groups, tiles, width, length))


def poisson_log_likelihood(events: Events, tiling: Tiling) -> Float[Array, ""]:
    """What `Subproblem.gain` is measured from."""
    counts = tiling.counts
    return (counts * (jnp.log(jnp.maximum(counts, 1) / baseline_mass(events).sum(1)) - 1)).sum()


def m_step(expected: Array, cost: Array, ridge: Array | None = None) -> Array:
    """The M-step: the θ that maximises expected·log θ − cost·θ − ridge·θ²/2, and 0 where θ has no effect."""
    if ridge is not None:
        cost = (cost + jnp.sqrt(cost**2 + 4 * ridge * expected)) / 2
    return jnp.where(cost > 0, expected / jnp.where(cost > 0, cost, 1), 0)
