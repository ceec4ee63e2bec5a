"""`as_rows` and `as_pairs`: from a matrix to the `Rows` that the kernels take."""

from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import jax
import numpy as np

from jaxproc._core.arrays.padding import bucket_size, close_bucket_size, padded
from jaxproc._core.distribution.processes import Processes, checksums
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.types import ArrayLike, Matrix, MatrixLike, float_dtype
from jaxproc.fm._data.colouring import find_fields
from jaxproc.fm._data.layout import lay_out
from jaxproc.fm._data.length_buckets import length_buckets
from jaxproc.fm._data.matrices import column_sums, read_groups, read_pairs, read_targets, read_weights
from jaxproc.fm._data.processes import read_own_rows, require_distinct_rows, require_same_task
from jaxproc.fm._model.likelihoods import Likelihood, Normal, PairwiseRanking, Probit
from jaxproc.fm._model.rows import Columns, LengthBucket, Rows


class Dataset(NamedTuple):
    """Input that has been checked. Pairs have two rows of X for each weight, and no y."""

    X: Matrix
    y: np.ndarray | None
    weights: np.ndarray


def as_rows(
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    n_classes: int | None = None,
    likelihood: Likelihood | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    pad_to: int | None = None,
    sweeps: bool = True,
    mesh: jax.sharding.Mesh | None = None,
) -> Rows:
    """Check a matrix on the host, and lay it out for the kernels.

    Args:
        X: (n, features), dense or SciPy sparse in any format. Duplicate entries are summed.
        y: (n,) targets: numbers to regress on, or classes. Rows that are only to be predicted need none.
        n_classes: Short for `likelihood=Probit(n_classes)`: y holds ordered classes counted from 0.
        likelihood: The `Likelihood` of y given the scores. By default, `Normal()`.
        sample_weight: (n,): multiplies each row's loss.
        groups: A label for each column; those with one label share a prior in MCMC. By default each one-hot
            field is a group, and the other columns share one.
        pad_to: Add masked empty rows up to this many, so that matrices of similar size share compiled code.
        sweeps: False saves the layout that only ALS and MCMC need.
        mesh: Split the rows along its "data" axis. If it spans processes, each gives its own rows.

    Returns:
        The rows, on the device.

    Examples:
        >>> from jaxproc import fm
        >>> rows = fm.as_rows([[1, 0], [1, 1]], [0, 1], n_classes=2, pad_to=4)
        >>> len(rows), rows.n_features, rows.likelihood
        (4, 2, Probit(n_classes=2))
    """
    if likelihood is not None and n_classes is not None:
        raise ValueError("give n_classes or a likelihood, not both")
    shards, likelihood = Shards.of(mesh), likelihood or (Normal() if n_classes is None else Probit(n_classes))
    with shards.processes.together():
        require_same_task(shards.processes, {"having y": y is not None, "the likelihood": likelihood, "sweeps": sweeps})
        X = read_own_rows(X, shards.processes, best_format=y is not None)
        size, weights = _shard_size(X.shape[0], pad_to, shards), read_weights(sample_weight, X.shape[0])
        if y is None:
            return shards.join(_assemble(Dataset(X, None, weights), likelihood, size, shards))
        y, fields = read_targets(y, X.shape[0], likelihood.n_classes, X.dtype), find_fields(X, shards.processes)
        groups = read_groups(groups, X, fields, shards.processes)
        return rows_to_fit(Dataset(X, y, weights), likelihood, groups, fields if sweeps else None, size, shards)


def as_pairs(
    X: MatrixLike,
    pairs: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    pad_to: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
) -> Rows:
    """Lay out pairs of rows for the ranking loss, −log σ(ŷ(better) − ŷ(worse)), which SGD fits.

    Args:
        X: (n, features), dense or SciPy sparse in any format.
        pairs: (m, 2) row numbers: a row of X, then one that should score lower.
        sample_weight: (m,): multiplies each pair's loss.
        pad_to: Add masked empty pairs up to this many.
        mesh: Split the pairs along its "data" axis. If it spans processes, each gives its own X and pairs.

    Returns:
        Rows of length m, for which `predict` gives (m, 2) scores.

    Examples:
        >>> from jaxproc import fm
        >>> len(fm.as_pairs([[1, 0], [1, 1], [0, 1]], [[0, 1], [2, 1]]))
        2
    """
    shards = Shards.of(mesh)
    with shards.processes.together():
        X = read_own_rows(X, shards.processes)
        pairs = read_pairs(pairs, X.shape[0])
        data = Dataset(X[pairs.ravel()], None, read_weights(sample_weight, len(pairs)))
        groups, size = np.zeros(X.shape[1], np.int32), _shard_size(len(pairs), pad_to, shards)
        return rows_to_fit(data, PairwiseRanking(), groups, None, size, shards)


