"""Matrices, targets and weights as people hold them, checked on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxproc._core.arrays.dtypes import float_dtype
from jaxproc._core.distribution.processes import ALONE, Processes
from jaxproc._core.inputs.checks import RowError, require
from jaxproc._core.inputs.labels import encode

_DENSE = 0.9


def read_matrix(X: Any, settle_format: bool = False, dtype: Any = None, processes: Processes = ALONE) -> Any:
    """A dense array, or CSR with sorted, distinct, non-zero entries.

    With `settle_format` the values choose between the two, so that every format leads to the same model.
    """
    from scipy.sparse import csr_array

    X = X if hasattr(X, "tocsr") else np.asarray(X)
    dtype = dtype or float_dtype(X.dtype)
    # SciPy remembers whether the entries are in order. A fit depends on that, so a new matrix looks again.
    X = as_matrix(csr_array(X) if settle_format and hasattr(X, "tocsr") else X)
    if isinstance(X, np.ndarray):
        X = _finite(X, "the value", dtype)
        return csr_array(X) if settle_format and not _mostly_filled(X, processes) else X
    try:
        X.data = _finite(X.data, "the value", dtype)
    except RowError as error:
        raise RowError(error.what, int(X.tocoo().row[error.row]), error.problem) from None
    if (X.data == 0).any():
        X = X.copy()
        X.eliminate_zeros()
    return X.toarray() if settle_format and _mostly_filled(X, processes) else X


def read_part(X: Any, processes: Processes, settle_format: bool) -> Any:
    """`read_matrix` for one process's rows. Several processes always settle the format, since they must share it."""
    processes.require_same({"the number of columns": np.shape(X)[1:]} if processes.several else {})
    X = read_matrix(X, settle_format or processes.several, processes=processes)
    processes.require_same({"float type": X.dtype})
    return X


def _mostly_filled(X: Any, processes: Processes) -> bool:
    # The first entries alone often show too many columns in use for the matrix to be dense.
    sampled = not (isinstance(X, np.ndarray) or processes.several)
    if sampled and _DENSE * len(np.unique(X.indices[:1000])) * X.shape[0] > X.nnz:
        return False
    counts = column_counts(X, processes)
    return counts.sum() >= _DENSE * processes.sum(X.shape[0]) * np.count_nonzero(counts)


def as_matrix(X: Any) -> Any:
    """`read_matrix` without a look at the values. A sparse result is a new object, but may share X's arrays."""
    from scipy.sparse import csr_array

    if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of numbers, but has shape {X.shape} and dtype {X.dtype}")
    if isinstance(X, np.ndarray):
        return X
    canonical = X.format == "csr" and X.has_canonical_format
    X = csr_array(X if X.dtype.kind == "f" else X.astype(np.float64), copy=not canonical)
    X.has_canonical_format = canonical
    X.sum_duplicates()
    return X


def column_counts(X: Any, processes: Processes) -> np.ndarray:
    """The non-zero entries in each column of a matrix that `read_matrix` gave."""
    dense = isinstance(X, np.ndarray)
    return processes.sum(np.count_nonzero(X, 0) if dense else np.bincount(X.indices, minlength=X.shape[1]))


def column_sums(
    X: Any, weights: np.ndarray, term: Callable[[np.ndarray], np.ndarray], processes: Processes
) -> np.ndarray:
    """Σ weight·term(x) down each column, in float64, for a term that keeps 0."""
    from scipy.sparse import csr_array

    dense = isinstance(X, np.ndarray)
    terms = term(X) if dense else csr_array((term(X.data), X.indices, X.indptr), X.shape, np.float64)
    return processes.sum(weights @ terms)


def read_targets(y: Any, n_rows: int, n_classes: int | None, dtype: Any) -> np.ndarray:
    y = _vector(y, "y", n_rows)
    if n_classes is None:
        return _finite(y, "y", dtype)
    require(n_classes >= 2, n_classes, "n_classes", "must be at least 2")
    require(np.isin(y, np.arange(n_classes)), y, "y", f"is not a class from 0 to {n_classes - 1}")
    return y.astype(np.int32)


def read_weights(weights: Any, n_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows)
    weights = _vector(np.full(n_rows, weights) if np.isscalar(weights) else weights, "sample_weight", n_rows)
    require(np.isfinite(weights) & (weights >= 0), weights, "sample_weight", "is negative, missing or not finite")
    if not weights.any():
        raise ValueError("every sample_weight is zero; at least one must be positive")
    return weights.astype(np.float64)


def read_counts(weights: Any, n_rows: int, processes: Processes = ALONE) -> np.ndarray:
    """Weights as numbers of rows. If all together are hardly one row, they were normalised, and are scaled back."""
    weights = read_weights(weights, n_rows)
    total, count = processes.sum((weights.sum(), np.count_nonzero(weights)))
    return weights * (count / total) if 0 < total < 1.5 else weights


def read_pairs(pairs: Any, n_rows: int) -> np.ndarray:
    pairs = np.asarray(pairs)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs) or pairs.dtype.kind not in "iuf":
        raise ValueError(f"pairs must be (m, 2) row numbers, but has shape {pairs.shape} and dtype {pairs.dtype}")
    require((pairs >= 0) & (pairs < n_rows) & (pairs % 1 == 0), pairs, "the pair's", f"is not one of X's {n_rows} rows")
    return pairs.astype(np.int64)


def read_groups(groups: Any, X: Any, fields: np.ndarray, processes: Processes) -> np.ndarray:
    """Prior groups counted from 0. By default a field of several columns is one, and the rest share one."""
    if groups is None:
        used = column_counts(X, processes)[: len(fields)] > 0
        groups = np.where(np.bincount(fields + 1, used)[fields + 1] > 1, fields, -1)
    groups = np.asarray(groups)
    if groups.shape != fields.shape:
        raise ValueError(f"groups must have a label for each of the {len(fields)} columns, not shape {groups.shape}")
    return encode(groups)[0].astype(np.int32)


def _vector(values: Any, name: str, length: int) -> np.ndarray:
    values = np.asarray(values)
    if values.shape != (length,) or values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be {length} numbers, but has shape {values.shape} and dtype {values.dtype}")
    return values


def _finite(values: np.ndarray, name: str, dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        result = values.astype(dtype, copy=False)
    require(np.isfinite(result), values, name, f"is missing (NaN) or not finite in {dtype}")
    return result
