"""The kernels with places and magnitudes, against the reference."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

from jaxproc import hawkes
from jaxproc.reference import hawkes as in_time
from jaxproc.reference import spacetime as reference
from tests.hawkes.data import random_rows
from tests.helpers import assert_close

KEY = jax.random.key(0)
BASELINE, ADJACENCY = np.array([0.3, 0.2]), np.array([[0.3, 0.1], [0.2, 0.4]])
SQUARE = np.array([[0, 0], [20, 0], [20, 20], [0, 20]])


def both_forms(rng, degrees, **options):
    """150 events with types, marks, sizes, ties and history: at repeated addresses in a plane, or by the date line."""
    rows, magnitudes = random_rows(rng, 150, 2, 3), rng.exponential(0.5, 150)
    coords = (
        rng.normal([180, 60], 0.02, (150, 2)) if degrees else rng.normal(5e6, 2, (60, 2))[rng.integers(60, size=150)]
    )
    coords[:, 0] = (coords[:, 0] + 180) % 360 - 180 if degrees else coords[:, 0]
    given = rows | {"marks": csr_array(rows["marks"])} if degrees else rows
    places = {"coords": coords, "degrees": degrees, "edge_correction": False, "magnitudes": magnitudes + 2}
    events = hawkes.as_events(**given, **places, since=20.0, **options)
    decay, law = (
        (hawkes.TaperedPowerLaw(0.1, 0.9, 30.0), reference.omori(0.1, 0.9, 30.0))
        if degrees
        else (0.4, reference.exponential(0.4))
    )
    params = hawkes.SpaceTimeParams(BASELINE, ADJACENCY, decay, 1.5, 0.8, 1.1, 0.7, None if degrees else 0.2)
    geography, timed = events.labels.geography, in_time.as_events(**rows | {"start": 20.0})
    exact = reference.Events(
        timed, coords, magnitudes - magnitudes.min(), 1 / geography.area, degrees, geography.resolution**2
    )
    return (
        params,
        events,
        reference.Params(BASELINE, ADJACENCY, law, reference.d_of(1.5, 0.8), 0.8, 1.1, 0.7, 0.2 * (not degrees)),
        exact,
    )


@pytest.mark.parametrize("degrees", [False, True], ids=["plane", "sphere"])
def test_the_kernels_give_the_references_answers(degrees, rng):
    params, events, truth, exact = both_forms(rng, degrees)
    shares = reference.responsibilities(truth, exact)
    updated, info = hawkes.em_step(params, events)
    assert_close(info.log_likelihood, reference.log_likelihood(truth, exact), 1e-5)
    assert_close(updated[:2], reference.em_step(truth, exact)[:2], 1e-4)
    assert_close(hawkes.responsibilities(params, events), shares, 1e-4)
    assert_close(hawkes.background_probabilities(params, events), np.diag(shares), 1e-4)
    links, shares = hawkes.top_parents(params, events, 2), np.tril(shares, -1)
    assert_close(links.probability, -np.sort(-shares)[:, :2], 1e-4)
    assert (links.parent[:, 0] == np.where(shares.any(1), shares.argmax(1), -1)).all()
    if not degrees:
        assert_close(hawkes.top_links(params, events, 20).probability, -np.sort(-shares, None)[:20], 1e-4)
        assert_close(hawkes.residuals(params, events), reference.residuals(truth, exact), 1e-4)


def test_the_rate_over_the_whole_plane_is_the_slope_of_the_references_compensator(rng):
    params, events, truth, exact = both_forms(rng, degrees=False)
    times, step = np.linspace(exact.in_time.start, exact.in_time.end, 25), 1e-6
    before, after = (np.array([reference.compensators(truth, exact, t) for t in at]) for at in (times - step, times))
    assert_close(hawkes.intensity_at(params, events, times - times[0]), (after - before) / step, 1e-4)


def test_the_gradient_is_the_references_slope_also_on_four_devices(mesh):
    params, events, truth, exact = both_forms(np.random.default_rng(0), False, mesh=mesh)
    value, gradient = jax.jit(jax.value_and_grad(hawkes.log_likelihood))(params, events)

    def of_step(name, step):
        own = params._replace(**{name: getattr(params, name) + step})
        rest = reference.d_of(own.range, own.tail), *own[4:]
        return reference.log_likelihood(reference.Params(*own[:2], reference.exponential(own.decay), *rest), exact)

    assert_close(value, reference.log_likelihood(truth, exact), 1e-5)
    for name in params._fields:
        assert_close(getattr(gradient, name).sum(), (of_step(name, 1e-6) - of_step(name, -1e-6)) / 2e-6, 1e-3)


def test_sequences_never_meet_and_places_and_magnitudes_can_be_traced(rng):
    times, coords, magnitudes = rng.uniform(0, 30, (2, 70)), rng.normal(size=(2, 70, 2)), rng.random((2, 70))
    params = hawkes.SpaceTimeParams(1.0, 0.5, hawkes.PowerLaw(0.1, 1.3), 0.5, 2.0, 1.0)

    def alone(times, coords, magnitudes):
        events = hawkes.make_events(times, None, None, 0, 30, 1).with_places(coords, 0.01).with_magnitudes(magnitudes)
        return hawkes.log_likelihood(params, events)

    options = {"sequences": np.repeat([0, 1], 70), "region": SQUARE / 2 - 5, "edge_correction": False}
    joined = hawkes.as_events(
        times.ravel(), start=0, end=30, coords=np.vstack(coords), magnitudes=magnitudes.ravel(), **options
    )
    apart = jax.jit(jax.vmap(alone))(times, coords, magnitudes - magnitudes.min())
    assert_close(hawkes.log_likelihood(params, joined), apart.sum(), 1e-5)


def test_an_events_effect_is_integrated_over_the_region_alone(rng):
    """The region is a U, so a ray can leave it and come back. Events outside it still excite."""
    region = np.array([[0, 0], [9, 0], [9, 9], [6, 9], [6, 3], [3, 3], [3, 9], [0, 9]])[::-1]
    coords, grid = rng.uniform(-1, 10, (300, 2)), np.mgrid[0.05:9:0.1, 0.05:9:0.1].reshape(2, -1).T

    def inside(points):
        return ((points > 0) & (points < 9)).all(1) & ~((np.abs(points[:, 0] - 4.5) < 1.5) & (points[:, 1] > 3))

    events = hawkes.as_events(np.arange(300.0), end=400, coords=coords, region=region)
    law = reference.Params(None, None, None, reference.d_of(2.0, 1.0), 1.0)
    shares = 0.01 * reference.spread(law, ((coords[:, None] - grid[inside(grid)]) ** 2).sum(-1), 0).sum(1)
    assert (events.mask == inside(coords)).all()
    assert_close(events.places.density, np.full(300, 1 / 63), 1e-6)
    assert_close(hawkes.compensator(hawkes.SpaceTimeParams(0.0, 1.0, 1.0, 2.0, 1.0), events), shares.sum(), 3e-3)


def test_any_function_serves_as_the_kernel_in_memory_that_is_linear(rng):
    def kernel(weights, lag, offset, child, parent):
        return jnp.tanh(jnp.concatenate([jnp.log(lag)[None], offset, child * parent]) @ weights) ** 2

    def total(weights, events):
        return jnp.log(1 + hawkes.pairwise_sums(lambda *pair: kernel(weights, *pair), events)).sum()

    def dense(weights, events):
        lags, points, marks = events.times[:, None] - events.times, events.places.points, events.marks
        pairs = jax.vmap(jax.vmap(kernel, (None, 0, 0, None, 0)), (None, 0, 0, 0, None))
        values = pairs(weights, jnp.where(lags > 0, lags, 1), points[:, None] - points, marks, marks)
        return jnp.log(1 + ((lags > 0)[..., None] * values).sum(1)).sum()

    weights, small = (
        rng.normal(size=(6, 2)),
        hawkes.as_events(**random_rows(rng, 150, 2, 3), coords=rng.random((150, 2))),
    )
    assert_close(*(jax.jit(jax.value_and_grad(function))(weights, small) for function in (total, dense)), 1e-4)
    memory = jax.jit(jax.grad(total)).lower(weights, small.pad(100_000)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < (100e6 if jax.default_backend() == "cpu" else 4e9), "all pairs take 40 GB"


def test_declustering_draws_parents_by_their_probabilities(rng):
    params, events, truth, exact = both_forms(rng, False)
    parents = np.asarray(jax.vmap(hawkes.decluster, (0, None, None))(jax.random.split(KEY, 1000), params, events))
    drawn = np.eye(150)[np.where(parents < 0, np.arange(150), parents)].mean(0)
    assert np.abs(drawn - reference.responsibilities(truth, exact))[exact.scored].max() < 0.06
    assert (parents[:, ~exact.scored] == -1).all()


def test_the_chance_of_sharing_a_cluster_is_the_sum_over_family_trees(rng):
    shares = np.tril(rng.random((5, 5)))
    shares, expected = shares / shares.sum(1, keepdims=True), np.zeros((5, 5))
    for parents in map(np.array, itertools.product(*map(range, range(1, 6)))):
        roots = parents[parents][parents[parents]]
        expected += shares[np.arange(5), parents].prod() * (roots[:, None] == roots)
    child, parent = np.indices((5, 5))
    assert_close(hawkes.same_cluster(hawkes.Links(child, parent, np.tril(shares, -1))), expected, 1e-6)


@pytest.fixture(scope="module")
def quakes():
    """About 6,000, with heavy tails in time and space, across the date line."""
    params = hawkes.SpaceTimeParams(1.5, 0.3, hawkes.TaperedPowerLaw(0.01, 0.95, 200.0), 1.0, 0.7, 1.3, 1.0)
    region = np.array([[178, -20], [-178, -20], [-178, -16], [178, -16]])
    pool = hawkes.place_pool(hawkes.as_events([0, 1], coords=[[179, -18], [-179, -17]], degrees=True, region=region))
    law = hawkes.GutenbergRichter(1.0, 3.0, 7.5, 0.1)
    return params, hawkes.simulate(KEY, params, 1500.0, 8192, places=pool, magnitudes=law)


def test_a_simulation_has_the_distances_magnitudes_and_gaps_of_its_model(quakes):
    params, (events, parents, _, overflowed) = quakes
    points, magnitudes, kept = map(np.asarray, (events.places.points, events.magnitudes, events.mask))
    children = np.flatnonzero(np.asarray(parents) >= 0)
    scaled = ((points[children] - points[parents[children]]) ** 2).sum(1) / np.exp(magnitudes[parents[children]])
    assert not overflowed
    assert np.median(scaled) ** 0.5 == pytest.approx(1, rel=0.07)
    assert np.mean(magnitudes[kept] > 0.95) == pytest.approx(0.1, rel=0.1)
    assert_close(
        np.linalg.norm(points[kept] + [0, 0, reference.EARTH_RADIUS], axis=1),
        np.full(kept.sum(), reference.EARTH_RADIUS),
        1e-6,
    )
    assert np.abs(points[kept, :2]).max() < 330
    assert stats.kstest(hawkes.residuals(params, events)[kept], "expon").pvalue > 0.01


@pytest.mark.heavy
def test_pooled_and_skipped_pairs_change_the_likelihood_by_under_a_ten_thousandth_an_event(quakes):
    heavy_tailed, events = quakes[0], quakes[1].events
    for params, share_of_pairs in (heavy_tailed, 0.95), (heavy_tailed._replace(decay=0.1, tail=100.0), 0.3):
        pruned = hawkes.prune(params, events)
        exact, close = (np.log(hawkes.intensities(params, own)[events.mask]) for own in (events, pruned))
        assert abs(np.mean(close - exact)) < 1e-4
        assert (pruned.pairs.weights[pruned.pairs.numbers[:, 1]] > 1).any(), "some parents are pooled"
        assert len(pruned.pairs.numbers) < share_of_pairs * (events.mask.sum() / 64) ** 2 / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"range": 1.0, "tail": 1.0}, "no places"),
        ({"range": 1.0}, "go together"),
        ({"productivity": 1.0}, "no magnitudes"),
    ],
)
def test_parameters_must_suit_the_events(changes, message):
    with pytest.raises(ValueError, match=message):
        hawkes.log_likelihood(hawkes.SpaceTimeParams(1.0, 0.5, 1.0, **changes), hawkes.as_events([1.0, 2.0]))
