"""`FMRanker`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from jaxproc._core.arrays.padding import bucket_size
from jaxproc._core.inputs.checks import require
from jaxproc.fm._batches import find_fields
from jaxproc.fm._estimator import FMEstimator
from jaxproc.fm._input import read_counts, read_pairs, read_part
from jaxproc.fm._rows import as_pairs


@dataclass(eq=False, repr=False, kw_only=True)
class FMRanker(FMEstimator):
    """A factorization machine that learns from pairs of rows, by SGD on −log σ(ŷ(better) − ŷ(worse)).

    That is Bayesian personalised ranking (Rendle et al. 2009). See `FMEstimator` for the settings and results.
    """

    n_iter: int = 30

    def fit(self, X: Any, pairs: Any, sample_weight: Any = None, *, X_val: Any = None, pairs_val: Any = None) -> Self:
        """Each of the (m, 2) `pairs` names a row of X, then one that should score lower.

        `pairs_val` are validation pairs, in the rows of `X_val` if that is given.
        """
        with self._processes.together():
            fields, rows, validation = self._read_for_fit(X, pairs, sample_weight, X_val, pairs_val)
        return self._train(fields, rows, None, validation, None)

    def predict(self, X: Any) -> np.ndarray:
        """Scores, of which only the order has a meaning."""
        return self._mean_response(X)

    def score(self, X: Any, pairs: Any) -> float:
        """The part of the pairs that are put in the right order. A tie counts half."""
        scores = self.predict(X)
        better, worse = scores[read_pairs(pairs, len(scores))].T
        return float(np.mean(np.sign(better - worse) + 1) / 2)

    def _read_for_fit(self, X: Any, pairs: Any, sample_weight: Any, X_val: Any, pairs_val: Any) -> tuple[Any, ...]:
        processes = self._processes
        self._begin_fit()
        processes.require_same({"having validation pairs": pairs_val is not None})
        X = self._read_training(X)
        pairs = read_pairs(pairs, X.shape[0])
        weights, validation_weights = read_counts(sample_weight, len(pairs), processes), None
        if pairs_val is None and X_val is not None:
            raise ValueError("X_val needs pairs_val")
        if pairs_val is None and self.early_stopping:
            aside = np.random.default_rng(self._seed).permutation(len(pairs)) < self.validation_fraction * len(pairs)
            require(not aside.all(), len(pairs), "the number of pairs", "is too small to hold some out")
            pairs_val, validation_weights, pairs, weights = pairs[aside], weights[aside], pairs[~aside], weights[~aside]

        def loss(scores: np.ndarray) -> float:
            better, worse = scores[: len(pairs_val)].T
            own = np.ones(len(better)) if validation_weights is None else validation_weights
            return float(processes.mean(np.logaddexp(0, worse - better), own))

        validation = None
        if pairs_val is not None:
            held_out = X if X_val is None else self._read(X_val)
            validation = as_pairs(held_out, pairs_val, pad_to=bucket_size(len(pairs_val))), loss
        rows = as_pairs(X, pairs, sample_weight=weights, pad_to=bucket_size(len(pairs)), mesh=self.mesh)
        return find_fields(read_part(X, processes, False), processes), rows, validation
