"""The methods of `HawkesProcess` that say who set off whom."""

import math

import jax
import numpy as np

from jaxproc._core.inputs.checks import require, require_count, require_memory
from jaxproc._core.types import Seed, seed_of
from jaxproc.hawkes._data.frames import EventsLike
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._estimators.base import FittedProcess, to_numpy
from jaxproc.hawkes._model.links import (
    Links,
    background_probabilities,
    decluster,
    roots,
    same_cluster,
    top_links,
    top_parents,
)

# An event's other parents add little to its chance of sharing a cluster.
_LIKELY_PARENTS = 32


class Linking(FittedProcess):
    def links(self, events: EventsLike | None = None, top: int = 100) -> Links[np.ndarray]:
        """Find the most probable (child, parent) pairs.

        Args:
            events: By default, the training events.
            top: How many pairs, at most.

        Returns:
            The pairs, best first, by the caller's row numbers.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        links = jax.device_get(top_links(self._state.params, data, min(int(top), math.comb(len(log), 2) or 1)))
        child, parent, probability = (column[links.child >= 0] for column in links)
        return Links(log.rows[child], log.rows[parent], probability.astype(float))

    def parents(self, events: EventsLike | None = None, top: int = 1) -> Links[np.ndarray]:
        """Find each event's most probable parents.

        Args:
            events: By default, the training events.
            top: How many for each event.

        Returns:
            (n, top) arrays, best first. Unused places hold −1 and 0.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        _, parent, probability = jax.device_get(top_parents(self._state.params, data, int(top)))
        child, parent = np.indices((len(log), top))[0], np.where(parent < 0, -1, log.rows[parent])
        return Links(child, log.in_callers_order(parent, -1), log.in_callers_order(probability.astype(float), 0))

    def background_probabilities(self, events: EventsLike | None = None) -> np.ndarray:
        """Each event's chance of having been set off by no other, μ[sᵢ]/λᵢ.

        Args:
            events: By default, the training events.

        Returns:
            (n,), with NaN for the rows that are not scored.
        """
        log, data = self._prepare(events)
        return log.in_callers_order(to_numpy(background_probabilities(self._state.params, data)))

    def decluster(self, events: EventsLike | None = None, *, random_state: Seed = None) -> np.ndarray:
        """Draw one possible family tree. The events with no parent are a declustered catalogue.

        Args:
            events: By default, the training events.
            random_state: A seed, or a NumPy generator.

        Returns:
            (n,) each event's parent, or −1 for a background event and for a row that is not scored.
        """
        log, data = self._prepare(events, split=False)
        params, key = self._state.params, jax.random.key(seed_of(random_state))
        parents = np.asarray(decluster(key, params, with_pairs(params, data) if data.pairs is None else data))
        return log.in_callers_order(np.where(parents < 0, -1, log.rows[parents]), -1)

    def related(self, events: EventsLike | None = None, top: int = 100) -> Links[np.ndarray]:
        """Find the pairs that most probably share a cluster, whether directly or by way of other events.

        It takes memory for every pair, so it suits up to about 20,000 events.

        Args:
            events: By default, the training events.
            top: How many pairs, at most.

        Returns:
            The pairs, best first, by the caller's row numbers. `child` is the later event, and `parent` the earlier.
        """
        log, data = self._prepare(events, split=False)
        require_count(top, "top")
        require_memory(16 * len(data) ** 2, f"relating {len(log):,} events", "Use links or groups.")
        chances = np.tril(same_cluster(top_parents(self._state.params, data, _LIKELY_PARENTS)), -1).ravel()
        count = min(int(top), int(np.count_nonzero(chances)))
        best = np.argpartition(-chances, count)[:count]
        best = best[np.lexsort((best, -chances[best]))]
        return Links(log.rows[best // len(data)], log.rows[best % len(data)], chances[best].astype(float))

    def groups(self, events: EventsLike | None = None, threshold: float = 0.5) -> np.ndarray:
        """Cluster the events: each joins the group of its most probable parent, if that link is probable enough.

        Args:
            events: By default, the training events.
            threshold: The least probability of a link.

        Returns:
            (n,) labels: the row of the first event in each one's group.
        """
        require(0 <= threshold <= 1, threshold, "threshold", "must be between 0 and 1")
        _, parent, probability = self.parents(events)
        return np.asarray(roots(np.where(probability >= threshold, parent, -1)[:, 0]))
