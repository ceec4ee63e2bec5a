"""Triggering kernels with a shape for each pair of types: histograms, and a decay for each pair."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxproc
from jaxproc import hawkes, plots
from jaxproc.hawkes._model.clock import Clock
from jaxproc.hawkes._model.events import Closures
from jaxproc.hawkes._model.per_pair import pair_sums
from jaxproc.reference import hawkes as reference
from jaxproc.reference import triggering
from tests.hawkes.data import random_rows
from tests.helpers import assert_close

EDGES = np.array([0, 0.5, 2, 3, 7])
PAIRS = triggering.PerPair(np.array([0.2, 0.1]), np.array([[0.4, 0.0], [0.4, 0.3]]), np.array([[8.0, 1], [0.4, 20]]))
FINE = np.linspace(0, 10, 101)
PEAK = triggering.Histogram(
    np.array([0.05, 0.05]), np.diff(stats.norm(5, 0.8).cdf(FINE))[:, None, None] * [[0.5, 0], [0.6, 0]], FINE
)


def as_params(truth):
    binned = isinstance(truth, triggering.Histogram)
    return hawkes.Params(*truth[:2], hawkes.Histogram(truth.edges) if binned else truth.decay)


def drawn(truth, end, seed=0):
    times, types = triggering.simulate(np.random.default_rng(seed), truth, end)
    return {"times": times, "types": types, "start": 0.0, "end": end, "n_types": 2}


def with_closures(events, closed, end):
    """For one window that starts at 0."""
    starts = np.float32(np.r_[end, closed[::-1, 0]])
    following = np.searchsorted(closed[:, 0], events.times)
    numbers = np.int32(len(closed) - following)
    clock = Clock(end - starts, 0 * starts, np.int32(np.minimum(np.arange(len(starts)), 1) - 1))
    lengths = np.float32(np.r_[0, np.diff(closed)[::-1, 0]])
    closures = Closures((starts[numbers] - events.times) * (numbers > 0), numbers, clock, lengths)
    return replace(events, closures=closures, exposure=events.exposure - lengths.sum())


@pytest.fixture(params=["histogram", "per pair"])
def truth(request, rng):
    if request.param == "histogram":
        return triggering.Histogram(rng.uniform(0.1, 1, 2), rng.uniform(0, 0.1, (4, 2, 2)), EDGES)
    return triggering.PerPair(rng.uniform(0.1, 1, 2), rng.uniform(0.1, 0.4, (2, 2)), rng.uniform(0.1, 3, (2, 2)))


def test_the_kernels_match_the_reference_with_history_ties_and_closures(rng, truth):
    rows = random_rows(rng, size=150, n_types=2, width=0)
    times = np.round(rows["times"] * 4) / 4 - 5  # lags fall on the edges too
    closed, end = np.array([[0.0, 1.1], [20.1, 21.1], [22.1, 22.6]]), float(times[-1] + 1)
    times = np.sort(np.where(((times[:, None] >= closed[:, 0]) & (times[:, None] < closed[:, 1])).any(1), 30, times))
    exact = reference.as_events(**rows | {"times": times, "start": 0, "end": end})
    events = hawkes.make_events(times + 1.7e9, rows["types"], None, 1.7e9, 1.7e9 + end, 2, sizes=rows["sizes"])
    params, scored, events = as_params(truth), times >= 0, with_closures(events, closed, end)

    assert_close(hawkes.log_likelihood(params, events), triggering.log_likelihood(truth, exact, closed), 2e-5)
    grid = np.array([0.0, 3.25, 17.6, end + 1])
    assert_close(hawkes.intensity_at(params, events, grid), triggering.intensity_at(truth, exact, grid), 2e-5)
    excited = triggering.residuals(truth._replace(baseline=np.zeros(2)), exact, closed)
    assert_close(hawkes.residuals(params, events, np.zeros(150, np.float32)), excited, 2e-5)
    chances = scored[:, None] * triggering.h_matrix(truth, exact) / triggering.intensities(truth, exact)[:, None]
    assert_close(hawkes.top_parents(params, events).probability[:, 0], chances.max(1), 2e-5)
    assert_close(hawkes.h_matrix(params, events), scored[:, None] * triggering.h_matrix(truth, exact), 2e-5)
    parents = np.asarray(hawkes.decluster(jax.random.key(0), params, events))
    assert (chances[np.arange(150), parents][parents >= 0] > 0).all()
    assert abs((parents >= 0).sum() - chances.sum()) < 20


def test_a_histogram_keeps_sequences_apart(rng):
    truth = triggering.Histogram(np.zeros(2), rng.uniform(0, 0.1, (4, 2, 2)), EDGES)
    parts = [random_rows(rng, size=20, n_types=2, width=0) for _ in range(2)]
    events = hawkes.concatenate([hawkes.as_events(**rows) for rows in parts]).pad(50)
    exact = [reference.as_events(**rows) for rows in parts]
    rates = np.concatenate([triggering.intensities(truth, each) for each in exact])
    assert_close(hawkes.intensities(as_params(truth), events)[:40], rates, 2e-5)
    gaps = hawkes.residuals(as_params(truth), events, np.zeros(50, np.float32))
    expected = np.concatenate([triggering.residuals(truth, each) for each in exact])
    for kind in range(2):  # what is left of the first window goes to each type's first event in the second
        left = (
            triggering.compensators(truth, exact[0], exact[0].end)[kind] - expected[:20][exact[0].types == kind].sum()
        )
        expected[20 + np.argmax(exact[1].types == kind)] += left
    assert_close(gaps[:40], expected, 2e-5)


def test_simulated_lags_follow_a_histogram():
    truth = triggering.Histogram(np.ones(1), np.array([0.1, 0, 0.3, 0.2])[:, None, None], EDGES)
    history = hawkes.as_events(np.zeros(3000), start=0, end=2.5)
    events, parents, *_ = hawkes.simulate(jax.random.key(0), as_params(truth), 1000.0, 8192, history=history)
    times, parents = np.asarray(events.times), np.asarray(parents)

    def share(lags):
        return truth.integral(lags, 0, 0) / 0.6

    assert stats.kstest(share((times - times[parents])[parents >= 0]), "uniform").pvalue > 0.01
    assert stats.kstest(share(times[parents == -2] + 2.5), stats.uniform(share(2.5), 1 - share(2.5)).cdf).pvalue > 0.01
    assert abs((parents == -2).sum() - 3000 * 0.35) < 100


@pytest.fixture(scope="module")
def by_pair():
    rows = drawn(PAIRS, 1500.0)
    return hawkes.HawkesProcess(hawkes.PerPair()).fit(hawkes.as_events(**rows)), reference.as_events(**rows)


@pytest.fixture(scope="module")
def free_form():
    rows = drawn(PEAK, 8500.0)
    return hawkes.HawkesProcess(hawkes.FreeForm()).fit(hawkes.as_events(**rows)), reference.as_events(**rows)


def test_each_pair_learns_its_decay_with_errors_from_the_hessian(by_pair):
    model, exact = by_pair
    shown, errors = PAIRS.adjacency > 0, model.standard_errors_
    assert model.converged_
    assert (np.abs(model.decay_ - PAIRS.decay) < 3 * errors.decay)[shown].all()
    assert np.isnan(errors.decay[0, 1])

    def likelihood(logs):
        """Of the second type's row: its μ, A and β."""
        params = [np.array(values) for values in model.params_]
        params[0][1], params[1][1], params[2][1] = np.split(np.exp(logs), [1, 3])[0][0], *np.exp(logs[1:]).reshape(2, 2)
        lags, truth = exact.times[exact.types == 1, None] - exact.times, triggering.PerPair(*params)
        rates = truth.baseline[1] + truth.kernel(lags, 1, exact.types).sum(1)
        return np.log(rates).sum() - triggering.compensators(truth, exact, exact.end)[1]

    best, steps = np.log(np.hstack([values[1] for values in model.params_])), 1e-3 * np.eye(5)
    slopes = np.array([likelihood(best + step) - likelihood(best - step) for step in steps]) / 2e-3
    twice = np.array([[likelihood(best + a + b) for b in steps] for a in steps])
    once = np.array([likelihood(best + step) for step in steps])
    covariance = np.linalg.inv((once[:, None] + once - twice - likelihood(best)) / 1e-6)
    assert slopes @ covariance @ slopes / 2 < 1e-3
    np.testing.assert_allclose(np.hstack([e[1] for e in errors]), np.exp(best) * np.diag(covariance) ** 0.5, rtol=0.01)


