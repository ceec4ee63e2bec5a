"""The methods of `HawkesProcess` that say who set off whom."""

import math
from collections.abc import Iterable
from functools import reduce
from itertools import starmap
from typing import Any

import jax
import numpy as np
from scipy.sparse import coo_array, csr_array, tril

from jaxproc._core.inputs.checks import require, require_count, require_memory
from jaxproc._core.types import Seed, seed_of
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.frames import EventsLike
from jaxproc.hawkes._data.pruning import with_pairs
from jaxproc.hawkes._data.rounding import spread
from jaxproc.hawkes._estimators.base import FittedProcess, to_numpy
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.links import (
    Links,
    background_probabilities,
    decluster,
    roots,
    same_cluster,
    top_links,
    top_parents,
)

# An event's other parents add little to its chance of sharing a cluster, or to a mean over rounded times.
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
        require_count(top, "top")
        if (chances := self._mean_chances(events, _LIKELY_PARENTS)) is not None:
            return _best_first(chances.tocoo(), int(top))
        log, data = self._prepare(events, split=False)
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
        require_count(top, "top")
        if (chances := self._mean_chances(events, max(int(top), _LIKELY_PARENTS))) is not None:
            return _best_in_rows(chances, int(top))
        return self._parents(*self._prepare(events, split=False), int(top))

    def _parents(self, log: EventLog, data: Events, top: int) -> Links[np.ndarray]:
        _, parent, probability = jax.device_get(top_parents(self._state.params, data, top))
        child, parent = np.indices((len(log), top))[0], np.where(parent < 0, -1, log.rows[parent])
        return Links(child, log.in_callers_order(parent, -1), log.in_callers_order(probability.astype(float), 0))

    def _mean_chances(self, events: EventsLike | None, top: int) -> csr_array | None:
        """P[child, parent] for rounded times, averaged over where in its step each may have been; or else None."""
        if self._training().labels.rounding is None:
            return None

        def of_draw(log: EventLog, data: Events) -> csr_array:
            child, parent, probability = self._parents(log, data, top)
            return csr_array((probability[parent >= 0], (child[parent >= 0], parent[parent >= 0])), (len(log),) * 2)

        return _mean(starmap(of_draw, self._draws(events, split=False)))

    def background_probabilities(self, events: EventsLike | None = None) -> np.ndarray:
        """Each event's chance of having been set off by no other, μ[sᵢ]/λᵢ.

        Args:
            events: By default, the training events.

        Returns:
            (n,), with NaN for the rows that are not scored.
        """
        return _mean(
            log.in_callers_order(to_numpy(background_probabilities(self._state.params, data)))
            for log, data in self._draws(events, split=True)
        )

    def decluster(self, events: EventsLike | None = None, *, random_state: Seed = None) -> np.ndarray:
        """Draw one possible family tree. The events with no parent are a declustered catalogue.

        Args:
            events: By default, the training events.
            random_state: A seed, or a NumPy generator.

        Returns:
            (n,) each event's parent, or −1 for a background event and for a row that is not scored.
        """
        log, seed = self._conform(events), seed_of(random_state)
        log = spread(log, log.labels.rounding, seed) if log.recorded is not None and log.labels.rounding else log
        params, key, data = self._state.params, jax.random.key(seed), self._on_devices(log, split=False)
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

        def of_draw(other: EventLog, data: Events) -> np.ndarray:
            chances = np.asarray(same_cluster(top_parents(self._state.params, data, _LIKELY_PARENTS)))
            order = np.argsort(other.rows)[log.rows]
            return chances[np.ix_(order, order)]

        chances = np.tril(_mean(starmap(of_draw, self._draws(events, split=False))), -1).ravel()
        count = min(int(top), int(np.count_nonzero(chances)))
        best = np.argpartition(-chances, count)[:count]
        best = best[np.lexsort((best, -chances[best]))]
        return Links(log.rows[best // len(log)], log.rows[best % len(log)], chances[best].astype(float))

    def groups(self, events: EventsLike | None = None, threshold: float = 0.5) -> np.ndarray:
        """Cluster the events: each joins the group of its most probable parent, if that link is probable enough.

        Args:
            events: By default, the training events.
            threshold: The least probability of a link.

        Returns:
            (n,) labels: the row of the first event in each one's group.
        """
        require(0 <= threshold <= 1, threshold, "threshold", "must be between 0 and 1")
        if (chances := self._mean_chances(events, _LIKELY_PARENTS)) is None:
            _, parent, probability = self.parents(events)
        else:  # either of two events in one step may be the parent, and the link is as likely as both together
            rows = self._conform(events).rows
            forward = tril((chances + chances.T)[rows][:, rows], -1, "csr")
            _, parent, probability = _best_in_rows(forward[order := np.argsort(rows)][:, order], 1)
        return np.asarray(roots(np.where(probability >= threshold, parent, -1)[:, 0]))


def _mean(values: Iterable[Any]) -> Any:
    count, total = reduce(lambda so_far, new: (new[0], so_far[1] + new[1]), enumerate(values, 1))
    return total / count


def _best_first(chances: coo_array, top: int) -> Links[np.ndarray]:
    best = np.argsort(-chances.data, kind="stable")[:top]
    return Links(chances.row[best], chances.col[best], chances.data[best])


def _best_in_rows(chances: csr_array, top: int) -> Links[np.ndarray]:
    entries, shape = chances.tocoo(), (chances.shape[0], top)
    order = np.lexsort((-entries.data, entries.row))
    ranks = np.arange(len(order)) - chances.indptr[entries.row[order]]
    kept, parent, probability = order[ranks < top], np.full(shape, -1), np.zeros(shape)
    places = entries.row[kept], ranks[ranks < top]
    parent[places], probability[places] = entries.col[kept], entries.data[kept]
    return Links(np.indices(shape)[0], parent, probability)
