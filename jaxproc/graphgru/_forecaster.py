"""`Forecaster`: from a table of readings to a checked forecast."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.distribution.processes import checksums
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.inputs.checks import require, require_count, require_level, require_memory
from jaxproc._core.inputs.seeds import seed_of
from jaxproc._core.xla.code_space import make_room_for_code
from jaxproc._saving import Saveable
from jaxproc.graphgru._backtest import Backtest, score
from jaxproc.graphgru._baselines import Task
from jaxproc.graphgru._network import Design, edge_weights, forecast
from jaxproc.graphgru._plan import Plan
from jaxproc.graphgru._preparation import Preparation
from jaxproc.graphgru._record import Record
from jaxproc.graphgru._run import Run, in_pieces
from jaxproc.graphgru._seasons import choose_cycles
from jaxproc.graphgru._start import start_run, training_offsets
from jaxproc.graphgru._stations import choose_edges, fastest_form, read_coords, read_graph
from jaxproc.graphgru._timeline import show
from jaxproc.graphgru._training import piece_size, train_from
from jaxproc.graphgru._windows import Windows

_STRUCTURE = "window", "horizon", "hidden_size", "num_layers", "edges", "edge_size", "loss", "quantiles"


class Edges(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray


class Outlook(NamedTuple):
    """A forecast and the window that it read, as (steps, nodes, variables) arrays. Times are as local clocks show."""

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
    comes back in the form that its history came in. Where a method's `history` is left out, it is the fitted series.

    Args:
        window: The steps that a forecast reads.
        horizon: The steps that it covers.
        edges: Where the graph comes from. "learned" keeps to the arrows of `fit`'s `graph`, if it has one, and
            "given" to its weights too. "auto" is "learned" for up to 2,048 stations. Above that it is "given" if there
            is a graph, "nearest" if there are `coords`, and otherwise "low_rank".
        loss: "squared" forecasts the mean, and "absolute" the median.
        quantiles: The levels to learn beside it.
        hidden_size: The length of each station's state.
        num_layers: Of the GraphGRU.
        edge_size: The rank of low-rank edges, the length of attention's keys, or the number of nearest neighbours.
        learning_rate: Adam's.
        batch_size: Windows to a step. By default 4 to 32, fewer for more stations.
        max_steps: The most training steps.
        patience: Stop after this many checks, 100 steps apart, without a gain. None never stops early.
        validation_fraction: The last part of the series, which is not trained on, and which chooses the weights.
        warm_start: Let `fit` go on from the fitted weights. Dated readings are added to those already fitted.
        random_state: A seed.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split each training batch along its "data" axis. If it spans processes, each gives `fit` the same series.

    Attributes:
        stations_: Their names, or their numbers. Likewise `variables_`.
        coords_: (nodes, 2), or None.
        edges_: The kind of edges in use.
        n_steps_: The steps taken. `best_step_` is the one whose weights are kept.
        history_: The "step", "training_loss" and "validation_loss" of each check.
        trust_: (horizon, variables): how much of the network's correction to the season's usual value is used.
        interrupted_: Whether Ctrl-C ended the fit.
    """

    window: int = 30
    horizon: int = 20
    edges: Literal["auto", "learned", "attention", "low_rank", "nearest", "given", "none"] = "auto"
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
    random_state: Any = None
    progress: bool = True
    mesh: jax.sharding.Mesh | None = None

    def fit(
        self,
        series: Any,
        coords: Any = None,
        graph: Any = None,
        *,
        covariates: Any = None,
        time: Any = None,
        station: Any = None,
    ) -> Self:
        """Fit to a series. Ctrl-C ends the fit early, and keeps the best weights so far.

        Args:
            series: The readings.
            coords: (nodes, 2) latitudes and longitudes, or a frame of station, lat and lon.
            graph: W[target, source], dense or sparse; or (source, target, weight), as arrays or as a frame.
            covariates: Values known in advance, in the series' own kind of form: a column for each, which all
                stations share, or long (time, nodes, covariates). They may run on past the series.
            time: The time column, if it is not the one with dates, or the pandas index.
            station: A long table's station column, if it is not the one with text.
        """
        shards, resuming = Shards.of(self.mesh), self.warm_start and hasattr(self, "_run")
        with (processes := shards.processes).together():
            processes.require_same_settings(self)
            self._check_settings()
            if resuming:
                self._check_resumable(graph)
                record, plan = self._record.extended(series, covariates, self.horizon), self._plan
            else:
                record = Record.read(series, covariates, time, station)
                plan = self._planned(record, coords, graph)
            if processes.several:
                processes.require_same(_checksums(record, plan, self._run if resuming else None))
            n_training, training, validation = record.split(plan.window, plan.horizon, self.validation_fraction)
            preparation, arrays = Preparation.of(record, n_training, self._preparation if resuming else None)
        make_room_for_code()

        data = plan.windows(arrays, training, shards)
        preparation = replace(preparation, offsets=training_offsets(data, training))
        data = replace(data, offsets=shards.join([preparation.offsets]))
        run = copy(self._run) if resuming else start_run(plan, data, arrays, n_training, seed_of(self.random_state))
        run = processes.gather(run)[0]
        del arrays
        state = train_from(run.weights, plan.design, np.float32(self.learning_rate), run.steps)
        try:
            run.go_on(state, data, validation, self._batch_size(data), self.max_steps, self.patience, self.progress)
            self.interrupted_ = False
        except KeyboardInterrupt:
            if not run.steps:
                raise
            self.interrupted_ = True
        self._record: Record = record
        self._plan: Plan = plan
        self._preparation: Preparation = preparation
        self._run: Run = run
        self.edges_, self.coords_ = plan.edges, plan.coords
        if self.interrupted_:
            warnings.warn(f"the fit was interrupted; it keeps the weights of step {run.best_step}", stacklevel=2)
        return self

    @property
    def stations_(self) -> np.ndarray:
        series = self._fitted().series
        return np.arange(series.values.shape[1]) if series.stations is None else np.array(series.stations, object)

    @property
    def variables_(self) -> np.ndarray:
        series = self._fitted().series
        return np.arange(series.values.shape[2]) if series.variables is None else np.array(series.variables, object)

    @property
    def n_steps_(self) -> int:
        self._fitted()
        return self._run.steps

    @property
    def best_step_(self) -> int:
        self._fitted()
        return self._run.best_step

    @property
    def history_(self) -> dict[str, np.ndarray]:
        self._fitted()
        columns = self._run.checked_steps, self._run.training_losses, self._run.validation_losses
        return dict(zip(("step", "training_loss", "validation_loss"), map(np.array, columns), strict=True))

    @property
    def trust_(self) -> np.ndarray:
        self._fitted()
        return self._run.trust[:, 0, :, 0].astype(float)

    def predict(self, history: Any = None, covariates: Any = None) -> Any:
        """The next `horizon` steps. The `covariates` must reach to their end."""
        record, outputs = self._outputs(history, covariates)
        return record.series.continued(outputs[..., 0])

    def predict_quantiles(self, history: Any = None, covariates: Any = None) -> dict[float, Any]:
        """A forecast for each level in `quantiles`. They never cross."""
        record, outputs = self._outputs(history, covariates)
        levels = enumerate(self._plan.design.quantiles, 1)
        return {level: record.series.continued(outputs[..., place]) for place, level in levels}

    def predict_interval(self, history: Any = None, covariates: Any = None, level: float = 0.8) -> tuple[Any, Any]:
        """The lower and upper limits of a central band. Its two tails must be among `quantiles`."""
        require_level(level)
        learned = {round(own, 9): values for own, values in self.predict_quantiles(history, covariates).items()}
        tails = round((1 - level) / 2, 9), round((1 + level) / 2, 9)
        if not set(tails) <= set(learned):
            raise ValueError(f"a band of {level} needs a fit with quantiles={tails}; this one has {tuple(learned)}")
        return learned[tails[0]], learned[tails[1]]

    def outlook(self, history: Any = None, covariates: Any = None) -> Outlook:
        """The point forecast and the quantiles at once, as plain arrays whatever the history's form."""
        ((series, _), outputs), (window, horizon) = self._outputs(history, covariates), self._plan[:2]
        past, future = np.split(series.timeline.clock(series.end + np.arange(-window, horizon)), [window])
        point, *quantiles = np.moveaxis(outputs, -1, 0)
        levels = self._plan.design.quantiles
        return Outlook(past, series.values[-window:], future, point, dict(zip(levels, quantiles, strict=True)))

    def backtest(self, series: Any = None, covariates: Any = None) -> Backtest:
        """Score every forecast whose targets come after the fitted rows, beside three baselines.

        `series` is the later rows, with or without the fitted ones. If it has no dates and does not overlap the
        fitted rows, its first `window` rows serve only as history. With no later rows, the validation rows are scored.
        """
        fitted, plan, n_training = self._fitted(), self._plan, self._preparation.n_training
        record, later = fitted.with_later(series, covariates, plan.window, plan.horizon)
        own, n_fitted = record.series, len(fitted.series.values)
        origins = record.origins(n_training, n_fitted, plan.horizon) if later is None else later
        data = plan.windows(self._preparation.arrays(record, own.first, own.end), origins)
        pieces = in_pieces(origins, piece_size(self._batch_size(data), data))
        forecasts = ((piece[used], self._forecast(data, piece)[used]) for piece, used in pieces)

        tasks = [Task(values.copy(), n_training, n_fitted, *plan[:2]) for values in np.moveaxis(own.values, 2, 0)]
        clock, levels = own.timeline.clock(np.arange(own.first, own.end)), plan.design.quantiles
        errors = score(tasks, choose_cycles(own.timeline.microseconds, n_training), clock, np.array(levels), forecasts)
        period = show(clock[origins[0]]), show(clock[origins[-1] + plan.horizon - 1])
        return Backtest(*errors, len(origins), period, later is not None, self.variables_.tolist(), levels)

    def edge_weights(self, history: Any = None, covariates: Any = None) -> np.ndarray:
        """W[target, source], in the order of `stations_`. Attention's is the first layer's, at the history's end."""
        n_nodes, plan = len(self.stations_), self._plan
        require_memory(16 * n_nodes**2, f"A matrix for {n_nodes:,} stations", "For a graph, use strongest_edges.")
        if plan.design.edges in ("given", "none"):
            return np.zeros((n_nodes, n_nodes)) if plan.links is None else plan.links.toarray().astype(float)
        data = self._last_window(self._record.for_history(history, covariates, plan.window, plan.horizon))
        return np.asarray(edge_weights(self._run.weights, self._plan.design, data), float)

    def strongest_edges(self, top: int = 3, history: Any = None, covariates: Any = None) -> Edges:
        """The `top` sources that each station listens to most, as arrays of names and weights."""
        require_count(top, "top")
        names, found = self.stations_, []
        weights = self._plan.links if self._plan.design.edges == "given" else None
        weights = csr_array(self.edge_weights(history, covariates)) if weights is None else weights
        for first, end in zip(weights.indptr[:-1], weights.indptr[1:], strict=True):
            found.append(first + np.argsort(-np.abs(weights.data[first:end]), kind="stable")[:top])
        places, targets = np.concatenate(found), np.repeat(names, list(map(len, found)))
        return Edges(names[weights.indices[places]], targets, weights.data[places].astype(float))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def _fitted(self) -> Record:
        check_is_fitted(self)
        return self._record

    def _planned(self, record: Record, coords: Any, graph: Any) -> Plan:
        coords = None if coords is None else read_coords(coords, record.series)
        edges, links = choose_edges(self.edges, record.series, coords, graph, self.edge_size)
        kind: Any = "given" if edges == "nearest" else edges
        levels = tuple(sorted(map(float, self.quantiles)))
        design = Design(self.hidden_size, self.num_layers, kind, self.edge_size, self.loss, levels)
        given = jax.device_put(fastest_form(links)) if links is not None and kind == "given" else None
        return Plan(self.window, self.horizon, design, edges, coords, links, given, self._settings())

    def _settings(self) -> dict[str, Any]:
        return {name: np.asarray(getattr(self, name)).tolist() for name in _STRUCTURE}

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

    def _check_resumable(self, graph: Any) -> None:
        for name, value in self._settings().items():
            if value != self._plan.settings[name]:
                raise ValueError(f"{name} has changed since the last fit, so a warm start cannot go on from it")
        if graph is not None:
            links = read_graph(graph, self._record.series)
            if self._plan.links is None or (links != self._plan.links).nnz:
                raise ValueError("the graph has changed since the last fit, so a warm start cannot go on from it")

    def _batch_size(self, data: Windows) -> int:
        return self.batch_size or int(np.clip(2 ** np.round(np.log2(3000 / data.values.shape[1])), 4, 32))

    def _last_window(self, record: Record) -> Windows:
        plan, end = self._plan, record.series.end
        return plan.windows(self._preparation.arrays(record, end - plan.window, end + plan.horizon), [plan.window])

    def _forecast(self, data: Windows, origins: Any) -> np.ndarray:
        outputs = np.asarray(forecast(self._run.weights, self._plan.design, data, origins, self._run.trust))
        if not np.isfinite(outputs).all():
            raise FloatingPointError("the forecast is not finite: the history has values far beyond the fitted ones")
        return self._preparation.in_own_units(outputs)

    def _outputs(self, history: Any, covariates: Any) -> tuple[Record, np.ndarray]:
        record = self._fitted().for_history(history, covariates, *self._plan[:2])
        record.require_covariates(record.series.end, record.series.end + self._plan.horizon)
        data = self._last_window(record)
        return record, self._forecast(data, data.origins[:1])[0]


def _checksums(record: Record, plan: Plan, earlier: Run | None) -> dict[str, Any]:
    """What every process must have alike."""
    parts = {
        "the series, of which each needs the whole": [(own.values, own.first) for own in record if own is not None],
        "coords": plan.coords,
        "the graph": None if plan.links is None else (plan.links.indices, plan.links.data),
        "the fit to go on from": earlier and earlier.weights,
    }
    return {f"{name} (checksums)": checksums(arrays) for name, arrays in parts.items()}
