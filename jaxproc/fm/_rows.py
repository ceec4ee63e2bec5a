"""`Rows`, the pytree that the FM kernels take."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.checks import require, require_memory
from jaxproc._core.dtypes import float_dtype


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """A design matrix with its targets. Make one with `as_rows`."""

    indices: Int[Array, "n entries"] | None
    """None for dense rows, whose entries are the features themselves."""
    values: Float[Array, "n entries"]
    y: Float[Array, " n"] | None
    mask: Bool[Array, " n"]
    """False for padding."""
    n_features: int = field(metadata={"static": True})

    def __len__(self) -> int:
        return self.mask.shape[-1]


def as_rows(X: Any, y: Any = None, *, pad_to: int | None = None) -> Rows:
    """Check a dense or SciPy sparse matrix on the host, and lay it out for the kernels.

    Sparse rows are padded to the longest, and duplicate entries are summed. `pad_to` adds masked empty rows,
    so that matrices of similar size share compiled code.
    """
    X = X if hasattr(X, "tocsr") else np.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of numbers, but has shape {X.shape} and dtype {X.dtype}")
    (n_rows, n_features), dtype = X.shape, float_dtype(X.dtype)
    size = n_rows if pad_to is None else pad_to
    if size < n_rows:
        raise ValueError(f"cannot pad {n_rows} rows to {size}")
    indices, values = _sparse_entries(X, dtype) if hasattr(X, "tocsr") else (None, X)
    if y is not None:
        y = np.asarray(y)
        if y.shape != (n_rows,) or y.dtype.kind not in "biuf":
            raise ValueError(f"y must be {n_rows} numbers, but has shape {y.shape} and dtype {y.dtype}")

    def checked(part: Any, name: str) -> Any:
        if part is not None:
            require(np.abs(part) <= np.finfo(dtype).max, part, name, f"is missing or not finite in {dtype}")
        return part if part is None else part.astype(dtype, copy=False)

    parts = indices, checked(values, "the value"), checked(y, "y"), np.ones(n_rows, bool)
    padded = jax.tree.map(lambda part: jnp.asarray(np.pad(part, [(0, size - n_rows), (0, 0)][: part.ndim])), parts)
    return Rows(*padded, n_features=n_features)  # type: ignore[misc]


def _sparse_entries(X: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    X = X.astype(np.float64).tocsr(copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    counts = np.diff(X.indptr)
    width = max(1, counts.max(initial=0))
    require_memory(
        len(counts) * int(width) * (16 + dtype.itemsize),
        f"padding {len(counts):,} rows to the longest, which has {width:,} entries,",
        "Give the long rows to as_rows apart from the rest.",
    )
    filled = np.arange(width) < counts[:, None]
    indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape)
    indices[filled], values[filled] = X.indices, X.data
    return indices, values
