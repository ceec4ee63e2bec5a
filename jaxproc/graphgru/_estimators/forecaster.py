"""`Forecaster`: from a table of readings to a checked forecast."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_level, require_memory
from jaxproc._core.loop import FitLoop, Step, require_resumable
from jaxproc._core.model_files.schema import Fields, stored
from jaxproc._core.types import ArrayLike, Frame, Label, MatrixLike, Seed, seed_of
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.graphgru._data.dataset import Data, Dataset, as_covariates
from jaxproc.graphgru._data.preprocessing import Preprocessor, fit_preprocessor
from jaxproc.graphgru._data.processes import require_identical
from jaxproc.graphgru._data.series import Series, SeriesLike, as_series
from jaxproc.graphgru._data.stations import as_adjacency, choose_edges
from jaxproc.graphgru._estimators.backtest import Backtest, score
from jaxproc.graphgru._estimators.baselines import Task
from jaxproc.graphgru._estimators.fitting import Checkpoint, Config, first_checkpoint, offset_range, training_steps
from jaxproc.graphgru._estimators.schemas import SCHEMAS
from jaxproc.graphgru._model.edges import EdgeKind
from jaxproc.graphgru._model.network import Design, edge_weights, forecast
from jaxproc.graphgru._model.windows import Windows
from jaxproc.graphgru._solvers.shrinkage import validate
from jaxproc.graphgru._solvers.training import microbatches, train_from

_RESULTS = "series_ covariates_ coords_ edges_ n_steps_ interrupted_"

# A smaller relative fall in the validation loss is kept, but does not put off the stop.
_LEAST_GAIN = 3e-4


class Edges(NamedTuple):
    """Directed edges between stations, by target and then strongest first.

    Attributes:
        source, target: (edges,) station names.
        weight: (edges,) entries of W.
    """

    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray


class Outlook(NamedTuple):
    """A forecast and the window that it read. Times are as local clocks show them.

    Attributes:
        past_times: (window,).
        readings: (window, nodes, variables).
        times: (horizon,).
        point: (horizon, nodes, variables): the mean or the median, as `loss` says.
        quantiles: For each level, an array shaped like `point`.
    """

    past_times: np.ndarray
    readings: np.ndarray
    times: np.ndarray
    point: np.ndarray
    quantiles: dict[float, np.ndarray]


@dataclass(eq=False, repr=False)
class Forecaster(Saveable):
    """Forecasts many linked series at once with a GraphGRU.

    A series is an array, (time, nodes) or (time, nodes, variables); a wide frame, with a column for each station; or
    a long one, with a row for each time and station. NaN is a missing reading, and so is a missing date. A forecast
    comes back in the form that its history came in.

    Args:
        window: The steps that a forecast reads.
        horizon: The steps that it covers.
        edges: Where W comes from: "learned", "attention", "low_rank", "nearest", "given", "none", or an `EdgeKind`.
            "learned" is restricted to the edges of `fit`'s `graph`, if there is one, and "given" takes its weights
            too. "auto" is "learned" for up to 2,048 stations. Above that it is "given" if there is a graph, "nearest"
            if there are `coords`, and otherwise "low_rank".
        loss: "squared" forecasts the mean, and "absolute" the median.
        quantiles: The levels to learn beside it.
        hidden_size: The length of each station's state.
        num_layers: Of the GraphGRU.
        edge_size: The rank of low-rank edges, the length of attention's keys, or the number of nearest neighbours.
        learning_rate: Adam's.
        batch_size: Windows to a step. By default 4 to 32, fewer for more stations.
        max_steps: The most training steps.
        patience: Stop after this many checks, 100 steps apart, without a gain. None never stops early.
        validation_fraction: The last fraction of the series, which is not trained on, and which chooses the weights.
        warm_start: Let `fit` go on from the fitted weights. Dated readings are added to those already fitted.
        random_state: A seed.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split each training batch along its "data" axis. If it spans processes, each gives `fit` the same series.

    Attributes:
        stations_, variables_: Their names, or their numbers.
        series_, covariates_: The fitted readings as a `Series`, and the covariates as another, or None.
        coords_: (nodes, 2) latitudes and longitudes, or None.
        edges_: The kind of edges in use, with "auto" settled.
        n_steps_: The training steps taken.
        best_step_: The one whose weights are kept.
        history_: The "step", "training_loss" and "validation_loss" of each check.
        trust_: (horizon, variables) shrinkage factors of the network's correction: 0 leaves the seasonal base alone,
            and 1 adds all of it.
        interrupted_: Whether Ctrl-C ended the fit.

    Examples:
        >>> import numpy as np
        >>> from jaxproc import graphgru
        >>> readings = np.sin(np.arange(120.0)).reshape(40, 3)
        >>> model = graphgru.Forecaster(window=3, horizon=2, hidden_size=2, max_steps=2, random_state=0).fit(readings)
        >>> model.edges_, model.predict().shape
        ('learned', (2, 3))
    """

    window: int = 30
    horizon: int = 20
    edges: str | EdgeKind = "auto"
    loss: Literal["squared", "absolute"] = "squared"
    quantiles: Sequence[float] = (0.1, 0.5, 0.9)
    hidden_size: int = 32
    num_layers: int = 1
    edge_size: int = 16
    learning_rate: float = 0.005
    batch_size: int | None = None
    max_steps: int = 2000
    patience: int | None = 4
    validation_fraction: float = 0.125
    warm_start: bool = False
    random_state: Seed = None
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    _saved = stored(_RESULTS, config="_config", preprocessor="_preprocessor", checkpoint="_checkpoint")
    _unsaved = ("mesh",)
    _schemas = SCHEMAS

    def fit(
        self,
        series: SeriesLike,
        coords: ArrayLike | Frame | None = None,
        graph: MatrixLike | Frame | None = None,
        *,
        covariates: SeriesLike | None = None,
        time: Label = None,
        station: Label = None,
    ) -> Self:
        """Fit to a series. Ctrl-C ends the fit early, and keeps the best weights so far.

        Args:
            series: The readings.
            coords: (nodes, 2) latitudes and longitudes, or a frame of station, lat and lon.
            graph: W[target, source], dense or sparse; or (source, target, weight), as arrays or as a frame.
            covariates: Values known in advance, dated if the series is: a column for each, which all stations share;
                or a long frame or a (time, nodes, covariates) array. They may run on past the series.
            time: The time column, if it is not the one with dates, or the pandas index.
            station: A long table's station column, if it is not the one with text.

        Returns:
            The forecaster itself.
        """
        shards, earlier = Shards.of(self.mesh), getattr(self, "_checkpoint", None) if self.warm_start else None
        with shards.processes.together(self):
            self._check_settings()
            if earlier:
                self._check_resumable(graph)
                dataset, config = self._dataset().extended(series, covariates, self.horizon), self._config
            else:
                readings = as_series(series, time, station)
                dataset = Dataset(readings, None if covariates is None else as_covariates(covariates, readings))
                edges, coords, adjacency = choose_edges(self.edges, self.edge_size, readings, coords, graph)
                levels = tuple(sorted(map(float, self.quantiles)))
                design = Design(self.hidden_size, self.num_layers, edges, self.edge_size, self.loss, levels)
                config = Config(self.window, self.horizon, design, coords, adjacency, self._settings())
            require_identical(shards.processes, dataset, config.coords, config.adjacency, earlier and earlier.weights)
            n_training, training, validation = dataset.split(config.window, config.horizon, self.validation_fraction)
            preprocessor, arrays = fit_preprocessor(dataset, n_training, self._preprocessor if earlier else None)
        make_room_for_code()

        data = config.windows(arrays, training, shards)
        offsets: Any = offset_range(data, training)
        data = replace(data, offsets=shards.join([offsets]))
        checkpoint = earlier or first_checkpoint(config, data, arrays, n_training, seed_of(self.random_state))
        start = Step(self.n_steps_ if earlier else 0, checkpoint)
        del arrays
        self._train(shards.processes.from_leader(start), config.design, data, validation)
        self._config: Config = config
        self._preprocessor: Preprocessor = preprocessor._replace(offsets=offsets)
        self.series_, self.covariates_ = dataset.series, dataset.covariates
        self.edges_, self.coords_ = config.design.edges, config.coords
        if self.interrupted_:
            warnings.warn(f"the fit was interrupted; it keeps the weights of step {self.best_step_}", stacklevel=2)
        return self

    @property
    def stations_(self) -> np.ndarray:
        series = self._dataset().series
        return np.arange(series.values.shape[1]) if series.stations is None else np.array(series.stations, object)

    @property
    def variables_(self) -> np.ndarray:
        series = self._dataset().series
        return np.arange(series.values.shape[2]) if series.variables is None else np.array(series.variables, object)

    @property
    def best_step_(self) -> int:
        check_is_fitted(self)
        return self._checkpoint.step

    @property
    def history_(self) -> dict[str, np.ndarray]:
        check_is_fitted(self)
        names = enumerate(("step", "training_loss", "validation_loss"))
        return {name: np.array([check[place] for check in self._checkpoint.checks]) for place, name in names}

    @property
    def trust_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._checkpoint.shrinkage[:, 0, :, 0].astype(float)

    def predict(self, history: Data = None, covariates: Data = None) -> Any:
        """Forecast the mean, or with `loss="absolute"` the median.

        Args:
            history: The readings up to the forecast's start, at least `window` steps. By default, the fitted series.
            covariates: They must reach to the end of the horizon. Dated ones add to those that the fit was given.

        Returns:
            The next `horizon` steps, in the history's form and units.
        """
        series, outputs = self._outputs(history, covariates)
        return series.continued(outputs[..., 0])

    def predict_quantiles(self, history: Data = None, covariates: Data = None) -> dict[float, Any]:
        """Forecast each level in `quantiles`. They never cross.

        Args:
            history: The readings up to the forecast's start, at least `window` steps. By default, the fitted series.
            covariates: They must reach to the end of the horizon. Dated ones add to those that the fit was given.

        Returns:
            For each level, the next `horizon` steps in the history's form.
        """
        series, outputs = self._outputs(history, covariates)
        levels = enumerate(self._config.design.quantiles, 1)
        return {level: series.continued(outputs[..., place]) for place, level in levels}

    def predict_interval(self, history: Data = None, covariates: Data = None, level: float = 0.8) -> tuple[Any, Any]:
        """Forecast a central band.

        Args:
            history: The readings up to the forecast's start, at least `window` steps. By default, the fitted series.
            covariates: They must reach to the end of the horizon. Dated ones add to those that the fit was given.
            level: The band's probability. Its two tails must be among `quantiles`.

        Returns:
            The lower and the upper limits, each in the history's form.
        """
        require_level(level)
        learned = {round(tail, 9): values for tail, values in self.predict_quantiles(history, covariates).items()}
        tails = round((1 - level) / 2, 9), round((1 + level) / 2, 9)
        if not set(tails) <= set(learned):
            raise ValueError(f"a band of {level} needs a fit with quantiles={tails}; this one has {tuple(learned)}")
        return learned[tails[0]], learned[tails[1]]

    def outlook(self, history: Data = None, covariates: Data = None) -> Outlook:
        """The point forecast and the quantiles at once.

        Args:
            history: The readings up to the forecast's start, at least `window` steps. By default, the fitted series.
            covariates: They must reach to the end of the horizon. Dated ones add to those that the fit was given.

        Returns:
            Plain arrays whatever the history's form, with their times and the window that was read.
        """
        (series, outputs), window = self._outputs(history, covariates), self._config.window
        past, future = np.split(series.timeline.clock(series.end + np.arange(-window, len(outputs))), [window])
        point, *quantiles = np.moveaxis(outputs, -1, 0)
        by_level = dict(zip(self._config.design.quantiles, quantiles, strict=True))
        return Outlook(past, series.values[-window:], future, point, by_level)

    def backtest(self, series: Data = None, covariates: Data = None) -> Backtest:
        """Score every forecast whose targets come after the fitted rows (rolling origins), beside three baselines.

        Args:
            series: The later rows, with or without the fitted ones. If it has no dates and does not overlap the fitted
                rows, its first `window` rows serve only as history. With no later rows, the validation rows are scored.
            covariates: Those that go with it.

        Returns:
            The errors by lead, in the series' units.
        """
        fitted, config, n_training = self._dataset(), self._config, self._preprocessor.n_training
        dataset, later = fitted.and_later(series, covariates, config.window, config.horizon)
        whole, n_fitted = dataset.series, len(fitted.series.values)
        origins = dataset.origins(n_training, n_fitted, config.horizon) if later is None else later
        data = config.windows(self._preprocessor.arrays(dataset, whole.first, whole.end), origins)
        batches = microbatches(origins, self._batch_size(data), data)
        forecasts = ((batch[used], self._forecast(data, batch)[used]) for batch, used in batches)
        by_variable = np.moveaxis(whole.values, 2, 0)
        tasks = [Task(values.copy(), n_training, n_fitted, config.window, config.horizon) for values in by_variable]
        return score(whole, tasks, config.design.quantiles, forecasts)

    def edge_weights(self, history: Data = None, covariates: Data = None) -> np.ndarray:
        """The first layer's graph, as a dense matrix.

        Args:
            history, covariates: As in `predict`. A graph that changes, as attention's does, is taken at their end.

        Returns:
            (nodes, nodes): W[target, source], in the order of `stations_`.
        """
        n_nodes, config = len(self.stations_), self._config
        require_memory(16 * n_nodes**2, f"A matrix for {n_nodes:,} stations", "For a graph, use strongest_edges.")
        if config.adjacency is not None and config.fixed_graph is not None:
            return config.adjacency.toarray().astype(float)
        data = self._last_window(history, covariates)[1]
        return np.asarray(edge_weights(self._checkpoint.weights, config.design, data), float)

    def strongest_edges(self, top: int = 3, history: Data = None, covariates: Data = None) -> Edges:
        """The edges into each station that have the greatest absolute weight.

        Args:
            top: How many for each station, at most.
            history, covariates: As in `edge_weights`.

        Returns:
            Their sources and targets by name, and their weights.
        """
        require_count(top, "top")
        names, config = self.stations_, self._config
        weights = csr_array(self.edge_weights(history, covariates) if config.fixed_graph is None else config.adjacency)
        rows = pairwise(weights.indptr)
        found = [first + np.argsort(-np.abs(weights.data[first:end]), kind="stable")[:top] for first, end in rows]
        places, targets = np.concatenate(found), np.repeat(names, list(map(len, found)))
        return Edges(names[weights.indices[places]], targets, weights.data[places].astype(float))

    def _train(self, start: Step[Checkpoint], design: Design, data: Windows, validation: np.ndarray) -> None:
        """Keep the best checkpoint, also after Ctrl-C."""
        shards, batch_size = data.shards, self._batch_size(data)
        state = shards.replicate(train_from(start.state.weights, design, np.float32(self.learning_rate), start.number))
        loop = FitLoop(start, self.patience, _LEAST_GAIN, keeps_small_gains=True)
        try:
            to_beat = validate(state, data, validation, batch_size)[0] if start.number else np.inf
            loop.last = start._replace(validation_loss=to_beat)
            steps = training_steps(loop, state, data, validation, batch_size, self.max_steps)
            loop.run(steps, "Forecaster fit", self.progress and shards.processes.leads, self.max_steps)
            self.interrupted_ = False
        except KeyboardInterrupt:
            if not loop.last.number:
                raise
            self.interrupted_ = True
        self.n_steps_, best = loop.last.number, loop.best.state
        self._checkpoint = best._replace(weights=shards.one_copy(best.weights), checks=loop.last.state.checks)

    def _converted_for_file(self) -> Fields:
        if kinds := [type(edges).__name__ for edges in (self.edges_, self.edges) if not isinstance(edges, str)]:
            raise TypeError(f"a model file holds no code, so it cannot hold the edge kind {kinds[0]}; pickle the model")
        return {}

    def _dataset(self) -> Dataset:
        check_is_fitted(self)
        return Dataset(self.series_, self.covariates_)

    def _settings(self) -> dict[str, object]:
        """Those that shape the network."""
        names = "window", "horizon", "hidden_size", "num_layers", "edge_size", "loss", "quantiles"
        return {name: np.asarray(getattr(self, name)).tolist() for name in names} | {"edges": self.edges}

    def _check_settings(self) -> None:
        for name in "window", "horizon", "hidden_size", "num_layers", "edge_size", "max_steps":
            require_count(getattr(self, name), name)
        for name in "batch_size", "patience":
            require_count(1 if getattr(self, name) is None else getattr(self, name), name)
        require(self.loss in ("squared", "absolute"), self.loss, "loss", "is neither 'squared' nor 'absolute'")
        require(0 < self.learning_rate < np.inf, self.learning_rate, "learning_rate", "must be positive")
        require(0 < self.validation_fraction < 1, self.validation_fraction, "validation_fraction", "must be in (0, 1)")
        levels = np.asarray(self.quantiles, float)
        if levels.ndim != 1 or not ((levels > 0) & (levels < 1)).all() or len(set(levels)) < len(levels):
            raise ValueError(f"quantiles must be a list of different levels between 0 and 1, not {self.quantiles!r}")

    def _check_resumable(self, graph: MatrixLike | Frame | None) -> None:
        require_resumable(self._settings(), self._config.settings)
        if graph is not None:
            adjacency, fitted = as_adjacency(graph, self.series_), self._config.adjacency
            if fitted is None or (adjacency != fitted).nnz:
                raise ValueError("the graph has changed since the last fit, so a warm start cannot go on from it")

    def _batch_size(self, data: Windows) -> int:
        return self.batch_size or int(np.clip(2 ** np.round(np.log2(3000 / data.values.shape[1])), 4, 32))

    def _last_window(self, history: Data, covariates: Data) -> tuple[Dataset, Windows]:
        dataset, config = self._dataset().conformed(history, covariates, self._config.horizon), self._config
        if len(dataset.series.values) < config.window:
            raise ValueError(f"the history has {len(dataset.series.values)} steps, but the window is {config.window}")
        first, end = dataset.series.end - config.window, dataset.series.end + config.horizon
        return dataset, config.windows(self._preprocessor.arrays(dataset, first, end), np.array([config.window]))

    def _forecast(self, data: Windows, origins: ArrayLike) -> np.ndarray:
        weights, shrinkage, *_ = self._checkpoint
        outputs = np.asarray(forecast(weights, self._config.design, data, origins, shrinkage))
        if not np.isfinite(outputs).all():
            raise FloatingPointError("the forecast is not finite: the history has values far beyond the fitted ones")
        return self._preprocessor.unscaled(outputs)

    def _outputs(self, history: Data, covariates: Data) -> tuple[Series, np.ndarray]:
        dataset, data = self._last_window(history, covariates)
        dataset.require_covariates(dataset.series.end, dataset.series.end + data.horizon)
        return dataset.series, self._forecast(data, data.origins[:1])[0]
