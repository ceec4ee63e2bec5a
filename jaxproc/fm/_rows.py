"""`Rows`, the pytree that the FM kernels take."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.dtypes import float_dtype
from jaxproc._core.arrays.indexing import total
from jaxproc._core.arrays.padding import bucket_size, close_bucket_size, padded
from jaxproc._core.distribution.processes import Processes, checksums
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards, split_fields
from jaxproc.fm._batches import find_fields
from jaxproc.fm._input import column_sums, read_groups, read_pairs, read_part, read_targets, read_weights
from jaxproc.fm._layout import Layout, lay_out
from jaxproc.fm._shelves import Shelf, shelves_of

_NO_TARGETS = "these rows have no targets; give y to as_rows. Pairs are for SGD"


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


@split_fields("shelves", "y", "weights", "mask")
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
    shards: Shards = ONE_DEVICE

    def __len__(self) -> int:
        return self.mask.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.weights.dtype

    @property
    def masked_weights(self) -> Float[Array, " n"]:
        return self.mask * self.weights

    @property
    def total_weight(self) -> Float[Array, ""]:
        return self.shards.sum(self.masked_weights.sum())

    def total(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        """Σ weight·value, over all the shards."""
        return self.shards.sum(total(self.masked_weights * values))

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
    mesh: jax.sharding.Mesh | None = None,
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
        mesh: Split the rows along its "data" axis. If it spans processes, each gives its own rows.
    """
    shards = Shards.of(mesh)
    with (processes := shards.processes).together():
        processes.require_same({"having y": y is not None, "n_classes": n_classes, "sweeps": sweeps})
        X = read_part(X, processes, y is not None)
        size, weights = _shard_size(X.shape[0], pad_to, shards), read_weights(sample_weight, X.shape[0]).astype(X.dtype)
        if y is None:
            return shards.join(_assemble(X, 1, size, None, weights, shards))
        y, fields = read_targets(y, X.shape[0], n_classes, X.dtype), find_fields(X, processes)
        groups = read_groups(groups, X, fields, processes)
        return rows_to_fit(X, y, weights, n_classes, groups, fields if sweeps else None, size, shards)


def as_pairs(
    X: Any, pairs: Any, *, sample_weight: Any = None, pad_to: int | None = None, mesh: jax.sharding.Mesh | None = None
) -> Rows:
    """Rows for the ranking loss. Each of the (m, 2) `pairs` names a row of X, then one that should score lower."""
    shards = Shards.of(mesh)
    with (processes := shards.processes).together():
        X = read_part(X, processes, True)
        pairs = read_pairs(pairs, X.shape[0])
        X, weights = X[pairs.ravel()], read_weights(sample_weight, len(pairs)).astype(X.dtype)
        processes.require_own_parts(_numbers_in(X))
        columns = _columns(X, np.repeat(weights, 2), np.zeros(X.shape[1], np.int32), processes)
        parts = _assemble(X, 2, _shard_size(len(pairs), pad_to, shards), None, weights, shards)
        return shards.join([replace(part, columns=columns) for part in parts])


def rows_to_fit(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int | None,
    groups: np.ndarray,
    fields: Any,
    size: int,
    shards: Shards,
) -> Rows:
    """For input that is already checked, in shards of `size` rows. Without `fields` there is no layout for sweeps."""
    y, weights = y.astype(X.dtype if n_classes is None else np.int32), weights.astype(X.dtype)
    shards.processes.require_own_parts((_numbers_in(X), y))
    columns, parts = _columns(X, weights, groups, shards.processes), _assemble(X, 1, size, y, weights, shards)
    layouts: Any = [None] * len(parts) if fields is None else lay_out(X, fields, weights, columns.squares, size, shards)
    return shards.join(
        [
            replace(part, columns=replace(columns, layout=own), n_classes=n_classes)
            for part, own in zip(parts, layouts, strict=True)
        ]
    )


def rows_to_predict(X: Any, size: int) -> Rows:
    """For a matrix from `as_matrix`. The rows stay on the host."""
    return _assemble(X, 1, size, None, np.ones(X.shape[0], float_dtype(X.dtype)), ONE_DEVICE)[0]


def checksum_of(rows: Rows, X: Any) -> int:
    """For an estimator's rows, made from X. It is that of one device, however many each process has."""
    shards = rows.shards
    if shards:
        y, weights, mask = jax.tree.map(shards.own_rows, (rows.y, rows.weights, rows.mask))
        y, weights = jax.tree.map(lambda part: part[mask], (y, weights))
        rows = _assemble(X, 1, bucket_size(len(weights)), y, weights, ONE_DEVICE)[0]
    return hash(sum(shards.processes.gather(checksums((rows.shelves, rows.y, rows.weights))), ()))


def _numbers_in(X: Any) -> Any:
    return X if isinstance(X, np.ndarray) else (X.indices, X.data)


def _shard_size(n_rows: int, pad_to: int | None, shards: Shards) -> int:
    if pad_to is not None and pad_to < n_rows:
        raise ValueError(f"cannot pad {n_rows} rows to {pad_to}")
    size = n_rows if pad_to is None else pad_to
    return shards.length(size) if shards else size


def _assemble(X: Any, together: int, size: int, y: Any, weights: np.ndarray, shards: Shards) -> list[Rows]:
    def part(shelves: tuple[Shelf, ...], y: Any, weights: np.ndarray) -> Rows:
        by_row = jax.tree.map(lambda own: padded(own, size), (y, weights, np.ones(len(weights), bool)))
        return Rows(shelves, *by_row, None, X.shape[1], None, shards)  # type: ignore[call-arg]

    return list(map(part, shelves_of(X, together, size, shards), shards.cut(y, size), shards.cut(weights, size)))


def _columns(X: Any, weights: np.ndarray, groups: np.ndarray, processes: Processes) -> Columns:
    weights = weights.astype(np.float64)
    counts = squares = bounded = column_sums(X, weights, lambda x: x != 0, processes)
    if isinstance(X, np.ndarray) or processes.max((X.data != 1).any()):
        squares = column_sums(X, weights, lambda x: np.square(x, dtype=np.float64), processes)
        bounded = column_sums(X, weights, lambda x: np.square(x.clip(-1, 1)), processes)
    sums = {"counts": counts, "squares": squares, "row_load": bounded.sum() / (processes.sum(weights.sum()) or 1)}
    parts: dict[str, Any] = {name: np.asarray(part, X.dtype) for name, part in sums.items()} | {"groups": groups}
    return Columns(**parts, layout=None, n_groups=close_bucket_size(int(groups.max()) + 1))
