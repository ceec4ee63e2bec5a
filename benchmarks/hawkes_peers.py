"""Other Hawkes libraries, each used in its fastest way. Their input is prepared outside the timed call."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from hawkes import multivariate, univariate

from benchmarks.measure import installed
from benchmarks.older_python import has_older_python, older_peer
from jaxproc.reference.hawkes import Events

type Rivals = dict[str, Callable[[], Any]]


def likelihood(params: Any, events: Events) -> Rivals:
    if not installed("hawkes"):
        return {}
    if events.n_types == 1:
        single = univariate.Parameters(params.baseline[0], params.adjacency[0, 0], params.decay)
        return {"hawkes-rs": lambda: -univariate.negative_log_likelihood(single, events.times, events.end)}
    theirs, times = multivariate.Parameters(*params), _by_type(events)
    return {"hawkes-rs": lambda: -multivariate.negative_log_likelihood(theirs, times, events.end)}


def fit(decay: float | None, events: Events) -> Rivals:
    """Each returns the ℓ that it reached."""
    if decay is None:
        return {"hawkes-rs": _hawkes_rs_fit(events)} if installed("hawkes") else {}
    names = ("tick", "intensify") if has_older_python() else ()
    return {name: older_peer(f"{name}_fit", decay, _by_type(events), float(events.end)) for name in names}


def histogram_fit(edges: np.ndarray, events: Events) -> Rivals:
    """It returns the ℓ that it reached."""
    if not has_older_python():
        return {}
    return {"tick": older_peer("tick_histogram_fit", edges, _by_type(events), float(events.end))}


def simulation(params: Any, end: float) -> Rivals:
    """Each returns the number of events that it drew."""
    rivals: Rivals = {}
    if installed("hawkes"):
        theirs = multivariate.Parameters(*params)
        rivals["hawkes-rs"] = lambda: sum(map(len, multivariate.simulate(theirs, end, 1)))
    if has_older_python():
        rivals["intensify"] = older_peer("intensify_simulation", *params, end)
    return rivals


def _hawkes_rs_fit(events: Events) -> Callable[[], float]:
    module, times = (univariate, events.times) if events.n_types == 1 else (multivariate, _by_type(events))
    return lambda: -module.fit(times, events.end).negative_log_likelihood


def _by_type(events: Events) -> list[np.ndarray]:
    return [events.times[events.types == kind] for kind in range(events.n_types)]