def test_the_sums_of_few_events_have_slopes_under_vmap():
    """The native loop and the blocked scan, which gives its derivative, must agree on where the batch lies."""
    events, decays = hawkes.as_events([1.0, 2.0], [0, 1]), np.ones((2, 2), np.float32)
    assert_close(
        jax.jvp(lambda decays: pair_sums(decays, events), (decays,), (decays,))[0][1], np.r_[1 / np.e, 0], 1e-6
    )


def test_a_free_form_finds_a_late_peak_and_no_more(free_form):
    model, exact = free_form
    curve = model.triggering_kernel()
    np.testing.assert_allclose(curve.lags[curve.value[:, :, 0].argmax(0)], 5, rtol=0.1)
    np.testing.assert_allclose(model.branching_matrix_, PEAK.adjacency.sum(0), rtol=0.15)
    np.testing.assert_allclose(model.key_figures()["lag"].value, 5, rtol=0.05)
    edges, basis = model.decay_
    fitted = triggering.Histogram(model.baseline_, np.einsum("kb,kuv->buv", basis, model.adjacency_), edges)
    assert_close(curve.value, fitted.kernel(curve.lags[:, None, None], *np.indices((2, 2))), 1e-5)
    assert_close(triggering.compensators(fitted, exact, exact.end), np.bincount(exact.types), 1e-3)


