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
_LARGEST_PEER_SEARCH = 100_000  # past this, hawkes-rs takes minutes to learn the decay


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

    def features(self) -> np.ndarray:
        """1 beside R[i], by the reference."""
        return np.insert(reference.excitation_by_recursion(self.params.decay, self.exact), 0, 1, axis=1)

    def require_true_links(self, links: Any) -> None:
        baseline, adjacency, decay = self.params
        times, types, marks = self.exact.times, self.exact.types, self.exact.marks
        child, parent, probability = (np.asarray(part)[np.asarray(links.parent) >= 0] for part in links)
        rates = (np.c_[baseline, adjacency][types] * self.features()).sum(1)
        rate = adjacency[types[child], types[parent]] * decay * np.exp(-decay * (times[child] - times[parent]))
        require_close(probability, rate * (marks[child] * marks[parent]).sum(1) / rates[child])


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


def _likelihood(n_types: int, width: int, against_peers: bool, size: int) -> Job:
    work = workload(size, n_types, width)
    numpy = partial(reference.log_likelihood_by_recursion, work.params, work.exact)
    agree, arguments = partial(require_close, tolerance=1e-5), (work.params, work.events)
    if not against_peers:
        return Job(hawkes.log_likelihood, arguments, {"NumPy": numpy}, agree)
    rivals = peers.likelihood(work.params, work.exact)
    return Job(hawkes.log_likelihood, arguments, rivals, agree, lambda answer: agree(answer, numpy()))


def gradient(n_types: int, width: int, size: int) -> Job:
    work = workload(size, n_types, width)
    params = jax.device_put(work.params)

    def check(answer: Any) -> None:
        """μ·∂ℓ/∂μ and A·∂ℓ/∂A are what EM expects less what it has; β's slope is against a finite difference."""
        slopes, (updated, info) = answer[1], hawkes.em_step(params, work.events)
        require_close(answer[0], info.log_likelihood, 1e-5)
        require_close(params.baseline * (1 + slopes.baseline / work.end), updated.baseline)
        require_close(hawkes.compensator(updated, work.events), np.float64(size))
        np.testing.assert_allclose(
            sum(map(np.vdot, slopes[:2], params[:2])), size - hawkes.compensator(params, work.events), atol=1e-5 * size
        )
        low, high = (hawkes.log_likelihood(params._replace(decay=params.decay + h), work.events) for h in (-0.02, 0.02))
        np.testing.assert_allclose(slopes.decay, (high - low) / 0.04, atol=1e-4 * size)

    value: dict[str, Any] = {"the value alone": partial(hawkes.log_likelihood, params, work.events)}
    kernel = jax.value_and_grad(hawkes.log_likelihood)
    return Job(
        kernel, (params, work.events), value, lambda both, alone: require_close(both[0], alone), check, None, [*value]
    )


def _em(width: int, dense: bool, size: int) -> Job:
    work = workload(size, width=width)
    name, step = ("NumPy n×n", reference.em_step) if dense else ("NumPy", reference.em_step_by_recursion)
    rivals: dict[str, Callable[[], Any]] = {name: partial(step, work.params, work.exact)}
    return Job(lambda *both: hawkes.em_step(*both)[0], (work.params, work.events), rivals)


def _fit(n_types: int, decay: float | None, size: int) -> Job:
    """From NumPy arrays to a fitted estimator, at the plain maximum as the peers are."""
    work = workload(size, n_types)

    def through() -> Any:
        model = hawkes.HawkesProcess(decay, l1=0, progress=False)
        if n_types == 1:
            return model.fit(work.rows["times"], start=0.0, end=work.end)
        return model.fit(hawkes.as_events(**work.rows))

    def check(model: Any) -> None:
        assert model.converged_
        reached = reference.log_likelihood_by_recursion(model.params_, work.exact)
        np.testing.assert_allclose(model.log_likelihood_, reached, rtol=0, atol=0.05)

    def no_worse(model: Any, theirs: float) -> None:
        """A baseline on its floor of one expected event costs at most 1. The peers have no floor."""
        floored = np.count_nonzero(model.baseline_ * work.end < 1.001)
        assert model.log_likelihood_ > theirs - 0.05 - floored, f"ℓ is {model.log_likelihood_}, against {theirs}"

    rivals = peers.fit(decay, work.exact) if decay or size <= _LARGEST_PEER_SEARCH else {}
    return Job(partial(hawkes.fit, decay=decay), (work.events,), rivals, no_worse, check, through)


