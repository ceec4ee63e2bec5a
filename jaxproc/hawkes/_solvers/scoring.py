"""The fit with places or magnitudes: Fisher scoring on the profile likelihood, corrected by BFGS.

One pass over the pairs gives R and its slopes in every parameter but μ and A, and Newton's method then finds those two.
The information is Σᵢ (∇λᵢ/λᵢ)(∇λᵢ/λᵢ)ᵀ (Rathbun 1996), which needs no second derivative. It steers the steps, and
gives the standard errors. A pass is costly and a step is tiny, so the steps are worked out on the host, in float64.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
lazy from scipy.optimize import lsq_linear

from jaxproc._core.arrays.indexing import EXACT, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import split_fields
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.excitation import scan_kernel_sums
from jaxproc.hawkes._model.likelihood import baseline_factors, baseline_mass
from jaxproc.hawkes._model.pairs import relative_sums
from jaxproc.hawkes._model.rounding import blurred
from jaxproc.hawkes._model.space import SpaceTimeParams, in_time_alone, is_spatial
from jaxproc.hawkes._solvers.covariance import Covariance, at_fixed_kernel
from jaxproc.hawkes._solvers.newton import solve
from jaxproc.hawkes._solvers.search import SearchSpace, Trial, Weights
from jaxproc.hawkes._solvers.subproblem import Constraints, Subproblem, Tiling, mix, mixed_masses, subproblem_from

# Each parameter from its coordinate, in which ℓ is closer to a quadratic.
_FROM_COORDINATE: dict[str, Callable[[Array], Array]] = {
    "range": jnp.exp,
    "tail": lambda inverse: 1 / jnp.maximum(inverse, 0),
    "productivity": jnp.positive,
    "range_growth": jnp.positive,
    "repeat_share": jax.nn.sigmoid,
}

_SECANTS, _LONGEST_SECANT, _LONGEST_STEP = 6, 0.7, 2.0

# Added to the information, so that a parameter on which ℓ does not depend stays where it is.
_RIDGE = 1e-4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SpaceTimeSearch(SearchSpace):
    """After the triggering kernel's, a position has a coordinate `origin + unit·position` for each of the `names`."""

    origin: Float[Array, " names"]
    unit: Float[Array, " names"]
    names: tuple[str, ...] = field(metadata={"static": True})

    def estimates(self, weights: Weights, position: Array) -> SpaceTimeParams:
        coordinates = self.origin + self.unit * position[len(self.lowest) :]
        others = {name: _FROM_COORDINATE[name](value) for name, value in zip(self.names, coordinates, strict=True)}
        return SpaceTimeParams(*super().estimates(weights, position)[:3], **others)

    def params(self, weights: Weights, position: Array) -> SpaceTimeParams:
        """Only bare decays have a `blur`, since any other kernel is taken in its closed form."""
        estimates = self.estimates(weights, position)
        return estimates if self.blur is None else estimates._replace(decay=blurred(estimates.decay, self.blur))


@split_fields("sums")
class Terms(NamedTuple):
    """R/u and c. Along the last axis is the value, and then its slope in each coordinate."""

    sums: Float[Array, "n adjacencies*types 1+coordinates"]
    masses: Float[Array, "types adjacencies*types 1+coordinates"]


@split_fields("rates")
class Profile(NamedTuple):
    """The best μ and A at one position."""

    trial: Trial
    information: Float[Array, "coordinates coordinates"]
    """Of the position, with μ and A at their best."""
    weights: Weights
    shares: Weights
    free: Bool[Array, "types features"]
    solved: Bool[Array, ""]
    rates: Float[Array, "n 2"]
    """The background's term of λᵢ/u(xᵢ), and the rest."""
    expected: Float[Array, "types features"]
    """The compensator's terms."""
    unit: Weights
    blocks: Array
    sensitivity: Array
    extra_variance: Weights

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(np.append(self.information, self.trial.gain)).all())

    def variances(self, space: SpaceTimeSearch) -> np.ndarray:
        return np.diag(self._inverse(space)[0])

    def covariance(self, space: SpaceTimeSearch) -> Covariance:
        """A coordinate on its bound still counts as uncertain: a Gaussian is only the end of the range of tails."""
        of_kernel, known = self._inverse(space)
        rest: Any = self.unit, self.blocks, self.sensitivity, of_kernel, self.extra_variance, known
        return jax.device_put(Covariance(self.weights, self.trial.position, space, *rest))

    def _inverse(self, space: SpaceTimeSearch) -> tuple[np.ndarray, np.ndarray]:
        """Of the information, and which coordinates are held or identified."""
        moves = np.asarray(space.span) > 0
        known, inverse = moves & (np.diag(self.information) > _RIDGE), np.zeros_like(self.information)
        inverse[np.ix_(known, known)] = np.linalg.inv(_positive(self.information[np.ix_(known, known)]))
        return inverse, known | ~moves


@jax.jit
@on_each_shard
def terms_at(space: SpaceTimeSearch, position: Array, events: Events) -> Terms:
    def of_position(position: Array) -> tuple[Terms, Terms]:
        no_weights = jnp.zeros((events.n_types, 1 + space.n_adjacencies * events.n_types), events.dtype)
        params = space.params(no_weights, position)
        (decays, mixing), in_time = space.mixture_at(position), in_time_alone(params, events)[1]
        if is_spatial(params):
            sums = mix(None, relative_sums(params, events))
        else:
            sums = scan_kernel_sums(decays, in_time, lambda _, sums, *rest: (None, mix(mixing, sums)), None, None)[1]
        terms = Terms(sums, mixed_masses(decays, mixing, in_time))
        return terms, terms

    slopes, terms = jax.jacfwd(of_position, has_aux=True)(position)
    return jax.tree.map(lambda value, slopes: jnp.concatenate([value[..., None], slopes], -1), terms, slopes)


