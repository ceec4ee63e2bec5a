"""Triggering kernels with a shape for each pair of types, and online updates. Rows of A sum to 0.6."""

from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import stats

from benchmarks import hawkes_peers as peers
from benchmarks.hawkes_cases import workload
from benchmarks.measure import Case, Job, require_close
from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from jaxproc.reference import triggering

_SUPPORT, _BINS = 10.0, 20


def _rows(truth: triggering.Params, size: int) -> dict[str, Any]:
    """The first `size` events. In all there is about one in a unit of time."""
    times, types = triggering.simulate(np.random.default_rng(0), truth, 1.1 * size + 1000)
    return {"times": times[:size], "types": types[:size], "start": 0.0, "end": times[size]}


def _rates(n_types: int) -> tuple[np.ndarray, np.ndarray]:
    adjacency = np.random.default_rng(0).uniform(0.5, 1, (n_types, n_types))
    return np.full(n_types, 0.4 / n_types), 0.6 * adjacency / adjacency.sum(1, keepdims=True)


def _free_form(n_types: int, chosen: bool, size: int) -> Job:
    """From NumPy arrays to a fitted estimator, for lags that are normal about 5."""
    (baseline, adjacency), fine = _rates(n_types), np.linspace(0, _SUPPORT, 101)
    rows = _rows(
        triggering.Histogram(baseline, np.diff(stats.norm(5).cdf(fine))[:, None, None] * adjacency, fine), size
    )
    kernel = hawkes.FreeForm() if chosen else hawkes.FreeForm(_SUPPORT, _BINS)

    def through() -> Any:
        return hawkes.HawkesProcess(kernel, progress=False).fit(hawkes.as_events(**rows))

    def check(model: Any) -> None:
        assert model.converged_
        curve = model.triggering_kernel()
        np.testing.assert_allclose(curve.lags[curve.value.sum((1, 2)).argmax()], 5, rtol=0.1)

    def no_worse(model: Any, theirs: float) -> None:
        assert model.log_likelihood_ > theirs - 0.05, f"ℓ is {model.log_likelihood_}, against {theirs}"

    edges = np.linspace(0, _SUPPORT, _BINS + 1)
    return Job(
        None, (), {} if chosen else peers.histogram_fit(edges, reference.as_events(**rows)), no_worse, check, through
    )


def _per_pair(n_types: int, size: int) -> Job:
    """From NumPy arrays to a fitted estimator, for decays from 1 to 30."""
    decays = 30 ** np.random.default_rng(1).random((n_types, n_types))
    truth = triggering.PerPair(*_rates(n_types), decays)
    rows = _rows(truth, size)

    def through() -> Any:
        return hawkes.HawkesProcess(hawkes.PerPair(), progress=False).fit(hawkes.as_events(**rows))

    def check(model: Any) -> None:
        assert model.converged_
        assert model.log_likelihood_ > hawkes.log_likelihood(hawkes.Params(*truth), hawkes.as_events(**rows))
        assert np.median(np.abs(np.log(model.decay_ / decays))) < 0.15

    return Job(None, (), check=check, through=through)


def _update(batch: int, size: int) -> Job:
    """One call that takes in a batch after `size` events, beside scoring them all again."""
    work = workload(size + batch)
    times, types = work.rows["times"], work.rows["types"]
    history = hawkes.as_events(times[:size], types[:size], start=0.0, end=times[size - 1], n_types=10)
    state, params = hawkes.update_init(work.params, times[size - 1], history), jax.device_put(work.params)
    new = np.s_[size:] if batch > 1 else size

    def agree(answer: Any, rates: Any) -> None:
        require_close(answer[1].intensity, rates[new])

    through = partial(hawkes.update, params, state, times[new], types[new])
    again: dict[str, Any] = {"the whole history again": partial(hawkes.intensities, params, work.events)}
    return Job(None, (), again, agree, None, through, [*again])


CASES = [
    *(
        Case(f"Hawkes fit, {_BINS} bins, {name}", "events", sizes, (), partial(_free_form, count, False), "peers")
        for name, count, sizes in [("1 type", 1, (10_000, 100_000)), ("5 types", 5, (100_000,))]
    ),
    Case("Hawkes fit, free form chosen", "events", (10_000, 100_000), (), partial(_free_form, 1, True)),
    Case("Hawkes fit, a decay for each pair, 3 types", "events", (10_000, 100_000), (), partial(_per_pair, 3)),
    Case("Hawkes fit, a decay for each pair, 10 types", "events", (100_000,), (), partial(_per_pair, 10)),
    Case("update, one event", "earlier events", (1000, 1_000_000), (), partial(_update, 1)),
    Case("update, 10,000 events", "earlier events", (1_000_000,), (), partial(_update, 10_000)),
]
