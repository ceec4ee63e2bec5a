"""What shapes a baseline beside its schedule: when events can be seen, and a log-linear factor.

log s(t) = a level + the cycles' terms + covariates(t)·coefficients + a trend
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, hstack, kron

from jaxproc.hawkes._data.wall_clock import DAYS, WallClock

EVERY_TYPE = -1

# A year and a trend are smooth. They are taken as constant on so many steps.
_STEPS_A_YEAR, _TREND_STEPS = 73, 256

# A weak prior on a log factor keeps a slot with no events finite. The second only keeps the information invertible.
_PRIOR_PRECISION, _FLAT = 0.4, 1e-6

_MOST_DENSE = 100_000


class Cycle(NamedTuple):
    period: Literal["day", "week", "year"]
    size: int
    """How many equal slots a day or a week has, or how many harmonics a year has."""
    type: int = EVERY_TYPE

    @property
    def n_slots(self) -> int:
        return _STEPS_A_YEAR if self.period == "year" else self.size

    @property
    def basis(self) -> np.ndarray:
        """(slots, coefficients)."""
        return harmonics(self.n_slots, self.size) if self.period == "year" else np.eye(self.size)


class Covariates(NamedTuple):
    edges: np.ndarray
    """(rows + 1,) times. Each row holds from its own until the next."""
    values: np.ndarray
    """(rows, names), less `centres` and over `scales`."""
    names: tuple[str, ...]
    centres: np.ndarray
    scales: np.ndarray


class Trend(NamedTuple):
    span: np.ndarray
    """Its first and last time. Beyond them it is level."""
    knots: int
    """It is a straight line between each two."""

    def edges(self, clock: WallClock) -> np.ndarray:
        first, last = clock.positions_of(self.span)
        return np.linspace(first, last, _TREND_STEPS + 1)


class Term(NamedTuple):
    slots: np.ndarray
    """Each step's row of the basis."""
    basis: np.ndarray
    type: int
    precision: float


class Design(NamedTuple):
    """log s = matrix·coefficients. Steps that are alike share a row, and each group of types has its own rows."""

    matrix: csr_array | np.ndarray
    rows: np.ndarray
    """(steps,) for the first group."""
    precisions: np.ndarray


