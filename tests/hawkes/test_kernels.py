"""The kernels' values, against the reference and against known answers."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given
from scipy.sparse import csr_array

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import random_params, random_rows, simulated
from tests.helpers import assert_close, generators


def both(rows, sparse=False, **options):
    ours = rows | {"marks": csr_array(rows["marks"])} if sparse else rows
    return hawkes.as_events(**ours, **options), reference.as_events(**rows, **options)


@pytest.mark.parametrize("marks", ["none", "dense", "sparse"])
@given(rng=generators)
def test_kernels_match_the_reference_with_ties_and_unix_times(marks, tolerance, rng):
    rows, params = random_rows(rng, width=0 if marks == "none" else 4, origin=1.7e9), random_params(rng)
    events, exact = both(rows, sparse=marks == "sparse")
    for name in ("h_matrix", "responsibilities", "intensities", "compensator", "log_likelihood", "residuals"):
        assert_close(getattr(hawkes, name)(params, events), getattr(reference, name)(params, exact), tolerance)
    updated, info = hawkes.em_step(params, events)
    assert_close(updated, reference.em_step(params, exact), tolerance)
    assert_close(info.log_likelihood, reference.log_likelihood(params, exact), tolerance)
    grid = np.linspace(0, 60, 16)
    assert_close(
        hawkes.intensity_at(params, events, grid), reference.intensity_at(params, exact, grid + 1.7e9), tolerance
    )


@pytest.mark.parametrize("measure", ["distinct", "vhawkes"])
@pytest.mark.parametrize("sparse", [False, True])
def test_counted_measures_on_repeated_marks(measure, sparse, rng):
    rows, params = random_rows(rng), random_params(rng)
    rows["marks"] = rows["marks"][rng.integers(9, size=70)]
    events, exact = both(rows, sparse, mark_measure=measure)
    assert_close((events.mark_mass, events.mark_moment), reference.mark_measure(exact), 1e-6)
    assert_close(hawkes.log_likelihood(params, events), reference.log_likelihood(params, exact), 1e-5)


@given(rng=generators)
def test_a_sum_of_exponentials(rng):
    (events, exact), params = both(random_rows(rng)), random_params(rng, components=(2,))
    for name in ("h_matrix", "log_likelihood", "residuals"):
        assert_close(getattr(hawkes, name)(params, events), getattr(reference, name)(params, exact), 2e-5)
    assert hawkes.log_likelihood(hawkes.em_step(params, events)[0], events) > hawkes.log_likelihood(params, events)


@pytest.mark.parametrize("marks", ["none", "dense", "sparse"])
def test_residuals_and_the_grid_carry_over_chunks(marks, rng, monkeypatch):
    monkeypatch.setattr("jaxproc._core.arrays.chunks.chunk_length", lambda size, _: min(size, 16))
    rows, params = random_rows(rng, 75, width=0 if marks == "none" else 4), random_params(rng)
    (events, exact), grid = both(rows, sparse=marks == "sparse"), np.linspace(0, 70, 40)
    assert_close(hawkes.residuals(params, events), reference.residuals(params, exact), 2e-5)
    assert_close(hawkes.intensity_at(params, events, grid), reference.intensity_at(params, exact, grid), 2e-5)
    assert_close(hawkes.compensator(params, events), reference.compensator(params, exact), 2e-5)


@pytest.mark.parametrize("exponent", [1.01, 1.3, 2.0, 4.0])
def test_the_power_law_is_omoris(exponent):
    _, weights, decays = map(np.float64, hawkes.PowerLaw(0.3, exponent).as_params(1.0, np.ones((1, 1))))
    lags = 0.3 * np.r_[0, np.logspace(-3, 6 if exponent < 3 else 3, 60)]
    approximate = np.exp(-lags[:, None] * decays) @ (weights.ravel() * decays)
    exact = (exponent - 1) / 0.3 * (1 + lags / 0.3) ** -exponent
    np.testing.assert_allclose(approximate, exact, rtol=0.001 if exponent < 3 else 0.005)


@pytest.mark.parametrize(
    ("size", "n_types", "width", "sparse"),
    [(140_000, 3, 0, False), (25_000, 30, 0, False), (9_000, 3, 150, False), (9_000, 30, 6, True)],
)
def test_long_runs_of_ties_cross_tiles_scan_blocks_and_chunks(size, n_types, width, sparse, rng):
    rows, params = random_rows(rng, size, n_types, width), random_params(rng, n_types)._replace(decay=0.02)
    rows["times"] = np.sort(rows["times"][np.minimum(rng.geometric(20 / size, size), size) - 1] // 3 * 3)
    rows["times"][size // 3 : 3 * size // 4] = rows["times"][size // 3]
    events, exact = both(rows, sparse)
    expected = reference.log_likelihood_by_recursion(params, exact)
    assert_close(hawkes.log_likelihood(params, events), expected, 2e-5)
    value, gradient = jax.value_and_grad(hawkes.log_likelihood)(params, events)
    assert_close(value, expected, 2e-5)
    updated = reference.em_step_by_recursion(params, exact)
    assert_close(hawkes.em_step(params, events)[0], updated, 1e-4)
    masses = reference.offspring_mass(0.02, exact, exact.end)
    assert_close(gradient.adjacency, (updated.adjacency / params.adjacency - 1) * masses, 1e-4)


def test_the_references_recursion_equals_its_pairs(rng):
    exact, params = reference.as_events(**random_rows(rng)), random_params(rng)
    assert_close(reference.log_likelihood_by_recursion(params, exact), reference.log_likelihood(params, exact), 1e-12)
    assert_close(reference.em_step_by_recursion(params, exact), reference.em_step(params, exact), 1e-12)


def test_the_values_of_vhawkes(real_events):
    for case in json.loads((real_events / "vhawkes_values.json").read_text()):
        events = hawkes.from_seq(case["seq"], case["T"], case["n_dim"], mark_measure="vhawkes")
        params = hawkes.Params(np.array(case["Mu"]), np.array(case["A"]), case["beta"])
        assert_close(hawkes.h_matrix(params, events), np.array(case["h"]), 1e-5)
        assert_close(hawkes.responsibilities(params, events), np.array(case["P"]), 1e-5)
        assert_close(hawkes.log_likelihood(params, events), case["log_likelihood"], 1e-6)
        seq = np.array(case["seq"])
        exact = reference.as_events(seq[:, 0], seq[:, 1], seq[:, 2:], None, 0, case["T"], mark_measure="vhawkes")
        background = np.bincount(exact.types, np.diag(case["P"]))
        extra = np.diag(background) / reference.offspring_mass(case["beta"], exact, case["T"])
        assert_close(hawkes.em_step(params, events)[0].adjacency + extra, np.array(case["A_next"]), 1e-5)


def test_a_poisson_likelihood_has_no_hidden_offset():
    assert hawkes.log_likelihood(hawkes.Params(1.0, 0.0, 1.0), hawkes.as_events([1, 2, 3], start=0, end=4)) == -4


def test_ties_do_not_excite():
    rates = hawkes.intensities(hawkes.Params(1.0, 0.5, 1.0), hawkes.as_events([1, 1, 2]))
    assert_close(rates, np.array([1, 1, 1 + np.exp(-1)]), 1e-6)


def test_an_all_zero_mark_neither_excites_nor_is_excited(rng):
    rows = random_rows(rng)
    rows["marks"][30] = 0
    shares = np.asarray(hawkes.responsibilities(random_params(rng), hawkes.as_events(**rows)))
    assert shares[30, 30] == shares[30].sum() == shares[:, 30].sum() == pytest.approx(1)


def test_scaling_marks_against_adjacency_changes_nothing(rng):
    rows, params = random_rows(rng), random_params(rng)
    events = hawkes.as_events(**rows)
    scaled = hawkes.log_likelihood(
        params._replace(adjacency=params.adjacency / 1e4), events.with_marks(100 * rows["marks"])
    )
    assert_close(scaled, hawkes.log_likelihood(params, events), 1e-6)


def test_em_never_lowers_the_likelihood_with_an_event_at_the_start(float64):
    events = hawkes.as_events(**simulated() | {"start": None})
    _, info = jax.lax.scan(lambda params, _: hawkes.em_step(params, events), hawkes.init_params(events), length=300)
    assert (np.diff(info.log_likelihood) > -1e-9).all()
    assert info.log_likelihood[-1] > info.log_likelihood[0] + 5


@pytest.mark.parametrize("width", [0, 4])
def test_branching_and_stability(width, rng):
    (events, exact), params = both(random_rows(rng, width=width)), random_params(rng)
    assert_close(hawkes.spectral_radius(params, events), reference.spectral_radius(params, exact), 1e-4)
    parents = [(exact.marks * exact.sizes[:, None])[exact.types == v].mean(0) for v in range(3)]
    expected = params.adjacency * (reference.mark_measure(exact)[1] @ np.transpose(parents))
    assert_close(hawkes.branching_matrix(params, events), expected, 1e-5)


@pytest.mark.parametrize("marks", [None, np.ones((4, 1))])
@pytest.mark.parametrize(
    ("adjacency", "radius"), [([[0, 2], [0.125, 0]], 0.5), ([[0, 3], [0, 0]], 0), ([[0, 0], [0, 0]], 0)]
)
def test_the_spectral_radius_of_cycles_and_chains(adjacency, radius, marks):
    params = hawkes.Params(np.ones(2), np.array(adjacency, float), 1.0)
    assert hawkes.spectral_radius(params, hawkes.as_events([1, 2, 3, 4], [0, 1, 0, 1], marks)) == pytest.approx(
        radius, abs=5e-3
    )


def test_only_the_pair_kernels_are_quadratic(rng):
    events, params = hawkes.as_events(**random_rows(rng, 50_000)), random_params(rng)
    for kernel in (jax.grad(hawkes.log_likelihood), hawkes.em_step, hawkes.top_links):
        memory = jax.jit(kernel).lower(params, events).compile().memory_analysis()
        assert memory.temp_size_in_bytes < 2000 * len(events)
