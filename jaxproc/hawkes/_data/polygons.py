"""Polygons in a plane, as closed rings: the last corner is the first."""

from collections.abc import Callable

import numpy as np
lazy from scipy.spatial import ConvexHull

from jaxproc.hawkes._model.space import is_inside

_RAYS, _MOST_CROSSINGS = 16, 5


def hull(flat: np.ndarray, width: float) -> np.ndarray:
    """Ripley and Rasson's estimate. Each point is first given the width that it was rounded to."""
    spread = flat[:, None] + width / 2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    corners = (found := ConvexHull(spread.reshape(-1, 2))).points[found.vertices]
    middle, extreme = corners.mean(0), len(np.unique(found.vertices // 4))
    corners = middle + (corners - middle) / np.sqrt(max(1 - extreme / len(flat), 0.5))
    return np.vstack([corners, corners[:1]])


def signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def crosses_itself(ring: np.ndarray) -> bool:
    (x, y), (east, north) = (ring - ring[0]).T, np.diff(ring, axis=0).T
    sides = np.sign(east[:, None] * (y - y[:-1, None]) - north[:, None] * (x - x[:-1, None])).astype(np.int8)
    straddles = sides[:, :-1] * sides[:, 1:] < 0
    return bool((straddles & straddles.T).any())


def contains(ring: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """A point on the very edge is inside."""
    inside = np.zeros(len(flat), bool)
    for nudge in 1e-9 * np.ptp(ring, axis=0) * np.array([[1, 2], [-2, 1], [-1, -2], [2, -1]]):
        chunks = np.array_split(flat[~inside] + nudge, 1 + len(flat) * len(ring) // 2**18)
        inside[~inside] = np.concatenate([is_inside(some, ring) for some in chunks])
    return inside


def image(ring: np.ndarray, mapping: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Under a smooth mapping, with edges halved until their images are about straight."""
    for _ in range(16):
        middles, ends = (ring[:-1] + ring[1:]) / 2, mapping(ring)
        bends = np.linalg.norm(mapping(middles) - (ends[:-1] + ends[1:]) / 2, axis=1)
        bent = np.flatnonzero(bends > 2e-4 * np.ptp(ends, axis=0).max())
        ring = np.insert(ring, bent + 1, middles[bent], 0)
    return mapping(ring)


def crossings(ring: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """`Places.boundary`, for an anticlockwise ring. A ray with too many crossings loses its furthest."""
    turn, edges = 2 * np.pi * (np.arange(_RAYS // 2) + 0.5) / _RAYS, np.diff(ring, axis=0)
    along, across = np.c_[np.cos(turn), np.sin(turn)], np.c_[-np.sin(turn), np.cos(turn)]
    found = []
    for line, (forward, left) in enumerate(zip(along, across, strict=True)):
        # A line through a point crosses the edges whose ends lie on either side of it. It serves for two rays.
        order, ends = np.argsort(flat @ left), ring @ left
        spans = np.searchsorted((flat @ left)[order], np.sort(np.c_[ends[:-1], ends[1:]]))
        counts = spans[:, 1] - spans[:, 0]
        edge = np.repeat(np.arange(len(edges)), counts)
        rows = order[np.arange(len(edge)) + (spans[:, 1] - counts.cumsum())[edge]]
        offsets, rise = ring[edge] - flat[rows], np.diff(ends)[edge]
        distance = offsets @ forward - offsets @ left * (edges @ forward)[edge] / rise
        signed = np.sign(rise) * np.where(distance < 0, -1, 1) * (distance**2 + 1e-30)
        found.append(((rows * _RAYS + 2 * line + (distance < 0)), signed))
    ray, signed = map(np.concatenate, zip(*found, strict=True))
    counts = np.bincount(ray, minlength=len(flat) * _RAYS)
    rank = np.zeros(len(ray), int)
    several = np.flatnonzero(counts[ray] > 1)
    several = several[np.lexsort((np.abs(signed[several]), ray[several]))]
    rank[several] = np.arange(len(several)) - np.searchsorted(ray[several], ray[several])
    kept = rank < _MOST_CROSSINGS - (counts[ray] > _MOST_CROSSINGS) * ((counts[ray] - _MOST_CROSSINGS) % 2)
    boundary = np.zeros((len(flat) * _RAYS, rank[kept].max(initial=0) + 1), np.float32)
    boundary[ray[kept], rank[kept]] = signed[kept]
    return boundary.reshape(len(flat), _RAYS, -1).swapaxes(1, 2)
