"""Shrinkage for many types, where the plain maximum of A is mostly noise.

A pair has a weight of its own only if it passes a test that allows for how many pairs there are. The others share two
strengths: one for a type's effect on itself, and one for its effect on any type, in proportion to that type's count.
So effects that are too weak to place still count in the total. With more events, more pairs stand alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri

from jaxproc.hawkes._estimators.figures import Estimate
from jaxproc.hawkes._solvers.covariance import Covariance
from jaxproc.hawkes._solvers.evidence import Evidence
from jaxproc.hawkes._solvers.search import SparseSearch

FEWEST_TYPES, _EVENTS_A_PAIR = 5, 200
"""With fewer types, or more events for each pair, the plain maximum is sound."""

# That noise passes for excitation, at any one decay.
_CHANCE = 5e-4

# A pair keeps its own weight until its gain falls so far below the threshold, so that the choice settles.
_HYSTERESIS = 2.0

_LEAST_ODDS, _FEWEST_SLOTS = 20, 16

# The direct children that a parent may have through one pair.
_STRENGTHS = 0.004, 0.02, 0.05, 0.12, 0.3


class Choices(NamedTuple):
    """What a fit made of the evidence for excitation."""

    own_weights: int | None = None
    """How many entries of A were estimated alone, or None for the plain maximum."""
    shared_weights: int = 0
    dispersion: float = 1.0
    """How many times over duplicates count the evidence."""
    shared_error: float = 0.0
    """The standard error of the share of events that the shared weights explain."""
    declined_gain: float = 0.0
    """What the plain maximum would have added to ℓ, where A was set to 0."""

    def widened(self, share: Estimate, level: float, highest: float) -> Estimate:
        """A share of the events, with the shared weights' error too."""
        if not self.shared_error:
            return share
        own = max(share.value - share.lower, share.upper - share.value)
        reach = float(np.hypot(own, ndtri((1 + level) / 2) * self.shared_error))
        return Estimate(share.value, max(share.value - reach, 0), min(share.value + reach, highest))

    def applied_to(self, covariance: Covariance) -> Covariance:
        """An entry of A that was not estimated alone has no error of its own."""
        if self.own_weights is not None:
            space, extra = covariance.space, np.array(covariance.extra_variance)
            extra[:, -1 if isinstance(space, SparseSearch) else -space.width(len(extra)) :] = np.nan
            covariance = covariance._replace(extra_variance=extra)  # type: ignore[arg-type]
        if self.dispersion == 1:
            return covariance
        variances = "blocks", "of_kernel", "extra_variance"
        return covariance._replace(**{name: getattr(covariance, name) * self.dispersion for name in variances})


def is_scarce(n_events: int, n_free: int) -> bool:
    return n_events < _EVENTS_A_PAIR * n_free


def least_gain(n_free: int) -> float:
    """What so many non-negative weights must add to ℓ. About half of them would be 0 by chance."""
    return float(chdtri(0.6 * n_free + 0.4, _CHANCE) / 2)


