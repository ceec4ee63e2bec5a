"""A matrix's rows as arrays of one width, or of a few. Host side."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.dtypes import float_dtype
from jaxproc._core.arrays.padding import close_bucket_size, padded
from jaxproc._core.distribution.shards import Shards

# Each kind of row is up to four times as long as the one before.
_KINDS = 16


class Shelf(NamedTuple):
    """Rows of similar length, padded to one width with value 0. Pairs of rows have an axis of 2 in the middle."""

    indices: Int[Array, "m ... entries"] | None
    """None for dense rows, whose entries are the features themselves."""
    values: Float[Array, "m ... entries"]
    rows: Int[Array, " m"] | None
    """None if this shelf holds all the rows, in order. Padding has a number past the last row."""


def shelves_of(X: Any, together: int, size: int, shards: Shards) -> list[tuple[Shelf, ...]]:
    """For each shard. It has one shelf unless a few long rows would make that mostly padding.

    `together` rows stay side by side.
    """
    middle, parts, processes = () if together == 1 else (together,), shards.cut(X, together * size), shards.processes
    if isinstance(X, np.ndarray):
        dense = (own.reshape(len(own) // together, *middle, X.shape[1]) for own in parts)
        return [(Shelf(None, padded(own, size, 0, float_dtype(X.dtype)), None),) for own in dense]
    lengths = np.diff(X.indptr)
    lengths = lengths if together == 1 else lengths.reshape(-1, together).max(1)
    n_rows, n_entries = processes.sum((len(lengths), int(lengths.sum())))
    if processes.max(int(lengths.max(initial=0))) * n_rows <= 2 * n_entries + (1 << 16):
        return [(Shelf(*_entries(own, middle, size), None),) for own in parts]
    kinds = shards.cut(np.log2(np.maximum(lengths, 8) - 1).astype(int) // 2, size)
    counts = processes.max(np.max([np.bincount(own, minlength=_KINDS) for own in kinds], 0))

    def shelf(X: Any, kinds: np.ndarray, kind: int) -> Shelf:
        rows, count = np.flatnonzero(kinds == kind).astype(np.int32), close_bucket_size(int(counts[kind]))
        own = X[(together * rows[:, None] + np.arange(together)).ravel()]
        return Shelf(*_entries(own, middle, count), padded(rows, count, size))

    return [
        tuple(shelf(*own, kind) for kind in np.flatnonzero(counts).tolist()) for own in zip(parts, kinds, strict=True)
    ]


def _entries(X: Any, middle: tuple[int, ...], size: int) -> tuple[Any, Any]:
    counts = np.diff(X.indptr)
    width = int(counts.max(initial=1))
    if counts.min(initial=width) == width:
        indices, values = X.indices, X.data
    else:
        width = close_bucket_size(width)
        filled = np.arange(width) < counts[:, None]
        indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, float_dtype(X.dtype))
        indices[filled], values[filled] = X.indices, X.data
    indices, values = (part.reshape(-1, *middle, width) for part in (indices, values))
    return padded(indices, size, 0, np.int32), padded(values, size, 0, float_dtype(X.dtype))
