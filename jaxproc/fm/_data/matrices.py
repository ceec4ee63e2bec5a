"""Matrices, targets and weights as people hold them, checked on the host."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from scipy.sparse import csr_array

from jaxproc._core.distribution.processes import ALONE, Processes
from jaxproc._core.inputs.checks import RowError, require
from jaxproc._core.inputs.labels import encode
from jaxproc._core.types import Matrix, MatrixLike, float_dtype

_DENSE = 0.9


def read_matrix(X: MatrixLike, dtype: DTypeLike | None = None) -> Matrix:
    """A dense array, or CSR with sorted, distinct, non-zero entries."""
    matrix = as_matrix(X)
    dtype = dtype or float_dtype(matrix.dtype)
    if isinstance(matrix, np.ndarray):
        return _finite(matrix, "the value", dtype)
    try:
        matrix.data = _finite(matrix.data, "the value", dtype)
    except RowError as error:
        raise RowError(error.what, int(matrix.tocoo().row[error.row]), error.problem) from None
    if (matrix.data == 0).any():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    return matrix


def read_in_best_format(X: MatrixLike, processes: Processes) -> Matrix:
    """`read_matrix`, but the values choose between dense and sparse, so that every format leads to the same model."""
    # SciPy remembers whether the entries are in order. A fit depends on that, so a new matrix looks again.
    X = read_matrix(csr_array(X) if hasattr(X, "tocsr") else X)
    if isinstance(X, np.ndarray):
        return X if _mostly_filled(X, 0, processes) else csr_array(X)
    return X.toarray() if _mostly_filled(X, len(np.unique(X.indices[:1000])), processes) else X


def _mostly_filled(X: Matrix, columns_seen: int, processes: Processes) -> bool:
    """Leaving out empty columns. Those seen in the first entries alone are often too many, which saves a count."""
    n_rows, n_stored = processes.sum((X.shape[0], X.size))
    if _DENSE * processes.max(columns_seen) * n_rows > n_stored:
        return False
    counts = column_counts(X, processes)
    return counts.sum() >= _DENSE * n_rows * np.count_nonzero(counts)


def as_matrix(X: MatrixLike) -> Matrix:
    """`read_matrix` without a look at the values. A sparse result is a new object, but may share X's arrays."""
    matrix: Matrix = X if hasattr(X, "tocsr") else np.asarray(X)
    if matrix.ndim != 2 or not matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of numbers, but has shape {matrix.shape} and dtype {matrix.dtype}")
    if isinstance(matrix, np.ndarray):
        return matrix
    canonical = matrix.format == "csr" and matrix.has_canonical_format
    sparse = csr_array(matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64), copy=not canonical)
    sparse.has_canonical_format = canonical
    sparse.sum_duplicates()
    return sparse


def dense_columns(X: Matrix, columns: np.ndarray) -> np.ndarray:
    return X[:, columns] if isinstance(X, np.ndarray) else X[:, columns].toarray()


def column_counts(X: Matrix, processes: Processes) -> np.ndarray:
    """The non-zero entries in each column of a matrix that `read_matrix` gave."""
    counts = np.count_nonzero(X, 0) if isinstance(X, np.ndarray) else np.bincount(X.indices, minlength=X.shape[1])
    return processes.sum(counts)


def column_sums(X: Matrix, weights: np.ndarray, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Σ weight·term(x) down each column, in float64, for a term that keeps 0."""
    if isinstance(X, np.ndarray):
        return weights @ term(X)
    return weights @ csr_array((term(X.data), X.indices, X.indptr), X.shape, np.float64)


def read_targets(y: ArrayLike, n_rows: int, n_classes: int | None, dtype: DTypeLike) -> np.ndarray:
    y = _vector(y, "y", n_rows)
    if n_classes is None:
        return _finite(y, "y", dtype)
    require(n_classes >= 2, n_classes, "n_classes", "must be at least 2")
    require(np.isin(y, np.arange(n_classes)), y, "y", f"is not a class from 0 to {n_classes - 1}")
    return y.astype(np.int32)


def read_weights(weights: ArrayLike | None, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows)
    weights = _vector(np.full(n_rows, weights) if np.isscalar(weights) else weights, "sample_weight", n_rows)
    require(np.isfinite(weights) & (weights >= 0), weights, "sample_weight", "is negative, missing or not finite")
    if not weights.any():
        raise ValueError("every sample_weight is zero; at least one must be positive")
    return weights.astype(np.float64)


def read_counts(weights: ArrayLike | None, n_rows: int, processes: Processes = ALONE) -> np.ndarray:
    """Weights as numbers of rows. If all together are hardly one row, they were normalised, and are scaled back."""
    weights = read_weights(weights, n_rows)
    total, count = processes.sum((weights.sum(), np.count_nonzero(weights)))
    return weights * (count / total) if 0 < total < 1.5 else weights


def read_pairs(pairs: ArrayLike, n_rows: int) -> np.ndarray:
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iuf":
        raise ValueError(f"pairs must be (m, 2) row numbers, but has shape {pairs.shape} and dtype {pairs.dtype}")
    require((pairs >= 0) & (pairs < n_rows) & (pairs % 1 == 0), pairs, "the pair's", f"is not one of X's {n_rows} rows")
    return pairs.astype(np.int64)


def read_groups(groups: ArrayLike | None, X: Matrix, fields: np.ndarray, processes: Processes) -> np.ndarray:
    """Prior groups counted from 0. By default a field of several columns is one, and the rest share one."""
    if groups is None:
        used = column_counts(X, processes)[: len(fields)] > 0
        groups = np.where(np.bincount(fields + 1, used)[fields + 1] > 1, fields, -1)
    groups = np.asarray(groups)
    if groups.shape != fields.shape:
        raise ValueError(f"groups must have a label for each of the {len(fields)} columns, not shape {groups.shape}")
    return encode(groups)[0].astype(np.int32)


def _vector(values: ArrayLike, name: str, length: int) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != (length,) or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be {length} numbers, but has shape {values.shape} and dtype {values.dtype}")
    return values


def _finite(values: np.ndarray, name: str, dtype: DTypeLike) -> np.ndarray:
    with np.errstate(over="ignore"):
        result = values.astype(dtype, copy=False)
    require(np.isfinite(result), values, name, f"is missing (NaN) or not finite in {dtype}")
    return result