def _links(size: int) -> Job:
    work = workload(size, width=64)

    def numpy() -> np.ndarray:
        shares = np.tril(reference.responsibilities(work.params, work.exact), -1)
        return np.sort(np.partition(shares, -1000, None)[-1000:])[::-1]

    def agree(links: Any, theirs: np.ndarray) -> None:
        require_close(links.probability, theirs)

    rivals: dict[str, Any] = {"NumPy n×n": numpy} if size <= _LARGEST_DENSE else {}
    return Job(partial(hawkes.top_links, top=1000), (work.params, work.events), rivals, agree, work.require_true_links)


def _parents(size: int) -> Job:
    work = workload(size, width=64)
    return Job(hawkes.top_parents, (work.params, work.events), check=work.require_true_links)


def _covariance(size: int) -> Job:
    """The standard errors of μ, with the decay given."""
    work = workload(size)
    state = hawkes.fit(work.events, work.params.decay)
    weights, types = np.asarray(state.weights, float), work.exact.types

    def numpy() -> np.ndarray:
        features = work.features()
        ratios = features / (weights[types] * features).sum(1, keepdims=True)
        by_type = [ratios[types == kind][:, row > 0] for kind, row in enumerate(weights)]
        return np.sqrt([np.linalg.inv(block.T @ block)[0, 0] for block in by_type])

    def errors(*both: Any) -> jax.Array:
        return hawkes.covariance(*both).standard_errors().baseline

    return Job(errors, (state, work.events), {"NumPy": numpy}, partial(require_close, tolerance=1e-3))


def _residuals(size: int) -> Job:
    work = workload(size)

    def check(gaps: Any) -> None:
        """The reference is quadratic, so only the first thousand are compared."""
        first = reference.as_events(**work.rows | {name: work.rows[name][:1000] for name in ("times", "types")})
        require_close(gaps[:1000], reference.residuals(work.params, first))
        np.testing.assert_allclose(gaps.mean(), 1, atol=5 / np.sqrt(size))

    return Job(hawkes.residuals, (work.params, work.events), check=check)


def _intensity(size: int) -> Job:
    work = workload(size)
    grid = np.linspace(0, work.end, 20).round()
    numpy = partial(reference.intensity_at, work.params, work.exact, grid)
    return Job(hawkes.intensity_at, (work.params, work.events, grid), {"NumPy": numpy})


def _stability(size: int) -> Job:
    work = workload(size, width=64)
    numpy = partial(reference.spectral_radius, work.params, work.exact)
    return Job(hawkes.spectral_radius, (work.params, work.events), {"NumPy": numpy})


def _simulation(n_types: int, size: int) -> Job:
    work = workload(size, n_types)

    def agree(simulation: Any, count: int) -> None:
        assert not simulation.overflowed
        # A count's spread is about √n / (1 − 0.7).
        np.testing.assert_allclose(int(simulation.events.mask.sum()), count, atol=25 * np.sqrt(size))

    kernel, rivals = (
        partial(hawkes.simulate, capacity=int(size + 30 * np.sqrt(size))),
        peers.simulation(work.params, work.end),
    )
    return Job(kernel, (jax.random.key(1), work.params, work.end), rivals, agree, lambda answer: agree(answer, size))


