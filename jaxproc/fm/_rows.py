"""`Rows`, the pytree that the FM kernels take."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.dtypes import float_dtype
from jaxproc._core.padding import close_bucket_size, padded
from jaxproc.fm._batches import find_fields
from jaxproc.fm._input import column_sums, read_groups, read_matrix, read_pairs, read_targets, read_weights
from jaxproc.fm._layout import Layout, lay_out

_NO_TARGETS = "these rows have no targets; give y to as_rows. Pairs are for SGD"


class Shelf(NamedTuple):
    """Rows of similar length, padded to one width with value 0. Pairs of rows have an axis of 2 in the middle."""

    indices: Int[Array, "m ... entries"] | None
    """None for dense rows, whose entries are the features themselves."""
    values: Float[Array, "m ... entries"]
    rows: Int[Array, " m"] | None
    """None if this shelf holds all the rows, in order. Padding has a number past the last row."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    """What the solvers need to know of the columns."""

    counts: Float[Array, " features"]
    """The total weight of the rows that have each column."""
    squares: Float[Array, " features"]
    """Σ weight·x²."""
    row_load: Float[Array, ""]
    """The mean over the rows of Σⱼ min(xⱼ², 1): for one-hot fields, their number."""
    groups: Int[Array, " features"]
    layout: Layout | None
    n_groups: int = field(metadata={"static": True})

    @property
    def scales(self) -> Float[Array, " features"]:
        """The root mean square of each column's entries, or 1 if that is more."""
        return (self.squares / (self.counts + (self.counts == 0))).clip(1) ** 0.5

    @property
    def sweep_order(self) -> np.ndarray:
        """The columns that are not empty, in the order in which a sweep updates them. Host side."""
        order = np.concatenate([np.ravel(tier.columns) for tier in self.for_sweeps().tiers])
        return order[order < len(self.counts)]

    def for_sweeps(self) -> Layout:
        if self.layout is None:
            raise ValueError("ALS and MCMC need rows from as_rows(X, y) with sweeps=True")
        return self.layout


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """A design matrix with its targets. Make one with `as_rows` or `as_pairs`."""

    shelves: tuple[Shelf, ...]
    y: Array | None
    weights: Float[Array, " n"]
    mask: Bool[Array, " n"]
    """False for padding."""
    columns: Columns | None
    n_features: int = field(metadata={"static": True})
    n_classes: int | None = field(metadata={"static": True})

    def __len__(self) -> int:
        return self.mask.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    @property
    def masked_weights(self) -> Float[Array, " n"]:
        return self.mask * self.weights

    @property
    def paired(self) -> bool:
        return self.shelves[0].values.ndim == 3

    @property
    def targets(self) -> Array:
        if self.y is None:
            raise ValueError(_NO_TARGETS)
        return self.y

    def for_training(self) -> Columns:
        if self.columns is None:
            raise ValueError(_NO_TARGETS)
        return self.columns


def as_rows(
    X: Any,
    y: Any = None,
    *,
    n_classes: int | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    pad_to: int | None = None,
    sweeps: bool = True,
) -> Rows:
    """Check a matrix on the host, and lay it out for the kernels.

    Args:
        X: Dense, or SciPy sparse in any format. Duplicate entries are summed.
        y: Targets: numbers to regress on, or classes.
        n_classes: If given, y holds ordered classes counted from 0, and the model is a probit.
        sample_weight: Multiplies each row's loss.
        groups: A label for each column; those with one label share a prior in MCMC. By default each one-hot
            field is a group, and the other columns share one.
        pad_to: Add masked empty rows up to this many, so that matrices of similar size share compiled code.
        sweeps: False saves the layout that only ALS and MCMC need.
    """
    X = read_matrix(X, settle_format=y is not None)
    size, weights = _padded_size(X.shape[0], pad_to), read_weights(sample_weight, X.shape[0]).astype(X.dtype)
    if y is None:
        return jax.device_put(_assemble(X, 1, size, None, weights, None, None))
    y, fields = read_targets(y, X.shape[0], n_classes, X.dtype), find_fields(X)
    return rows_to_fit(X, y, weights, n_classes, read_groups(groups, X, fields), fields if sweeps else None, size)


