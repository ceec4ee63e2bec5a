"""What regression and classification share: the three solvers, weights, validation, and the posterior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted, column_or_1d

from jaxproc._core.arrays.padding import bucket_size
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_length, require_level
from jaxproc._core.inputs.holdout import held_out_across
from jaxproc._core.inputs.labels import is_missing
from jaxproc._core.types import ArrayLike, Matrix
from jaxproc.fm._data.colouring import find_fields
from jaxproc.fm._data.matrices import as_matrix, read_counts, read_groups
from jaxproc.fm._data.rows import Dataset, canonical, checksum_of, rows_to_fit, rows_to_predict
from jaxproc.fm._estimators.base import Features, FMEstimator
from jaxproc.fm._estimators.chains import State, Thinning, Validation
from jaxproc.fm._estimators.inspection import split_r_hat
from jaxproc.fm._estimators.prediction import Predictor
from jaxproc.fm._model.draws import scores
from jaxproc.fm._model.predict import Params
from jaxproc.fm._model.rows import Rows
from jaxproc.fm._solvers.als import als_init
from jaxproc.fm._solvers.gibbs import Prior, gibbs_init

_ROWS_FOR_R_HAT = 256


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedFM(FMEstimator, ABC):
    """An FM with a target for each row."""

    solver: Literal["mcmc", "als", "sgd"] = "mcmc"
    prior: Prior | None = None
    groups: ArrayLike | None = None
    burn_in: float = 0.1
    max_draw_bytes: int = 1 << 29

    _saved = frozendict(FMEstimator._saved, groups_="groups_", r_hat_="r_hat_")

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Features | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Args:
            X: An array, a SciPy sparse matrix, or a pandas or Polars frame, which goes through `FrameEncoder`.
            y: (rows,) targets.
            sample_weight: (rows,). A row with a weight of k counts as k rows.
            X_val, y_val: A validation set, whose loss is recorded after each iteration.

        Returns:
            The estimator.
        """
        with self._starting_fit(validated=X_val is not None):
            if y is None or (X_val is None) != (y_val is None):
                raise ValueError("fit requires y to be passed, but the target y is None; X_val and y_val go together")
            y, weights = self._read_targets(y, sample_weight)
            matrix, validation = self._read_training(X, y, weights), None
            require_length(y, "y", matrix.shape[0])
            if X_val is not None:
                validation = self._validation(self._read(X_val), self._coded(column_or_1d(y_val), True))
            elif self.early_stopping:
                n_rows = len(used := np.flatnonzero(weights))
                held_out = held_out_across(y, used, self.validation_fraction, self._seed)
                require(0 < held_out.sum() < n_rows, n_rows, "the number of rows", "is too small to hold some out")
                validation = self._validation(matrix[held_out], y[held_out], weights[held_out])
                weights = np.where(held_out, 0, weights)
            data = canonical(matrix, y, weights, self._processes)
            fields = find_fields(data.X, self._processes)
            rows = self._rows(data, fields)
        self._train(rows, fields, validation, self._thinning(data, rows) if self.solver == "mcmc" else None)

        self.r_hat_ = np.nan
        if self.solver == "mcmc" and self.n_chains > 1 and len(self._chains.kept) >= 4:
            stride = -(-len(data.weights) // _ROWS_FOR_R_HAT)
            some = Predictor(self._chains, rows.likelihood, data.X[::stride], as_matrix)
            self.r_hat_ = float(self._processes.max(some.summary(self._r_hat, scores).max()))
        return self

    @property
    def draws_(self) -> Params:
        """The models that predictions average, stacked along a first axis, as `predict` takes them under `vmap`."""
        check_is_fitted(self)
        models = (self._in_data_units(draw.params) for draw in self._chains.draws)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *models)

    def r_hat(self, X: Features) -> np.ndarray:
        """Split R-hat of each row's score, after MCMC. Near 1, the chains agree and their spread can be trusted.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            (rows,) values.
        """
        self._require_draws("R-hat", 4)
        return self._predictor(X).summary(self._r_hat, scores)

    @abstractmethod
    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Check y, and unless resuming, learn its scale or classes."""

    @abstractmethod
    def _coded(self, y: np.ndarray, used: np.ndarray | bool) -> np.ndarray:
        """y as the kernels take it. Rows that are not `used` may hold any class."""

    @abstractmethod
    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's validation loss."""

    def _check_settings(self) -> None:
        super()._check_settings()
        require(self.solver in ("mcmc", "als", "sgd"), self.solver, "solver", "is not 'mcmc', 'als' or 'sgd'")
        require(self.order == 2 or self.solver == "sgd", self.order, "order", "needs solver='sgd'")
        require(0 <= self.burn_in < 1, self.burn_in, "burn_in", "must be a fraction from 0 and below 1")

    def _read_targets(self, given: ArrayLike, sample_weight: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        y = column_or_1d(given, warn=True)
        y = np.array(y.tolist()) if y.dtype.kind == "O" and not is_missing(y).any() else y
        require(len(y) > 0, len(y), "the length of y", "is too small: a fit needs a row")
        weights = read_counts(sample_weight, len(y), self._processes)
        self._learn_targets(y, weights)
        return self._coded(y, weights > 0), weights

    def _validation(self, X: Matrix, y: np.ndarray, weights: np.ndarray | None = None) -> Validation:
        require_length(y, "y_val", X.shape[0])
        rows = jax.device_put(rows_to_predict(X, self._likelihood(), len(y)))
        return Validation(rows, np.ones(len(y)) if weights is None else weights, lambda mean: self._losses(mean, y))

    def _rows(self, data: Dataset, fields: np.ndarray) -> Rows:
        if not self._resuming:
            given = self.groups if self.groups is not None or self.encoder_ is None else self.encoder_.groups_
            self.groups_ = read_groups(given, data.X, fields[: self._n_features], self._processes)
        groups, shards = np.pad(self.groups_, (0, len(fields) - self._n_features)), Shards.of(self.mesh)
        size = shards.length(bucket_size(len(data.weights)))
        return rows_to_fit(data, self._likelihood(), groups, None if self.solver == "sgd" else fields, size, shards)

    def _fixed_settings(self) -> dict[str, object]:
        return super()._fixed_settings() | {"solver": self.solver}

    def _has_given_penalties(self) -> bool:
        return self.solver != "mcmc" and super()._has_given_penalties()

    def _initial_state(self, key: jax.Array, rows: Rows) -> State:
        if self.solver == "mcmc":
            return gibbs_init(key, rows, self.rank, self.prior, self.init_stdev)
        if self.solver == "als":
            return als_init(key, rows, self.rank, self.l2_reg_w, self.l2_reg_V, self.init_stdev)
        return super()._initial_state(key, rows)

    def _thinning(self, data: Dataset, rows: Rows) -> Thinning:
        size = self.n_chains * rows.n_features * (self.rank + 1) * rows.dtype.itemsize
        problem = f"cannot hold two draws of each chain, which take {2 * size:,} bytes"
        require(self.max_draw_bytes >= 2 * size, self.max_draw_bytes, "max_draw_bytes", problem)
        return Thinning(self.burn_in, int(self.max_draw_bytes // size), checksum_of(data, rows))

    def _require_draws(self, what: str, least: int = 2) -> None:
        check_is_fitted(self)
        if self._fitted_settings["solver"] != "mcmc" or len(self._chains.kept) < least:
            raise ValueError(f"{what} needs a fit with solver='mcmc' that kept at least {least} draws of each chain")

    def _r_hat(self, by_draw: np.ndarray) -> np.ndarray:
        return split_r_hat(by_draw.reshape(len(self._chains.kept), len(self._chains.states), -1))


def tails(level: float) -> np.ndarray:
    """The probabilities below the two ends of a central interval."""
    require_level(level)
    return np.array([1 - level, 1 + level]) / 2
