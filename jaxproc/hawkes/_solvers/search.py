"""The search for the best triggering kernel, given the profile likelihood (the gain) and its gradient at each trial.

`SearchSpace` says where to look, and how a point there becomes `Params`.

The profile often has several peaks, so `GridSearch` covers one coordinate's whole range before it closes in on any.
`BFGS` then moves several coordinates together. Each is told one result at a time, and names the next trial.
`Search` takes them in turn.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.indexing import EXACT, take
from jaxproc.hawkes._model.boundary import until_next_shard
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.rounding import SHORTEST_LAG, Blur, blurred
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._model.triggering import (
    AnyKernel,
    Exponentials,
    PerPair,
    Scalar,
    TriggeringKernel,
    as_exponentials,
    count_adjacencies,
    for_types,
    mixture_of,
)

_MAX_GRID_TRIALS, _MAX_BFGS_TRIALS = 80, 100

# In place of the number of one coordinate to search on a grid: BFGS on them all.
_ALL = -1

# ℓ is flat in the decay, and people read the decay itself, so it is found more closely than ℓ needs.
KERNEL_PRECISION = 0.01

type Weights = Float[Array, "types features"]
"""For each type, its baseline cells beside its row of each adjacency matrix."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SearchSpace:
    """A triggering kernel's coordinates, as `lowest · exp(position)` for 0 ≤ position ≤ span."""

    lowest: Float[Array, " coordinates"]
    span: Float[Array, " coordinates"]
    """0 for a coordinate that is held."""
    kernel: TriggeringKernel
    """With None for every parameter, so that it has no leaves. A histogram keeps its basis."""
    learned: tuple[int, ...] = field(metadata={"static": True})
    blur: Blur | None = field(default=None, kw_only=True)
    """For rounded times. `estimates` has the true kernel, and `params` the one that spread times show."""

    @classmethod
    def of(cls, kernel: AnyKernel, events: Events, blur: Blur | None = None) -> SearchSpace:
        if isinstance(kernel, Histogram):  # it has nothing to search, and its bins show whatever blur there is
            edges = jnp.asarray(kernel.edges, events.dtype)
            basis = None if kernel.basis is None else jnp.asarray(kernel.basis, events.dtype)
            return cls(edges, jnp.zeros_like(edges), cast(TriggeringKernel, Histogram(None, basis)), ())
        kernel = for_types(kernel, events.n_types) if isinstance(kernel, PerPair) else kernel
        slowest, fastest = _useful_decays(events)
        if blur is not None:
            fastest = jnp.where(blur.step > 0, jnp.maximum(1 / (SHORTEST_LAG * blur.step), slowest), fastest)
        ranges, given = kernel.bounds(slowest, fastest), kernel.coordinates()
        bounds = [ends if value is None else (value, value) for value, ends in zip(given, ranges, strict=True)]
        lowest, highest = jnp.array(bounds, events.dtype).T
        learned = tuple(number for number, value in enumerate(given) if value is None)
        return cls(lowest, jnp.log(highest / lowest), jax.tree.map(lambda _: None, kernel), learned, blur=blur)

    @property
    def n_adjacencies(self) -> int:
        return count_adjacencies(self.kernel, len(self.lowest))

    @property
    def learns_pairs(self) -> bool:
        return isinstance(self.kernel, PerPair) and bool(self.learned)

    def with_one_decay(self) -> SearchSpace:
        """The first coordinate alone, as the decay of every pair."""
        return replace(self, lowest=self.lowest[:1], span=self.span[:1], kernel=Exponentials((None,)), learned=(0,))

    def mixture_at(self, position: Array) -> tuple[Array, Array | None]:
        if isinstance(self.kernel, Histogram):
            return mixture_of(self.kernel_at(position))
        decays, weights = self.kernel.mixture(self._coordinates(position))
        return blurred(decays, self.blur), weights

    def width(self, n_types: int) -> int:
        """How many weights a type has for its row of A."""
        return self.n_adjacencies * n_types

    def features(self, by_source: Float[Array, "rows sources"], types: Int[Array, " rows"]) -> Array:
        """What those weights multiply, from a value for each adjacency and source."""
        return by_source

    def kernel_at(self, position: Array) -> TriggeringKernel | Array:
        return self.kernel.with_coordinates(self._coordinates(position))

    def _coordinates(self, position: Array) -> Array:
        return self.lowest * jnp.exp(position[: len(self.lowest)])

    def estimates(self, weights: Weights, position: Array) -> AnyParams:
        """The parameters as people read them, with the triggering kernel whole."""
        n_types, count = len(weights), self.n_adjacencies
        n_cells = weights.shape[1] - count * n_types
        adjacency = weights[:, n_cells:].reshape(n_types, count, n_types).swapaxes(0, 1)
        baseline = weights[:, 0] if n_cells == 1 else weights[:, :n_cells]
        return Params(baseline, adjacency[0] if count == 1 else adjacency, self.kernel_at(position))

    def params(self, weights: Weights, position: Array) -> AnyParams:
        """The parameters as `log_likelihood` takes them."""
        params = as_exponentials(Params(*self.estimates(weights, position)[:3]))
        return params._replace(decay=blurred(params.decay, self.blur))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseSearch(SearchSpace):
    """For many types. Each has a weight for a few of its sources, and a last one, held at 1, for all the others."""

    sources: Int[Array, "types slots"]
    """Columns of the adjacencies side by side. A slot that is not in use is past them all."""
    others: Float[Array, "types sources"]
    """A, with 0 for those sources."""

    def width(self, n_types: int) -> int:
        return self.sources.shape[1] + 1

    def features(self, by_source: Float[Array, "rows sources"], types: Int[Array, " rows"]) -> Array:
        chosen = jnp.take_along_axis(by_source, take(self.sources, types), 1, mode="fill", fill_value=0)
        return jnp.column_stack([chosen, (by_source * take(self.others, types)).sum(1)])

    def estimates(self, weights: Weights, position: Array) -> AnyParams:
        n_cells, rows = weights.shape[1] - self.width(len(weights)), jnp.arange(len(weights))[:, None]
        adjacency = (
            jnp.asarray(weights[:, -1:] * self.others).at[rows, self.sources].set(weights[:, n_cells:-1], mode="drop")
        )
        return super().estimates(jnp.hstack([weights[:, :n_cells], adjacency]), position)


