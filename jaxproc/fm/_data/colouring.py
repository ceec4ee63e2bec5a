"""A greedy colouring of the columns. Those of one colour class share no row, so a sweep updates them at once.

The classes are the same however the rows are divided between processes.
"""

import numpy as np
lazy from scipy.sparse import csc_array

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.inputs.checks import require_memory
from jaxproc._core.types import Matrix
from jaxproc.fm._data.matrices import column_counts
from jaxproc.fm._data.processes import conflicts_elsewhere

# A colour class in this part of the rows is cheaper to run over all of them than to look its own rows up.
BROAD = 1 / 3

_COLUMNS_PER_EXCHANGE = 1024


def find_fields(X: Matrix, processes: Processes) -> np.ndarray:
    """Each column's field, or −1. A field is a run of columns that share no row and together are broad."""
    if isinstance(X, np.ndarray):
        return np.where(processes.max(X.any(0)), np.arange(X.shape[1]), -1)
    to_the_left = np.roll(X.indices, 1)
    to_the_left[X.indptr[:-1][np.diff(X.indptr) > 0]] = -1
    nearest_clash = np.full(X.shape[1], -1, X.indices.dtype)
    np.maximum.at(nearest_clash, X.indices, to_the_left)
    run_ends = np.searchsorted(np.maximum.accumulate(processes.max(nearest_clash)), np.arange(X.shape[1])).tolist()
    starts = [0]
    while starts[-1] < X.shape[1]:
        starts.append(run_ends[starts[-1]])
    runs = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    broad = np.bincount(runs, column_counts(X, processes)) >= BROAD * processes.sum(X.shape[0])
    return np.where(broad[runs], runs, -1)


def colour_classes(X: csc_array, fields: np.ndarray, counts: np.ndarray, processes: Processes) -> list[np.ndarray]:
    """The columns of each field, and then classes of the others that are not empty."""
    colours = np.where(counts > 0, fields, -1)
    loose = np.flatnonzero((counts > 0) & (fields < 0))
    loose = loose[np.argsort(-counts[loose], kind="stable")]
    colours[loose] = X.shape[1] + _greedy_colours(X, loose, processes)
    used = np.flatnonzero(colours >= 0)
    used = used[np.argsort(colours[used], kind="stable")]
    return np.split(used, np.flatnonzero(np.diff(colours[used])) + 1)


def _greedy_colours(X: csc_array, columns: np.ndarray, processes: Processes) -> np.ndarray:
    """Give each column in turn the first colour that none of its rows has. A row's colours are a set of bits."""
    colours, taken = [], np.zeros((X.shape[0], 1), "<u8")

    def in_use(rows: np.ndarray) -> int:
        return int.from_bytes(np.bitwise_or.reduce(taken[rows]).tobytes(), "little")

    for block in np.split(columns, range(_COLUMNS_PER_EXCHANGE, len(columns), _COLUMNS_PER_EXCHANGE)):
        spans = zip(X.indptr[block].tolist(), X.indptr[block + 1].tolist(), strict=True)
        rows_of = [X.indices[start:end] for start, end in spans]
        barred, neighbours = conflicts_elsewhere(X, block, map(in_use, rows_of), processes)
        for place, rows in enumerate(rows_of):
            bits = in_use(rows) | barred[place]
            colours.append(colour := (~bits & (bits + 1)).bit_length() - 1)
            if colour == 64 * taken.shape[1]:
                require_memory(3 * taken.nbytes, f"ordering over {colour:,} columns that share rows", "Use SGD.")
                taken = np.hstack([taken, np.zeros_like(taken)])
            taken[rows, colour // 64] |= np.uint64(1 << colour % 64)
            for neighbour in neighbours[place]:
                barred[neighbour] |= 1 << colour
    return np.array(colours, int)
