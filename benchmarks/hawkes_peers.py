"""Other Hawkes libraries, each used in its fastest way. Their input is prepared outside the timed call."""

import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
lazy from hawkes import multivariate, univariate

from benchmarks.measure import installed
from jaxproc.reference.hawkes import Events

type Rivals = dict[str, Callable[[], Any]]

_OLDER_PYTHON = "PEER_PYTHON"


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
    names = ("tick", "intensify") if _OLDER_PYTHON in os.environ else ()
    return {name: _older_peer(f"{name}_fit", decay, _by_type(events), float(events.end)) for name in names}


def simulation(params: Any, end: float) -> Rivals:
    """Each returns the number of events that it drew."""
    rivals: Rivals = {}
    if installed("hawkes"):
        theirs = multivariate.Parameters(*params)
        rivals["hawkes-rs"] = lambda: sum(map(len, multivariate.simulate(theirs, end, 1)))
    if _OLDER_PYTHON in os.environ:
        rivals["intensify"] = _older_peer("intensify_simulation", *params, end)
    return rivals


def _hawkes_rs_fit(events: Events) -> Callable[[], float]:
    module, times = (univariate, events.times) if events.n_types == 1 else (multivariate, _by_type(events))
    return lambda: -module.fit(times, events.end).negative_log_likelihood


def _older_peer(job: str, *arguments: object) -> Callable[[], float]:
    """A job of `hawkes_older_peers.py`. Only its name and its result cross the pipe while it is timed."""
    _ask(job, arguments)
    return lambda: _ask(job, ())


def _ask(job: str, arguments: tuple[object, ...]) -> float:
    process = _older_python()
    pickle.dump((job, arguments), process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


@cache
def _older_python() -> Any:
    program = Path(__file__).with_name("hawkes_older_peers.py")
    return Popen([os.environ[_OLDER_PYTHON], "-Wignore", program], stdin=PIPE, stdout=PIPE)


def _by_type(events: Events) -> list[np.ndarray]:
    return [events.times[events.types == kind] for kind in range(events.n_types)]
