"""From a `FreeForm` to a `Histogram`: which pairs of types show excitation, how far it reaches, and in what bins.

No bin can be negative, so bins that hold only noise add up to excitation. A first fit, with bins that widen over every
lag that the events can show, finds the pairs and the lags that stand out. AIC then picks among a few layouts of bins.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import ndtri

from jaxproc._core.inputs.checks import require_memory
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import FreeForm, Histogram
from jaxproc.hawkes._solvers.fit import starting_shares
from jaxproc.hawkes._solvers.newton import em_update, invert, solve
from jaxproc.hawkes._solvers.search import SearchSpace
from jaxproc.hawkes._solvers.subproblem import Constraints, Subproblem, Tiling, subproblem_of

# The chance that Poisson events show excitation; and, once some pair does, that a pair with none is kept.
_FALSE_ALARMS, _FALSE_PAIRS = 0.01, 0.05

# A type's weights, bins × types, which the fit's time grows with the square of; and the range of bins for that.
_USUAL_WEIGHTS, _FEWEST_BINS, _MOST_BINS = 200, 12, 32

_ROUGH_TOLERANCE = 0.1


class _Lags(NamedTuple):
    """The range of lags that the events can show."""

    step: float
    """The shortest gap. No bin is narrower."""
    shortest: float
    usual: float
    longest: float

    @classmethod
    def of(cls, events: Events) -> _Lags:
        (high, low, sequence), until_end, mask = jax.device_get((events.clock, events.until_end, events.mask))
        times = np.add(high, low, dtype=float)[mask]
        gaps = np.diff(times) * (True if sequence is None else np.diff(sequence[mask]) == 0)
        # Beyond an eighth of the time observed, a bin cannot be told from the baseline.
        longest = min(float((times + until_end[mask]).max()), float(np.sum(events.exposure)) / 8)
        gaps = np.sort(np.append(gaps[gaps > 0], longest))
        shortest = min(gaps[min(max(30, len(gaps) // 100), len(gaps) // 2)], longest / 16)
        return cls(gaps[0], shortest, min(10 * np.median(gaps), longest), longest)


def with_bins(kernel: Any, events: Events, held: Constraints) -> tuple[Any, Constraints]:
    """A `FreeForm` as a `Histogram`, with the pairs that show no excitation held at 0. Any other kernel stays."""
    if not isinstance(kernel, FreeForm):
        return kernel, held
    (support, bins), n_types = kernel, events.n_types
    if support is not None and bins is not None:
        edges = np.linspace(0, support, bins + 1)
        shown = _reach(np.asarray(_score_test(events, edges.astype(events.dtype), held)), _FALSE_ALARMS / n_types**2)
        return Histogram(edges), _only(np.full((n_types, n_types), shown.any()), held)

    # Bins of no width fill every layout to one size, so that they share compiled code.
    most = int(np.clip(_USUAL_WEIGHTS // n_types, _FEWEST_BINS, _MOST_BINS))
    size, lags = max(most, bins or 0), _Lags.of(events)
    require_memory(
        events.dtype.itemsize * size * n_types * (3 * len(events) + 10 * size * n_types**2),
        f"choosing bins for {len(events):,} events with {n_types:,} types",
        "Give FreeForm its support and bins, or use fewer types.",
    )

    def tried(edges: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        edges = np.pad(edges, (0, size + 1 - len(edges)), "edge").astype(events.dtype)
        return jax.device_get(_rough_fit(events, edges, _only(pairs, held)))

    farthest = support or lags.longest
    edges = _widening(min(lags.shortest, farthest / 16), farthest, most)
    z_scores = tried(edges, np.ones((n_types, n_types), bool))[1][:most]
    reach = _reach(z_scores, _FALSE_ALARMS / n_types**2).max()
    if not reach:
        edges = np.linspace(0, support or _rounded(lags.usual), (bins or 10) + 1)
        return Histogram(edges), _only(np.zeros((n_types, n_types), bool), held)
    pairs = _reach(z_scores, _FALSE_PAIRS) > 0
    layouts = list(_layouts(kernel, edges[reach], most, lags))
    return Histogram(max(layouts, key=lambda edges: tried(edges, pairs)[0])), _only(pairs, held)


def _layouts(kernel: FreeForm, reach: float, most: int, lags: _Lags) -> Iterator[np.ndarray]:
    """Edges to choose among: of equal bins, and for a kernel with a long tail, of bins that widen."""
    factors = (0.7, 1, 1.5) if kernel.bins is None else (0.5, 0.7, 1, 1.4, 2)
    supports = [kernel.support] if kernel.support else [_rounded(factor * reach) for factor in factors]
    counts = [kernel.bins] if kernel.bins else [most // 4, 2 * most // 5, 5 * most // 8, most]
    for support in supports:
        # On a grid of times, a narrower bin would make ℓ grow without bound.
        allowed = counts if kernel.bins else {int(np.clip(support // lags.step, 1, count)) for count in counts}
        yield from (np.linspace(0, support, count + 1) for count in sorted(allowed))
    if kernel.bins is None:
        for first in np.geomspace(supports[-1] / 16, max(min(lags.shortest, supports[-1] / 100), lags.step), 3):
            count = min(most, 1 + int(np.ceil(np.log(supports[-1] / first) / np.log(1.6))))
            if count > 1 and first >= lags.step:
                yield _widening(first, supports[-1], count)


def _widening(first: float, last: float, count: int) -> np.ndarray:
    return np.append(0, np.geomspace(first, last, count))


def _rounded(lag: float) -> float:
    return float(f"{lag:.2g}")


def _only(pairs: np.ndarray, held: Constraints) -> Constraints:
    """With the other pairs at 0, unless the caller holds them."""
    given = np.asarray(np.nan if held.adjacency is None else held.adjacency)
    return held._replace(adjacency=np.where(np.isnan(given) & ~pairs, 0, given))


def _reach(z_scores: np.ndarray, chance: float) -> np.ndarray:
    """For each pair, the end of its last run of bins that stands out, or 0. `chance` is that of one in noise."""
    count = len(z_scores)
    sums, (first, stop) = np.cumsum(np.insert(z_scores, 0, 0, 0), 0), np.triu_indices(count + 1, 1)
    runs = (sums[stop] - sums[first]) / np.sqrt(stop - first)[:, None, None]
    least = -ndtri(chance / (2 * count))  # the runs overlap, and count for about two tests a bin
    reach = np.zeros(z_scores.shape[1:], int)
    while (found := (later := np.where(first[:, None, None] >= reach, runs, 0)).max(0) > least).any():
        reach = np.where(found, stop[later.argmax(0)], reach)
    return reach


def _problem(events: Events, edges: Array, held: Constraints) -> tuple[SearchSpace, Subproblem, Array]:
    space = SearchSpace.of(Histogram(edges), events)
    shares = starting_shares(events, space)
    return space, subproblem_of(events, Tiling.of(events, shares.shape[1]), space, space.span, held), shares


def _by_bin(space: SearchSpace, problem: Subproblem, z_scores: Array) -> Array:
    """As (bins, types, types). A bin with almost no events has almost no information, so a low score is cut off."""
    z_scores = jnp.where(problem.free & jnp.isfinite(z_scores), jnp.maximum(z_scores, -3), 0)
    return space.estimates(z_scores, space.span).adjacency.reshape(-1, len(z_scores), len(z_scores))


@jax.jit
def _rough_fit(events: Events, edges: Array, held: Constraints) -> tuple[Array, Array]:
    """ℓ less the number of weights in use, up to a constant; and each bin's z-score."""
    space, problem, shares = _problem(events, edges, held)
    shares, gain, _ = solve(problem, shares, jnp.array(_ROUGH_TOLERANCE), jnp.array(-jnp.inf))
    (gradient, information, _), inside = problem.curvature(shares), problem.inside(shares)
    variances = jax.vmap(jnp.diag)(jax.vmap(invert)(information, inside)[0])
    on_bound = gradient * jax.lax.rsqrt(jax.vmap(jnp.diag)(information))
    return gain - inside.sum(), _by_bin(space, problem, jnp.where(inside, shares * jax.lax.rsqrt(variances), on_bound))


@jax.jit
def _score_test(events: Events, edges: Array, held: Constraints) -> Array:
    """Each bin's z-score where there is no excitation, which needs no fit."""
    space, problem, shares = _problem(events, edges, held)
    shares = shares.at[:, len(events.exposure) :].set(0)
    shares = em_update(problem, problem.project(shares))
    return _by_bin(space, problem, problem.gradient(shares) * jax.lax.rsqrt(problem.information_alone(shares)))
