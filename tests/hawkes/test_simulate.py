"""Simulation has the model's distribution, and inference on it is calibrated."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import stats
from scipy.sparse import csr_array

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import TRUTH, simulated
from tests.helpers import assert_close


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def category_marks(rng, size, categories=8):
    return np.eye(categories)[rng.integers(categories, size=size)] * np.sqrt(categories)


@pytest.mark.heavy
def test_intervals_cover_and_the_ks_test_has_its_size_and_power():
    @jax.jit
    @jax.vmap
    def study(key):
        simulation = hawkes.simulate(key, TRUTH, 1200.0, 2304)
        events = simulation.events
        state, poisson = hawkes.fit(events), hawkes.fit(events, 1.0, hawkes.Constraints(adjacency=0))
        gaps = [hawkes.residuals(params, events) for params in (TRUTH, poisson.params)]
        return hawkes.covariance(state, events).intervals(), gaps, events.mask, state.converged & ~simulation.overflowed

    batches = [study(some) for some in keys((10, 100))]
    (lower, upper), gaps, masks, sound = jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)
    assert sound.all()
    coverage = np.hstack(
        [((low <= true) & (true <= high)).mean(0).ravel() for low, true, high in zip(lower, TRUTH, upper, strict=True)]
    )
    true_model, poisson_model = (
        np.mean(
            [
                stats.kstest(row[mask], "expon", method="asymp").pvalue < 0.05
                for row, mask in zip(rows, masks, strict=True)
            ]
        )
        for rows in gaps
    )
    assert ((coverage >= 0.92) & (coverage <= 0.98)).all()
    assert 0.03 <= true_model <= 0.07
    assert poisson_model > 0.99


def test_standard_errors_invert_the_full_hessian(float64):
    events = hawkes.as_events(**simulated(1))
    model = hawkes.HawkesProcess(tol=1e-9).fit(events)
    point, unravel = ravel_pytree(model.params_)
    expected = np.linalg.inv(
        -jax.jit(jax.hessian(lambda vector: hawkes.log_likelihood(unravel(vector), events)))(point)
    )
    assert_close(model.standard_errors_, unravel(np.sqrt(np.diag(expected))), 1e-5)
    slope = np.r_[0, 0, model.decay_, 0, 0, 0, model.adjacency_[0, 0]]
    assert_close(model.standard_error(lambda p: p.adjacency[0, 0] * p.decay), np.sqrt(slope @ expected @ slope), 1e-5)


def test_counts_have_the_references_mean_and_spread():
    truth = hawkes.Params(
        TRUTH.baseline, np.array([[[0.3, 0.1], [0, 0.2]], [[0.1, 0.3], [0.3, 0]]]), np.array([0.1, 3])
    )
    ours = jax.vmap(lambda key: hawkes.simulate(key, truth, 30.0, 256).events)(keys(4000))
    rng = np.random.default_rng(0)
    theirs = np.array([np.bincount(reference.simulate(rng, truth, 30.0)[1], minlength=2) for _ in range(4000)])
    for kind in range(2):
        assert stats.ks_2samp((ours.mask & (ours.types == kind)).sum(1), theirs[:, kind], method="asymp").pvalue > 0.01


def test_a_larger_buffer_replays_the_draw_and_a_small_one_is_flagged():
    small, enough, ample = (hawkes.simulate(jax.random.key(0), TRUTH, 100.0, size, block=32) for size in (64, 256, 512))
    assert [bool(draw.overflowed) for draw in (small, enough, ample)] == [True, False, False]
    assert (enough.events.times == ample.events.times[:256]).all()


def test_a_long_run_has_no_ties_and_unit_residuals():
    events = hawkes.simulate(jax.random.key(0), TRUTH, 2e5, 300_000).events
    times = (np.float64(events.clock.high) + np.float64(events.clock.low))[events.mask]
    assert (np.diff(times) > 0).all()
    assert stats.kstest(hawkes.residuals(TRUTH, events)[events.mask], "expon").pvalue > 0.01


def test_an_explosive_process_ends_in_a_flag_or_an_error():
    assert hawkes.simulate(jax.random.key(0), hawkes.Params(1.0, 1.5, 1.0), 1000.0, 512).overflowed
    model = hawkes.HawkesProcess(1.0, adjacency=1.5).fit([1.0, 2.0, 3.0])
    for run in (model.simulate, partial(model.forecast, paths=4)):
        with pytest.raises(OverflowError, match=r"passed 1,000 events. The spectral radius is 1\.5"):
            run(100.0, max_events=1000)


@pytest.fixture(scope="module")
def marked():
    rng = np.random.default_rng(0)
    types = rng.integers(2, size=4000)
    source = hawkes.as_events(np.arange(4000), types, category_marks(rng, 4000), rng.uniform(0.5, 1.5, 4000))
    simulation = hawkes.simulate(jax.random.key(0), TRUTH, 15_000.0, 32_768, pool=hawkes.mark_pool(source))
    assert not simulation.overflowed
    return jax.device_get(simulation), hawkes.HawkesProcess().fit(simulation.events)


def test_children_come_in_proportion_to_their_likeness(rng):
    marks, types, sizes = rng.random((6, 3)) ** 3, np.array([0, 0, 0, 0, 1, 1]), rng.uniform(0.5, 1.5, 6)
    pool = hawkes.mark_pool(hawkes.as_events(np.arange(6), types, marks, sizes))
    _, parents, donors, overflowed = simulation = jax.device_get(
        hawkes.simulate(jax.random.key(0), TRUTH, 2e5, 300_000, pool=pool)
    )
    assert not overflowed
    pairs = np.zeros((6, 6))
    np.add.at(pairs, (donors[parents >= 0], donors[parents[parents >= 0]]), 1)
    each = TRUTH.adjacency[types][:, types] * (marks @ marks.T) * sizes / np.bincount(types)[types, None]
    expected = each * np.bincount(donors[simulation.events.mask])
    assert stats.chi2.sf(((pairs - expected) ** 2 / expected).sum(), 36) > 0.01


def test_a_refit_of_marked_data_recovers_the_truth(marked):
    _, model = marked
    for found, true, error in zip(model.params_, TRUTH, model.standard_errors_, strict=True):
        assert (np.abs(found - true) < 3.5 * error).all()
    assert model.ks_test().pvalue > 0.01


def test_link_probabilities_are_calibrated_and_marks_beat_time_alone(marked):
    (events, parents, _, _), model = marked
    _, guesses, chances = model.parents(top=3)
    right = (guesses == np.asarray(parents)[:, None]) & (guesses >= 0)
    for low in np.arange(0, 1, 0.2):
        chosen = (chances > low) & (chances <= low + 0.2)
        assert right[chosen].mean() == pytest.approx(chances[chosen].mean(), abs=0.025)
    real = np.asarray(events.mask)
    assert model.background_probabilities()[real].mean() == pytest.approx((parents[real] < 0).mean(), abs=0.015)

    unmarked = hawkes.HawkesProcess().fit(hawkes.make_events(events.times, events.types, None, 0, 15_000, 2, mask=real))
    hits = [
        np.mean(parents[links.child] == links.parent) for links in (model.links(top=3000), unmarked.links(top=3000))
    ]
    assert hits[0] > hits[1] + 0.15


@pytest.mark.parametrize("marks", ["none", "sparse"])
def test_the_forecast_mean_follows_the_history(marks, rng):
    times = np.r_[np.arange(50.0), np.full(30, 50.0)]
    marks = None if marks == "none" else csr_array(np.eye(4)[np.arange(80) % 4] * 2)
    model = hawkes.HawkesProcess(1.0, baseline=2, adjacency=0.5).fit(
        hawkes.as_events(times, marks=marks, end=50.5), resolution=0
    )
    forecast = model.forecast(4, bins=4, paths=4000, random_state=0)
    # The mean intensity relaxes to μ/(1 − A) at the rate β(1 − A).
    excess = 2 + 0.5 * np.exp(times - 50.5).sum() - 4
    expected = 4 - np.diff(np.exp(-0.5 * np.arange(5))) * excess / 0.5
    np.testing.assert_allclose(forecast.mean[:, 0], expected, rtol=0.03)
    assert forecast.edges.tolist() == [50.5, 51.5, 52.5, 53.5, 54.5]
    inside = (forecast.lower <= forecast.counts) & (forecast.counts <= forecast.upper)
    assert 0.9 <= inside.mean() < 0.96
    assert (forecast.total().counts == forecast.counts[..., 0]).all()


def test_a_forecast_goes_on_from_the_chosen_sequence():
    quiet, busy = hawkes.as_events([1.0], start=0, end=50), hawkes.as_events(np.full(40, 9.0), start=0, end=9)
    model = hawkes.HawkesProcess(1.0, baseline=0.01, adjacency=0.5).fit([quiet, busy])
    means = [model.forecast(30, sequence=name, paths=300, random_state=0).mean.item() for name in (0, 1)]
    assert means == pytest.approx([0.58, 40.58], rel=0.05, abs=0.2)
    assert_close(model.intensity([2.0, 10.0], sequence=1)[:, 0], np.array([0.01, 0.01 + 20 / np.e]), 1e-5)
    with pytest.raises(ValueError, match="choose one of the 2"):
        model.forecast(30)


def test_an_infinite_adjacency_overflows():
    assert hawkes.simulate(jax.random.key(0), hawkes.Params(1.0, np.inf, 1.0), 10.0, 256).overflowed
