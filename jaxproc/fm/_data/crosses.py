"""Which pairs of fields deserve a field of their own, as month and day make a date.

An FM of order 2 can fit a pair's own effect, but only such a field lets the pair interact with a third.
"""

from itertools import combinations

import numpy as np

_MOST_CROSSES = 3
_MOST_CANDIDATES = 24
_ROWS_PER_CELL = 50
_LEAST_SHARE = 0.01
_SHRINKAGE = 20

type Cross = tuple[int, int]


def find_crosses(codes: list[np.ndarray], sources: list[int], y: np.ndarray, weights: np.ndarray) -> list[Cross]:
    """The pairs whose cells explain 1% of y's variance beyond the fields alone, and far more than chance would."""
    residual = y - np.average(y, weights=weights)
    least, size = _LEAST_SHARE * (weights * residual**2).sum(), weights.sum()
    effects = [np.zeros(levels.max() + 1) for levels in codes]
    for _ in range(3):  # backfitting of the main effects
        for levels, effect in zip(codes, effects, strict=True):
            residual = residual + effect[levels]
            effect[:] = _cell_means(levels, residual, weights)
            residual = residual - effect[levels]

    def cells(pair: Cross) -> np.ndarray:
        return codes[pair[0]] * len(effects[pair[1]]) + codes[pair[1]]

    def gain(pair: Cross) -> float:
        counts, sums = (np.bincount(cells(pair), terms) for terms in (weights, weights * residual))
        filled, variance = np.count_nonzero(counts), np.average(residual**2, weights=weights)
        excess = (sums[counts > 0] ** 2 / counts[counts > 0]).sum() - filled * variance
        return excess if filled * _ROWS_PER_CELL <= size and excess > 6 * np.sqrt(2 * filled) * variance else 0

    narrow = [field for field, effect in enumerate(effects) if len(effect) * _ROWS_PER_CELL <= size]
    narrow = sorted(sorted(narrow, key=lambda field: -effects[field][codes[field]].var())[:_MOST_CANDIDATES])
    pairs = [(a, b) for a, b in combinations(narrow, 2) if sources[a] != sources[b]]
    pairs = [(a, b) for a, b in pairs if len(effects[a]) * len(effects[b]) <= size]
    chosen: list[Cross] = []
    while len(chosen) < _MOST_CROSSES and (gains := {pair: gained for pair in pairs if (gained := gain(pair)) > least}):
        chosen.append(max(gains, key=gains.__getitem__))
        residual = residual - _cell_means(cells(chosen[-1]), residual, weights)[cells(chosen[-1])]
        pairs = [pair for pair in gains if pair != chosen[-1]]
    return chosen


def _cell_means(cells: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(cells, weights * values) / (np.bincount(cells, weights) + _SHRINKAGE)