def _useful_decays(events: Events) -> tuple[Array, Array]:
    """From one over the longest window to one over the shortest gap.

    Below that range Poisson data fit as explosive. Above it every term of ℓ falls as β grows.
    """
    longest = events.shards.max(jnp.where(events.mask, events.times + events.until_end, 0).max())
    longest = jnp.where(longest > 0, longest, events.exposure.sum())
    gaps = events.clock.gaps.time
    gaps = jnp.stack([gaps, until_next_shard(events).time]) if events.shards else gaps
    shortest = events.shards.min(jnp.where(events.mask & (gaps > 0), gaps, longest).min())
    return 1 / longest, 1 / jnp.clip(shortest, longest * 1e-15, longest)


class Trial(NamedTuple):
    position: Float[Array, " coordinates"]
    gain: Float[Array, ""]
    gradient: Float[Array, " coordinates"]

    def beats(self, other: Trial, noise: Scalar) -> Bool[Array, ""]:
        """Between close trials, the gradients know the difference in gain better than the rounded gains do."""
        move, difference = self.position - other.position, self.gain - other.gain
        by_gradients = ((self.gradient + other.gradient) * move).sum() / 2
        close = (jnp.abs(move).max() < 0.05) & (jnp.abs(difference - by_gradients) < noise)
        return jnp.where(close, by_gradients, difference) > 0