@dataclass(frozen=True, eq=False)
class Timetable:
    """Its coefficients are a level for each group of types, and then those of the covariates, trend and cycles."""

    closed_hours: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    """(stretches, 2): from and to, in days since Monday's midnight."""
    closed_factors: np.ndarray | None = None
    """(cells,) the baseline's factor in those hours, which keeps the score of an event there finite."""
    holidays: np.ndarray | None = None
    """(days, 2) times, closed like those hours."""
    unobserved: np.ndarray | None = None
    """(stretches, 2) times."""
    covariates: Covariates | None = None
    trend: Trend | None = None
    cycles: tuple[Cycle, ...] = ()
    coefficients: np.ndarray | None = None
    """None stands for zeros."""
    covariance: np.ndarray | None = None

    @property
    def has_terms(self) -> bool:
        return bool(self.cycles or self.covariates or self.trend)

    @property
    def is_empty(self) -> bool:
        return not (self.has_terms or len(self.closed_hours) or self.unobserved is not None)

    @property
    def own_types(self) -> list[int]:
        """Those with cycles of their own. Each is a group, after the group of all the others."""
        return sorted({cycle.type for cycle in self.cycles} - {EVERY_TYPE})

    def groups(self, n_types: int) -> np.ndarray:
        groups = np.zeros(n_types, np.int32)
        groups[self.own_types] = 1 + np.arange(len(self.own_types))
        return groups

    @property
    def columns(self) -> list[slice]:
        """Where the coefficients are of the levels, the covariates, the trend, and each cycle."""
        fixed = len(self.covariates.names) if self.covariates else 0, self.trend.knots if self.trend else 0
        ends = np.cumsum([0, 1 + len(self.own_types), *fixed, *(cycle.basis.shape[1] for cycle in self.cycles)])
        return list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))

    def edges(self, clock: WallClock) -> Iterator[np.ndarray]:
        """The positions at which anything changes."""
        if len(self.closed_hours):
            yield clock.each_time(self.closed_hours.ravel() % 7 * clock.day, 7 * clock.day)
        for times in self.holidays, self.unobserved, self.covariates and self.covariates.edges:
            if times is not None:
                yield clock.positions_of(np.ravel(times))
        if self.trend:
            yield self.trend.edges(clock)
        for period, n_slots in {(cycle.period, cycle.n_slots) for cycle in self.cycles}:
            yield clock.slot_edges(DAYS[period] * clock.day, n_slots)

    def is_shut(self, clock: WallClock, positions: np.ndarray) -> np.ndarray:
        """In closed hours, or on a holiday."""
        shut = _within(self.holidays, clock, positions)
        if len(self.closed_hours):
            days = clock.readings(positions) / clock.day % 7
            shut |= np.searchsorted(self.closed_hours.ravel(), days, "right") % 2 == 1
        return shut

    def is_unobserved(self, clock: WallClock, positions: np.ndarray) -> np.ndarray:
        return _within(self.unobserved, clock, positions)

    def design(self, clock: WallClock, positions: np.ndarray) -> Design:
        terms, rows = list(self._terms(clock, positions)), np.zeros(len(positions), np.int64)
        for term in terms:
            rows = _renumbered(rows * len(term.basis) + term.slots)
        examples, types = np.zeros(rows.max() + 1, np.int64), np.array([EVERY_TYPE, *self.own_types])
        examples[rows] = np.arange(len(rows))
        sizes = [len(types), *(term.basis.shape[1] for term in terms)]
        is_small = len(types) * len(examples) * sum(sizes) <= _MOST_DENSE
        as_matrix, product, side_by_side = (np.asarray, np.kron, np.hstack) if is_small else (csr_array, kron, hstack)
        blocks = [as_matrix(np.eye(len(types)).repeat(len(examples), 0))]
        for term in terms:
            applies = (types == term.type) | (term.type == EVERY_TYPE)
            blocks.append(product(applies[:, None], as_matrix(term.basis)[term.slots[examples]]))
        precisions = np.repeat([_FLAT, *(term.precision for term in terms)], sizes)
        return Design(as_matrix(side_by_side(blocks)), rows, precisions)

    def _terms(self, clock: WallClock, positions: np.ndarray) -> Iterator[Term]:
        if self.covariates:
            edges = clock.positions_of(self.covariates.edges)
            slots, slack = np.searchsorted(edges[1:-1], positions), 1e-9 * (edges[-1] - edges[0])
            values, outside = self.covariates.values, (positions < edges[0] - slack) | (positions > edges[-1] + slack)
            for position in positions[outside | np.isnan(values[slots, 0])][:1]:
                first, last = clock.times_at(np.array([clock.first, clock.last]))
                raise ValueError(
                    f"the covariates have no row for {clock.times_at(position)}, and are needed from {first} to {last}"
                )
            yield Term(slots, np.nan_to_num(values), EVERY_TYPE, _FLAT)
        if self.trend:
            edges, knots = self.trend.edges(clock), self.trend.knots
            along = (np.arange(_TREND_STEPS)[:, None] + 0.5) * (knots - 1) / _TREND_STEPS
            hats = np.maximum(1 - abs(along - np.arange(knots)), 0)
            yield Term(np.searchsorted(edges[1:-1], positions), hats, EVERY_TYPE, _PRIOR_PRECISION / 10)
        for cycle in self.cycles:
            slots = clock.slots(positions, DAYS[cycle.period] * clock.day, cycle.n_slots)
            yield Term(slots, cycle.basis, cycle.type, _PRIOR_PRECISION)


def harmonics(n_slots: int, count: int) -> np.ndarray:
    """(slots, 2·count): the cosine and sine of each harmonic at the slots' middles."""
    angles = np.outer(np.arange(n_slots) + 0.5, np.arange(1, count + 1)) * (2 * np.pi / n_slots)
    return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(n_slots, -1)


def _within(stretches: np.ndarray | None, clock: WallClock, positions: np.ndarray) -> np.ndarray:
    if stretches is None:
        return np.zeros(len(positions), bool)
    return np.searchsorted(clock.positions_of(stretches.ravel()), positions, "right") % 2 == 1


def _renumbered(keys: np.ndarray) -> np.ndarray:
    """From 0, with no number left out. Counting is quicker than sorting where the keys are few."""
    if keys.max() > 16 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