def in_outline(events: Events) -> Events:
    """All that `profile_at` reads, so that its code serves every model of one shape."""
    moment: Any = np.ones((events.n_types, 1), events.dtype)
    gone: dict[str, Any] = dict.fromkeys(["sizes", "marks", "places", "magnitudes", "pairs", "closures"])
    return replace(events, **gone, clock=events.clock._replace(sequence=None), mark_moment=moment)


@on_each_shard
def subproblem_with(terms: Terms, events: Events, tiling: Tiling, held: Constraints) -> Subproblem:
    def scan_sums(visit: Callable[..., tuple[Array, None]], carry: Array, columns: object) -> tuple[Array, None]:
        return visit(carry, terms.sums[..., 0], columns, events.mask)

    return subproblem_from(events, tiling, scan_sums, terms.masses[..., 0], held)


@jax.jit
@on_each_shard
def profile_at(
    position: Array, terms: Terms, events: Events, tiling: Tiling, held: Constraints, shares: Weights, tolerance: Array
) -> Profile:
    problem, n_cells = subproblem_with(terms, events, tiling, held), len(events.exposure)
    shares, gain, solved = solve(problem, shares, tolerance, jnp.array(-jnp.inf, events.dtype))
    weights = problem.weights(shares)
    background = weights[events.types, 0 if events.cells is None else events.cells] * baseline_factors(events)
    excited = (take(weights[:, n_cells:], events.types)[..., None] * terms.sums).sum(1)
    scores = jnp.where(events.mask[:, None], excited[:, 1:] / (background + excited[:, 0])[:, None], 0)
    masses = weights[:, n_cells:, None] * terms.masses

    in_tiles = jnp.zeros((tiling.filled.size, len(position)), events.dtype).at[tiling.places].set(scores, mode="drop")
    in_tiles = in_tiles.reshape(*tiling.filled.shape, -1)
    ratios = problem.features / jnp.where(tiling.filled, problem.combine(shares), 1)[..., None, :]
    mixed = -tiling.sum_by_type(jnp.matmul(ratios, in_tiles, precision=EXACT))
    blocks, extra_variance = at_fixed_kernel(problem, shares)
    sensitivity = jnp.matmul(blocks, mixed, precision=EXACT)
    total, products = events.shards.sum((scores.sum(0), jnp.matmul(in_tiles.mT, in_tiles, precision=EXACT).sum((0, 1))))
    return Profile(
        Trial(position, gain, total - masses[..., 1:].sum((0, 1))),
        products - jnp.einsum("ufp,ufq->pq", mixed, sensitivity, precision=EXACT),
        *(weights, shares, problem.free, solved),
        jnp.stack([background, excited[:, 0]], 1),
        jnp.hstack([weights[:, :n_cells] * baseline_mass(events), masses[..., 0]]),
        *(problem.unit, blocks, sensitivity, extra_variance),
    )


def climb(
    evaluate: Callable[[np.ndarray], Profile], best: Profile, span: np.ndarray, tolerance: float, noise: float
) -> Iterator[Profile]:
    """The best profile after each trial, until no step within the bounds is expected to gain `tolerance`."""
    radius, secants = 1.0, list[tuple[np.ndarray, np.ndarray]]()
    while radius > 1e-4 and best.is_finite:
        position, _, gradient = map(np.asarray, best.trial)
        curvature = _corrected(_positive(best.information), secants[-_SECANTS:])
        if _best_step(gradient, curvature, -position, span - position)[1] < tolerance:
            return
        step, predicted = _best_step(gradient, curvature, *np.clip([-position, span - position], -radius, radius))
        new, length = evaluate(np.clip(position + step, 0, span).astype(position.dtype)), np.abs(step).max()
        if new.is_finite and length < _LONGEST_SECANT:
            secants.append((step, np.where(span > 0, gradient - new.trial.gradient, 0)))
        if new.trial.beats(best.trial, noise):
            poor = new.trial.gain - best.trial.gain < predicted / 4 - noise
            best, radius = new, length / 2 if poor else min(max(radius, 2 * length), _LONGEST_STEP)
        else:
            radius = length / 3
        yield best


def _positive(information: Array | np.ndarray) -> np.ndarray:
    """Rounding can leave a Schur complement with a slightly negative eigenvalue."""
    values, vectors = np.linalg.eigh(np.asarray(information, float))
    return vectors * (np.abs(values) + _RIDGE) @ vectors.T


def _corrected(curvature: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """BFGS updates, with Powell's damping."""
    for step, change in secants:
        expected = curvature @ step
        if step @ change < 0.2 * step @ expected:
            change = expected + (change - expected) * 0.8 * (step @ expected) / (step @ (expected - change))
        curvature = (
            curvature + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)
        )
    return curvature


def _best_step(
    gradient: np.ndarray, curvature: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, float]:
    """The maximum of the quadratic model within a box, and its gain."""
    moves, step = lower < upper, np.zeros(len(gradient))
    root = np.linalg.cholesky(_positive(curvature[np.ix_(moves, moves)]))
    step[moves] = lsq_linear(root.T, np.linalg.solve(root, gradient[moves]), (lower[moves], upper[moves]), "bvls").x
    return step, step @ gradient - step @ curvature @ step / 2
