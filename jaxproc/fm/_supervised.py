"""What regression and classification share: the three solvers, weights, validation, and the posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import jax
import numpy as np
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.arrays.padding import bucket_size
from jaxproc._core.distribution.processes import Processes
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_length, require_level
from jaxproc._core.inputs.labels import is_missing
from jaxproc.fm._als import als_init
from jaxproc.fm._batches import find_fields
from jaxproc.fm._blocks import over_draws
from jaxproc.fm._draws import scores
from jaxproc.fm._estimator import FMEstimator
from jaxproc.fm._gibbs import Prior, gibbs_init
from jaxproc.fm._input import as_matrix, read_counts, read_groups, read_part
from jaxproc.fm._inspection import split_r_hat
from jaxproc.fm._predict import Params
from jaxproc.fm._rows import Rows, checksum_of, rows_to_fit, rows_to_predict
from jaxproc.fm._run import Thinning

_ROWS_FOR_R_HAT = 256


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedFM(FMEstimator):
    """An FM with a target for each row. It has the settings and results of `FMEstimator`, and these.

    Args:
        solver: "mcmc", "als" or "sgd".
        prior: For MCMC, the `Prior` on the precisions.
        groups: For MCMC, a label for each feature; those with one label share a prior. By default each one-hot
            field is a group, and the other columns share one.
        burn_in: For MCMC, the part of the iterations whose draws are not kept.
        max_draw_bytes: For MCMC, the memory for draws. Past it, every second, fourth, … one is kept.

    Attributes:
        groups_: Each feature's prior group.
        r_hat_: After MCMC with several chains, the largest `r_hat` of 256 training rows. Otherwise NaN.
    """

    solver: Literal["mcmc", "als", "sgd"] = "mcmc"
    prior: Prior | None = None
    groups: Any = None
    burn_in: float = 0.1
    max_draw_bytes: int = 1 << 29

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Fit the model. A row with a weight of k counts as k rows. `X_val` and `y_val` are a validation set."""
        processes = self._processes
        with processes.together():
            X, fields, rows, validation = self._read_for_fit(X, y, sample_weight, X_val, y_val)
        checksum = checksum_of(rows, X) if self.solver == "mcmc" else None
        self._train(fields, rows, checksum, validation, self._thinning(rows))

        self.r_hat_ = np.nan
        if self.solver == "mcmc" and self.n_chains > 1 and len(self._run.kept) >= 4:
            some = X[:: -(-X.shape[0] // _ROWS_FOR_R_HAT)]
            self.r_hat_ = float(processes.max(over_draws(self._run, some, as_matrix, scores, self._r_hat).max()))
        return self

    @property
    def draws_(self) -> Params:
        """The models that predictions average, stacked along a first axis, as `predict` takes them under `vmap`."""
        check_is_fitted(self)
        return Params(*map(np.stack, zip(*(self._in_own_units(draw.params) for draw in self._run.draws), strict=True)))

    def r_hat(self, X: Any) -> np.ndarray:
        """Split R-hat of each row's score. Near 1, the chains agree and their spread can be trusted."""
        self._require_draws("R-hat", 4)
        return self._over_draws(X, self._r_hat, scores)

    def _read_for_fit(self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any) -> tuple[Any, Any, Rows, Any]:
        """The matrix as the solvers see it, its fields, its rows on the devices, and any validation set."""
        shards, processes = Shards.of(self.mesh), self._processes
        self._begin_fit()
        processes.require_same({"having a validation set": X_val is not None})
        require(self.solver in ("mcmc", "als", "sgd"), self.solver, "solver", "is not 'mcmc', 'als' or 'sgd'")
        require(self.order == 2 or self.solver == "sgd", self.order, "order", "needs solver='sgd'")
        require(0 <= self.burn_in < 1, self.burn_in, "burn_in", "must be a fraction from 0 and below 1")
        if y is None or (X_val is None) != (y_val is None):
            raise ValueError("fit requires y to be passed, but the target y is None; X_val and y_val go together")
        y = column_or_1d(y, warn=True)
        y = np.array(y.tolist()) if y.dtype.kind == "O" and not is_missing(y).any() else y
        require(len(y) > 0, len(y), "the length of y", "is too small: a fit needs a row")
        weights = read_counts(sample_weight, len(y), processes)
        y = self._targets(self._learn_targets(y, weights), weights > 0)
        X = self._read_training(X, y, weights)
        require_length(y, "y", X.shape[0])

        held_out = None
        if X_val is not None:
            X_val, y_val = self._read(X_val), column_or_1d(y_val)
            require_length(y_val, "y_val", X_val.shape[0])
            held_out = X_val, self._targets(y_val, True), np.ones(X_val.shape[0])
        elif self.early_stopping:
            aside = self._set_aside(y, np.flatnonzero(weights))
            held_out, weights = (X[aside], y[aside], weights[aside]), np.where(aside, 0, weights)
        X, y, weights = _settled(X, y, weights, processes)
        fields = find_fields(X, processes)
        if not self._resuming:
            given = self.groups if self.groups is not None or self.encoder_ is None else self.encoder_.groups_
            self.groups_ = read_groups(given, X, fields[: self._width], processes)
        groups, to_sweep = np.pad(self.groups_, (0, X.shape[1] - self._width)), None if self.solver == "sgd" else fields
        rows = rows_to_fit(
            X, y, weights, self._n_classes(), groups, to_sweep, shards.length(bucket_size(len(y))), shards
        )
        return X, fields, rows, None if held_out is None else self._validation(*held_out)

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Check y, and unless resuming, learn its scale or classes."""
        raise NotImplementedError

    def _targets(self, y: np.ndarray, used: Any) -> np.ndarray:
        """y as the kernels take it. Rows that are not `used` may hold any class."""
        raise NotImplementedError

    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _n_classes(self) -> int | None:
        return None

    def _structure(self) -> dict[str, Any]:
        return super()._structure() | {"solver": self.solver}

    def _has_own_penalties(self) -> bool:
        return self.solver != "mcmc" and super()._has_own_penalties()

    def _initial_state(self, key: jax.Array, rows: Rows) -> Any:
        if self.solver == "mcmc":
            return gibbs_init(key, rows, self.rank, self.prior, self.init_stdev)
        if self.solver == "als":
            return als_init(key, rows, self.rank, self.l2_reg_w, self.l2_reg_V, self.init_stdev)
        return super()._initial_state(key, rows)

    def _thinning(self, rows: Rows) -> Thinning | None:
        if self.solver != "mcmc":
            return None
        size = self.n_chains * rows.n_features * (self.rank + 1) * rows.dtype.itemsize
        problem = f"cannot hold two draws of each chain, which take {2 * size:,} bytes"
        require(self.max_draw_bytes >= 2 * size, self.max_draw_bytes, "max_draw_bytes", problem)
        return Thinning(self.burn_in, int(self.max_draw_bytes // size))

    def _set_aside(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Some of the rows, spread evenly over the range of y. A warm start on the same data gets the same."""
        order = rows[np.lexsort((np.random.default_rng(self._seed).random(len(rows)), y[rows]))]
        aside = np.zeros(len(y), bool)
        aside[order] = np.diff(np.floor(np.arange(len(rows) + 1) * self.validation_fraction + 0.5)) > 0
        require(0 < aside.sum() < len(rows), len(rows), "the number of rows", "is too small to hold some out")
        return aside

    def _validation(self, X: Any, y: np.ndarray, weights: np.ndarray) -> tuple[Rows, Callable[[np.ndarray], float]]:
        processes = self._processes

        def loss(responses: np.ndarray) -> float:
            return float(processes.mean(self._losses(responses[: len(y)], y), weights))

        return jax.device_put(rows_to_predict(X, bucket_size(len(y)))), loss

    def _require_draws(self, what: str, least: int = 2) -> None:
        check_is_fitted(self)
        if self._fitted_structure["solver"] != "mcmc" or len(self._run.kept) < least:
            raise ValueError(f"{what} needs a fit with solver='mcmc' that kept at least {least} draws of each chain")

    def _r_hat(self, by_draw: np.ndarray) -> np.ndarray:
        return split_r_hat(by_draw.reshape(len(self._run.kept), len(self._run.states), -1))


def tails(level: float) -> np.ndarray:
    require_level(level)
    return np.array([1 - level, 1 + level]) / 2


def _settled(X: Any, y: np.ndarray, weights: np.ndarray, processes: Processes) -> tuple[Any, np.ndarray, np.ndarray]:
    """The data in a form that does not depend on its format or its order, with whole weights as repeated rows.

    Repeats make the probit sampler exact, and the scrambled order spares the CPU runs of additions to one sum.
    """
    fractions, total, count = processes.sum((np.count_nonzero(weights % 1), weights.sum(), len(weights)))
    repeated = not fractions and total <= max(2 * count, 10_000)
    rows = np.repeat(np.arange(len(y)), weights.astype(int)) if repeated else np.flatnonzero(weights)
    weights = np.ones(len(y)) if repeated else weights
    X = read_part(X if np.array_equal(rows, np.arange(len(y))) else X[rows], processes, True)
    y, weights, mixture = y[rows], weights[rows], np.random.default_rng(0).uniform(1, 2, X.shape[1] + 2)
    prints = (X * mixture[2:]).sum(1) if isinstance(X, np.ndarray) else X @ mixture[2:]
    order = np.argsort(np.sin(1e6 * (prints + mixture[0] * y.astype(X.dtype) + mixture[1] * weights)))
    return X[order], y[order], weights[order]
