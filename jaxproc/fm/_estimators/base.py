"""What the FM estimators share: their settings, reading X, running a solver, and going over the draws."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self, cast

import jax
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxproc._core.arrays.padding import bucket_size, close_bucket_size
from jaxproc._core.distribution.processes import Processes
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_length, require_memory
from jaxproc._core.inputs.frames import column, column_names, is_frame
from jaxproc._core.loop import require_resumable
from jaxproc._core.model_files.schema import Fields, stored
from jaxproc._core.types import Frame, Label, Matrix, MatrixLike, Seed, seed_of
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.fm._data.matrices import as_matrix, read_matrix
from jaxproc.fm._data.processes import require_same_columns, require_same_task
from jaxproc.fm._data.scaling import Scaling
from jaxproc.fm._estimators.chains import Chains, State, Thinning, Validation, as_key, key_data
from jaxproc.fm._estimators.encoder import FrameEncoder
from jaxproc.fm._estimators.inspection import Pair, aligned_mean, strongest_pairs
from jaxproc.fm._estimators.prediction import Predictor
from jaxproc.fm._estimators.schemas import SCHEMAS
from jaxproc.fm._model.likelihoods import Likelihood, Normal
from jaxproc.fm._model.predict import Params
from jaxproc.fm._model.rows import Rows
from jaxproc.fm._solvers.sgd import Optimizer, sgd_init

type Features = Frame | MatrixLike
"""An estimator's X."""


