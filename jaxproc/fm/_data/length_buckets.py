"""A matrix's rows as arrays of one width, or of a few."""

from collections.abc import Iterator

import numpy as np
lazy from scipy.sparse import csr_array

from jaxproc._core.arrays.padding import close_bucket_size, padded
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.types import Matrix, float_dtype
from jaxproc.fm._model.rows import LengthBucket

# Each bucket's rows are up to four times as long as those of the one before.
_MOST_BUCKETS = 16


def length_buckets(X: Matrix, arity: int, size: int, shards: Shards) -> list[tuple[LengthBucket, ...]]:
    """For each shard. It has one bucket unless a few long rows would make that mostly padding.

    `arity` rows stay side by side: 2 for pairs, and otherwise 1.
    """
    middle, matrices, processes = () if arity == 1 else (arity,), shards.cut(X, arity * size), shards.processes
    if isinstance(X, np.ndarray):
        dense = (matrix.reshape(len(matrix) // arity, *middle, X.shape[1]) for matrix in matrices)
        return [(LengthBucket(None, padded(values, size, 0, float_dtype(X.dtype)), None),) for values in dense]
    lengths = np.diff(X.indptr)
    lengths = lengths if arity == 1 else lengths.reshape(-1, arity).max(1)
    n_rows, n_entries = processes.sum((len(lengths), int(lengths.sum())))
    if processes.max(int(lengths.max(initial=0))) * n_rows <= 2 * n_entries + (1 << 16):
        return [(_bucket(matrix, middle, size),) for matrix in matrices]
    numbers = shards.cut(np.log2(np.maximum(lengths, 8) - 1).astype(int) // 2, size)
    counts = processes.max(np.max([np.bincount(shard, minlength=_MOST_BUCKETS) for shard in numbers], 0))

    def buckets(matrix: csr_array, bucket_of_row: np.ndarray) -> Iterator[LengthBucket]:
        for number in np.flatnonzero(counts):
            rows, count = np.flatnonzero(bucket_of_row == number), close_bucket_size(int(counts[number]))
            chosen = matrix[(arity * rows[:, None] + np.arange(arity)).ravel()]
            yield _bucket(chosen, middle, count)._replace(rows=padded(rows, count, size, np.int32))

    return list(map(tuple, map(buckets, matrices, numbers)))


def _bucket(X: csr_array, middle: tuple[int, ...], size: int) -> LengthBucket:
    counts = np.diff(X.indptr)
    width = int(counts.max(initial=1))
    if counts.min(initial=width) == width:
        indices, values = X.indices, X.data
    else:
        width = close_bucket_size(width)
        filled = np.arange(width) < counts[:, None]
        indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, float_dtype(X.dtype))
        indices[filled], values[filled] = X.indices, X.data
    indices, values = (entries.reshape(-1, *middle, width) for entries in (indices, values))
    return LengthBucket(padded(indices, size, 0, np.int32), padded(values, size, 0, float_dtype(X.dtype)), None)
