"""Other Hawkes libraries, each used in its fastest way. Their input is prepared outside the timed call."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

from benchmarks.measure import installed
from jaxproc.reference.hawkes import Events

Rivals = dict[str, Callable[[], Any]]


def likelihood(params: Any, events: Events) -> Rivals:
    if not installed("hawkes"):
        return {}
    from hawkes import multivariate, univariate

    if events.n_types == 1:
        single = univariate.Parameters(params.baseline[0], params.adjacency[0, 0], params.decay)
        return {"hawkes-rs": lambda: -univariate.negative_log_likelihood(single, events.times, events.end)}
    theirs, times = multivariate.Parameters(*params), _by_type(events)
    return {"hawkes-rs": lambda: -multivariate.negative_log_likelihood(theirs, times, events.end)}


def fit(decay: float | None, events: Events) -> Rivals:
    """Each returns the ℓ that it reached."""
    if decay is None:
        return {"hawkes-rs": _hawkes_rs_fit(events)} if installed("hawkes") else {}
    fits = {"tick": _tick_fit, "intensify": _intensify_fit}
    return {name: prepare(decay, events) for name, prepare in fits.items() if installed(name)}


def simulation(params: Any, end: float) -> Rivals:
    """Each returns the number of events that it drew."""
    rivals: Rivals = {}
    if installed("hawkes"):
        from hawkes import multivariate

        theirs = multivariate.Parameters(*params)
        rivals["hawkes-rs"] = lambda: sum(map(len, multivariate.simulate(theirs, end, 1)))
    if installed("intensify"):
        from intensify.core.simulation import branching_simulation, branching_simulation_multivariate

        process = _intensify_process(*params)
        if len(params.baseline) == 1:
            rivals["intensify"] = lambda: len(branching_simulation(process, end, 1))
        else:
            rivals["intensify"] = lambda: sum(map(len, branching_simulation_multivariate(process, end, 1)))
    return rivals


def _hawkes_rs_fit(events: Events) -> Callable[[], float]:
    from hawkes import multivariate, univariate

    module, times = (univariate, events.times) if events.n_types == 1 else (multivariate, _by_type(events))
    return lambda: -module.fit(times, events.end).negative_log_likelihood


def _tick_fit(decay: float, events: Events) -> Callable[[], float]:
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        from tick.hawkes import ModelHawkesExpKernLogLik
    times, (baseline, adjacency) = _by_type(events), _start(events)

    def fit() -> float:
        model = ModelHawkesExpKernLogLik(decay, n_threads=2).fit(times, end_times=float(events.end))
        start = np.r_[baseline, adjacency.ravel()]
        best = minimize(model.loss_and_grad, start, jac=True, bounds=[(1e-10, None)] * len(start), method="L-BFGS-B")
        return -best.fun * len(events.times) - events.n_types * events.end

    return fit


def _intensify_fit(decay: float, events: Events) -> Callable[[], float]:
    from intensify import MLEInference

    times, start = events.times if events.n_types == 1 else _by_type(events), _start(events)

    def fit() -> float:
        with warnings.catch_warnings(action="ignore"):
            result = MLEInference(tol=1e-10).fit(_intensify_process(*start, decay), times, events.end, fit_decay=False)
        return result.log_likelihood

    return fit


def _intensify_process(baseline: np.ndarray, adjacency: np.ndarray, decay: float) -> Any:
    from intensify import ExponentialKernel, MultivariateHawkes, UnivariateHawkes

    kernels = [[ExponentialKernel(max(entry, 1e-12), decay) for entry in row] for row in adjacency]  # it refuses 0
    if len(kernels) == 1:
        return UnivariateHawkes(baseline[0], kernels[0][0])
    return MultivariateHawkes(len(kernels), baseline, kernels)


def _start(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Half of the events are background, as in jaxproc's own start."""
    count = events.n_types
    return np.bincount(events.types, minlength=count) / events.end / 2, np.full((count, count), 0.5 / count)


def _by_type(events: Events) -> list[np.ndarray]:
    return [events.times[events.types == kind] for kind in range(events.n_types)]
