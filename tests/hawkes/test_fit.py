"""The fit reaches the optimum, and says so truthfully."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import TRUTH, best_log_likelihood, simulated, unmarked_excitation
from tests.helpers import assert_close


def fitted(rows, *arguments, **settings):
    return hawkes.HawkesProcess(*arguments, **settings).fit(hawkes.as_events(**rows))


def estimates(model):
    return model.baseline_, model.adjacency_, model.decay_


@pytest.mark.parametrize("seed", range(4))
def test_the_optimum_with_the_decay_given_and_learned(seed):
    rows = simulated(seed)
    exact = reference.as_events(**rows)
    given, learned = fitted(rows, 1.5), fitted(rows)
    assert given.converged_
    assert learned.converged_
    assert_close(unmarked_excitation(1.5, exact), reference.excitation_by_recursion(1.5, exact), 1e-10)
    assert given.decay_ == 1.5
    assert given.log_likelihood_ == pytest.approx(best_log_likelihood(exact, 1.5), abs=1e-3)
    assert learned.log_likelihood_ == pytest.approx(reference.log_likelihood(learned.params_, exact), abs=1e-3)
    assert learned.log_likelihood_ > max(best_log_likelihood(exact, b) for b in np.geomspace(0.8, 3, 25)) - 1e-3
    assert learned.aic_ == 2 * (7 - learned.log_likelihood_)


@pytest.mark.parametrize("excitation", [0.7, 0.0])
@pytest.mark.heavy
def test_the_optimum_at_a_million_events(excitation):
    truth = hawkes.Params(np.array([0.3, 0.2]), np.full((2, 2), excitation / 2), 1.5)
    rows = simulated(params=truth, end=2e6 * (1 - excitation))
    model, exact = fitted(rows, l1=0), reference.as_events(**rows)
    reached = reference.log_likelihood_by_recursion(model.params_, exact)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(reached, abs=0.05)
    nearby = model.decay_ * np.exp(np.array([-1, 1]) * (0.001 if excitation else 0.2))
    assert reached > max(best_log_likelihood(exact, decay, unmarked_excitation) for decay in nearby) - 0.05


@pytest.mark.parametrize("unit", [1e-9, 1 / 60, 1e4 / 1.5, 3e7])
def test_any_time_unit(unit):
    rows = simulated()
    model, rescaled = fitted(rows), fitted(rows | {"times": rows["times"] / unit, "end": rows["end"] / unit})
    assert rescaled.converged_
    assert_close(estimates(rescaled), (model.baseline_ * unit, model.adjacency_, model.decay_ * unit), 2e-3)
    assert_close(rescaled.standard_errors_.baseline, model.standard_errors_.baseline * unit, 2e-3)
    assert_close(rescaled.standard_error(lambda p: p.baseline), rescaled.standard_errors_.baseline, 1e-4)


def test_shifted_dated_and_reversed_rows_give_the_same_fit():
    rows = simulated()
    shifted = rows | {"times": rows["times"] + 1.7e9, "start": 1.7e9, "end": 1.7e9 + rows["end"]}
    dated = shifted | {
        name: np.int64(np.multiply(shifted[name], 1e6)).astype("datetime64[us]") for name in ("times", "start", "end")
    }
    newest_first = rows | {"times": rows["times"][::-1], "types": rows["types"][::-1]}
    for other in (shifted, dated | {"time_unit": "second"}, newest_first):
        assert_close(estimates(fitted(other)), estimates(fitted(rows)), 2e-3)


@pytest.mark.parametrize("fast", [0.1, 0.3])
def test_the_search_finds_the_higher_of_two_peaks(fast):
    # Each type excites itself, on time scales 10,000 times apart, so the best ℓ has a peak at each.
    adjacency = np.array([np.diag([0.9, 0]), np.diag([0, fast])])
    rows = simulated(3, hawkes.Params(np.array([0.1, 0.08]), adjacency, np.array([0.1, 1000.0])), 1000.0)
    profile = np.array([best_log_likelihood(reference.as_events(**rows), b) for b in np.geomspace(0.01, 1e4, 40)])
    assert ((profile[1:-1] > profile[:-2] + 0.01) & (profile[1:-1] > profile[2:] + 0.01)).sum() >= 2
    model = fitted(rows)
    assert model.log_likelihood_ > profile.max() - 1e-3
    assert (model.decay_ > 10) == (fast == 0.3)


def test_a_stable_matrix_with_a_row_sum_over_one_is_recovered_as_it_is():
    truth = TRUTH._replace(adjacency=np.array([[0.3, 0.9], [0.05, 0.1]]))
    model = fitted(simulated(params=truth, end=30_000.0), 1.5)
    np.testing.assert_allclose(model.adjacency_, truth.adjacency, atol=0.03)
    assert model.spectral_radius_ == pytest.approx(np.abs(np.linalg.eigvals(model.adjacency_)).max(), abs=1e-5)


def test_many_types_with_few_events_each(rng):
    rows = simulated(params=hawkes.Params(np.full(30, 0.1), 0.3 * (rng.random((30, 30)) < 0.05), 2.0), end=150.0)
    model = fitted(rows, 2.0, l1=0)
    assert model.converged_
    assert model.log_likelihood_ > best_log_likelihood(reference.as_events(**rows), 2.0) - 0.01


def test_a_column_of_ids_is_no_type():
    with pytest.raises(ValueError, match="200 events have 200 types"):
        hawkes.HawkesProcess().fit(hawkes.as_events(np.arange(200), np.arange(200)))


def test_a_frame_is_scored_in_the_window_given_and_a_poisson_fit_counts_no_decay():
    rows = simulated()
    model = hawkes.HawkesProcess(adjacency=0).fit(
        frame := {"t": rows["times"], "k": rows["types"]}, time="t", type="k", start=0, end=900
    )
    assert model.score(frame, start=0, end=900) == pytest.approx(model.log_likelihood_)
    assert model.aic_ == pytest.approx(2 * (2 - model.log_likelihood_))
    with pytest.raises(ValueError, match="give each event's type"):
        model.score(rows["times"])
    with pytest.raises(ValueError, match="keep their window"):
        model.as_events(end=1000)


def test_a_type_with_no_events_is_zero_and_not_identified():
    rows = simulated(params=TRUTH._replace(baseline=np.array([0.8, 0]), adjacency=np.diag([0.4, 0])))
    model = fitted(rows)
    assert model.converged_
    assert model.baseline_[1] == 0
    assert (model.adjacency_ > 0).tolist() == model.identified_.adjacency.tolist() == [[True, False], [False, False]]
    assert model.identified_.baseline.tolist() == [True, False]
    assert "No events, so not identified: 1" in model.summary()


def test_ties_leave_the_decay_finite():
    for times in ([1, 1, 2], [2, 2, 2], [2]):
        model = hawkes.HawkesProcess().fit(times, start=0, end=4)
        assert model.converged_
        assert 0.25 <= model.decay_ <= 1
        assert model.baseline_ == pytest.approx(len(times) / 4, rel=1e-3)


def test_a_trend_drives_the_decay_to_its_bound_and_is_flagged():
    model = hawkes.HawkesProcess().fit(np.log1p(np.arange(200.0)))
    assert model.decay_at_bound_
    assert model.decay_ == pytest.approx(1 / np.log(200))
    assert "edge of its range" in model.summary()
    assert not fitted(simulated()).decay_at_bound_


def test_sums_of_exponentials():
    truth = hawkes.Params(np.array([0.3]), np.array([[[0.4]], [[0.3]]]), np.array([0.2, 20.0]))
    rows = simulated(params=truth, end=4000.0)
    exact, model = reference.as_events(**rows), fitted(rows, [None, None])
    assert model.converged_
    np.testing.assert_allclose(np.sort(model.decay_), truth.decay, rtol=0.3)
    nearby = [model.decay_ * np.exp([a, b]) for a in (-0.03, 0, 0.03) for b in (-0.03, 0, 0.03)]
    assert model.log_likelihood_ > max(best_log_likelihood(exact, decays) for decays in nearby) - 2e-3
    partly = fitted(rows, [0.25, None])
    assert partly.decay_[0] == 0.25
    assert partly.decay_[1] == pytest.approx(20, rel=0.2)


def test_the_power_law_against_its_exact_likelihood():
    rows = simulated(1, hawkes.PowerLaw(0.05, 1.6).as_params(np.array([0.5]), np.array([[0.6]])))
    times, model = rows["times"], fitted(rows, hawkes.PowerLaw())
    lags = (times[:, None] - times).clip(0)

    def loss(logs):
        baseline, adjacency, scale, order = np.exp(logs)
        rates = baseline + adjacency * np.where(lags > 0, order / scale * (1 + lags / scale) ** (-order - 1), 0).sum(1)
        return 600 * baseline + adjacency * (1 - (1 + (600 - times) / scale) ** -order).sum() - np.log(rates).sum()

    best = minimize(loss, np.log([0.5, 0.6, 0.05, 0.6]))
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.02)
    found = [model.baseline_[0], model.adjacency_[0, 0], model.decay_.scale, model.decay_.exponent - 1]
    np.testing.assert_allclose(found, np.exp(best.x), rtol=0.02)
    lower, upper = model.intervals()
    assert lower.decay.scale < 0.05 < upper.decay.scale
    assert lower.decay.exponent < 1.6 < upper.decay.exponent


def test_fixed_entries_masks_and_penalties_meet_the_optimality_conditions():
    rows = simulated()
    held = {"baseline": [np.nan, 0.15], "adjacency": [[np.nan, np.nan], [0.35, np.nan]], "allowed": [[1, 0], [1, 1]]}
    model = fitted(rows, **held, l1=10, l2=20)
    assert (model.baseline_[1], model.adjacency_[1, 0], model.adjacency_[0, 1]) == pytest.approx(
        (0.15, 0.35, 0), abs=1e-7
    )
    slope = jax.grad(hawkes.log_likelihood)(model.params_, hawkes.as_events(**rows))
    np.testing.assert_allclose(np.diag(slope.adjacency), 10 + 40 * np.diag(model.adjacency_), atol=0.05)
    np.testing.assert_allclose([slope.baseline[0], slope.decay], 0, atol=0.05)
    assert model.standard_errors_.adjacency[1, 0] == 0
    assert not fitted(rows, l1=1e4).adjacency_.any()


def test_em_reaches_newtons_optimum_and_keeps_its_history():
    rows = simulated()
    model = fitted(rows, solver="em", l1=3.0, l2=5.0)
    assert model.converged_
    assert len(model.history_) == model.n_iter_ > 10
    assert (np.diff(model.history_) > -1e-3).all()
    assert model.history_[-1] == pytest.approx(fitted(rows, l1=3.0, l2=5.0).history_[-1], abs=5e-3)


def test_a_fit_that_cannot_meet_its_tolerance_says_so():
    with pytest.warns(ConvergenceWarning, match="ran out of steps"):
        model = fitted(simulated(), 1.5, tol=1e-30)
    assert not model.converged_
    assert "NOT converged" in model.summary()


def test_the_fit_kernel_runs_under_vmap_and_step_by_step():
    sets = [hawkes.as_events(**simulated(seed)).pad(1024) for seed in range(3)]
    together = jax.vmap(hawkes.fit)(jax.tree.map(lambda *leaves: np.stack(leaves), *sets))
    assert together.converged.all()
    state = hawkes.fit_init(sets[1])
    while state.status == hawkes.Status.RUNNING:
        state, info = hawkes.fit_step(state, sets[1])
        assert info.objective <= state.objective + 1e-3
    assert_close(state.params, jax.tree.map(lambda leaf: leaf[1], together.params), 2e-3)


def test_float64(float64):
    rows = simulated()
    model = fitted(rows, 1.5, tol=1e-9)
    assert model.log_likelihood_ == pytest.approx(best_log_likelihood(reference.as_events(**rows), 1.5), abs=1e-8)


def test_data_sets_of_similar_size_share_compiled_code():
    fitted(simulated(0))
    compilations = []
    listener = lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None  # noqa: E731
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        fitted(simulated(1), l1=2.0)
        assert compilations == []
        jax.jit(lambda x: x + 1)(1)
        assert compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)


def test_it_behaves_as_a_scikit_learn_estimator():
    model = fitted(simulated(), 1.5)
    with pytest.raises(NotFittedError):
        clone(model).summary()
    model.set_params(decay=None).fit(hawkes.as_events(**simulated(1)))
    assert_close(estimates(model), estimates(fitted(simulated(1))), 0)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"decay": -1}, ValueError, "decay is -1; it must be a positive number"),
        ({"decay": [1, np.nan]}, ValueError, "decay is nan"),
        ({"decay": hawkes.PowerLaw(1, 0.9)}, ValueError, "exponent 0.9 is outside"),
        ({"adjacency": [[0, 0], [-1, 0]]}, ValueError, "adjacency -1.0 in row 1"),
        ({"baseline": [1, 2, 3]}, ValueError, r"baseline has shape \(3,\)"),
        ({"l1": -2}, ValueError, "l1 -2 must be 0 or more"),
        ({"solver": "sgd"}, ValueError, "solver 'sgd'"),
        ({"schedule": "day"}, ValueError, "needs to know the times' unit"),
        ({"decay": 1.5, "baseline": 0}, FloatingPointError, "baseline held at 0"),
    ],
)
def test_bad_settings_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        fitted(simulated(), **settings)


def test_a_fit_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="9,000 types needs about"):
        hawkes.HawkesProcess(l1=0).fit(hawkes.as_events(np.arange(27_000), np.arange(27_000) % 9000))
