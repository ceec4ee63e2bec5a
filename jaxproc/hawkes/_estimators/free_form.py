"""From a `FreeForm` to a `Histogram`: which pairs of types show excitation, how far it reaches, and in what bins.

No bin can be negative, so bins that hold only noise add up to excitation. A first fit, with bins that widen over every
lag that the events can show, finds the pairs and the lags that stand out. Penalised likelihood then picks the
support, and how many smooth bumps to spread over it. Those place a peak better than the tallest of a few bins does.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.interpolate import BSpline
from scipy.special import ndtri

from jaxproc._core.inputs.checks import require_memory
from jaxproc.hawkes._estimators.checks import WORTH_A_PARAMETER
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import FreeForm, Histogram
from jaxproc.hawkes._solvers.fit import starting_shares
from jaxproc.hawkes._solvers.newton import em_update, invert, solve
from jaxproc.hawkes._solvers.search import SearchSpace
from jaxproc.hawkes._solvers.subproblem import Constraints, Subproblem, Tiling, subproblem_of

# The chance that Poisson events show excitation; and, once some pair does, that a pair with none is kept.
_FALSE_ALARMS, _FALSE_PAIRS = 0.01, 0.05

# The fit's time grows with the square of a type's weights, components × types. This limits the components, in a range.
_USUAL_WEIGHTS, _COMPONENTS = 200, (12, 32)

# The bins under a smooth curve; the numbers of bumps to try; and the supports, as multiples of the first fit's reach.
_FINE_BINS, _LADDER, _SUPPORTS = 64, (4, 6, 8, 11, 15, 21), (0.75, 1, 1.3, 1.8)

_ROUGH_TOLERANCE = 0.1


class _Lags(NamedTuple):
    """The range of lags that the events can show."""

    step: float
    """The shortest gap."""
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
    (support, bins), everyone = kernel, np.ones((events.n_types, events.n_types), bool)
    if support is not None and bins is not None:
        given = Histogram(np.linspace(0, support, bins + 1))
        shown = _reach(np.asarray(_score_test(events, given, held)), _FALSE_ALARMS / everyone.size).any()
        return given, _only(everyone & shown, held)

    most, lags = int(np.clip(_USUAL_WEIGHTS // events.n_types, *_COMPONENTS)), _Lags.of(events)
    shape = max(most, bins or 0), max(most, bins or _FINE_BINS)
    require_memory(
        events.dtype.itemsize * shape[0] * (3 * len(events) * events.n_types + 10 * shape[0] * events.n_types**3),
        f"choosing bins for {len(events):,} events with {events.n_types:,} types",
        "Give FreeForm its support and bins, or use fewer types.",
    )

    def tried(layout: Histogram, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(_rough_fit(events, _padded(layout, *shape), _only(pairs, held)))

    farthest = support or lags.longest
    edges = _widening(min(lags.shortest, farthest / 16), farthest, most)
    z_scores = tried(Histogram(edges), everyone)[1][:most]
    reach = _reach(z_scores, _FALSE_ALARMS / everyone.size).max()
    if not reach:
        return Histogram(np.linspace(0, support or _rounded(lags.usual), (bins or 10) + 1)), _only(~everyone, held)
    pairs, scored = _reach(z_scores, _FALSE_PAIRS) > 0, []
    for ladder in _layouts(kernel, edges[reach], most, lags):
        scores: list[float] = []
        for layout in ladder:
            scores.append(float(np.nan_to_num(tried(layout, pairs)[0], nan=-np.inf)))
            scored.append((scores[-1], layout))
            if np.argmax(scores) < len(scores) - 2:  # finer ones have twice been no better
                break
    return max(scored, key=itemgetter(0))[1], _only(pairs, held)


def _layouts(kernel: FreeForm, reach: float, most: int, lags: _Lags) -> Iterator[list[Histogram]]:
    """Ladders from coarse to fine: for each support, of equal bins; and for a long tail, of bins that widen."""
    supports = [kernel.support] if kernel.support else [_rounded(factor * reach) for factor in _SUPPORTS]
    if kernel.bins:
        yield from ([Histogram(np.linspace(0, support, kernel.bins + 1))] for support in supports)
        return
    counts = [count for count in _LADDER if count < most] + [most]
    for support in supports:
        # On a grid of times, a bump narrower than a step would make ℓ grow without bound.
        allowed = [count for count in counts if count <= max(support / lags.step, counts[0])]
        yield [_smooth(np.linspace(0, support, _FINE_BINS + 1), count) for count in allowed]
    first = max(min(lags.shortest, supports[-1] / 100), lags.step)
    if first < supports[-1] / _FINE_BINS:
        edges = first * np.expm1(np.linspace(0, np.log1p(supports[-1] / first), _FINE_BINS + 1))
        yield [_smooth(edges, count) for count in counts if count <= max(np.log(edges[-1] / first) * 2, counts[0])]


def _smooth(edges: np.ndarray, count: int) -> Histogram:
    """With a basis of cubic B-splines, whose knots are evenly spread among the edges."""
    knots, places = (
        np.pad(np.linspace(0, 1, count - 2), 3, "edge"),
        (np.arange(len(edges) - 1) + 0.5) / (len(edges) - 1),
    )
    masses = BSpline.design_matrix(places, knots, 3).toarray().T * np.diff(edges)
    return Histogram(edges, masses / masses.sum(1, keepdims=True))


def _padded(layout: Histogram, components: int, bins: int) -> Histogram:
    """Empty bins and components bring every layout to one shape, so that they share compiled code."""
    basis = np.eye(len(layout.edges) - 1) if layout.basis is None else layout.basis
    extra = components - basis.shape[0], bins - basis.shape[1]
    return Histogram(np.pad(layout.edges, (0, extra[1]), "edge"), np.pad(basis, np.c_[(0, 0), extra]))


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


def _problem(events: Events, kernel: Histogram, held: Constraints) -> tuple[SearchSpace, Subproblem, Array]:
    space = SearchSpace.of(kernel, events)
    shares = starting_shares(events, space)
    return space, subproblem_of(events, Tiling.of(events, shares.shape[1]), space, space.span, held), shares


def _by_bin(space: SearchSpace, problem: Subproblem, z_scores: Array) -> Array:
    """As (bins, types, types). A bin with almost no events has almost no information, so a low score is cut off."""
    z_scores = jnp.where(problem.free & jnp.isfinite(z_scores), jnp.maximum(z_scores, -3), 0)
    return space.estimates(z_scores, space.span).adjacency.reshape(-1, len(z_scores), len(z_scores))


@jax.jit
def _rough_fit(events: Events, kernel: Histogram, held: Constraints) -> tuple[Array, Array]:
    """ℓ less a price for each weight in use, up to a constant; and each bin's z-score."""
    space, problem, shares = _problem(events, kernel, held)
    shares, gain, _ = solve(problem, shares, jnp.array(_ROUGH_TOLERANCE), jnp.array(-jnp.inf))
    (gradient, information, _), inside = problem.curvature(shares), problem.inside(shares)
    variances = jax.vmap(jnp.diag)(jax.vmap(invert)(information, inside)[0])
    on_bound = gradient * jax.lax.rsqrt(jax.vmap(jnp.diag)(information))
    return gain - WORTH_A_PARAMETER * inside.sum(), _by_bin(
        space, problem, jnp.where(inside, shares * jax.lax.rsqrt(variances), on_bound)
    )


@jax.jit
def _score_test(events: Events, kernel: Histogram, held: Constraints) -> Array:
    """Each bin's z-score where there is no excitation, which needs no fit."""
    space, problem, shares = _problem(events, kernel, held)
    shares = shares.at[:, len(events.exposure) :].set(0)
    shares = em_update(problem, problem.project(shares))
    return _by_bin(space, problem, problem.gradient(shares) * jax.lax.rsqrt(problem.information_alone(shares)))
