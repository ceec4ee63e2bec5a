"""Predictions for a matrix, a block of rows at a time. The kernel works on one while the host prepares the next."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.inputs.checks import require, rows_counted_from
from jaxproc._core.types import Matrix
from jaxproc.fm._data.matrices import read_matrix
from jaxproc.fm._data.rows import rows_to_predict
from jaxproc.fm._estimators.chains import Chains, stacks
from jaxproc.fm._model.draws import Stack, responses, weighted_response
from jaxproc.fm._model.likelihoods import Likelihood
from jaxproc.fm._model.rows import Rows

# The entries of a block that stays in the cache, and the most results to hold for one block.
_ENTRIES_IN_CACHE, _RESULTS_AT_ONCE = 1 << 18, 1 << 23

# Small stacks are kept for the next prediction: here, so that they are not pickled with a model.
_BYTES_OF_STACKS_TO_KEEP = 1 << 27
_STACKS = WeakKeyDictionary[Chains, list[Stack]]()

type Kernel = Callable[[Stack, Rows], jax.Array]


class Predictor(NamedTuple):
    """The chains' draws, applied to X. `prepare` makes a block of its rows as the solver saw them."""

    chains: Chains
    likelihood: Likelihood
    X: Matrix
    prepare: Callable[[Matrix], Matrix]

    def mean(self) -> np.ndarray:
        """The mean over the draws of ŷ, or of each class's probability."""
        return self._by_blocks(weighted_response, lambda terms: sum(terms[1:], terms[0].astype(float, order="F")), 1)

    def summary[Result](self, summarise: Callable[[np.ndarray], Result], kernel: Kernel = responses) -> Result:
        """`summarise` the kernel's (draws, rows, …) values, and join its results by row."""
        count = len(self.chains.draws)

        def join(by_stack: list[np.ndarray]) -> Result:
            return summarise(np.moveaxis(np.concatenate(by_stack, -1)[..., :count], -1, 0))

        return self._by_blocks(kernel, join, count)

    def _by_blocks[Result](self, kernel: Kernel, join: Callable[[list[np.ndarray]], Result], per_row: int) -> Result:
        X, draws = self.X, self.chains.draws
        if self.chains not in _STACKS and len(draws) * draws[0].params.V.nbytes <= _BYTES_OF_STACKS_TO_KEEP:
            _STACKS[self.chains] = stacks(draws)
        stacked = _STACKS.get(self.chains) or stacks(draws, X.size)
        length = _block_length(X, max(per_row, len(stacked)))

        def start(first: int) -> tuple[int, list[jax.Array]]:
            with np.errstate(all="ignore"):
                rows = rows_to_predict(self.prepare(_block(X, first, length)), self.likelihood, length)
            rows = jax.device_put(rows) if len(stacked) > 1 else rows  # one call moves them sooner than this does
            return first, [kernel(stack, rows) for stack in stacked]

        def finish(first: int, pending: list[jax.Array]) -> Result:
            """A value that is not finite makes its score so too, and only then need the values be looked at."""
            results = [np.asarray(result)[: min(length, X.shape[0] - first)] for result in pending]
            for y in (result for result in results if not np.isfinite(result).all()):
                with rows_counted_from(first):
                    read_matrix(_block(X, first, length))
                    require(np.isfinite(y), y, "the score", "is not finite: its values are too large for this model")
            return join(results)

        one_ahead = pairwise(chain(map(start, range(0, X.shape[0], length)), [(0, [])]))
        summaries = [finish(*block) for block, _ in one_ahead]
        return jax.tree.map(lambda *blocks: np.concatenate(blocks), *summaries) if summaries[1:] else summaries[0]


def _block_length(X: Matrix, results_per_row: int) -> int:
    """Rows of unequal length come in long blocks, since each block may need compiling."""
    n_rows, entries = X.shape[0], max(X.size, 1)
    even = isinstance(X, np.ndarray) or int(np.diff(X.indptr).max()) * n_rows <= 1.2 * entries
    most = min(n_rows * _ENTRIES_IN_CACHE * (1 if even else 64) // entries, _RESULTS_AT_ONCE // results_per_row)
    return -(-n_rows // -(-n_rows // max(most, 256)))


def _block(X: Matrix, first: int, length: int) -> Matrix:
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