class GridSearch(NamedTuple):
    """Trials along one coordinate: a grid with steps of a factor e at most, then secant steps near each peak."""

    points: Float[Array, " trials"]
    gains: Float[Array, " trials"]
    slopes: Float[Array, " trials"]
    trials: Int[Array, ""]

    @classmethod
    def start(cls, span: Array) -> GridSearch:
        zeros = jnp.zeros(_MAX_GRID_TRIALS, span.dtype)
        return cls(zeros + jnp.inf, zeros, zeros, jnp.zeros((), jnp.int32))

    def record(self, trial: Trial, coordinate: Array) -> GridSearch:
        values = trial.position[coordinate], trial.gain, trial.gradient[coordinate]
        points, gains, slopes = (table.at[self.trials].set(new) for table, new in zip(self[:3], values, strict=True))
        return GridSearch(points, gains, slopes, self.trials + 1)

    def propose(self, span: Array, to_beat: Array, tolerance: Scalar) -> tuple[Array, Array]:
        """The next point to try, and whether there is nothing left to gain."""
        # The grid runs outward from its middle, so that a good gain is soon known and poor ones can be rough.
        intervals = jnp.ceil(span).astype(jnp.int32)
        middle = intervals // 2
        index = jnp.where(self.trials <= middle, middle - self.trials, self.trials)
        on_grid = span * (index / jnp.maximum(intervals, 1)).astype(span.dtype)

        order = jnp.argsort(self.points)
        points, gains, slopes = (table[order] for table in self[:3])
        width = jnp.where(jnp.isfinite(points[1:]), jnp.diff(points), 0)
        rise, fall = slopes[:-1], -slopes[1:]
        # An interval holds a peak if its higher end slopes up into it. The ends' tangents bound that peak.
        both = (rise > 0) & (fall > 0)
        fraction = jnp.where(both, rise / (rise + fall), 0.5)
        headroom = width * jnp.where(both, fall * fraction, jnp.where(gains[:-1] >= gains[1:], rise, fall))
        peak = jnp.maximum(gains[:-1], gains[1:]) + headroom
        peak = jnp.where((headroom > tolerance) & (width > 1e-4) & (peak > to_beat), peak, -jnp.inf)
        best = jnp.argmax(peak)
        inside = points[best] + width[best] * jnp.clip(fraction[best], 0.02, 0.98)
        gridding = self.trials <= intervals
        return jnp.where(gridding, on_grid, inside), ~gridding & jnp.isneginf(peak[best])


class BFGS(NamedTuple):
    """BFGS within a trust radius."""

    inverse_hessian: Float[Array, "coordinates coordinates"]
    radius: Float[Array, ""]
    trials: Int[Array, ""]

    @classmethod
    def start(cls, span: Array) -> BFGS:
        return cls(jnp.eye(len(span), dtype=span.dtype), jnp.full((), 0.5, span.dtype), jnp.zeros((), jnp.int32))

    def record(self, trial: Trial, previous_best: Trial, better: Array) -> BFGS:
        move = trial.position - previous_best.position
        change = jnp.where(move != 0, previous_best.gradient - trial.gradient, 0)
        curvature = (move * change).sum()
        projector = jnp.eye(len(move), dtype=move.dtype) - jnp.outer(move, change) / curvature
        updated = jnp.einsum("ij,jk,lk->il", projector, self.inverse_hessian, projector, precision=EXACT)
        updated = jnp.where(curvature > 0, updated + jnp.outer(move, move) / curvature, 2 * self.inverse_hessian)
        radius = jnp.where(better, jnp.minimum(2 * self.radius, 2), jnp.abs(move).max() / 3)
        return BFGS(updated, radius, self.trials + 1)

    def propose(self, best: Trial, span: Array, tolerance: Scalar) -> tuple[Array, Array]:
        """The next position to try, and whether there is nothing left to gain."""
        movable = jnp.where(best.gradient > 0, best.position < span, best.position > 0)
        gradient = jnp.where(movable, best.gradient, 0)
        direction = jnp.where(movable, (self.inverse_hessian * gradient).sum(1), 0)
        decrement = (direction * gradient).sum() / 2
        direction *= jnp.minimum(1, self.radius / jnp.abs(direction).max())
        done = (decrement < tolerance) | (self.radius < 1e-5)
        return jnp.where(done, best.position, jnp.clip(best.position + direction, 0, span)), done


