"""`FMRanker`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxproc._core.arrays.padding import bucket_size
from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.holdout import held_out_pairs
from jaxproc._core.types import ArrayLike, Matrix
from jaxproc.fm._data.colouring import find_fields
from jaxproc.fm._data.matrices import read_counts, read_pairs
from jaxproc.fm._data.processes import read_own_rows
from jaxproc.fm._data.rows import as_pairs
from jaxproc.fm._estimators.base import Features, FMEstimator
from jaxproc.fm._estimators.chains import Validation


@dataclass(eq=False, repr=False, kw_only=True)
class FMRanker(FMEstimator):
    """A factorization machine that learns from pairs of rows, by SGD on −log σ(ŷ(better) − ŷ(worse)).

    That is Bayesian personalised ranking (Rendle et al. 2009).

    Args:
        rank: The length of each feature's vector. A higher rank can fit more kinds of interaction, and takes longer.
        n_iter: Epochs of SGD.
        order: The highest order of interaction.
        l2_reg_w, l2_reg_V: The penalties on ‖w‖² and ‖V‖², beside a sum over the pairs. By default
            they grow with the rows' length. If you give one, a matrix's dense columns are not standardised.
        init_stdev: The standard deviation of the starting values.
        optimizer: Any Optax optimiser. By default, AdaGrad.
        learning_rate: For that default: 0.1, or less for rows of over ten features.
        batch_size: The pairs to a step. By default a 64th of them, from 16 to 1,024.
        n_chains: Independent runs, whose predictions are averaged.
        categorical: A frame's columns of numbers that are only labels.
        early_stopping: Stop when the validation loss no longer falls, and go back to the best iteration.
        validation_fraction: The part of the pairs to hold out for that, if `fit` is given no validation pairs.
        n_iter_no_change: How many iterations without a gain end the fit.
        warm_start: Let `fit` go on from the last fit, for `n_iter` more iterations.
        random_state: A seed.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split the pairs along its "data" axis. If it spans processes, each gives `fit` its own matrix and pairs,
            and gets the whole model.

    Attributes:
        w0_: The intercept. With `w_` and `V_`, it is the first chain's last model, in the data's own units.
        w_: (features,): the linear weights.
        V_: (rank, features), or (order − 1, rank, features): the vectors.
        n_iter_: The iterations run.
        history_: The solver's objective after each.
        validation_loss_: The log loss on the validation pairs after each, or NaN without any.
        encoder_: The `FrameEncoder`, or None after a fit to a matrix.
        feature_labels_: A name for each feature, such as "origin=JFK".
        n_features_in_: The number of X's columns.
        feature_names_in_: Their names, after a fit to a frame.

    Examples:
        >>> from jaxproc import fm
        >>> taste = {"user": ["Ann", "Ann", "Bob", "Bob"], "film": ["Jaws", "Up", "Jaws", "Up"]}
        >>> model = fm.FMRanker(rank=2, random_state=0).fit(taste, [[0, 1], [3, 2]] * 25)
        >>> model.score(taste, [[0, 1], [3, 2]])
        1.0
    """

    n_iter: int = 30

    def fit(
        self,
        X: Features,
        pairs: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Features | None = None,
        pairs_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a SciPy sparse matrix, or a pandas or Polars frame, which goes through `FrameEncoder`.
            pairs: (m, 2) row numbers: a row of X, then one that should score lower.
            sample_weight: (m,). A pair with a weight of k counts as k pairs.
            X_val: The rows of the validation pairs. By default, X.
            pairs_val: Validation pairs, whose loss is recorded after each epoch.

        Returns:
            The estimator.
        """
        with self._starting_fit(validated=pairs_val is not None):
            matrix, validation = self._read_training(X), None
            pairs = read_pairs(pairs, matrix.shape[0])
            weights = read_counts(sample_weight, len(pairs), self._processes)
            if pairs_val is not None:
                validation = _validation(matrix if X_val is None else self._read(X_val), np.asarray(pairs_val), None)
            elif X_val is not None:
                raise ValueError("X_val needs pairs_val")
            elif self.early_stopping:
                held_out = held_out_pairs(len(pairs), self.validation_fraction, self._seed)
                require(not held_out.all(), len(pairs), "the number of pairs", "is too small to hold some out")
                validation = _validation(matrix, pairs[held_out], weights[held_out])
                pairs, weights = pairs[~held_out], weights[~held_out]
            rows = as_pairs(matrix, pairs, sample_weight=weights, pad_to=bucket_size(len(pairs)), mesh=self.mesh)
            fields = find_fields(read_own_rows(matrix, self._processes, best_format=False), self._processes)
        return self._train(rows, fields, validation, None)

    def predict(self, X: Features) -> np.ndarray:
        """Score rows.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            (rows,) scores, of which only the order has a meaning.
        """
        return self._predictor(X).mean()

    def score(self, X: Features, pairs: ArrayLike) -> float:
        """Measure how well pairs are ranked.

        Args:
            X: Rows like those given to `fit`.
            pairs: (m, 2) row numbers: a row of X, then one that should score lower.

        Returns:
            The part of the pairs that are put in the right order. A tie counts half.
        """
        scores = self.predict(X)
        better, worse = scores[read_pairs(pairs, len(scores))].T
        return float(np.mean(np.sign(better - worse) + 1) / 2)


def _validation(X: Matrix, pairs: np.ndarray, weights: np.ndarray | None) -> Validation:
    rows = as_pairs(X, pairs, pad_to=bucket_size(len(pairs)))
    weights = np.ones(len(pairs)) if weights is None else weights
    return Validation(rows, weights, lambda scores: np.logaddexp(0, np.diff(scores).ravel()))
