"""Hawkes workloads: decay 1.5, μ uniform in 0.1 to 0.5, and rows of A that sum to 0.7."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np

from benchmarks import hawkes_peers as peers
from benchmarks.measure import Case, Job, require_close
from jaxproc import hawkes
from jaxproc.reference import hawkes as reference

_LARGEST_DENSE = 5000


@dataclass
class Workload:
    params: Any
    rows: dict[str, Any]

    @property
    def end(self) -> float:
        return self.rows["end"]

    @cached_property
    def events(self) -> hawkes.Events:
        return hawkes.as_events(**self.rows)

    @cached_property
    def exact(self) -> reference.Events:
        return reference.as_events(**self.rows)


@lru_cache(3)
def workload(size: int, n_types: int = 10, width: int = 0) -> Workload:
    """The first `size` simulated events. With 100 types, about 5% of A is not zero."""
    rng = np.random.default_rng(0)
    adjacency = rng.random((n_types, n_types))
    if n_types >= 100:
        adjacency *= (rng.random(adjacency.shape) < 0.04) | np.eye(n_types, dtype=bool)
    params = reference.Params(rng.uniform(0.1, 0.5, n_types), 0.7 * adjacency / adjacency.sum(1, keepdims=True), 1.5)
    rate = np.linalg.solve(np.eye(n_types) - params.adjacency, params.baseline).sum()
    times, types = reference.simulate(rng, params, (1.1 * size + 1000) / rate)
    marks = rng.dirichlet(np.full(width, 0.1), size) * np.sqrt(width) if width else None
    rows = {"times": times[:size], "types": types[:size], "marks": marks}
    return Workload(hawkes.Params(*params), rows | {"start": 0.0, "end": times[size], "n_types": n_types})


def _pairs(name: str, size: int) -> Job:
    work = workload(size, width=64)
    numpy = partial(getattr(reference, name), work.params, work.exact)
    return Job(getattr(hawkes, name), (work.params, work.events), {"NumPy": numpy})


def _likelihood(n_types: int, width: int, size: int) -> Job:
    work = workload(size, n_types, width)
    rivals = {"NumPy": partial(reference.log_likelihood_by_recursion, work.params, work.exact)}
    others = {} if width else peers.likelihood(work.params, work.exact)
    return Job(
        hawkes.log_likelihood, (work.params, work.events), rivals | others, partial(require_close, tolerance=1e-5)
    )


def _gradient(width: int, size: int) -> Job:
    work = workload(size, width=width)

    def check(answer: Any) -> None:
        """Along the direction that scales every parameter alike, against a finite difference."""
        scaled = [reference.Params(*(part * factor for part in work.params)) for factor in (1 - 1e-5, 1 + 1e-5)]
        low, high = (reference.log_likelihood_by_recursion(params, work.exact) for params in scaled)
        slope = sum(np.vdot(np.float64(part), value) for part, value in zip(answer[1], work.params, strict=True))
        require_close(answer[0], (low + high) / 2, 1e-5)
        np.testing.assert_allclose(slope, (high - low) / 2e-5, atol=1e-5 * size)

    return Job(jax.value_and_grad(hawkes.log_likelihood), (work.params, work.events), check=check)


def _em(width: int, size: int) -> Job:
    work = workload(size, width=width)
    rivals: dict[str, Callable[[], Any]] = {"NumPy": partial(reference.em_step_by_recursion, work.params, work.exact)}
    if size <= _LARGEST_DENSE:
        rivals["NumPy n×n"] = partial(reference.em_step, work.params, work.exact)
    return Job(lambda *both: hawkes.em_step(*both)[0], (work.params, work.events), rivals)


def _fit(decay: float | None, size: int) -> Job:
    """From NumPy arrays to a fitted estimator."""
    work = workload(size)

    def through() -> Any:
        return hawkes.HawkesProcess(decay, progress=False).fit(hawkes.as_events(**work.rows))

    def check(model: Any) -> None:
        assert model.converged_
        reached = reference.log_likelihood_by_recursion(model.params_, work.exact)
        np.testing.assert_allclose(model.log_likelihood_, reached, rtol=0, atol=0.05)

    def no_worse(model: Any, theirs: float) -> None:
        assert model.log_likelihood_ > theirs - 0.05, f"ℓ is {model.log_likelihood_}, against {theirs}"

    rivals = peers.fit(decay, work.exact)
    return Job(partial(hawkes.fit, decay=decay), (work.events,), rivals, no_worse, check, through)


def _links(size: int) -> Job:
    work = workload(size, width=64)
    (baseline, adjacency, decay), exact = work.params, work.exact

    def check(links: Any) -> None:
        child, parent, probability = jax.device_get(links)
        rates = baseline[exact.types] + (adjacency[exact.types] * reference.excitation_by_recursion(decay, exact)).sum(
            1
        )
        lags, likeness = exact.times[child] - exact.times[parent], (exact.marks[child] * exact.marks[parent]).sum(1)
        pull = adjacency[exact.types[child], exact.types[parent]] * decay * np.exp(-decay * lags) * likeness
        require_close(probability, pull / rates[child])

    def numpy() -> np.ndarray:
        shares = np.tril(reference.responsibilities(work.params, exact), -1)
        return np.sort(np.partition(shares, -1000, None)[-1000:])[::-1]

    def agree(links: Any, theirs: np.ndarray) -> None:
        require_close(links.probability, theirs)

    rivals: dict[str, Any] = {"NumPy n×n": numpy} if size <= _LARGEST_DENSE else {}
    return Job(partial(hawkes.top_links, top=1000), (work.params, work.events), rivals, agree, check)


def _simulation(size: int) -> Job:
    work = workload(size)

    def agree(simulation: Any, count: int) -> None:
        assert not simulation.overflowed
        # A count's spread is about √n / (1 − 0.7).
        np.testing.assert_allclose(int(simulation.events.mask.sum()), count, atol=25 * np.sqrt(size))

    rivals = {"NumPy": lambda: len(reference.simulate(np.random.default_rng(1), work.params, work.end)[0])}
    kernel = partial(hawkes.simulate, capacity=int(size + 30 * np.sqrt(size)))
    return Job(
        kernel, (jax.random.key(1), work.params, work.end), rivals | peers.simulation(work.params, work.end), agree
    )


_TO_A_MILLION = 10_000, 100_000, 1_000_000
_TO_HALF_A_MILLION = 5_000, 50_000, 500_000
CASES = [
    Case("h_matrix, 64 marks", "events", (500, 1500, 5000), (1000,), partial(_pairs, "h_matrix")),
    Case("responsibilities, 64 marks", "events", (500, 1500, 5000), (1000,), partial(_pairs, "responsibilities")),
    Case("log_likelihood, 1 type", "events", _TO_A_MILLION, (), partial(_likelihood, 1, 0)),
    Case("log_likelihood, 10 types", "events", _TO_A_MILLION, _TO_A_MILLION[1:], partial(_likelihood, 10, 0)),
    Case("log_likelihood, 100 types", "events", (2_000, 20_000, 200_000), (), partial(_likelihood, 100, 0)),
    Case("log_likelihood, 64 marks", "events", _TO_HALF_A_MILLION, (5_000, 50_000), partial(_likelihood, 10, 64)),
    Case("log_likelihood and gradient", "events", _TO_A_MILLION, (), partial(_gradient, 0)),
    Case("log_likelihood and gradient, 64 marks", "events", _TO_HALF_A_MILLION, (), partial(_gradient, 64)),
    Case("em_step", "events", _TO_A_MILLION, (), partial(_em, 0)),
    Case("em_step, 64 marks", "events", _TO_HALF_A_MILLION, (2_000, 20_000), partial(_em, 64)),
    Case("fit, decay given", "events", _TO_A_MILLION, (10_000,), partial(_fit, 1.5)),
    Case("fit, decay learned", "events", _TO_A_MILLION, (), partial(_fit, None)),
    Case("top_links, 64 marks", "events", _TO_HALF_A_MILLION, (2_000,), _links),
    Case("simulate", "events", _TO_A_MILLION, (10_000,), _simulation),
]
