"""Predictions for a matrix, a block of rows at a time. The kernel works on one while the host prepares the next."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.arrays.padding import bucket_size
from jaxproc._core.inputs.checks import require, rows_counted_from
from jaxproc.fm._draws import Stack, part_of_mean
from jaxproc.fm._input import read_matrix
from jaxproc.fm._rows import Rows, rows_to_predict
from jaxproc.fm._run import Run

# The entries of a block that stays in the cache, and the most results to hold for one block.
_ENTRIES_IN_CACHE, _RESULTS_AT_ONCE = 1 << 18, 1 << 23

Kernel = Callable[[Stack, Rows], jax.Array]
Prepare = Callable[[Any], Any]


def mean_response(run: Run, X: Any, prepare: Prepare) -> np.ndarray:
    """The mean over the draws of ŷ, or of each class's probability."""
    return _by_blocks(run, X, prepare, part_of_mean, lambda parts: sum(parts[1:], parts[0].astype(float, order="F")), 1)


def over_draws(run: Run, X: Any, prepare: Prepare, kernel: Kernel, summarise: Callable[[np.ndarray], Any]) -> Any:
    """`summarise` the kernel's (draws, rows, …) results, and join its results by row."""
    count = len(run.draws)

    def join(parts: list[np.ndarray]) -> Any:
        return summarise(np.moveaxis(np.concatenate(parts, -1)[..., :count], -1, 0))

    return _by_blocks(run, X, prepare, kernel, join, count)


def _by_blocks(run: Run, X: Any, prepare: Prepare, kernel: Kernel, join: Any, results_per_row: int) -> Any:
    stacks = run.stacked_draws(X.size)
    length = _block_length(X, max(results_per_row, len(stacks)))

    def start(first: int) -> tuple[int, list[jax.Array]]:
        with np.errstate(all="ignore"):
            rows = rows_to_predict(prepare(_block(X, first, length)), bucket_size(length))
        rows = jax.device_put(rows) if len(stacks) > 1 else rows  # one call moves them sooner than this does
        return first, [kernel(stack, rows) for stack in stacks]

    def finish(first: int, parts: list[jax.Array]) -> Any:
        """A value that is not finite makes its score so too, and only then need the values be looked at."""
        results = [np.asarray(part)[: min(length, X.shape[0] - first)] for part in parts]
        for own in (own for own in results if not np.isfinite(own).all()):
            with rows_counted_from(first):
                read_matrix(_block(X, first, length))
                require(np.isfinite(own), own, "the score", "is not finite: its values are too large for this model")
        return join(results)

    one_ahead = pairwise(chain(map(start, range(0, X.shape[0], length)), [(0, [])]))
    summaries = [finish(*block) for block, _ in one_ahead]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *summaries) if len(summaries) > 1 else summaries[0]


def _block_length(X: Any, results_per_row: int) -> int:
    """Rows of unequal length come in long blocks, since each block may need compiling."""
    n_rows, entries = X.shape[0], max(X.size, 1)
    even = isinstance(X, np.ndarray) or int(np.diff(X.indptr).max()) * n_rows <= 1.2 * entries
    most = min(n_rows * _ENTRIES_IN_CACHE * (1 if even else 64) // entries, _RESULTS_AT_ONCE // results_per_row)
    return -(-n_rows // -(-n_rows // max(most, 256)))


def _block(X: Any, first: int, length: int) -> Any:
    """Rows of a dense or CSR matrix. Unlike SciPy's slices, these share its memory."""
    if isinstance(X, np.ndarray):
        return X[first : first + length]
    if length >= X.shape[0]:
        return X
    starts = X.indptr[first : first + length + 1]
    block = csr_array((len(starts) - 1, X.shape[1]), dtype=X.dtype)
    block.data, block.indices = X.data[starts[0] : starts[-1]], X.indices[starts[0] : starts[-1]]
    block.indptr, block.has_canonical_format = starts - starts[0], X.has_canonical_format
    return block