@dataclass(frozen=True, eq=False)
class Network:
    """Each matrix is (types, sources), with the adjacencies side by side."""

    held: np.ndarray
    """The caller's values, and 0 elsewhere."""
    eligible: np.ndarray
    counts: np.ndarray
    dispersion: float
    shared: np.ndarray
    """(patterns, types, sources)."""
    chosen: np.ndarray
    scales: np.ndarray
    """Of the `shared` patterns."""
    refined: np.ndarray | None = None
    """In place of those, at the end."""

    @classmethod
    def of(cls, given: np.ndarray, counts: np.ndarray, dispersion: float) -> Network:
        """`given` is NaN where A is to be learned."""
        n_adjacencies = given.shape[1] // len(counts)
        eligible = np.isnan(given) & np.outer(counts > 0, np.tile(counts > 0, n_adjacencies))
        squares = np.eye(len(counts)), np.outer(counts / counts.sum(), np.ones(len(counts)))
        shared = np.stack(
            [np.kron(place, square) for place in np.eye(n_adjacencies) for square in squares], dtype=given.dtype
        )
        return cls(
            np.nan_to_num(given),
            eligible,
            counts,
            dispersion,
            shared * eligible,
            eligible & False,
            np.zeros(len(shared)),
        )

    @property
    def others(self) -> np.ndarray:
        """A, but for the chosen pairs."""
        return self.held + (self.pooled * ~self.chosen if self.refined is None else self.refined)

    @cached_property
    def pooled(self) -> np.ndarray:
        return np.einsum("k,kuv->uv", self.scales.astype(self.held.dtype), self.shared)

    def patterns(self, adjacency: np.ndarray | float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `pair_evidence` takes them. The first has the pairs that are held or chosen."""
        own = np.where(self.chosen, adjacency, self.held).astype(self.held.dtype)
        return np.r_[own[None], self.shared * ~self.chosen], np.r_[1, self.scales].astype(own.dtype), self.pooled

    def _margins(self, evidence: Evidence) -> np.ndarray:
        """Over a threshold that falls as pairs are found, as one for a false discovery rate does."""
        odds = np.count_nonzero(self.eligible) / (1 + np.count_nonzero(self.chosen))
        return np.where(self.eligible, evidence.gains / self.dispersion - np.log(max(odds, _LEAST_ODDS)) - 1, -np.inf)

    def promise(self, evidence: Evidence) -> float:
        """From no excitation at all. It is positive if the events show some."""
        by_pairs, by_patterns = (
            self._margins(evidence).clip(0).sum(),
            evidence.pattern_gains[1:].max() / self.dispersion,
        )
        return float(by_pairs + by_patterns - least_gain(2 if by_pairs < 3 else 0))

    def selected(self, evidence: Evidence, weaker_too: bool = False) -> Network:
        """At first the shared strengths hold the strong pairs' effects too, so nearly every other pair seems weaker."""
        chosen = self._margins(evidence) + _HYSTERESIS * self.chosen > 0
        chosen &= weaker_too | np.asarray(evidence.seen > evidence.expected)
        return self if (chosen == self.chosen).all() else replace(self, chosen=chosen)

    def slots(self, at_least: int = 0) -> np.ndarray:
        """`SparseSearch.sources`. They are a power of two, so that compiled code serves again."""
        (n_types, n_sources), (targets, sources) = self.chosen.shape, self.chosen.nonzero()
        places = np.arange(len(targets)) - np.searchsorted(targets, targets)
        needed = max(at_least, _FEWEST_SLOTS, 1 << int(places.max(initial=0)).bit_length())
        slots = np.full((n_types, min(needed, n_sources)), n_sources, np.int32)
        slots[targets, places] = sources
        return slots

    def refine(
        self, adjacency: np.ndarray, masses: np.ndarray, log_ratios: Callable[[np.ndarray], ArrayLike]
    ) -> Network:
        """Share the pooled excitation out by each pair's own evidence, with the total as it was.

        It is the posterior mean if each pair has either no effect or one common strength: the likeliest of a few, for
        all the pairs. `log_ratios` gives the gain in ℓ from each of some changes to A.
        """
        pairs, dtype = self.eligible & (masses > 0), self.held.dtype
        rest = ~self.chosen[pairs]
        if not rest.any() or not (self.chosen.any() or self.scales.any()):
            return self
        children = np.multiply.outer(_STRENGTHS, np.resize(self.counts, pairs.shape[1]))[:, None]
        children = np.minimum(children, self.counts[:, None] / 3)  # the baseline must be able to make up for them
        strengths = (children / np.where(pairs, masses, np.inf)).astype(dtype)
        means = self.pooled + strengths / len(rest)  # there may always be one more pair
        strengths = np.maximum(strengths, 1.001 * means)
        ratios = np.asarray(log_ratios(np.r_[0 * strengths[:1], strengths] - adjacency))[:, pairs] / self.dispersion
        means, strengths, masses = means[:, pairs], strengths[:, pairs], masses[pairs] * rest
        with_effect = np.log(means / strengths) + ratios[1:]
        either = np.logaddexp(with_effect, np.log1p(-means / strengths) + ratios[0])
        best, refined = either.sum(1, dtype=float).argmax(), np.zeros_like(self.held)
        logs = np.where(rest, np.log(strengths[best]) + with_effect[best] - either[best], -np.inf).astype(float)
        relative, pooled = np.exp(logs - logs.max()), self.pooled[pairs] @ masses
        # That one more pair counts only as far as the evidence bears it out.
        total = np.clip(np.exp(logs) @ masses, pooled, means[best] @ masses)
        refined[pairs] = relative * (total / (relative @ masses))
        return replace(self, refined=refined)