def as_pairs(X: Any, pairs: Any, *, sample_weight: Any = None, pad_to: int | None = None) -> Rows:
    """Rows for the ranking loss. Each of the (m, 2) `pairs` names a row of X, then one that should score lower."""
    X = read_matrix(X, settle_format=True)
    pairs = read_pairs(pairs, X.shape[0])
    X, weights = X[pairs.ravel()], read_weights(sample_weight, len(pairs)).astype(X.dtype)
    columns = _columns(X, np.repeat(weights, 2), np.zeros(X.shape[1], np.int32), None)
    return jax.device_put(_assemble(X, 2, _padded_size(len(pairs), pad_to), None, weights, columns, None))


def rows_to_fit(
    X: Any, y: np.ndarray, weights: np.ndarray, n_classes: int | None, groups: np.ndarray, fields: Any, size: int
) -> Rows:
    """For input that is already checked. Without `fields` there is no layout for sweeps."""
    y, weights = y.astype(X.dtype if n_classes is None else np.int32), weights.astype(X.dtype)
    layout = None if fields is None else lay_out(X, fields, weights, size)
    return jax.device_put(_assemble(X, 1, size, y, weights, _columns(X, weights, groups, layout), n_classes))


def rows_to_predict(X: Any, size: int) -> Rows:
    """For a matrix from `as_matrix`. The rows stay on the host."""
    return _assemble(X, 1, size, None, np.ones(X.shape[0], float_dtype(X.dtype)), None, None)


def _padded_size(n_rows: int, pad_to: int | None) -> int:
    if pad_to is not None and pad_to < n_rows:
        raise ValueError(f"cannot pad {n_rows} rows to {pad_to}")
    return n_rows if pad_to is None else pad_to


def _assemble(X: Any, together: int, size: int, y: Any, weights: np.ndarray, columns: Any, n_classes: Any) -> Rows:
    y, weights, mask = jax.tree.map(lambda part: padded(part, size), (y, weights, np.ones(len(weights), bool)))
    shelves = _shelves(X, together, size)
    return Rows(shelves, y, weights, mask, columns, X.shape[1], n_classes)


def _columns(X: Any, weights: np.ndarray, groups: np.ndarray, layout: Layout | None) -> Columns:
    weights = weights.astype(np.float64)
    counts = squares = bounded = column_sums(X, weights, lambda x: x != 0)
    if isinstance(X, np.ndarray) or (X.data != 1).any():
        squares = column_sums(X, weights, lambda x: np.square(x, dtype=np.float64))
        bounded = column_sums(X, weights, lambda x: np.square(x.clip(-1, 1)))
    sums = {"counts": counts, "squares": squares, "row_load": bounded.sum() / (weights.sum() or 1)}
    parts: dict[str, Any] = {name: np.asarray(part, X.dtype) for name, part in sums.items()} | {"groups": groups}
    return Columns(**parts, layout=layout, n_groups=close_bucket_size(int(groups.max()) + 1))


def _shelves(X: Any, together: int, size: int) -> tuple[Shelf, ...]:
    """Rows go on one shelf unless a few long ones would make it mostly padding. `together` rows stay side by side."""
    middle = () if together == 1 else (together,)
    if isinstance(X, np.ndarray):
        values = X.reshape(len(X) // together, *middle, X.shape[1])
        return (Shelf(None, padded(values, size, 0, float_dtype(X.dtype)), None),)
    lengths = np.diff(X.indptr)
    lengths = lengths if together == 1 else lengths.reshape(-1, together).max(1)
    if lengths.max(initial=0) * len(lengths) <= 2 * lengths.sum() + (1 << 16):
        return (Shelf(*_entries(X, middle, size), None),)
    kinds = np.log2(np.maximum(lengths, 8) - 1).astype(int) // 2
    shelves = []
    for rows in (np.flatnonzero(kinds == kind).astype(np.int32) for kind in np.unique(kinds)):
        count, own = close_bucket_size(len(rows)), X[(together * rows[:, None] + np.arange(together)).ravel()]
        shelves.append(Shelf(*_entries(own, middle, count), padded(rows, count, size)))
    return tuple(shelves)


def _entries(X: Any, middle: tuple[int, ...], size: int) -> tuple[Any, Any]:
    counts = np.diff(X.indptr)
    width = int(counts.max(initial=0))
    if width and counts.min() == width:
        indices, values = X.indices, X.data
    else:
        width = close_bucket_size(width)
        filled = np.arange(width) < counts[:, None]
        indices, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, float_dtype(X.dtype))
        indices[filled], values[filled] = X.indices, X.data
    indices, values = (part.reshape(-1, *middle, width) for part in (indices, values))
    return padded(indices, size, 0, np.int32), padded(values, size, 0, float_dtype(X.dtype))
