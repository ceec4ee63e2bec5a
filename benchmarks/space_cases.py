"""Hawkes workloads in space: a simulated city, and two public catalogues of earthquakes."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
lazy import pandas as pd

from benchmarks.measure import Case, Job, Unavailable, require_close
from jaxproc import hawkes
from jaxproc.reference import hawkes as in_time
from jaxproc.reference import spacetime as reference

_SIDE, _DAYS, _BRANCHING, _LAG, _SPREAD = 20.0, 730.0, 0.5, 7.0, 0.1
_RANGE = _SPREAD * np.sqrt(2 * np.log(2))
_PARAMS = hawkes.SpaceTimeParams(None, _BRANCHING, 1 / _LAG, _RANGE, 5.0)
_LARGEST_DENSE = 5000
_CATALOGUES = Path(__file__).parents[2] / "shared" / "data" / "events"


@lru_cache(2)
def city(size: int, seed: int = 0) -> dict[str, np.ndarray]:
    """About so many events in the same square and the same two years, so more of them are closer together."""
    rng = np.random.default_rng(seed)
    sites = rng.uniform(0, _SIDE, (rng.poisson(size * (1 - _BRANCHING)), 2))
    times, places, _ = reference.simulate_city(rng, sites, _DAYS, _BRANCHING, _LAG, _SPREAD, _SIDE)
    return {"day": times, "x": places[:, 0], "y": places[:, 1]}


def _workload(size: int) -> tuple[Any, hawkes.Events, reference.Params, reference.Events]:
    times, *places = city(size).values()
    params, coords = _PARAMS._replace(baseline=size * (1 - _BRANCHING) / _DAYS), np.column_stack(places)
    events = hawkes.as_events(times, start=0, end=_DAYS, coords=coords, edge_correction=False)
    density = float(events.places.density[0])  # type: ignore[union-attr]
    law, d = reference.exponential(1 / _LAG), reference.d_of(_RANGE, params.tail)
    truth = reference.Params(np.array([params.baseline]), np.array([[_BRANCHING]]), law, d, params.tail)
    return (
        params,
        events,
        truth,
        reference.Events(in_time.as_events(times, start=0, end=_DAYS), coords, 0 * times, density),
    )


def likelihood(size: int) -> Job:
    params, events, truth, exact = _workload(size)

    def check(answer: Any) -> None:
        require_close(answer, hawkes.log_likelihood(params, hawkes.prune(params, events)), 1e-5)

    rivals: dict[str, Any] = (
        {"NumPy": partial(reference.log_likelihood, truth, exact)} if size <= _LARGEST_DENSE else {}
    )
    return Job(hawkes.log_likelihood, (params, events), rivals, partial(require_close, tolerance=1e-5), check)


def _pruned_likelihood(size: int) -> Job:
    params, events, truth, exact = _workload(size)
    pruned, rows = hawkes.prune(params, events), np.random.default_rng(0).choice(len(events), 100, replace=False)

    def check(answer: Any) -> None:
        rates = reference.background(truth, exact)[rows] + [
            reference.h_matrix(truth, exact, row[None]).sum() for row in rows
        ]
        assert abs(np.log(hawkes.intensities(params, pruned)[rows] / rates).mean()) < 1e-3
        assert np.isfinite(answer[0])

    return Job(jax.value_and_grad(hawkes.log_likelihood), (params, pruned), check=check)


def _em(size: int) -> Job:
    params, events, truth, exact = _workload(size)
    rivals: dict[str, Any] = {"NumPy": lambda: tuple(np.squeeze(part) for part in reference.em_step(truth, exact)[:2])}
    return Job(lambda *both: hawkes.em_step(*both)[0][:2], (params, events), rivals)


def _links(size: int) -> Job:
    params, events, truth, exact = _workload(size)

    def check(links: Any) -> None:
        rows = np.arange(len(events) - 50, len(events))
        effects = reference.h_matrix(truth, exact, rows)
        shares = effects.max(1) / (effects.sum(1) + reference.background(truth, exact)[rows])
        require_close(links.probability[rows, 0], shares, 0.02)

    return Job(hawkes.top_parents, (params, hawkes.prune(params, events)), check=check)


def _neural(size: int) -> Job:
    """Value and gradient through a hidden layer of 16, on every pair."""
    events, rng = _workload(size)[1], np.random.default_rng(0)
    weights = rng.normal(size=(3, 16)).astype(np.float32), rng.normal(size=16).astype(np.float32)

    def total(weights: Any, events: hawkes.Events) -> jax.Array:
        def kernel(lag: jax.Array, offset: jax.Array, *marks: None) -> jax.Array:
            return (jnp.tanh((jnp.append(offset, jnp.log(lag))[:, None] * weights[0]).sum(0)) * weights[1]).sum()

        return hawkes.pairwise_sums(kernel, events).sum() / len(events) ** 2

    def check(answer: Any) -> None:
        """The total is linear in the last layer."""
        require_close(answer[1][1] @ weights[1], answer[0], 1e-3)

    return Job(jax.value_and_grad(total), (weights, events), check=check)


def _simulation(size: int) -> Job:
    params, events, *_ = _workload(size)

    def check(simulation: Any) -> None:
        assert not simulation.overflowed
        np.testing.assert_allclose(simulation.events.mask.sum(), size, rtol=0.05)

    kernel = partial(hawkes.simulate, capacity=int(1.1 * size), places=hawkes.place_pool(events))
    return Job(kernel, (jax.random.key(0), params, _DAYS), check=check)


def _fit_city(size: int) -> Job:
    frame = city(size)

    def check(model: Any) -> None:
        assert model.converged_
        np.testing.assert_allclose([model.adjacency_[0, 0], model.range_], [_BRANCHING, _RANGE], rtol=0.1)

    model = hawkes.HawkesProcess(progress=False)
    return Job(None, (), check=check, through=lambda: model.fit(frame, time="day", coords=["x", "y"]))


def _coverage(cities: int) -> Job:
    def fit() -> np.ndarray:
        models = (hawkes.HawkesProcess().fit(city(2000, seed), time="day", coords=["x", "y"]) for seed in range(cities))
        truths = {"branching ratio": _BRANCHING, "range": _RANGE}
        found = [model.key_figures() for model in models]
        return np.array(
            [sum(each[name].lower < truth < each[name].upper for each in found) for name, truth in truths.items()]
        )

    def check(covered: np.ndarray) -> None:
        print(f"Of {cities} intervals, {covered[0]} hold the branching ratio and {covered[1]} the range.")
        assert (covered >= 0.88 * cities).all()

    return Job(None, (), check=check, through=fit)


def _catalogue(name: str) -> Any:
    if not (_CATALOGUES / name).exists():
        raise Unavailable(f"{_CATALOGUES / name} is absent")
    return pd.read_csv(_CATALOGUES / name)


def _fit_quakes(name: str, since: str, end: str, region: Any, least: float, size: int) -> Job:
    """`least` is the ℓ an event to reach."""
    quakes = _catalogue(name).astype({"time": "datetime64[us]"})
    options = {
        "time": "time",
        "coords": ["longitude", "latitude"],
        "magnitude": "magnitude",
        "since": since,
        "end": end,
    }
    options["region"] = _catalogue(region) if isinstance(region, str) else region

    def fit() -> Any:
        return hawkes.HawkesProcess(hawkes.PowerLaw(), progress=False).fit(quakes[quakes.time < end], **options)  # type: ignore[arg-type]

    def check(model: Any) -> None:
        assert (model.converged_, model.n_events_) == (True, size)
        assert model.log_likelihood_ / size > least

    return Job(None, (), check=check, through=fit)


_BOX = [[-117, 33], [-116, 33], [-116, 34], [-117, 34]]
_CALIFORNIA = "california_simulated.csv.gz", "1981-01-01", "2007-01-01", "california_region.csv", -23832 / 2350
_SAN_JACINTO = "san_jacinto.csv.gz", "2009-01-01", "2016-01-01", _BOX, -4.2
CASES = [
    Case("log_likelihood, every pair", "events", (5_000, 50_000), (2_000,), likelihood, "space"),
    Case("log_likelihood and gradient, pruned", "events", (50_000, 500_000), (), _pruned_likelihood, "space"),
    Case("em_step, every pair", "events", (5_000,), (), _em, "space"),
    Case("top_parents, pruned", "events", (50_000,), (), _links, "space"),
    Case("pairwise_sums and gradient, a neural kernel", "events", (5_000,), (), _neural, "space"),
    Case("simulate", "events", (500_000,), (), _simulation, "space"),
    Case("fit of a city", "events", (2_000, 50_000, 500_000), (), _fit_city, "space"),
    Case("fits and intervals of 2,000 events each", "cities", (100,), (), _coverage, "space"),
    Case("ETAS fit, simulated California", "events", (2350,), (), partial(_fit_quakes, *_CALIFORNIA), "space"),
    Case("ETAS fit, San Jacinto", "events", (15_217,), (), partial(_fit_quakes, *_SAN_JACINTO), "space"),
]
