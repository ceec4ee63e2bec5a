"""A k-d tree of events in which every node is a tile: a leaf's own events, or a weighted sample of a larger node's."""

from typing import NamedTuple

import numpy as np

from jaxproc._core.arrays.padding import padded
from jaxproc.hawkes._model.pairs import TILE


class Nodes(NamedTuple):
    """One level. NaN takes no part in the extremes, which are NaN for a node that has nothing else."""

    lowest: np.ndarray
    highest: np.ndarray
    strength: np.ndarray

    def at(self, numbers: np.ndarray) -> Nodes:
        return Nodes(*(part[numbers] for part in self))

    def joined(self, count: int) -> Nodes:
        starts = np.arange(0, len(self.strength), count)
        return Nodes(
            *(join.reduceat(part, starts) for join, part in zip((np.fmin, np.fmax, np.add), self, strict=True))
        )


class KDTree(NamedTuple):
    order: np.ndarray
    levels: list[Nodes]
    """From the leaves up. Node m of a level is nodes 2m and 2m + 1 of the one below."""
    rows: np.ndarray
    weights: np.ndarray
    """With the rows, each node's tile, level after level. One more tile at the end has no weight."""

    @classmethod
    def of(cls, points: np.ndarray, columns: np.ndarray, strengths: np.ndarray, rows: np.ndarray) -> KDTree:
        """These rows are divided by their `points`, and nodes keep the extremes of their `columns`.

        There are leaves for all the events, so that the shapes do not depend on how many are padding.
        """
        order, size = _order(points, rows), -(-len(points) // TILE) * TILE
        extremes = padded(columns[order], size, np.nan)
        levels = [Nodes(extremes, extremes, padded(strengths[order], size)).joined(TILE)]
        while len(levels[-1].strength) > 1:
            levels.append(levels[-1].joined(2))
        return cls(order, levels, *_samples(order, strengths, size, len(levels)))

    @property
    def n_leaves(self) -> int:
        return len(self.levels[0].strength)

    def first_tile(self, level: int) -> int:
        return sum(len(nodes.strength) for nodes in self.levels[:level])

    def largest_by_leaf(self, values: np.ndarray) -> np.ndarray:
        return padded(values[self.order], self.n_leaves * TILE).reshape(-1, TILE).max(1)


def _order(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each run of a power of two is sorted along its widest axis, from the whole down to runs of four."""
    for bits in range((len(rows) - 1).bit_length(), 1, -1):
        starts, run, at = np.arange(0, len(rows), 1 << bits), np.arange(len(rows)) >> bits, points[rows]
        axes = (np.maximum.reduceat(at, starts) - np.minimum.reduceat(at, starts)).argmax(1)
        keys = padded(at[np.arange(len(rows)), axes[run]], len(starts) << bits, np.inf).reshape(len(starts), -1)
        rows = rows[(np.argsort(keys, 1) + starts[:, None]).ravel()[: len(rows)]]
    return rows


def _samples(order: np.ndarray, strengths: np.ndarray, size: int, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Of two neighbours, one is drawn by its strength to go up a level, and stands for both."""
    rng, rows, weights = np.random.default_rng(0), padded(order, size), padded(np.ones(len(order)), size)
    levels = [(rows, weights)]
    for _ in range(1, n_levels):
        rows, weights = (np.pad(part, (0, len(rows) % (2 * TILE))).reshape(-1, 2) for part in (rows, weights))
        masses = weights * strengths[rows]
        rows = np.where(rng.random(len(rows)) * masses.sum(1) < masses[:, 0], *rows.T)
        weights = masses.sum(1) / np.maximum(strengths[rows], 1e-300)
        levels.append((rows, weights))
    rows, weights = (np.pad(np.concatenate(part), (0, TILE)).reshape(-1, TILE) for part in zip(*levels, strict=True))
    return rows.astype(np.int32), weights
