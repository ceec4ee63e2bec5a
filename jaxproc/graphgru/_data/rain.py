"""Simulated rain: showers that drift with the wind over a network of stations. Host side."""

from typing import NamedTuple

import numpy as np
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from scipy.ndimage import map_coordinates

from jaxproc._core.inputs.checks import require, require_count

_KM_PER_DEGREE = 111.2
_CELLS_PER_SHOWER = 4


class Rain(NamedTuple):
    """What `simulate_rain` gives.

    Attributes:
        readings: (days, stations), in millimetres. NaN is a missing reading.
        dates: (days,).
        stations: Their names.
        coords: (stations, 2) latitudes and longitudes.
    """

    readings: np.ndarray
    dates: np.ndarray
    stations: list[str]
    coords: np.ndarray

    def table(self) -> dict[str, np.ndarray]:
        """The readings as a wide table.

        Returns:
            A "date" column and one for each station, for `Forecaster.fit` or a data frame's constructor.
        """
        return {"date": self.dates} | dict(zip(self.stations, self.readings.T, strict=True))


def simulate_rain(
    n_stations: int = 64,
    n_days: int = 1095,
    *,
    wind: tuple[float, float] = (100.0, 0.0),
    shower_size: float = 80.0,
    memory: float = 0.9,
    missing: float = 0.02,
    seed: int = 0,
) -> Rain:
    """Daily rain at stations about 50 km apart, on a square at the equator. About half the days are dry.

    A smooth Gaussian field moves with the wind and is slowly renewed, and rain is what stands above a level that
    depends on the season. So a station's next day is best known from those upwind of it.

    Args:
        n_stations: How many.
        n_days: How many, from 1 January 2020.
        wind: Kilometres a day, to the east and to the north.
        shower_size: The distance in kilometres over which the field's correlation falls to 0.6.
        memory: The field's correlation from one day to the next, along the wind.
        missing: The fraction of the readings that are lost.
        seed: Of the random numbers.

    Returns:
        The readings, with their dates and the stations' names and places.

    Examples:
        >>> from jaxproc import graphgru
        >>> rain = graphgru.simulate_rain(n_stations=3, n_days=40)
        >>> rain.readings.shape, list(rain.table())
        ((40, 3), ['date', 'S0', 'S1', 'S2'])
    """
    require_count(n_stations, "n_stations")
    require_count(n_days, "n_days")
    require(shower_size >= 10, shower_size, "shower_size", "must be at least 10 km")
    for name, value in ("memory", memory), ("missing", missing):
        require(0 <= value < 1, value, name, "must be from 0 and below 1")
    rng, side, cell = np.random.default_rng(seed), 50 * np.sqrt(n_stations), shower_size / _CELLS_PER_SHOWER
    east, north = rng.uniform(0, side, (2, n_stations))
    # The field wraps around, so it has a margin in which showers fade before they come back.
    n_cells = int((side + 4 * shower_size + 10 * np.hypot(*wind)) / cell)
    waves = 2 * np.pi * np.array(np.meshgrid(fftfreq(n_cells, cell), rfftfreq(n_cells, cell), indexing="ij"))
    smoothing = np.exp(-((waves * shower_size) ** 2).sum(0) / 4)
    smoothing /= np.linalg.norm(irfft2(smoothing, (n_cells, n_cells)))
    drift = np.exp(-1j * np.tensordot(wind, waves, 1))

    field, spectrum = np.empty((n_days, n_stations)), 0 * drift
    for day in range(n_days):
        kept = memory if day else 0
        fresh = smoothing * rfft2(rng.standard_normal((n_cells, n_cells)))
        spectrum = kept * drift * spectrum + np.sqrt(1 - kept**2) * fresh
        field[day] = map_coordinates(irfft2(spectrum, (n_cells, n_cells)), [east / cell, north / cell], order=1)

    season = 0.3 * np.cos(2 * np.pi * np.arange(n_days) / 365.25)[:, None]
    excess = np.maximum(field + season + rng.normal(0, 0.2, field.shape), 0)
    readings = np.round(rng.uniform(4, 8, n_stations) * excess**1.5, 1)
    readings[rng.random(field.shape) < missing] = np.nan
    names = [f"S{number:0{len(str(n_stations - 1))}}" for number in range(n_stations)]
    dates = np.datetime64("2020-01-01") + np.arange(n_days).astype("m8[D]")
    return Rain(readings, dates, names, np.c_[north, east] / _KM_PER_DEGREE)
