"""The background map u: where events fall that nothing set off (Zhuang et al. 2002).

Events are weighted by their chance of being background, and smoothed at several widths, each set by an event's
neighbours. The map is a mixture of those smoothings, of the very addresses, and of the uniform density.

A hot spot lasts and a cluster passes. So the training window is cut into folds, and an event in one is scored on a map
made from the others. The mixture, and whether there is a map at all, are chosen by how well the earlier folds predict
each later one. The later ones would predict too well, since they hold an event's own children.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
lazy from scipy.spatial import KDTree

from jaxproc._core.arrays.indexing import EXACT, put
from jaxproc._core.arrays.padding import padded
from jaxproc.hawkes._model.space import MAP_TAIL, share_in_region

_FOLDS, _MOST_CENTRES, _LEAST_WEIGHT = 48, 8192, 0.1
_POINTS_AT_ONCE, _CENTRES_AT_ONCE = 64, 512

_FEWEST_CENTRES, _MOST_HELD_OUT = 32, 50_000

# A width is the distance within which a centre's neighbours weigh this much, times this factor.
_WIDTHS = (2, 0.7), (2, 1.4), (8, 1), (24, 1), (24, 3), (24, 8)
_NEIGHBOURS = 64

# So many times the range. With these the map can do all that a slow triggering kernel could, in its place.
_FIXED_WIDTHS = 0.5, 1.5

_MOST_BLOCKS = (1 + len(_WIDTHS) + len(_FIXED_WIDTHS)) * _MOST_CENTRES // _CENTRES_AT_ONCE

# The map must gain this much in ℓ. It drops any density with less than this share, but for the uniform.
_LEAST_GAIN, _LEAST_SHARE = 8.0, 0.005


class Intensities(NamedTuple):
    """The terms of λᵢ = background·density + excited, and how far the last reaches."""

    background: np.ndarray
    density: np.ndarray
    excited: np.ndarray
    range: float


class Region(Protocol):
    """What a map needs of the `Geography` that is to hold it."""

    @property
    def area(self) -> float: ...

    @property
    def resolution(self) -> float: ...

    def boundary(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class BackgroundMap:
    centres: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    """Each centre's."""
    fold_edges: np.ndarray
    """As the events' own kind of time."""
    boundary: np.ndarray
    """Each centre's, as in `Places`."""
    area: float
    resolution: float
    fixed_widths: np.ndarray
    """The same for every centre."""
    shares: np.ndarray
    """Of the uniform density, of the addresses, of each of `_WIDTHS`, and of each fixed one."""

    def density(self, points: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        """u at each point. With times, each leaves out its own fold."""
        folds = np.full(len(points), -1) if times is None else _folds(self.fold_edges, times)
        return self.components(points, folds, np.not_equal) @ self.shares

    def components(self, points: np.ndarray, folds: np.ndarray, uses: np.ufunc) -> np.ndarray:
        """The densities that have a share, from the centres for which `uses(their fold, the point's)`."""
        result, known = np.full((len(points), len(self.shares)), 1 / self.area), ~np.isnan(points[:, 0])
        for fold in np.unique(folds[known]):
            used, rows = uses(self.folds, fold), np.flatnonzero(known & (folds == fold))
            scales, masses = (table[used] for table in self.kernels(used))
            # An address is a kernel that is far narrower than the resolution, with the height of a square that wide.
            heights = masses * np.c_[np.full(len(scales), self.resolution**-2), MAP_TAIL / (np.pi * scales)]
            scales = np.c_[np.full(len(scales), (1e-4 * self.resolution) ** 2), scales]
            wanted = np.flatnonzero(self.shares[1:])
            sums = _smoothed(points[rows], self.centres[used], scales[:, wanted], heights[:, wanted])
            result[np.ix_(rows, 1 + wanted)] = sums
        return result

    def kernels(self, used: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """(centres, widths) squared scales, and (centres, 1 + widths) masses with the addresses' first.

        A kernel's mass is raised by what it loses across the region's edge.
        """
        weights = used * self.weights
        masses = weights[:, None] / (weights.sum() or 1) / np.c_[np.ones(len(weights)), self._inside]
        return self._scales(weights), masses

    def _scales(self, weights: np.ndarray) -> np.ndarray:
        distances, neighbours = self._neighbours
        reached = np.cumsum((weights / self.weights.mean()).astype(np.float32)[neighbours], 1)
        last = {count: np.minimum((reached < count).sum(1), reached.shape[1] - 1) for count in dict(_WIDTHS)}
        widths = [factor * distances[np.arange(len(weights)), last[count]] for count, factor in _WIDTHS]
        widths += [np.full(len(weights), width) for width in self.fixed_widths]
        # On rounded coordinates, a narrower kernel would sum to more than 1.
        return np.column_stack(widths).clip(2 * self.resolution) ** 2

    @cached_property
    def _neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        return KDTree(self.centres).query(self.centres, range(2, min(_NEIGHBOURS + 2, len(self.centres) + 1)))

    @cached_property
    def _inside(self) -> np.ndarray:
        scales = self._scales(self.weights).T
        return np.column_stack([share_in_region(self.boundary, scale, MAP_TAIL) for scale in scales]).clip(0.01)


def _smoothed(points: np.ndarray, centres: np.ndarray, scales: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """(points, widths), from blocks of kernels in a buffer of one shape, so that it compiles once."""
    n_widths, n_blocks = scales.shape[1], -(-len(centres) // _CENTRES_AT_ONCE)
    kernels = np.zeros((n_widths, 2 + centres.shape[1], n_blocks * _CENTRES_AT_ONCE), np.float32)
    kernels[:, 0, : len(centres)], kernels[:, 1, : len(centres)] = 1 / scales.T, heights.T
    kernels[:, 2:, : len(centres)] = centres.T
    blocks = kernels.reshape(*kernels.shape[:2], n_blocks, _CENTRES_AT_ONCE).swapaxes(1, 2)
    buffer = jax.device_put(padded(blocks.reshape(-1, *blocks.shape[2:]), _MOST_BLOCKS))
    chunks = padded(points, -(-len(points) // _POINTS_AT_ONCE) * _POINTS_AT_ONCE, 0, np.float32)
    count = n_widths * n_blocks
    sums = [_smoothed_chunk(some.T, buffer, count) for some in chunks.reshape(-1, _POINTS_AT_ONCE, points.shape[1])]
    return np.hstack(jax.device_get(sums))[:count, : len(points)].reshape(n_widths, n_blocks, len(points)).sum(1).T


@jax.jit
def _smoothed_chunk(points: Array, blocks: Array, count: int) -> Array:
    def add_block(number: Array, sums: Array) -> Array:
        inverse_scales, heights, *centres = blocks[number]
        squared = sum((point[:, None] - centre) ** 2 for point, centre in zip(points, centres, strict=True))
        return put(
            sums, number, jnp.matmul(1 / (1 + squared * inverse_scales) ** (1 + MAP_TAIL), heights, precision=EXACT)
        )

    return jax.lax.fori_loop(0, count, add_block, jnp.zeros((len(blocks), points.shape[1]), points.dtype))


def _folds(edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """−1 outside the training window."""
    return np.where((times >= edges[0]) & (times <= edges[-1]), np.searchsorted(edges[1:-1], times), -1)


def _choose_centres(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights. Light ones are thinned by systematic sampling, and those kept weigh more."""
    least = max(_LEAST_WEIGHT, weights.sum() / _MOST_CENTRES)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(np.minimum(weights / least, 1))), prepend=0))
    return rows, np.maximum(weights[rows], least)


def best_map(
    points: np.ndarray, times: np.ndarray, weights: np.ndarray, now: Intensities, region: Region
) -> BackgroundMap | None:
    """From the scored events, or None if there are too few, or if the uniform density predicts about as well."""
    rows, weights = _choose_centres(weights * ~np.isnan(points[:, 0]))
    if len(rows) < _FEWEST_CENTRES:
        return None
    edges, centres = _fold_edges(times, np.sort(times[rows])), points[rows]
    uniform = np.eye(2 + len(_WIDTHS) + len(_FIXED_WIDTHS))[0]
    outline = region.boundary(centres), region.area, region.resolution, now.range * np.array(_FIXED_WIDTHS)
    draft = BackgroundMap(centres, weights, _folds(edges, times[rows]), edges, *outline, np.ones(len(uniform)))

    held_out = np.flatnonzero((folds := _folds(edges, times)) >= len(edges) // 3)
    held_out = held_out[:: 1 + len(held_out) // _MOST_HELD_OUT]
    background, density, excited = (column[held_out] for column in now[:3])
    # Each term over the number of these events that it now explains is a density, and their weights are fitted afresh.
    children = (excited / (background * density + excited)).sum()
    components = draft.components(points[held_out], folds[held_out], np.less)
    terms = np.c_[excited / (children or 1), background[:, None] * components / max(len(held_out) - children, 1)]
    if not len(terms) or (best := _mixed(terms))[1] - _mixed(terms[:, :2])[1] < _LEAST_GAIN:
        return None
    shares = best[0][1:] * (best[0][1:] > _LEAST_SHARE * best[0][1:].sum())
    return replace(draft, shares=(1 - _LEAST_SHARE) * shares / shares.sum() + _LEAST_SHARE * uniform)


def _fold_edges(times: np.ndarray, of_centres: np.ndarray) -> np.ndarray:
    """Folds have equal numbers of centres. Edges lie between events, where rounding cannot move one across."""
    count = min(_FOLDS, len(of_centres) // 2)
    cuts, margin = np.arange(1, count) * len(of_centres) // count, (times.max() - times.min()) / 10**9
    inner = of_centres[cuts - 1] + (of_centres[cuts] - of_centres[cuts - 1]) / 2
    return np.r_[times.min() - margin, inner + margin, times.max() + margin]


def _mixed(densities: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights of a mixture of known densities, by EM, and its log-likelihood."""
    weights = np.full(densities.shape[1], 1 / densities.shape[1])
    for _ in range(500):
        gradient = 1 / (densities @ weights) @ densities
        weights *= gradient / len(densities)
        if gradient.max() - len(densities) < max(0.5, 1e-4 * len(densities)):  # this bounds what is left to gain
            break
    return weights, np.log(densities @ weights).sum()
