"""The simple forecasts that a network has to beat, for one variable. Host side, in float64.

Each learns from the training rows alone, and gives (origins, horizon, nodes) for the windows that end before
`origins`. The linear model is tuned on the validation rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils.extmath import randomized_svd

from jaxproc.graphgru._data.preprocessing import Scaling, column_quantiles
from jaxproc.graphgru._data.seasons import Cycle, seasonal_means

type Forecast = Callable[[np.ndarray], np.ndarray]
type _Ridge = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From origins, and a penalty for each lead, to anomalies."""

# In units of the mean eigenvalue of the inputs' Gram matrix.
_PENALTIES = 10.0 ** np.arange(-3, 3.1, 0.5)
_MOST_COMPONENTS, _LAGS_OF_ALL_STATIONS, _MOST_TUNING_NUMBERS = 256, 2, 1 << 23


class Task(NamedTuple):
    values: np.ndarray
    """(time, nodes). Training rows come first, and then validation rows."""
    n_training: int
    n_fitted: int
    window: int
    horizon: int

    def inputs(self, values: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return values[origins[:, None] + np.arange(-self.window, 0)]

    def targets(self, values: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return values[origins[:, None] + np.arange(self.horizon)]


def fit_all(task: Task, cycles: list[Cycle], clock: np.ndarray, levels: np.ndarray) -> dict[str, Forecast]:
    """Like the network's, each forecast has a last axis of outputs: the point, and then any quantiles."""
    cycle = best_cycle(task, cycles, clock)
    climate, bands = climatology(task, cycle, clock), climatology_quantiles(task, cycle, clock, levels)
    means, regression = climate[..., None], linear(task, climate)
    return {
        "linear": lambda origins: regression(origins)[..., None],
        "climatology": lambda origins: np.concatenate([task.targets(means, origins), bands(origins)], -1),
        "persistence": lambda origins: persistence(task, climate, origins)[..., None],
    }


def climatology(task: Task, cycle: Cycle | None, clock: np.ndarray) -> np.ndarray:
    """(time, nodes): the training mean near each row's point in the cycle, or without a cycle, the plain mean."""
    training = task.values[: task.n_training]
    mean = Scaling.of(training).mean
    if cycle is None:
        return np.broadcast_to(mean, task.values.shape)
    kinds, _, slots = cycle.locate(clock)
    return mean + seasonal_means(cycle, clock[: task.n_training], training - mean)[0][kinds, slots]


def best_cycle(task: Task, cycles: list[Cycle], clock: np.ndarray) -> Cycle | None:
    """The first, unless the week does clearly better on the validation rows."""

    def error(cycle: Cycle) -> float:
        squares = (task.values - climatology(task, cycle, clock))[task.n_training : task.n_fitted] ** 2
        return float(np.nansum(squares)) * (1.1 if cycle.period == "week" else 1)

    return min([*cycles[:1], *(cycle for cycle in cycles[1:] if cycle.period == "week")], key=error, default=None)


def climatology_quantiles(task: Task, cycle: Cycle | None, clock: np.ndarray, levels: np.ndarray) -> Forecast:
    """Those of the readings that `climatology` averages, along a last axis."""
    training = task.values[: task.n_training]
    overall = column_quantiles(training, levels)
    overall = np.where(np.isnan(overall), column_quantiles(training.ravel(), levels), overall)
    slots = np.zeros(len(task.values), int) if cycle is None else cycle.locate(clock)[2]
    n_slots, reach = (1, 0) if cycle is None else (cycle.n_slots, cycle.half_width)
    table = np.empty((n_slots, *overall.shape))
    for slot in np.unique(slots[task.n_training :]):
        near = column_quantiles(training[(slots[: task.n_training] - slot + reach) % n_slots <= 2 * reach], levels)
        table[slot] = np.where(np.isnan(near), overall, near)
    return lambda origins: table[task.targets(slots, origins)]


def persistence(task: Task, climate: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The window's last reading, or the climatology if it has none."""
    window = task.inputs(task.values, origins)[:, ::-1]
    last = np.take_along_axis(window, np.isfinite(window).argmax(1)[:, None], 1)
    return np.where(np.isnan(last), task.targets(climate, origins), last)


def linear(task: Task, climate: np.ndarray) -> Forecast:
    """Ridge regression of the anomalies: on a station's own window, or on all stations' last rows.

    Each lead takes the kind and the penalty that do best on the validation rows.
    """
    anomalies = task.values - climate
    filled, training = np.nan_to_num(anomalies), np.arange(task.window, task.n_training - task.horizon + 1)
    tuning = np.arange(task.n_training, task.n_fitted - task.horizon + 1)
    tuning = tuning[:: -(-len(tuning) * task.horizon * filled.shape[1] // _MOST_TUNING_NUMBERS)]
    truth, chosen, errors = task.targets(anomalies, tuning), [], []
    for regression in _autoregression, _principal_components:
        forecast = regression(task, anomalies, filled, training)
        tried = [np.nansum((forecast(tuning, np.full(task.horizon, p)) - truth) ** 2, (0, 2)) for p in _PENALTIES]
        chosen.append((forecast, _PENALTIES[np.argmin(tried, 0)]))
        errors.append(np.min(tried, 0))
    univariate_wins = (errors[0] <= errors[1])[:, None]

    def best(origins: np.ndarray) -> np.ndarray:
        univariate, multivariate = (forecast(origins, penalties) for forecast, penalties in chosen)
        return task.targets(climate, origins) + np.where(univariate_wins, univariate, multivariate)

    return best


def _autoregression(task: Task, anomalies: np.ndarray, filled: np.ndarray, training: np.ndarray) -> _Ridge:
    def products(node: int) -> np.ndarray:
        rows = sliding_window_view(filled[: task.n_training, node], task.window + task.horizon).copy()
        return rows[:, : task.window].T @ rows

    grams, moments = np.split(np.stack([products(node) for node in range(filled.shape[1])]), [task.window], 2)
    eigenvalues, directions = np.linalg.eigh(grams)
    eigenvalues, moments = eigenvalues[..., None], directions.mT @ moments
    unit = np.maximum(eigenvalues.mean(1, keepdims=True), 1e-300)

    def forecast(origins: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        windows = np.ascontiguousarray(task.inputs(filled, origins).transpose(2, 0, 1))
        return (windows @ directions @ (moments / (eigenvalues + unit * penalties))).transpose(1, 2, 0)

    return forecast


def _principal_components(task: Task, anomalies: np.ndarray, filled: np.ndarray, training: np.ndarray) -> _Ridge:
    """On all stations' last rows, through the leading principal components, so that the cost is linear."""

    def latest(origins: np.ndarray) -> np.ndarray:
        return np.concatenate([filled[origins - 1 - lag] for lag in range(min(_LAGS_OF_ALL_STATIONS, task.window))], 1)

    inputs = latest(training)
    left, singular_values, directions = randomized_svd(inputs, min(_MOST_COMPONENTS, *inputs.shape), random_state=0)
    seen = np.maximum(np.isfinite(anomalies[training]).mean(0), 0.25)  # a missing target counted as 0
    moments = np.stack([(left * singular_values).T @ filled[training + lead] for lead in range(task.horizon)]) / seen
    unit = max(np.mean(singular_values**2), 1e-300)

    def forecast(origins: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        scores = latest(origins) @ directions.T / (singular_values**2 + unit * penalties[:, None, None])
        return (scores @ moments).swapaxes(0, 1)

    return forecast
