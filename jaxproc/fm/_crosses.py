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


def find_crosses(
    codes: list[np.ndarray], sources: list[int], y: np.ndarray, weights: np.ndarray
) -> list[tuple[int, int]]:
    """The pairs whose cells explain 1% of y's variance beyond the fields alone, and far more than chance would."""
    residual = y - np.average(y, weights=weights)
    least, size = _LEAST_SHARE * (weights * residual**2).sum(), weights.sum()
    effects = [np.zeros(own.max() + 1) for own in codes]
    for _ in range(3):
        for own, effect in zip(codes, effects, strict=True):
            residual = residual + effect[own]
            effect[:] = _cell_means(own, residual, weights)
            residual = residual - effect[own]

    def cells(pair: tuple[int, int]) -> np.ndarray:
        return codes[pair[0]] * len(effects[pair[1]]) + codes[pair[1]]

    def gain(pair: tuple[int, int]) -> float:
        counts, sums = (np.bincount(cells(pair), part) for part in (weights, weights * residual))
        filled, variance = np.count_nonzero(counts), np.average(residual**2, weights=weights)
        excess = (sums[counts > 0] ** 2 / counts[counts > 0]).sum() - filled * variance
        return excess if filled * _ROWS_PER_CELL <= size and excess > 6 * np.sqrt(2 * filled) * variance else 0

    narrow = [field for field, effect in enumerate(effects) if len(effect) * _ROWS_PER_CELL <= size]
    narrow = sorted(sorted(narrow, key=lambda field: -effects[field][codes[field]].var())[:_MOST_CANDIDATES])
    pairs = [
        (first, second)
        for first, second in combinations(narrow, 2)
        if sources[first] != sources[second] and len(effects[first]) * len(effects[second]) <= size
    ]
    chosen: list[tuple[int, int]] = []
    while len(chosen) < _MOST_CROSSES and (gains := {pair: gained for pair in pairs if (gained := gain(pair)) > least}):
        chosen.append(max(gains, key=gains.__getitem__))
        residual = residual - _cell_means(cells(chosen[-1]), residual, weights)[cells(chosen[-1])]
        pairs = [pair for pair in gains if pair != chosen[-1]]
    return chosen


def _cell_means(cells: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(cells, weights * values) / (np.bincount(cells, weights) + _SHRINKAGE)