@dataclass(eq=False, repr=False, kw_only=True)
class FMEstimator(Saveable):
    """The base of every FM estimator. Each describes these settings in its own docstring."""

    rank: int = 8
    n_iter: int = 100
    order: int = 2
    l2_reg_w: float | None = None
    l2_reg_V: float | None = None
    init_stdev: float = 0.1
    optimizer: Optimizer | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    n_chains: int = 1
    categorical: Sequence[Label] = ()
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    warm_start: bool = False
    random_state: Seed = None
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    _saved = stored(
        "w0_ w_ V_ n_iter_ history_ validation_loss_ encoder_ n_features_in_ feature_names_in_",
        fitted_settings="_fitted_settings",
        seed="_seed",
        n_features="_n_features",
        scaling="_scaling",
        chains="_chains",
        feature_sizes="_feature_sizes",
        feature_sources="_feature_sources",
    )
    _unsaved = "mesh", "optimizer"
    _schemas = frozendict(SCHEMAS, FrameEncoder=FrameEncoder._schema())
    _y_mean, _y_scale = 0.0, 1.0  # y = mean + scale·ŷ

    @property
    def feature_labels_(self) -> np.ndarray:
        """A name for each entry of `w_`, such as "origin=JFK"."""
        check_is_fitted(self)
        if self.encoder_ is not None:
            return self.encoder_.get_feature_names_out()
        return np.array([f"x{number}" for number in range(self.n_features_in_)], object)

    def strongest_pairs(self, top: int = 10, names: Sequence[str] | None = None) -> list[Pair]:
        """Find the pairs of features whose interaction moves ŷ most, up or down.

        Args:
            top: How many to give.
            names: For a matrix's columns. By default, `feature_labels_`.

        Returns:
            The pairs, the strongest first. Two features of one field or column make no pair.
        """
        labels = self.feature_labels_ if names is None else np.asarray(names, object)
        require(len(labels) == len(self.w_), len(labels), "the number of names", f"is not {len(self.w_)}")
        require_count(top, "top")
        return strongest_pairs(self._vectors, self._feature_sizes, self._feature_sources, labels, top)

    def vectors(self, column: str | None = None) -> dict[Label, np.ndarray]:
        """The features' vectors of order 2. Draws are rotated to match each other, and averaged.

        Args:
            column: A column of the training frame, to get the vectors of its categories alone.

        Returns:
            A (rank,) vector by each feature's name, or by each of the column's categories.
        """
        labels, vectors = self.feature_labels_, aligned_mean(self._vectors)
        if column is None:
            return dict(zip(labels, vectors, strict=True))
        if self.encoder_ is None:
            raise ValueError("this model was fitted to a matrix, which has no named columns; leave the column out")
        return {category: vectors[place] for category, place in self.encoder_.places(column).items()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_chains")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _converted_for_file(self) -> Fields:
        """An Optax optimiser is code. The model goes without it, and a warm start then sees that it has changed."""
        settings = self._fitted_settings
        return {"fitted_settings": settings | {"optimizer": None if settings["optimizer"] is None else "not saved"}}

    @property
    def _resuming(self) -> bool:
        return self.warm_start and hasattr(self, "_chains")

    @property
    def _processes(self) -> Processes:
        return Shards.of(self.mesh).processes

    def _likelihood(self) -> Likelihood:
        return Normal()

    def _fixed_settings(self) -> dict[str, object]:
        """Those that a warm start cannot change."""
        return {name: getattr(self, name) for name in ("rank", "order", "n_chains", "optimizer")}

    def _check_settings(self) -> None:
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

    @contextmanager
    def _starting_fit(self, validated: bool) -> Iterator[None]:
        """Around the reading of the data. Checks the settings, and forgets the last fit unless this one goes on."""
        earlier = (self._chains.states[0].params.w, self._chains.steps, self._seed) if self._resuming else None
        with self._processes.together(self):
            require_same_task(self._processes, {"having a validation set": validated}, earlier)
            self._check_settings()
            if not self._resuming:
                self.__dict__.pop("_chains", None)
                self._fitted_settings = self._fixed_settings()
                self._seed: int = self._processes.from_leader(seed_of(self.random_state))
            require_resumable(self._fixed_settings(), self._fitted_settings)
            yield

    def _read_training(self, X: Features, y: np.ndarray | None = None, weights: np.ndarray | None = None) -> Matrix:
        """`_read`, after learning how to encode or scale X."""
        if self._resuming:
            return self._read(X)
        encode = _needs_encoding(frame := cast(Frame, X))
        require_same_columns(X, self._processes, encode)
        self._scaling: Scaling | None = None
        self.encoder_ = FrameEncoder(self.categorical).fit(frame, y, weights) if encode else None
        if self.encoder_ is not None:
            self.feature_names_in_ = self.encoder_.feature_names_in_
            self.n_features_in_, self._n_features = len(self.feature_names_in_), len(self.encoder_.groups_)
            return self._read(X)
        if len(self.categorical):
            raise ValueError("categorical names the columns of a frame, but X has no column names")
        matrix = validate_data(self, X, accept_sparse="csr", ensure_all_finite=False)
        n_rows, width = matrix.shape
        size = 4 * width * (20 * (self.rank + 1) * self.n_chains * (self.order - 1) + 30)
        require_memory(size, f"A model of {width:,} features", "Number the features without gaps, or hash them.")
        self._n_features, weights = width, np.ones(n_rows) if weights is None else weights
        require_length(weights, "y", n_rows)
        if not self._has_given_penalties():
            self._scaling = Scaling.of(read_matrix(matrix, np.float64), weights, self.order == 2, self._processes)
        return self._read(matrix)

    def _has_given_penalties(self) -> bool:
        """Those are meant for the columns as they were given."""
        return self.l2_reg_w is not None or self.l2_reg_V is not None

    def _read(self, X: Features) -> Matrix:
        """X as the solvers see it."""
        return read_matrix(self._widened(read_matrix(self._encoded(X), None if self._scaling is None else np.float64)))

    def _encoded(self, X: Features) -> Matrix:
        if self.encoder_ is None:
            return validate_data(self, X, reset=False, accept_sparse="csr", ensure_all_finite=False)
        if not is_frame(X):
            raise ValueError(f"this model was fitted to a frame, so X must be one with {[*self.feature_names_in_]}")
        return self.encoder_.transform(cast(Frame, X))

    def _widened(self, X: Matrix) -> Matrix:
        """Scaled, and with empty columns added so that matrices of similar width share compiled code."""
        X = as_matrix(X if self._scaling is None else self._scaling.apply(as_matrix(X)))
        width = min(bucket_size(self._n_features), close_bucket_size(self._n_features))
        if isinstance(X, np.ndarray):
            return np.pad(X, ((0, 0), (0, width - self._n_features)))
        X.resize(X.shape[0], width)
        return X

    def _initial_state(self, key: jax.Array, rows: Rows) -> State:
        options = {name: getattr(self, name) for name in ("order", "optimizer", "learning_rate", "batch_size")}
        return sgd_init(key, rows, self.rank, self.l2_reg_w, self.l2_reg_V, self.init_stdev, **options)

    def _train(self, rows: Rows, fields: np.ndarray, validation: Validation | None, thinning: Thinning | None) -> Self:
        if self.early_stopping and validation is not None:
            validation = validation._replace(patience=self.n_iter_no_change)
        make_room_for_code()
        keys = (as_key(key_data(self._seed, 0, chain)) for chain in range(self.n_chains))
        chains = Chains(self._seed, rows.shards.one_copy([self._initial_state(key, rows) for key in keys]))
        if self._resuming:
            chains = replace(self._chains, states=list(map(_with_settings_of, self._chains.states, chains.states)))
        self._chains: Chains = chains.continued(rows, self.n_iter, thinning, validation, self.progress)

        columns, fields = rows.for_training(), fields[: self._n_features]
        squares, counts = (np.asarray(sums, np.float64)[: len(fields)] for sums in (columns.squares, columns.counts))
        scales = 1 if self._scaling is None else self._scaling.scales
        self._feature_sizes = scales * np.sqrt(squares / np.where(counts > 0, counts, 1))
        sources = np.where(fields < 0, -1 - np.arange(len(fields)), fields)[:, None]
        self._feature_sources = sources if self.encoder_ is None else self.encoder_.sources_
        self.w0_, self.w_, V = self._in_data_units(self._chains.states[0].params)
        self.V_, self.n_iter_ = V.swapaxes(-1, -2), self._chains.steps
        self.history_, self.validation_loss_ = map(np.array, (self._chains.objectives, self._chains.validation_losses))
        return self

    def _in_data_units(self, params: Params) -> Params:
        (w0, w, V), scale = (np.asarray(leaf, np.float64) for leaf in params), self._y_scale
        orders, size = 2 if V.ndim == 2 else np.arange(2, len(V) + 2)[:, None, None], self._n_features
        params = Params(float(self._y_mean + scale * w0), scale * w[:size], scale ** (1 / orders) * V[..., :size, :])
        return params if self._scaling is None else self._scaling.undo(params)

    def _vectors(self) -> Iterator[np.ndarray]:
        """Each draw's vectors of order 2."""
        for draw in self._chains.draws:
            yield self._in_data_units(draw.params).V.reshape(-1, self._n_features, self.V_.shape[-2])[0]

    def _predictor(self, X: Features) -> Predictor:
        check_is_fitted(self)
        return Predictor(self._chains, self._likelihood(), self._encoded(X), self._widened)


def _needs_encoding(X: Frame) -> bool:
    """A frame of numbers whose columns are only numbered is a matrix."""
    names = column_names(X) if is_frame(X) else []
    return any(isinstance(name, str) or column(X, name).dtype.kind not in "biuf" for name in names)


def _with_settings_of(state: State, fresh: State) -> State:
    """A state that goes on from where it was, under the penalties and rates that are set now."""
    names = "penalties", "learning_rate", "batch_size", "prior"
    settings = {name: getattr(fresh, name) for name in names if hasattr(fresh, name)}
    return state._replace(**settings) if isinstance(state, tuple) else replace(state, **settings)
