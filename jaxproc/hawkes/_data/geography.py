"""From the caller's coordinates to `Places`: the region, stray rows and the resolution."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
lazy from scipy.spatial import KDTree

from jaxproc._core.inputs.checks import require, require_count
from jaxproc.hawkes._data import polygons
from jaxproc.hawkes._data.background import BackgroundMap
from jaxproc.hawkes._data.coordinates import Projection
from jaxproc.hawkes._model.events import Places
from jaxproc.hawkes._model.space import EARTH_RADIUS, flattened

_MOST_CORNERS = 5000

# Up to this share of the distinct places are strays, if all are so many times further out than the rest.
_MOST_STRAYS, _STRAY_GAP = 0.02, 2.0


@dataclass(frozen=True, eq=False)
class Geography:
    """Coordinates are the caller's, and points are the kernels'."""

    projection: Projection
    ring: np.ndarray
    """The region, as flattened points, anticlockwise."""
    given: np.ndarray | None
    """The caller's own region, as coordinates. Events outside it are not scored."""
    reach: float
    """A place that is further from the centre is taken for a mistake, and counts as unknown."""
    resolution: float
    edge_correction: bool = True
    background: BackgroundMap | None = None
    triggered_share: float = 0.0
    """Of the training events, where some have no place."""

    @classmethod
    def of(cls, coords: np.ndarray, degrees: bool, region: np.ndarray | None, edge_correction: bool) -> Geography:
        """By default the region is the places' convex hull, widened for the area that a sample's hull misses."""
        distinct = np.unique(coords[~np.isnan(coords[:, 0])] @ [1, 1j])
        if not len(distinct):
            raise ValueError("no event has both coordinates")
        distinct = np.c_[distinct.real, distinct.imag]
        if region is not None:
            projection, given = _given_region(region, distinct, degrees)
            ring = polygons.image(
                given.clip(*_inner_limits(projection)), lambda some: flattened(projection.points(some))
            )
            return cls(projection, ring, given, np.inf, _resolution(projection.points(distinct)), edge_correction)
        points = (projection := Projection.around(distinct, degrees)).points(distinct)
        reach = _reach(np.linalg.norm(points, axis=1))
        points = points[np.linalg.norm(points, axis=1) <= reach]
        resolution, (thinnest, longest) = _resolution(points), np.linalg.eigvalsh(np.cov(flattened(points).T))
        if len(points) > 2 and thinnest < 1e-6 * longest:
            raise ValueError(
                "the events' places lie on a line, and the model needs an area. Give a region, or use types"
            )
        return cls(projection, polygons.hull(flattened(points), resolution), None, reach, resolution, edge_correction)

    @property
    def degrees(self) -> bool:
        return self.projection.degrees

    @cached_property
    def area(self) -> float:
        return polygons.signed_area(self.ring)

    @property
    def width(self) -> float:
        """A square's side, and for other shapes the same multiple of area over perimeter."""
        return 4 * self.area / np.linalg.norm(np.diff(self.ring, axis=0), axis=1).sum()

    @property
    def is_worldwide(self) -> bool:
        """Whether it reaches past the centre's hemisphere, where the projection distorts its edge too much to use."""
        return self.degrees and bool((self.ring**2).sum(1).max() > 2 * EARTH_RADIUS**2)

    @cached_property
    def outline(self) -> np.ndarray:
        """The ring as coordinates or, where it holds a pole, the band of latitudes that covers it."""
        if self.given is not None:
            return self.given
        projection = self.projection
        ring = polygons.image(self.ring, lambda flat: projection.coords(projection.lifted(flat)))
        poles = np.array([[0.0, -90], [0, 90]])
        if not self.degrees or not (held := polygons.contains(self.ring, flattened(projection.points(poles)))).any():
            return ring
        south, north = np.where(held, poles[:, 1], [ring[:, 1].min(), ring[:, 1].max()])
        return np.c_[projection.centre[0] + 180 * np.array([-1, 1, 1, -1, -1]), [south, south, north, north, south]]

    def points(self, coords: np.ndarray) -> np.ndarray:
        """NaN where a place is missing or a stray."""
        points = self.projection.points(coords)
        return np.where(np.linalg.norm(points, axis=1, keepdims=True) <= self.reach, points, np.nan)

    def contains(self, coords: np.ndarray) -> np.ndarray:
        if self.given is None:
            return polygons.contains(self.ring, flattened(self.projection.points(coords)))
        return polygons.contains(self.given, self.projection.unwrapped(coords))

    def observes(self, coords: np.ndarray) -> np.ndarray:
        """False for the places outside a region that the caller gave."""
        return np.ones(len(coords), bool) if self.given is None else np.isnan(coords[:, 0]) | self.contains(coords)

    def places(self, coords: np.ndarray, times: np.ndarray, dtype: np.dtype) -> Places:
        points = self.points(coords)
        known, density = ~np.isnan(points[:, 0]), self.density(points, times)
        points[~known] = 0
        boundary = self.boundary(points) if self.edge_correction and not self.is_worldwide else None
        gaps = (None, None) if known.all() else (known, self.parent_weights(known).astype(dtype))
        fields: Any = (
            points.astype(dtype),
            density.astype(dtype),
            boundary,
            *gaps,
            np.asarray(self.resolution**2, dtype),
        )
        return Places(*fields)

    def parent_weights(self, known: np.ndarray) -> np.ndarray:
        """A parent with no place has children near its own parent, who is taken for theirs. These move the credit too.

        With a share q of such events, and B triggered, a parent seems to have 1/(1 − Bq) times its children. One with
        no place keeps them only if it is background. The weights average 1.
        """
        return np.where(known, 1, 1 - self.triggered_share) / (1 - self.triggered_share * (1 - known.mean()))

    def density(self, points: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        if self.background is None:
            return np.full(len(points), 1 / self.area)
        return self.background.density(points, times)

    def boundary(self, points: np.ndarray) -> np.ndarray:
        return (
            np.full((len(points), 1, 1), np.inf)
            if self.is_worldwide
            else polygons.crossings(self.ring, flattened(points))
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
        sides = highest - lowest
        sides[0] *= math.cos(math.radians(self.projection.centre[1])) if self.degrees else 1
        x, y = map(np.linspace, lowest, highest, np.round(cells * sides / sides.max()).astype(int).clip(1) + 1)
        return x, y


def _given_region(corners: np.ndarray, coords: np.ndarray, degrees: bool) -> tuple[Projection, np.ndarray]:
    """Its projection and its anticlockwise ring. From 170° to −170° is 20° or 340°, whichever has more events."""
    require(np.isfinite(corners), corners, "region's coordinate", "is missing")
    if not 3 <= len(corners) <= _MOST_CORNERS:
        raise ValueError(f"region has {len(corners):,} corners; a polygon needs from 3 to {_MOST_CORNERS:,}")
    rings = [np.vstack([corners, corners[:1]])]
    short = np.c_[np.unwrap(rings[0][:, 0], period=360), rings[0][:, 1]]
    if degrees and np.allclose(short[0], short[-1]):
        rings.insert(0, short)
    rings = [ring for ring in rings if polygons.signed_area(ring) and not polygons.crosses_itself(ring)]
    if not rings:
        raise ValueError("region's edges cross, or enclose nothing; give its corners in order round the outline")
    readings = [(Projection((ring.min(0) + ring.max(0)) / 2, degrees), ring) for ring in rings]
    counts = [polygons.contains(ring, projection.unwrapped(coords)).sum() for projection, ring in readings]
    if not max(counts):
        raise ValueError("no event lies in the region; are its two columns in the order of the events' coordinates?")
    projection, ring = readings[np.argmax(counts)]
    return projection, ring[:: int(np.sign(polygons.signed_area(ring)))]


def _inner_limits(projection: Projection) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates just short of the meridian opposite the centre, which holds the point that has no projection."""
    reach = np.array([179.9 if projection.degrees else np.inf, np.inf])
    return projection.centre - reach, projection.centre + reach


def _resolution(points: np.ndarray) -> float:
    gaps = KDTree(points).query(points[:: -(-len(points) // 20_000)], [2])[0]
    if not (gaps := gaps[np.isfinite(gaps) & (gaps > 0)]).size:
        raise ValueError("the events are all at one place, so leave their coordinates out")
    # float32 points are no finer than a few of their roundings.
    return max(float(np.quantile(gaps, 0.05)), 1e-6 * float(np.median(np.abs(points))))


def _reach(distances: np.ndarray) -> float:
    if len(distances) < 20:
        return np.inf
    outer = np.sort(distances)[-2 - int(_MOST_STRAYS * len(distances)) :]
    return _STRAY_GAP * outer[np.argmax(np.diff(outer, append=np.inf) > (_STRAY_GAP - 1) * outer)]
