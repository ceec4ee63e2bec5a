"""From the caller's coordinates to `Places`: the projection, the region, stray rows and the resolution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
lazy from scipy.spatial import ConvexHull, KDTree

from jaxproc._core.inputs.checks import require, require_count
from jaxproc.hawkes._data.background import BackgroundMap
from jaxproc.hawkes._model.events import Places
from jaxproc.hawkes._model.space import EARTH_RADIUS, flattened, is_inside

_RAYS, _MOST_CROSSINGS, _MOST_CORNERS = 16, 5, 5000

# Up to this share of the distinct places are strays, if all are so many times further out than the rest.
_MOST_STRAYS, _STRAY_GAP = 0.02, 2.0


@dataclass(frozen=True, eq=False)
class Geography:
    """Coordinates are the caller's, with longitude first. Points are the kernels'. Rings are closed polygons."""

    centre: np.ndarray
    degrees: bool
    ring: np.ndarray
    """The region, as flattened points, anticlockwise."""
    given: np.ndarray | None
    """The caller's own region, as coordinates. Events outside it are not scored."""
    reach: float
    """A place that is further from the centre is taken for a mistake, and counts as unknown."""
    resolution: float
    edge_correction: bool = True
    background: BackgroundMap | None = None

    @classmethod
    def of(cls, coords: np.ndarray, degrees: bool, region: npt.ArrayLike | None, edge_correction: bool) -> Geography:
        """By default the region is the places' convex hull, widened for the area that a sample's hull misses."""
        distinct = np.unique(coords[~np.isnan(coords[:, 0])] @ [1, 1j])
        if not len(distinct):
            raise ValueError("no event has both coordinates")
        distinct = np.c_[distinct.real, distinct.imag]
        if region is not None:
            region = checked_coords(region, degrees, "region")
            require(np.isfinite(region), region, "region's coordinate", "is missing")
        self = cls(_centre(distinct, degrees), degrees, np.empty((0, 2)), None, np.inf, 0.0, edge_correction)
        points = self.points(distinct)
        if region is None:
            self = replace(self, reach=_reach(np.linalg.norm(points, axis=1)))
            points = points[np.linalg.norm(points, axis=1) <= self.reach]
        gaps = KDTree(points).query(points[:: -(-len(points) // 20_000)], [2])[0]
        if not (gaps := gaps[np.isfinite(gaps) & (gaps > 0)]).size:
            raise ValueError("the events are all at one place, so leave their coordinates out")
        # float32 points are no finer than a few of their roundings.
        self = replace(self, resolution=max(float(np.quantile(gaps, 0.05)), 1e-6 * float(np.median(np.abs(points)))))
        return (
            self._within(region)
            if region is not None
            else replace(self, ring=_hull(flattened(points), self.resolution))
        )

    def _within(self, corners: np.ndarray) -> Geography:
        if not 3 <= len(corners) <= _MOST_CORNERS:
            raise ValueError(f"region has {len(corners):,} corners; a polygon needs from 3 to {_MOST_CORNERS:,}")
        ring = self.unwrapped(np.vstack([corners, corners[:1]]))
        if _crosses_itself(ring) or not _signed_area(ring):
            raise ValueError("region's edges cross, or enclose nothing; give its corners in order round the outline")
        ring = dense = ring[:: int(np.sign(_signed_area(ring)))]
        if self.degrees:  # an edge that is straight in degrees bends in the projection
            along = np.r_[0, np.linalg.norm(np.diff(ring, axis=0), axis=1).cumsum()]
            stops = np.union1d(along, np.arange(0, along[-1], max(0.25, along[-1] / 128)))
            dense = np.column_stack([np.interp(stops, along, column) for column in ring.T])
        return replace(self, ring=flattened(self.points(dense)), given=ring)

    @cached_property
    def area(self) -> float:
        return _signed_area(self.ring)

    @property
    def outline(self) -> np.ndarray:
        """The ring, as coordinates."""
        return self.coords(self.lifted(self.ring)) if self.given is None else self.given

    @cached_property
    def _axes(self) -> np.ndarray:
        """East, north and up at the centre."""
        return _unit_vectors(np.array([[self.centre[0] + 90, 0], self.centre + np.array([0, 90]), self.centre]))

    def points(self, coords: np.ndarray) -> np.ndarray:
        """NaN where a place is missing or a stray."""
        points = (
            EARTH_RADIUS * (_unit_vectors(coords) @ self._axes.T - [0, 0, 1]) if self.degrees else coords - self.centre
        )
        return np.where(np.linalg.norm(points, axis=1, keepdims=True) <= self.reach, points, np.nan)

    def coords(self, points: np.ndarray) -> np.ndarray:
        """Undo `points`. Longitudes are within 180° of the centre's, so they run on across the date line."""
        if not self.degrees:
            return points + self.centre
        x, y, z = ((np.asarray(points, float) / EARTH_RADIUS + [0, 0, 1]) @ self._axes).T
        return self.unwrapped(np.degrees(np.c_[np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))

    def lifted(self, flat: np.ndarray) -> np.ndarray:
        """Undo `flattened`."""
        if not self.degrees:
            return flat
        drop = np.minimum((flat**2).sum(1) / (2 * EARTH_RADIUS), 2 * EARTH_RADIUS)
        return np.c_[flat * np.sqrt(1 - drop / (2 * EARTH_RADIUS))[:, None], -drop]

    def unwrapped(self, coords: np.ndarray) -> np.ndarray:
        return coords - np.round((coords - self.centre) / 360) * [360, 0] if self.degrees else coords

    def observes(self, coords: np.ndarray) -> np.ndarray:
        """False for the places outside a region that the caller gave. One on its very edge is inside."""
        if self.given is None:
            return np.ones(len(coords), bool)
        ring, nudges = self.given, 1e-9 * np.ptp(self.given, axis=0) * np.array([[1, 2], [-2, 1], [-1, -2], [2, -1]])
        coords = self.unwrapped(coords)
        inside = np.isnan(coords[:, 0])
        for nudge in nudges:
            inside[~inside] = _in_chunks(lambda some: is_inside(some, ring), coords[~inside] + nudge, len(ring))
        return inside

    def contains(self, points: np.ndarray) -> np.ndarray:
        return _in_chunks(lambda some: is_inside(some, self.ring), flattened(points), len(self.ring))

    def places(self, coords: np.ndarray, times: np.ndarray, dtype: np.dtype) -> Places:
        points = self.points(coords)
        known, density = ~np.isnan(points[:, 0]), self.density(points, times)
        points[~known] = 0
        boundary = self.boundary(points) if self.edge_correction else None
        columns: Any = points.astype(dtype), None if known.all() else known, density.astype(dtype), boundary
        return Places(*columns, address_area=np.asarray(self.resolution**2, dtype))  # type: ignore[arg-type]

    def density(self, points: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        return (
            np.full(len(points), 1 / self.area) if self.background is None else self.background.density(points, times)
        )

    def grid(self, cells: int | tuple[npt.ArrayLike, npt.ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
        """Edges in x and in y: those given, or of squares that cover the region, with so many along its longer side."""
        if isinstance(cells, tuple | list):
            x, y = (np.asarray(edges, float) for edges in cells)
            if not all(edges.ndim == 1 and len(edges) > 1 and (np.diff(edges) > 0).all() for edges in (x, y)):
                raise ValueError("grid must be a number of cells, or increasing edges in x and in y")
            return x, y
        require_count(cells, "grid")
        lowest, highest = self.outline.min(0), self.outline.max(0)
        sides = (highest - lowest) * [np.cos(np.radians(self.centre[1])) if self.degrees else 1, 1]
        x, y = map(np.linspace, lowest, highest, np.round(cells * sides / sides.max()).astype(int).clip(1) + 1)
        return x, y

    def boundary(self, points: np.ndarray) -> np.ndarray:
        """`Places.boundary`. A ray with more crossings than fit loses its furthest excursions."""
        turn, edges = 2 * np.pi * (np.arange(_RAYS // 2) + 0.5) / _RAYS, np.diff(self.ring, axis=0)
        along, across = np.c_[np.cos(turn), np.sin(turn)], np.c_[-np.sin(turn), np.cos(turn)]
        flat, found = flattened(points), []
        for line, (forward, left) in enumerate(zip(along, across, strict=True)):
            # A line through a point crosses the edges whose ends lie on either side of it. It serves for two rays.
            order, ends = np.argsort(flat @ left), self.ring @ left
            spans = np.searchsorted((flat @ left)[order], np.sort(np.c_[ends[:-1], ends[1:]]))
            counts = spans[:, 1] - spans[:, 0]
            edge = np.repeat(np.arange(len(edges)), counts)
            rows = order[np.arange(len(edge)) + (spans[:, 1] - counts.cumsum())[edge]]
            offsets, rise = self.ring[edge] - flat[rows], np.diff(ends)[edge]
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


def checked_coords(coords: npt.ArrayLike, degrees: bool, name: str = "coords") -> np.ndarray:
    """(n, 2) in float64, with both missing if either is."""
    coords = np.asarray(coords, float)
    if coords.ndim != 2 or coords.shape[1] != 2:
        raise ValueError(f"{name} must have two columns, but has shape {coords.shape}")
    require(~np.isinf(coords), coords, "coordinate", "is not finite")
    if degrees:
        require(~(np.abs(coords[:, 1]) > 90), coords[:, 1], "latitude", "is not from −90 to 90; are the two swapped?")
        require(~(np.abs(coords[:, 0]) > 360), coords[:, 0], "longitude", "is not from −360 to 360")
    return np.where(np.isnan(coords).any(1, keepdims=True), np.nan, coords)


def _unit_vectors(coords: np.ndarray) -> np.ndarray:
    longitude, latitude = np.radians(coords).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]


def _centre(coords: np.ndarray, degrees: bool) -> np.ndarray:
    if not degrees:
        return np.median(coords, 0)
    x, y, z = np.median(_unit_vectors(coords), 0)
    longitude, usual = np.degrees(np.arctan2(y, x)), np.median(coords[:, 0])
    return np.array([longitude + 360 * np.round((usual - longitude) / 360), np.degrees(np.arctan2(z, np.hypot(x, y)))])


def _reach(distances: np.ndarray) -> float:
    if len(distances) < 20:
        return np.inf
    outer = np.sort(distances)[-2 - int(_MOST_STRAYS * len(distances)) :]
    return _STRAY_GAP * outer[np.argmax(np.diff(outer, append=np.inf) > (_STRAY_GAP - 1) * outer)]


def _hull(flat: np.ndarray, resolution: float) -> np.ndarray:
    """Ripley and Rasson's estimate. Each point is first given some width, so that points in a line enclose an area."""
    spread = flat[:, None] + resolution / 2 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    corners = (hull := ConvexHull(spread.reshape(-1, 2))).points[hull.vertices]
    middle, extreme = corners.mean(0), len(np.unique(hull.vertices // 4))
    corners = middle + (corners - middle) / np.sqrt(max(1 - extreme / len(flat), 0.5))
    return np.vstack([corners, corners[:1]])


def _signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _crosses_itself(ring: np.ndarray) -> bool:
    (x, y), (east, north) = (ring - ring[0]).T, np.diff(ring, axis=0).T
    sides = np.sign(east[:, None] * (y - y[:-1, None]) - north[:, None] * (x - x[:-1, None])).astype(np.int8)
    straddles = sides[:, :-1] * sides[:, 1:] < 0
    return bool((straddles & straddles.T).any())


def _in_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, width: int) -> np.ndarray:
    return np.concatenate([function(some) for some in np.array_split(rows, 1 + len(rows) * width // 2**18)])