@pytest.mark.parametrize("kernel", [hawkes.FreeForm(), hawkes.FreeForm(20.0, 10)])
def test_a_free_form_finds_nothing_in_poisson_events(kernel):
    rows = drawn(PAIRS._replace(adjacency=np.zeros((2, 2))), 5500.0)
    assert not hawkes.HawkesProcess(kernel).fit(hawkes.as_events(**rows)).adjacency_.any()


@pytest.mark.parametrize("fit", ["by_pair", "free_form"])
def test_the_band_is_the_delta_method_and_is_drawn_and_saved(fit, request, tmp_path):
    model, lag = request.getfixturevalue(fit)[0], 4.9

    def value(params):
        if fit == "by_pair":
            return (params.adjacency * params.decay * jax.numpy.exp(-params.decay * lag))[1, 0]
        place = np.searchsorted(model.decay_.edges, lag) - 1
        return params.adjacency[:, 1, 0] @ model.decay_.basis[:, place] / np.diff(model.decay_.edges)[place]

    curve = model.triggering_kernel([lag], target=1, source=0)
    assert_close(curve.value[0], value(model.params_), 1e-5)
    assert_close((curve.upper - curve.value)[0], 1.96 * model.standard_error(value), 0.02)
    ax = plots.triggering_kernel(model, target=1, top=1, ax=Figure().add_subplot())
    assert [line.get_label() for line in ax.lines] == ["0 → 1"]
    assert_close(ax.lines[0].get_ydata().max(), model.triggering_kernel(target=1, source=0).value.max(), 1e-6)

    model.save(tmp_path / "model.npz")
    loaded = jaxproc.load(tmp_path / "model.npz")
    assert_close(loaded.triggering_kernel([lag], target=1, source=0), curve, 0)
    assert loaded.decay == model.decay


def test_what_a_kernel_cannot_do_is_refused():
    times, pair = np.arange(21.0), hawkes.as_events([1.0, 2.0], [0, 1])
    for message, (decay, events, options) in {
        "with marks": (hawkes.FreeForm(), hawkes.as_events(times, marks=np.ones((21, 2))), {}),
        "no places or magnitudes": (hawkes.PerPair(), hawkes.as_events(times, magnitudes=times), {}),
        "at most 20 types": (hawkes.PerPair(), hawkes.as_events(times, np.arange(21)), {}),
        r"shape \(2, 2\)": (np.ones((3, 3)), pair, {}),
        "must be positive": ([[1, 2], [0, None]], pair, {}),
        "square matrix": ([[1, 2], [1]], pair, {}),
        "support is -1": (hawkes.FreeForm(-1), pair, {}),
        "above the one before": (hawkes.Histogram([0, 2, 1]), pair, {}),
        "only at 0": (hawkes.FreeForm(), pair, {"adjacency": 0.5}),
    }.items():
        with pytest.raises(ValueError, match=message):
            hawkes.HawkesProcess(decay, **options).fit(events)
    with pytest.raises(TypeError, match="Histogram"):
        hawkes.fit(pair, hawkes.FreeForm())