class Search(NamedTuple):
    """Where the search for the triggering kernel stands."""

    phase: Int[Array, ""]
    next_position: Float[Array, " coordinates"]
    grid: GridSearch
    bfgs: BFGS

    @classmethod
    def start(cls, space: SearchSpace, phase: Array, best: Trial) -> Search:
        search = cls(phase, best.position, GridSearch.start(space.span), BFGS.start(space.span))
        return search._propose(space, best, 0, 0)[0] if space.learned else search

    def near(self, space: SearchSpace, position: np.ndarray, gain: float) -> Search:
        """Go on by BFGS alone, on the host. ℓ's curvature in each coordinate is of the order of the kernel's gain."""
        dtype, zero = position.dtype, np.zeros((), np.int32)
        bfgs: Any = np.eye(len(position), dtype=dtype) / dtype.type(2 * max(gain, 1)), np.asarray(0.25, dtype), zero
        phase: Any = zero + len(_phases(space))
        return Search(phase, position, self.grid._replace(trials=zero), BFGS(*bfgs))  # type: ignore[arg-type]

    def advance(
        self, space: SearchSpace, trial: Trial, previous_best: Trial, better: Array, tolerance: Array, noise: Array
    ) -> tuple[Search, Array, Array]:
        """The search after a trial; whether it has finished; and whether it has run out of trials."""
        if not space.learned:
            return self, jnp.array(True), jnp.array(False)
        coordinate, best = self._coordinate(space), choose(better, trial, previous_best)
        grid, bfgs = self.grid.record(trial, coordinate), self.bfgs.record(trial, previous_best, better)
        search, done = self._replace(grid=grid, bfgs=bfgs)._propose(space, best, KERNEL_PRECISION * tolerance, noise)
        exhausted = ~done & (grid.trials >= jnp.where(coordinate == _ALL, _MAX_BFGS_TRIALS, _MAX_GRID_TRIALS))
        last, next_phase = self.phase >= len(_phases(space)) - 1, Search.start(space, self.phase + 1, best)
        return choose(done | exhausted, next_phase, search), done & last, exhausted & last

    def _coordinate(self, space: SearchSpace) -> Array:
        return jnp.array((*_phases(space), _ALL))[self.phase]

    def _propose(self, space: SearchSpace, best: Trial, tolerance: Scalar, noise: Scalar) -> tuple[Search, Array]:
        coordinate = self._coordinate(space)
        point, grid_done = self.grid.propose(space.span[coordinate], best.gain - noise, tolerance)
        by_bfgs = self.bfgs.propose(best, space.span, tolerance + 1e-9)
        position, done = choose(coordinate == _ALL, by_bfgs, (best.position.at[coordinate].set(point), grid_done))
        return self._replace(next_position=position), done


def max_trials(space: SearchSpace) -> int:
    return sum(_MAX_BFGS_TRIALS if coordinate == _ALL else _MAX_GRID_TRIALS for coordinate in _phases(space)) or 1


def _phases(space: SearchSpace) -> tuple[int, ...]:
    """The coordinates to search on a grid, in order, and when to run BFGS."""
    if len(space.learned) <= 1:
        return space.learned
    # A second round lets each exponential look for a better decay, now that the others have found theirs.
    return (space.learned[0], _ALL) if space.n_adjacencies == 1 else 2 * (*space.learned, _ALL)


def choose[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda yes, no: jnp.where(condition, yes, no), if_true, if_false)
