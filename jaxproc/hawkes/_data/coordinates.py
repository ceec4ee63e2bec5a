"""The caller's coordinates: reading them, and their projection to the kernels' points. Longitude comes first."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxproc._core.inputs.checks import require
from jaxproc._core.types import Frame
from jaxproc.hawkes._model.space import EARTH_RADIUS
lazy from jaxproc._core.inputs.frames import column_names, numbers

_AXES = frozendict(
    longitude={"lon", "lng", "long", "longitude", "longitud", "longitudine"},
    latitude={"lat", "latitude", "latitud", "latitudine"},
)

type Coords = Frame | npt.ArrayLike


def names_of(table: Coords) -> tuple[str, ...]:
    """Of a frame's columns. An array has none."""
    return tuple(column_names(table)) if isinstance(table, Mapping) or hasattr(table, "columns") else ()  # type: ignore[arg-type]


def checked_names(names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None or not len(names):
        return ()
    if isinstance(names, str) or len(set(names)) != 2 or len(names) != 2:
        raise ValueError(f"coords must name two columns, not {names!r}")
    return tuple(names)


def are_degrees(names: Sequence[str]) -> bool:
    return len(names) == 2 and set(map(_axis_of, names)) == set(_AXES)


def _axis_of(name: object) -> str | None:
    """By the words in a name such as "Lat", "pickup_longitude" or "decimalLatitude"."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}
    return next((axis for axis, spellings in _AXES.items() if words & spellings), None)


def read_coords(table: Any, names: Sequence[str], degrees: bool, what: str = "coords") -> np.ndarray:
    """(n, 2) in float64, with both missing if either is.

    An array's columns are in the order of the names. A frame has those names or, for degrees, any that say the same.
    """
    if present := names_of(table):
        by_axis = [name for name in present if _axis_of(name)]
        if not (names and set(names) <= set(present)):
            names = by_axis if degrees and are_degrees(by_axis) else names or present
        table = np.column_stack([numbers(table, name) for name in names])
    coords = np.asarray(table, float)
    if coords.ndim != 2 or coords.shape[1] != 2:
        raise ValueError(f"{what} must have two columns, but has shape {coords.shape}")
    coords = coords[:, ::-1] if are_degrees(names) and _axis_of(names[0]) == "latitude" else coords
    require(~np.isinf(coords), coords, "coordinate", "is not finite")
    if degrees:
        require(~(np.abs(coords[:, 1]) > 90), coords[:, 1], "latitude", "is not from −90 to 90; are the two swapped?")
        require(~(np.abs(coords[:, 0]) > 360), coords[:, 0], "longitude", "is not from −360 to 360")
    return np.where(np.isnan(coords).any(1, keepdims=True), np.nan, coords)


@dataclass(frozen=True, eq=False)
class Projection:
    centre: np.ndarray
    degrees: bool

    @classmethod
    def around(cls, coords: np.ndarray, degrees: bool) -> Projection:
        if not degrees:
            return cls(np.median(coords, 0), False)
        longitude, latitude = _degrees_of(np.median(_unit_vectors(coords), 0, keepdims=True))[0]
        return cls(np.array([longitude + 360 * np.round((np.median(coords[:, 0]) - longitude) / 360), latitude]), True)

    @cached_property
    def _axes(self) -> np.ndarray:
        """East, north and up at the centre."""
        longitude, latitude = self.centre
        return _unit_vectors(np.array([[longitude + 90, 0], [longitude, latitude + 90], [longitude, latitude]]))

    def points(self, coords: np.ndarray) -> np.ndarray:
        return (
            EARTH_RADIUS * (_unit_vectors(coords) @ self._axes.T - [0, 0, 1]) if self.degrees else coords - self.centre
        )

    def coords(self, points: np.ndarray) -> np.ndarray:
        """Undo `points`."""
        if not self.degrees:
            return points + self.centre
        return self.unwrapped(_degrees_of((np.asarray(points, float) / EARTH_RADIUS + [0, 0, 1]) @ self._axes))

    def lifted(self, flat: np.ndarray) -> np.ndarray:
        """Undo `flattened`."""
        if not self.degrees:
            return flat
        drop = np.minimum((flat**2).sum(1) / (2 * EARTH_RADIUS), 2 * EARTH_RADIUS)
        return np.c_[flat * np.sqrt(1 - drop / (2 * EARTH_RADIUS))[:, None], -drop]

    def unwrapped(self, coords: np.ndarray) -> np.ndarray:
        """With longitudes within 180° of the centre's, so that they run on across the date line."""
        return coords - np.round((coords - self.centre) / 360) * [360, 0] if self.degrees else coords


def _unit_vectors(coords: np.ndarray) -> np.ndarray:
    longitude, latitude = np.radians(coords).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]


def _degrees_of(vectors: np.ndarray) -> np.ndarray:
    x, y, z = vectors.T
    return np.degrees(np.c_[np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
