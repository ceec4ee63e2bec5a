"""What the FM estimators share: reading X, running a solver, and going over the draws."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import jax
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxproc._core.arrays.padding import bucket_size, close_bucket_size
from jaxproc._core.distribution.processes import Processes, checksums
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_length, require_memory
from jaxproc._core.inputs.frames import column, column_names, is_frame
from jaxproc._core.inputs.seeds import seed_of
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.fm._blocks import mean_response, over_draws
from jaxproc.fm._draws import responses
from jaxproc.fm._encoder import FrameEncoder
from jaxproc.fm._input import as_matrix, read_matrix
from jaxproc.fm._inspection import Features, Pair, aligned_mean, strongest_pairs
from jaxproc.fm._predict import Params
from jaxproc.fm._rows import Rows
from jaxproc.fm._run import Run, Thinning, Validation, as_key, key_words
from jaxproc.fm._scaling import Scaling
from jaxproc.fm._sgd import sgd_init


@dataclass(eq=False, repr=False, kw_only=True)
class FMEstimator(Saveable):
    """The settings and results of every FM estimator.

    X is an array, a SciPy sparse matrix, or a pandas or Polars frame, which goes through `FrameEncoder`.

    Args:
        rank: The length of each feature's vector.
        n_iter: Sweeps, or epochs for SGD.
        order: The highest order of interaction. Above 2 it needs SGD.
        l2_reg_w: For ALS and SGD, the penalty on ‖w‖², beside a sum over the rows. By default it grows with the
            rows' length. MCMC learns its own.
        l2_reg_V: Likewise for ‖V‖².
        init_stdev: The spread of the starting values.
        optimizer: For SGD, any Optax optimiser. By default, AdaGrad.
        learning_rate: For that default: 0.1, or less for rows of over ten features.
        batch_size: For SGD, the rows to a step.
        n_chains: Independent runs, whose predictions are averaged.
        categorical: A frame's columns of numbers that are only labels.
        early_stopping: Stop when the validation loss has not fallen for `n_iter_no_change` iterations. ALS and SGD
            then go back to their best one.
        validation_fraction: The part of the data to hold out for that, if `fit` is given no validation set.
        n_iter_no_change: See `early_stopping`.
        warm_start: Let `fit` go on from the last fit, for `n_iter` more iterations.
        random_state: A seed.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split the rows along its "data" axis. If it spans processes, each gives `fit` its own rows of a matrix,
            and gets the whole model.

    Attributes:
        w0_: The intercept. With `w_` and `V_`, it is the first chain's last model, in y's own units.
        w_: (features,).
        V_: (rank, features), or (order − 1, rank, features).
        n_iter_: The iterations run.
        history_: The solver's objective after each.
        validation_loss_: The model's loss on the validation set after each, or NaN without one.
        encoder_: The `FrameEncoder`, or None after a fit to a matrix.
    """

    rank: int = 8
    n_iter: int = 100
    order: int = 2
    l2_reg_w: float | None = None
    l2_reg_V: float | None = None
    init_stdev: float = 0.1
    optimizer: Any = None
    learning_rate: float | None = None
    batch_size: int | None = None
    n_chains: int = 1
    categorical: Sequence[str] = ()
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    warm_start: bool = False
    random_state: Any = None
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    @property
    def feature_labels_(self) -> np.ndarray:
        """A name for each entry of `w_`, such as "origin=JFK"."""
        check_is_fitted(self)
        if self.encoder_ is not None:
            return self.encoder_.get_feature_names_out()
        return np.array([f"x{number}" for number in range(self.n_features_in_)], object)

    def strongest_pairs(self, top: int = 10, names: Sequence[str] | None = None) -> list[Pair]:
        """The pairs of features whose interaction moves ŷ most, up or down. `names` is for a matrix's columns."""
        labels = self.feature_labels_ if names is None else np.asarray(names, object)
        require(len(labels) == len(self.w_), len(labels), "the number of names", f"is not {len(self.w_)}")
        require_count(top, "top")
        return strongest_pairs(self._vectors(), self._features, labels, top)

    def vectors(self, column: str | None = None) -> dict[Any, np.ndarray]:
        """Each feature's vector by its name, or each category's for one column of a frame. Draws are averaged."""
        labels, vectors = self.feature_labels_, aligned_mean(self._vectors())
        if column is None:
            return dict(zip(labels, vectors, strict=True))
        if self.encoder_ is None:
            raise ValueError("this model was fitted to a matrix, which has no named columns; leave the column out")
        return {category: vectors[place] for category, place in self.encoder_.places(column).items()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    @property
    def _resuming(self) -> bool:
        return self.warm_start and hasattr(self, "_run")

    @property
    def _processes(self) -> Processes:
        return Shards.of(self.mesh).processes

    def _structure(self) -> dict[str, Any]:
        """The settings that a warm start cannot change."""
        return {name: getattr(self, name) for name in ("rank", "order", "n_chains", "optimizer")}

    def _begin_fit(self) -> None:
        """Check the settings, and forget the last fit unless this one goes on from it."""
        self._processes.require_same_settings(self)
        earlier = checksums((self._run.states[0].params.w, self._run.steps, self._run.seed)) if self._resuming else None
        self._processes.require_same({"the fit to go on from (checksums)": earlier})
        for name in ("rank", "n_iter", "n_chains", "n_iter_no_change"):
            require_count(getattr(self, name), name)
        require_count(self.order, "order", 2)
        require_count(1 if self.batch_size is None else self.batch_size, "batch_size")
        for name in ("l2_reg_w", "l2_reg_V", "init_stdev", "learning_rate"):
            if (value := getattr(self, name)) is not None or name == "init_stdev":
                require(isinstance(value, Real) and 0 <= float(value) < np.inf, value, name, "must be a number from 0")
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError(f"optimizer must be one such as optax.adam(0.01), not {self.optimizer!r}")
        require(0 < self.validation_fraction < 1, self.validation_fraction, "validation_fraction", "must be in (0, 1)")
        if not self._resuming:
            self.__dict__.pop("_run", None)
            self._fitted_structure = self._structure()
            self._seed = self._processes.gather(seed_of(self.random_state))[0]
        for name, value in self._structure().items():
            if value != self._fitted_structure[name]:
                raise ValueError(f"{name} has changed since the last fit, so a warm start cannot go on from it")

    def _read_training(self, X: Any, y: Any = None, weights: Any = None) -> Any:
        if self._resuming:
            return self._read(X)
        self._scaling: Scaling | None = None
        if self._processes.several and _needs_encoding(X):
            raise ValueError("processes must share one FrameEncoder: give fit the matrix that it makes")
        self.encoder_ = FrameEncoder(self.categorical).fit(X, y, weights) if _needs_encoding(X) else None
        if self.encoder_ is not None:
            self.feature_names_in_ = self.encoder_.feature_names_in_
            self.n_features_in_, self._width = len(self.feature_names_in_), len(self.encoder_.groups_)
            return self._read(X)
        if len(self.categorical):
            raise ValueError("categorical names the columns of a frame, but X has no column names")
        X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)
        self._processes.require_same({"the number of columns": X.shape[1]})
        size = 4 * X.shape[1] * (20 * (self.rank + 1) * self.n_chains * (self.order - 1) + 30)
        require_memory(size, f"A model of {X.shape[1]:,} features", "Number the features without gaps, or hash them.")
        self._width, weights = X.shape[1], np.ones(X.shape[0]) if weights is None else weights
        require_length(weights, "y", X.shape[0])
        if not self._has_own_penalties():
            self._scaling = Scaling.of(read_matrix(X, dtype=np.float64), weights, self.order == 2, self._processes)
        return self._prepared(X)

    def _has_own_penalties(self) -> bool:
        """Those are meant for the columns as they were given."""
        return self.l2_reg_w is not None or self.l2_reg_V is not None

    def _read(self, X: Any) -> Any:
        return self._prepared(self._encoded(X))

    def _encoded(self, X: Any) -> Any:
        if self.encoder_ is None:
            return validate_data(self, X, reset=False, accept_sparse="csr", ensure_all_finite=False)
        if not is_frame(X):
            raise ValueError(f"this model was fitted to a frame, so X must be one with {[*self.feature_names_in_]}")
        return self.encoder_.transform(X)

    def _prepared(self, X: Any) -> Any:
        return read_matrix(self._widened(read_matrix(X, dtype=None if self._scaling is None else np.float64)))

    def _widened(self, X: Any) -> Any:
        """Scaled, and with empty columns added so that matrices of similar width share compiled code."""
        X = as_matrix(X) if self._scaling is None else as_matrix(self._scaling.apply(as_matrix(X)))
        width = min(bucket_size(self._width), close_bucket_size(self._width))
        if isinstance(X, np.ndarray):
            return np.pad(X, ((0, 0), (0, width - self._width)))
        X.resize(X.shape[0], width)
        return X

    def _initial_state(self, key: jax.Array, rows: Rows) -> Any:
        options = {name: getattr(self, name) for name in ("order", "optimizer", "learning_rate", "batch_size")}
        return sgd_init(key, rows, self.rank, self.l2_reg_w, self.l2_reg_V, self.init_stdev, **options)

    def _train(
        self,
        fields: np.ndarray,
        rows: Rows,
        checksum: int | None,
        validation: tuple[Rows, Any] | None,
        thinning: Thinning | None,
    ) -> Self:
        make_room_for_code()
        starts = [self._initial_state(as_key(key_words(self._seed, 0, chain)), rows) for chain in range(self.n_chains)]
        starts = rows.shards.one_copy(starts)
        if self._resuming:
            run = replace(self._run, states=list(map(_with_settings_of, self._run.states, starts)))
        else:
            run = Run(self._seed, starts)
        patience = self.n_iter_no_change if self.early_stopping else None
        checks = None if validation is None else Validation(*validation, patience)
        run = run.on(checksum).go_on(rows, self.n_iter, thinning, checks, self.progress)
        self._run: Run = run
        sources = _as_sources(fields[: self._width]) if self.encoder_ is None else self.encoder_.sources_
        self._features = Features.of(rows.for_training(), sources, 1 if self._scaling is None else self._scaling.scales)
        self.w0_, self.w_, V = self._in_own_units(run.states[0].params)
        self.V_ = V.swapaxes(-1, -2)
        self.n_iter_ = run.steps
        self.history_, self.validation_loss_ = np.array(run.objectives), np.array(run.validation_losses)
        return self

    def _units(self) -> tuple[float, float]:
        """y = origin + unit·ŷ."""
        return 0.0, 1.0

    def _in_own_units(self, params: Params) -> Params:
        (origin, unit), (w0, w, V) = self._units(), (np.asarray(part, np.float64) for part in params)
        orders = 2 if V.ndim == 2 else np.arange(2, len(V) + 2)[:, None, None]
        params = Params(
            float(origin + unit * w0), unit * w[: self._width], unit ** (1 / orders) * V[..., : self._width, :]
        )
        return params if self._scaling is None else self._scaling.undo(params)

    def _vectors(self) -> Callable[[], Iterator[np.ndarray]]:
        """A way to go over each draw's vectors of order 2, one at a time."""
        check_is_fitted(self)
        draws = self._run.draws
        return lambda: (
            self._in_own_units(draw.params).V.reshape(-1, self._width, self.V_.shape[-2])[0] for draw in draws
        )

    def _mean_response(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return mean_response(self._run, self._encoded(X), self._widened)

    def _over_draws(self, X: Any, summarise: Callable[[np.ndarray], Any], kernel: Any = responses) -> Any:
        check_is_fitted(self)
        return over_draws(self._run, self._encoded(X), self._widened, kernel, summarise)


def _as_sources(fields: np.ndarray) -> np.ndarray:
    return np.where(fields < 0, -1 - np.arange(len(fields)), fields)[:, None]


def _needs_encoding(X: Any) -> bool:
    """A frame of numbers whose columns are only numbered is a matrix."""
    return is_frame(X) and any(
        isinstance(name, str) or column(X, name).dtype.kind not in "biuf" for name in column_names(X)
    )


def _with_settings_of(state: Any, fresh: Any) -> Any:
    """A state that goes on from where it was, under the penalties and rates that are set now."""
    names = "penalties", "learning_rate", "batch_size", "prior"
    settings = {name: getattr(fresh, name) for name in names if hasattr(fresh, name)}
    return state._replace(**settings) if hasattr(state, "_replace") else replace(state, **settings)
