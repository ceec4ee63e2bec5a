"""What a fit has learned, and whether its chains agree."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

type Draws = Callable[[], Iterator[np.ndarray]]
"""Goes over each draw's (features, rank) vectors."""

_BLOCK = 1024


class Pair(NamedTuple):
    """Two features and their interaction, from `strongest_pairs`.

    Attributes:
        first, second: Their names.
        effect: What the pair adds to ŷ when each feature has its typical non-zero size: the mean over the draws.
        spread: Its standard deviation over the draws.
    """

    first: str
    second: str
    effect: float
    spread: float


def aligned_mean(draws: Draws) -> np.ndarray:
    """The mean of the vectors. A rotation changes no prediction, so each draw is first turned to fit those before."""
    each = draws()
    total, count = next(each), 1
    for vectors in each:
        left, _, right = np.linalg.svd(vectors.T @ total)
        total, count = total + vectors @ left @ right, count + 1
    return total / count


def strongest_pairs(draws: Draws, sizes: np.ndarray, sources: np.ndarray, names: np.ndarray, top: int) -> list[Pair]:
    """Candidates are found with the mean vectors, and then ranked by the mean of their own effects.

    `sizes` has the root mean square of each feature's non-zero values. `sources` is (features, k), with the fields or
    columns that each was made from. Features that share one make no pair.
    """
    first, second = _largest_products(aligned_mean(draws) * sizes[:, None], sources, 10 * top)
    effects = np.array([(vectors[first] * vectors[second]).sum(1) for vectors in draws()])
    effects *= sizes[first] * sizes[second]
    mean, spread = effects.mean(0), effects.std(0)
    best = np.argsort(-np.abs(mean), kind="stable")[:top]
    return [Pair(names[first[at]], names[second[at]], float(mean[at]), float(spread[at])) for at in best]


def _largest_products(vectors: np.ndarray, sources: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Block by block from the longest vectors down, until their lengths show that no product can do better."""
    lengths = np.linalg.norm(vectors, axis=1)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    blocks = [order[start : start + _BLOCK] for start in range(0, len(order), _BLOCK)]
    pairs, sizes, to_beat = np.zeros((2, 0), int), np.zeros(0), 0.0
    for number, block in enumerate(blocks):
        for other in blocks[number:]:
            if lengths[block[0]] * lengths[other[0]] <= to_beat:
                break
            products = np.abs(vectors[block] @ vectors[other].T)
            for left, right in product(sources[block].T, sources[other].T):
                products[left[:, None] == right] = 0
            rows, columns = np.nonzero((np.triu(products) if other is block else products) > to_beat)
            pairs, sizes = np.c_[pairs, [block[rows], other[columns]]], np.r_[sizes, products[rows, columns]]
            if len(sizes) > count:
                best = np.argpartition(-sizes, count)[:count]
                pairs, sizes, to_beat = pairs[:, best], sizes[best], sizes[best].min()
    return pairs.min(0), pairs.max(0)


def split_r_hat(values: np.ndarray) -> np.ndarray:
    """Of (draws, chains, …) values: the spread of all draws over that within half a chain (Gelman et al. 2013)."""
    half = len(values) // 2
    halves = np.concatenate([values[:half], values[-half:]], 1, dtype=np.float64)
    within, between = halves.var(0, ddof=1).mean(0), halves.mean(0).var(0, ddof=1)
    return np.sqrt((half - 1) / half + between / np.maximum(within, 1e-300))
