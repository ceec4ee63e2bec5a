"""FM solvers on rows that are split."""

import jax
import numpy as np
import optax
import pytest
from scipy.sparse import csr_array

from jaxproc import fm
from tests.fm.data import mixed, ratings
from tests.helpers import assert_close

KEY = jax.random.key(0)


def ragged(rng):
    """A few long rows, all in the first shard, so that the other shards have nothing for one length bucket."""
    X = rng.random((1501, 90)) * (rng.random((1501, 90)) < 0.02)
    X[:3] = 0.1
    return csr_array(X)


@pytest.mark.parametrize(
    ("matrix", "n_classes", "rank"),
    [(lambda rng: mixed(rng, 121), 3, 12), (ragged, None, 2), (lambda rng: rng.normal(size=(3, 2)), None, 2)],
    ids=["ordered classes, two blocks of factors", "ragged", "fewer rows than devices"],
)
def test_a_sweep_is_that_of_one_device(matrix, n_classes, rank, rng, mesh):
    X = matrix(rng)
    y, weights = rng.integers(3, size=X.shape[0]), rng.random(X.shape[0])

    @jax.jit
    def results(rows):
        state, info = fm.als_step(fm.als_init(KEY, rows, rank), rows)
        return state, info, fm.loss(state.params, rows, state.cutpoints), fm.predict(state.params, rows)[: len(y)]

    split, one = (fm.as_rows(X, y, n_classes=n_classes, sample_weight=weights, mesh=where) for where in (mesh, None))
    assert len(split.buckets) == (2 if matrix is ragged else 1)
    assert_close(results(split), results(one), 2e-5)


def test_the_regression_sampler_makes_the_same_draws_and_keeps_them_when_the_mesh_changes(mesh):
    X, y, _ = ratings()
    settings = {"rank": 2, "n_iter": 6, "random_state": 0, "warm_start": True}
    split, one = (fm.FMRegressor(**settings, mesh=where).fit(X, y).fit(X, y) for where in (mesh, None))
    assert_close(split.draws_, one.draws_, 1e-4)
    with jax.set_mesh(mesh):
        assert_close(split.predict(X), one.predict(X), 1e-4)
    split, one = (model.set_params(mesh=None).fit(X, y) for model in (split, one))
    assert_close(split.draws_, one.draws_, 1e-4)


def test_each_shard_draws_its_own_latent_values(mesh):
    """With the same rows in every shard, shared draws would widen the intercept's step."""
    rows = fm.as_rows(np.zeros((400, 1)), np.arange(400) % 2, n_classes=2, mesh=mesh)
    start = fm.gibbs_init(KEY, rows, 1, overrelaxation=0)
    draws = jax.vmap(lambda key: fm.gibbs_step(key, start, rows)[0].params.w0)(jax.random.split(KEY, 400))
    assert draws.std() == pytest.approx(np.sqrt((1 + (1 - 2 / np.pi)) / 400), rel=0.1)


@pytest.mark.parametrize("n_features", [50, 5000], ids=["all features at once", "a step's own features"])
def test_an_sgd_step_over_all_the_rows_is_that_of_one_device(n_features, mesh):
    X, y, _ = ratings(n_rows=203)
    X.resize(203, n_features)
    optimizer = optax.sgd(0.5)  # whose step is the gradient itself

    def step(rows):
        return fm.sgd_epoch(KEY, fm.sgd_init(KEY, rows, 2, order=3, optimizer=optimizer, batch_size=256), rows)

    assert_close(*(step(fm.as_rows(X, y, sweeps=False, mesh=where)) for where in (mesh, None)), 2e-5)


def test_the_ranker_learns_as_well(rng, mesh):
    X, y, _ = ratings()
    pairs = rng.integers(len(y), size=(3001, 2))
    pairs = np.where((y[pairs[:, 0]] > y[pairs[:, 1]])[:, None], pairs, pairs[:, ::-1])
    fits = (fm.FMRanker(n_iter=10, random_state=0, mesh=where).fit(X, pairs[:2001]) for where in (mesh, None))
    split, one = (model.score(X, pairs[2001:]) for model in fits)
    assert split == pytest.approx(one, abs=0.015)
    assert one > 0.8
