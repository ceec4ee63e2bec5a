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
    times, n_types = _by_type(events), events.n_types
    if decay is None and installed("hawkes"):
        from hawkes import multivariate

        return {"hawkes-rs": lambda: -multivariate.fit(times, events.end).negative_log_likelihood}
    if decay is None or not installed("tick"):
        return {}
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        from tick.hawkes import ModelHawkesExpKernLogLik

    def tick() -> float:
        model = ModelHawkesExpKernLogLik(decay, n_threads=2).fit(times, end_times=float(events.end))
        start = np.r_[[len(own) / events.end / 2 for own in times], np.full(n_types**2, 0.5 / n_types)]
        bounds = [(1e-10, None)] * len(start)
        best = minimize(model.loss_and_grad, start, jac=True, bounds=bounds, method="L-BFGS-B")
        return -best.fun * len(events.times) - n_types * events.end

    return {"tick": tick}


def simulation(params: Any, end: float) -> Rivals:
    """Each returns the number of events that it drew."""
    rivals: Rivals = {}
    if installed("hawkes"):
        from hawkes import multivariate

        theirs = multivariate.Parameters(*params)
        rivals["hawkes-rs"] = lambda: sum(map(len, multivariate.simulate(theirs, end, 1)))
    if installed("intensify"):
        from intensify import ExponentialKernel, MultivariateHawkes
        from intensify.core.simulation import branching_simulation_multivariate

        kernels = [[ExponentialKernel(entry, params.decay) for entry in row] for row in params.adjacency]
        process = MultivariateHawkes(len(kernels), params.baseline, kernels)
        rivals["intensify"] = lambda: sum(map(len, branching_simulation_multivariate(process, end, 1)))
    return rivals


def _by_type(events: Events) -> list[np.ndarray]:
    return [events.times[events.types == kind] for kind in range(events.n_types)]