def rows_to_fit(
    data: Dataset, likelihood: Likelihood, groups: np.ndarray, fields: np.ndarray | None, size: int, shards: Shards
) -> Rows:
    """In shards of `size` rows. Without `fields` there is no layout for sweeps."""
    X, weights = data.X, data.weights.astype(data.X.dtype)
    require_distinct_rows(X, data.y, shards.processes)
    columns = _columns(X, np.repeat(weights, 2) if data.y is None else weights, groups, shards.processes)
    layouts = repeat(None) if fields is None else lay_out(X, fields, weights, np.asarray(columns.squares), size, shards)
    by_shard = zip(_assemble(data, likelihood, size, shards), layouts, strict=False)
    return shards.join([replace(rows, columns=replace(columns, layout=layout)) for rows, layout in by_shard])


def rows_to_predict(X: Matrix, likelihood: Likelihood, n_rows: int) -> Rows:
    """For a matrix from `as_matrix`, padded to a size that holds `n_rows`. The rows stay on the host."""
    return _assemble(Dataset(X, None, np.ones(X.shape[0])), likelihood, bucket_size(n_rows))[0]


def checksum_of(data: Dataset, rows: Rows) -> int:
    """Of the rows made from this data, as one device would hold them, however many each process has."""
    held = _assemble(data, rows.likelihood, bucket_size(len(data.weights)))[0] if rows.shards else rows
    return hash(sum(rows.shards.processes.gather(checksums((held.buckets, held.y, held.weights))), ()))


def canonical(X: Matrix, y: np.ndarray, weights: np.ndarray, processes: Processes) -> Dataset:
    """The data in a form that does not depend on its format or its order, with whole weights as repeated rows.

    Repeats make the probit sampler exact, and the scrambled order spares the CPU runs of additions to one sum.
    """
    fractions, total, count = processes.sum((np.count_nonzero(weights % 1), weights.sum(), len(weights)))
    repeated = not fractions and total <= max(2 * count, 10_000)
    rows = np.repeat(np.arange(len(y)), weights.astype(int)) if repeated else np.flatnonzero(weights)
    weights = np.ones(len(y)) if repeated else weights
    X = read_own_rows(X if np.array_equal(rows, np.arange(len(y))) else X[rows], processes)
    y, weights, mixture = y[rows], weights[rows], np.random.default_rng(0).uniform(1, 2, X.shape[1] + 2)
    hashes = (X * mixture[2:]).sum(1) if isinstance(X, np.ndarray) else X @ mixture[2:]
    order = np.argsort(np.sin(1e6 * (hashes + mixture[0] * y.astype(X.dtype) + mixture[1] * weights)))
    return Dataset(X[order], y[order], weights[order])


def _shard_size(n_rows: int, pad_to: int | None, shards: Shards) -> int:
    if pad_to is not None and pad_to < n_rows:
        raise ValueError(f"cannot pad {n_rows} rows to {pad_to}")
    size = n_rows if pad_to is None else pad_to
    return shards.length(size) if shards else size


def _assemble(data: Dataset, likelihood: Likelihood, size: int, shards: Shards = ONE_DEVICE) -> list[Rows]:
    """Each shard's rows, on the host and without their `columns`."""
    (X, y, weights), dtype = data, float_dtype(data.X.dtype)

    def shard(buckets: tuple[LengthBucket, ...], y: np.ndarray | None, weights: np.ndarray) -> Rows:
        targets = y if y is None else padded(y, size, 0, dtype if likelihood.n_classes is None else np.int32)
        mask = padded(np.ones(len(weights), bool), size)
        return Rows(targets, padded(weights, size, 0, dtype), mask, shards, buckets, None, X.shape[1], likelihood)

    buckets = length_buckets(X, 2 if isinstance(likelihood, PairwiseRanking) else 1, size, shards)
    return list(map(shard, buckets, shards.cut(y, size), shards.cut(weights, size)))


def _columns(X: Matrix, weights: np.ndarray, groups: np.ndarray, processes: Processes) -> Columns:
    weights = weights.astype(np.float64)
    counts = squares = bounded = processes.sum(column_sums(X, weights, lambda x: x != 0))
    if isinstance(X, np.ndarray) or processes.max((X.data != 1).any()):
        squares = processes.sum(column_sums(X, weights, lambda x: np.square(x, dtype=np.float64)))
        bounded = processes.sum(column_sums(X, weights, lambda x: np.square(x.clip(-1, 1))))
    row_length = bounded.sum() / (processes.sum(weights.sum()) or 1)
    arrays = jax.tree.map(lambda sums: np.asarray(sums, X.dtype), (counts, squares, row_length))
    return Columns(*arrays, groups, None, close_bucket_size(int(groups.max()) + 1))  # type: ignore[call-arg]