def _forecast(paths: int) -> Job:
    """About 1,000 events a path, after 10,000."""
    work = workload(10_000)
    edges = np.linspace(0, work.end / 10, 11)

    def kernel(keys: Any, params: Any, events: Any) -> Any:
        return jax.vmap(lambda key: hawkes.forecast_counts(key, params, events, edges, 2048))(keys)

    def check(answer: Any) -> None:
        rates = np.linalg.solve(np.eye(10) - work.params.adjacency, work.params.baseline)
        assert not answer[1].any()
        require_close(answer[0][:, 1:].mean((0, 1)), rates * edges[1], 0.1)

    return Job(kernel, (jax.random.split(jax.random.key(0), paths), work.params, work.events), check=check)


_TO_A_MILLION = 10_000, 100_000, 1_000_000
_TO_HALF_A_MILLION = 5_000, 50_000, 500_000
_SHAPES = {"1 type": (1, (100_000, 1_000_000)), "10 types": (10, (10_000, 1_000_000)), "100 types": (100, (200_000,))}
CASES = [
    Case("h_matrix, 64 marks", "events", (500, 1500, 5000), (1000,), partial(_pairs, "h_matrix"), "core"),
    Case("em_step", "events", _TO_A_MILLION, (), partial(_em, 0, False), "core"),
    Case("em_step, 64 marks", "events", _TO_HALF_A_MILLION, (2_000, 20_000), partial(_em, 64, False), "core"),
    Case("log_likelihood", "events", _TO_A_MILLION, _TO_A_MILLION[:2], partial(_likelihood, 10, 0, False), "core"),
    Case(
        "log_likelihood, 64 marks",
        "events",
        _TO_HALF_A_MILLION,
        (5_000, 50_000),
        partial(_likelihood, 10, 64, False),
        "core",
    ),
    *(
        Case(
            f"Hawkes likelihood, {name}",
            "events",
            sizes,
            (100_000,)[: count == 10],
            partial(_likelihood, count, 0, True),
            "peers",
        )
        for name, (count, sizes) in _SHAPES.items()
    ),
    Case("Hawkes fit, decay given, 2 types", "events", (500,), (), partial(_fit, 2, 1.5), "peers"),
    *(
        Case(
            f"Hawkes fit, decay given, {name}",
            "events",
            sizes,
            (10_000,)[: count == 10],
            partial(_fit, count, 1.5),
            "peers",
        )
        for name, (count, sizes) in _SHAPES.items()
    ),
    Case("Hawkes fit, decay learned, 1 type", "events", (100_000,), (), partial(_fit, 1, None), "peers"),
    Case("Hawkes fit, decay learned, 10 types", "events", _TO_A_MILLION, (), partial(_fit, 10, None), "peers"),
    *(
        Case(
            f"Hawkes simulation, {name}",
            "events",
            sizes,
            (10_000,)[: count == 10],
            partial(_simulation, count),
            "peers",
        )
        for name, (count, sizes) in _SHAPES.items()
    ),
    Case("Hawkes EM step, 64 marks", "events", (_LARGEST_DENSE,), (), partial(_em, 64, True), "peers"),
    *(
        Case(f"log_likelihood and gradient, {name}", "events", sizes, (), partial(gradient, count, 0))
        for name, (count, sizes) in _SHAPES.items()
    ),
    Case("log_likelihood and gradient, 64 marks", "events", (5_000, 500_000), (), partial(gradient, 10, 64)),
    Case("responsibilities, 64 marks", "events", (500, 5000), (), partial(_pairs, "responsibilities")),
    Case("top_links, 64 marks", "events", (5_000, 500_000), (2_000,), _links),
    Case("top_parents, 64 marks", "events", (5_000, 500_000), (), _parents),
    Case("covariance", "events", (10_000, 1_000_000), (), _covariance),
    Case("residuals", "events", (10_000, 1_000_000), (), _residuals),
    Case("intensity_at, 20 times", "events", (10_000, 1_000_000), (), _intensity),
    Case("spectral_radius, 64 marks", "events", (5_000, 500_000), (), _stability),
    Case("forecast_counts, 1,000 events a path", "paths", (100, 1_000), (), _forecast),
]
