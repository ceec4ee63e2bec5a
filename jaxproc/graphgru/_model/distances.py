"""Distances between stations, as chords of the unit sphere. NumPy, on the host."""

import numpy as np
lazy from scipy.spatial import KDTree


def nearest(coords: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's k nearest others, and Gaussian weights that sum to 1. Both are (nodes, k)."""
    points = _on_sphere(coords)
    distance, source = KDTree(points).query(points, k + 1)
    # Where nodes coincide, a node need not be its own first hit.
    others = np.argsort(source == np.arange(len(points))[:, None], axis=1, kind="stable")[:, :k]
    distance, source = (np.take_along_axis(hits, others, 1) for hits in (distance, source))
    squares = (distance / distance[:, -1:].clip(min=1e-12)) ** 2
    weight = np.exp(-squares)
    return source.astype(np.int32), weight / weight.sum(1, keepdims=True)


def distance_penalty(coords: np.ndarray, sources: np.ndarray, k: int = 8) -> np.ndarray:
    """[target, source]: log(1 + (distance / the k-th nearest source's distance)²)."""
    points, place = _on_sphere(coords), min(k, len(sources) - 1)
    squares = np.maximum(2 - 2 * points @ points[sources].T, 0)
    return np.log1p(squares / np.maximum(np.partition(squares, place, 1)[:, [place]], 1e-14))


def _on_sphere(coords: np.ndarray) -> np.ndarray:
    latitude, longitude = np.radians(coords).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
