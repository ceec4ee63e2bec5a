"""Checks on the host, whose errors name the value and its row."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from numpy.typing import ArrayLike


class RowError(ValueError):
    """Bad input in one row. A caller that read the rows from a file can name the line instead.

    Attributes:
        what: The value, and its name.
        row: Its row, counted from 0.
        problem: What is wrong with it.
    """

    def __init__(self, what: str, row: int, problem: str) -> None:
        super().__init__(what, row, problem)
        self.what, self.row, self.problem = what, row, problem

    def __str__(self) -> str:
        return f"{self.what} in row {self.row} {self.problem}"


@contextmanager
def rows_counted_from(first: int) -> Iterator[None]:
    """For checks of a block of rows that starts at this one."""
    try:
        yield
    except RowError as error:
        raise RowError(error.what, first + error.row, error.problem) from None


def require(valid: ArrayLike, values: object, name: str, problem: str, rows: np.ndarray | None = None) -> None:
    """Raise for the first value that is not valid. `rows` gives each value's row if that is not its index."""
    valid = np.asarray(valid)
    if valid.all():
        return
    index = np.unravel_index(np.argmin(valid), valid.shape)
    value = np.asarray(values)[index]
    what = f"{name} {str(value)!r}" if isinstance(value, str) else f"{name} {value!s}"
    if not index:
        raise ValueError(f"{what} {problem}")
    raise RowError(what, int(index[0] if rows is None else rows[index[0]]), problem)


def require_count(value: object, name: str, least: int = 1) -> None:
    require(isinstance(value, int | np.integer) and value >= least, value, name, f"must be a whole number from {least}")


def require_level(level: float) -> None:
    require(0 < level < 1, level, "level", "must be between 0 and 1")


def require_length(values: ArrayLike, name: str, length: int) -> None:
    if np.shape(values)[:1] != (length,):
        raise ValueError(f"{name} has shape {np.shape(values)}, but there are {length} rows")


def require_memory(size: float, job: str, advice: str) -> None:
    """Refuse at once a job that needs more bytes than the device has."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if limit is None and hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if limit is not None and size > limit:
        needed, present = size / 2**30, limit / 2**30
        raise MemoryError(f"{job} needs about {needed:,.0f} GiB, and there are {present:,.0f} GiB. {advice}")
