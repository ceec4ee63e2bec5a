"""ALS and SGD as kernels."""

import re
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse, stats

from jaxproc import fm
from jaxproc.fm._model.probit import TruncatedNormal
from jaxproc.reference import fm as reference
from tests.fm.data import mixed, one_hot, ratings
from tests.helpers import assert_close

KEY = jax.random.key(0)
MATRICES = {
    "mixed": mixed,
    "two fields": lambda rng: ratings(n_rows=120)[0].toarray(),
    "rare ids": lambda rng: ratings(n_rows=120, sizes=(90, 70))[0].toarray(),
    "dense": lambda rng: rng.normal(size=(120, 5)),
}


@pytest.mark.parametrize(("kind", "n_classes"), [("mixed", None), ("two fields", 2), ("rare ids", None), ("dense", 4)])
def test_a_sweep_is_the_references_and_never_raises_the_objective(kind, n_classes, tolerance, rng):
    X, weights, l2 = MATRICES[kind](rng), rng.uniform(0, 2, 120), (0.3, 0.7)
    y = rng.normal(size=120) if n_classes is None else rng.integers(n_classes, size=120)
    rows = fm.as_rows(X, y, n_classes=n_classes, sample_weight=weights, pad_to=128)
    order = rows.columns.sweep_order
    assert sorted(order) == np.flatnonzero(X.any(0)).tolist()
    state = fm.als_init(KEY, rows, 3, *l2, init_stdev=0.3)
    objectives = [reference.objective(state.params, X, y, l2, weights, state.cutpoints)]
    for _ in range(15):
        before, (state, info) = state.params, fm.als_step(state, rows)
        expected = reference.als_sweep(before, X, y, l2, order, weights, state.cutpoints)
        assert_close(np.hstack([*map(np.ravel, state.params)]), np.hstack([*map(np.ravel, expected)]), 3 * tolerance)
        objectives.append(reference.objective(state.params, X, y, l2, weights, state.cutpoints))
        assert_close(info.objective, objectives[-1], tolerance)
    assert (np.diff(objectives) < 0).all()
    assert state.params.V.dtype == rows.dtype


@pytest.mark.parametrize(("backend", "rank"), [("cpu", 2), ("cpu", 13), ("gpu", 2)])
def test_a_sweep_in_chunks_and_in_blocks_of_factors(backend, rank, rng, form_for):
    form_for(backend, chunk_numbers=1 << 12)
    X, y, _ = ratings(n_rows=5001)
    X = sparse.hstack([X, rng.normal(size=(5001, 1)), sparse.random_array((5001, 30), density=0.01, rng=rng)])
    weights = rng.random(5001) * (rng.random(5001) < 0.9)
    rows = fm.as_rows(X, y, sample_weight=weights, pad_to=5010)
    before = fm.als_init(KEY, rows, rank, 1.0, 2.0)
    state, info = fm.als_step(before, rows)
    expected = reference.als_sweep(before.params, X, y, (1, 2), rows.columns.sweep_order, weights)
    assert_close(state.params, expected, 1e-4)
    assert_close(info.objective, reference.objective(state.params, X.toarray(), y, (1, 2), weights), 1e-5)


def test_a_field_of_many_short_columns_is_swept_in_pieces():
    X, y, _ = ratings(n_rows=6000, sizes=(4000, 20))
    rows = fm.as_rows(X, y)
    assert [len(group.columns) > 1 for group in rows.columns.layout.shape_groups] == [False, True]
    before = fm.als_init(KEY, rows, 2, 1.0, 2.0)
    expected = reference.als_sweep(before.params, X, y, (1, 2), rows.columns.sweep_order)
    assert_close(fm.als_step(before, rows)[0].params, expected, 1e-4)


def test_a_bag_of_words_has_few_shape_groups_and_little_padding(rng):
    shares = 1 / np.arange(10, 5010)
    words = rng.choice(5000, (8000, 30), p=shares / shares.sum())
    X = sparse.csr_array((np.ones(words.size), (np.repeat(np.arange(8000), 30), words.ravel())))
    columns = fm.as_rows(X, np.zeros(8000)).columns
    assert len(columns.layout.shape_groups) <= 3
    assert sum(group.tiles.weighted.size for group in columns.layout.shape_groups) < 4 * X.nnz
    assert sorted(columns.sweep_order) == np.unique(words).tolist()


@pytest.mark.parametrize("n_classes", [None, 3])
def test_the_loss_is_the_references_weighted_mean(n_classes, rng):
    X, y, weights = rng.normal(size=(30, 4)), rng.integers(3, size=30), rng.random(30)
    params, cutpoints = fm.Params(0.2, rng.normal(size=4) / 3, rng.normal(size=(4, 2)) / 3), n_classes and [0.0, 0.8]
    rows = fm.as_rows(X, y, n_classes=n_classes, sample_weight=weights, pad_to=32)
    deviance = reference.objective(params, X, y, (0, 0), weights, cutpoints) / weights.sum()
    assert_close(fm.loss(params, rows, cutpoints), deviance / 2 if n_classes else deviance, 1e-5)


def test_fields_are_colour_classes_and_prior_groups(rng):
    X = mixed(rng, 400)
    columns = fm.as_rows(X, np.zeros(400)).columns
    groups = np.asarray(columns.groups)
    assert [len(set(part)) for part in np.split(groups[:27], [4, 13, 16, 22])] == [1] * 5
    assert (len(set(groups)), len(set(groups[27:]))) == (6, 1)
    for colour_class in (members for group in columns.layout.shape_groups for members in np.asarray(group.columns)):
        assert np.count_nonzero(X[:, colour_class[colour_class < X.shape[1]]], axis=1).max() <= 1


def test_a_few_long_rows_cost_only_their_own_entries(rng):
    X = sparse.vstack([sparse.random_array((3000, 400), density=0.01, rng=rng), np.full((2, 400), 0.05)]).toarray()
    rows, params = (
        fm.as_rows(sparse.csr_array(X), pad_to=3100),
        fm.Params(0.5, *rng.normal(size=(1, 400)), rng.normal(size=(400, 2))),
    )
    assert sum(bucket.values.size for bucket in rows.buckets) < 5 * np.count_nonzero(X)
    assert_close(fm.predict(params, rows), np.r_[reference.predict(*params, X), [0.5] * 98], 1e-5)


def validation_loss(log_l2, train, held_out):
    state = fm.als_init(KEY, train, 2, *jnp.exp(log_l2))
    state, _ = jax.lax.scan(lambda state, _: fm.als_step(state, train), state, length=5)
    return fm.loss(state.params, held_out, state.cutpoints)


@pytest.mark.parametrize("n_classes", [None, 3])
def test_a_validation_loss_has_a_gradient_in_the_penalties(n_classes, float64):
    X, y, _ = ratings(n_rows=900)
    X, y = sparse.hstack([X, np.zeros((900, 1))], format="csr"), y if n_classes is None else np.digitize(y, [-0.5, 0.5])
    parts = [fm.as_rows(X[part], y[part], n_classes=n_classes) for part in (np.s_[:700], np.s_[700:])]
    grid = np.array([0.5, -0.5]) + 1e-5 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    losses, gradients = jax.jit(jax.vmap(jax.value_and_grad(validation_loss), (0, None, None)))(grid, *parts)
    assert_close(gradients[0], (losses[1:3] - losses[3:]) / 2e-5, 1e-5)


SOLVERS = {
    "als": (fm.als_init, lambda key, state, rows: fm.als_step(state, rows)),
    "mcmc": (fm.gibbs_init, fm.gibbs_step),
    "sgd": (fm.sgd_init, fm.sgd_epoch),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers_vmap_over_seeds_and_penalties_in_their_datas_precision(solver, float64):
    init, step = SOLVERS[solver]
    X, y, _ = ratings(n_rows=200)
    rows, keys, settings = fm.as_rows(X.astype(np.float32), y), jax.random.split(KEY, 2), np.array([0.1, 3.0])
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def run(key, setting):
        state = init(key, rows, 2, fm.Prior(rate=setting)) if solver == "mcmc" else init(key, rows, 2, setting, setting)
        state, info = jax.lax.scan(lambda state, key: step(key, state, rows), state, jax.random.split(key, 3))
        return state.params, info.status

    together, statuses = jax.vmap(run)(keys, settings)
    assert (together.V.dtype, statuses.max()) == (np.float32, fm.Status.RUNNING)
    for number in range(2):
        assert_close(run(keys[number], settings[number])[0], [part[number] for part in together], 1e-3)


@pytest.mark.parametrize("kind", ["ragged, order 3", "dense, ordered", "wide pairs"])
def test_a_full_batch_step_follows_the_objectives_gradient(kind, rng, float64):
    l2, y, order = (0.3, 0.7), rng.normal(size=600), 3 if "order 3" in kind else 2
    if kind == "ragged, order 3":
        X = np.vstack([sparse.random_array((599, 150), density=0.03, rng=rng).toarray(), np.full(150, 0.2)])
        rows = fm.as_rows(X, y)
        assert len(rows.buckets) > 1
    elif kind == "dense, ordered":
        X, y = rng.uniform(-1, 1, (600, 4)), rng.integers(3, size=600)
        rows = fm.as_rows(X, y, n_classes=3)
    else:
        X, pairs = one_hot(rng.integers([5, 400], size=(30, 2)), [5, 400]).toarray(), rng.integers(30, size=(25, 2))
        rows = fm.as_pairs(X, pairs)
    state = fm.sgd_init(KEY, rows, 2, *l2, 0.5, order=order, optimizer=optax.sgd(1.0), batch_size=1000)

    def objective(params):
        if kind != "wide pairs":
            return reference.objective(params, X, y, l2, cutpoints=state.cutpoints)
        better, worse = reference.predict(*params, X)[pairs].T
        return reference.objective(params, X, 0, l2, weights=0) + 2 * np.logaddexp(0, worse - better).sum()

    stepped, info = fm.sgd_epoch(KEY, state, rows)
    assert_close(info.objective, objective(state.params), 1e-12)
    for _ in range(3):
        direction = [rng.normal(size=part.shape) for part in state.params]
        low, high = (
            objective([a + h * b for a, b in zip(state.params, direction, strict=True)]) for h in (-1e-6, 1e-6)
        )
        moved = sum(np.vdot(a - b, c) for a, b, c in zip(state.params, stepped.params, direction, strict=True))
        assert_close(moved * len(rows), (high - low) / 2e-6, 1e-6)


def test_a_step_on_its_own_features_equals_one_on_all_and_copies_no_table():
    X, y, _ = ratings(n_rows=200)
    narrow, wide = (fm.as_rows(sparse.hstack([X, sparse.csr_array((200, extra))]), y) for extra in (0, 99_950))
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adagrad(0.2))
    small, large = (fm.sgd_init(KEY, rows, 2, optimizer=optimizer, batch_size=20) for rows in (narrow, wide))
    large = replace(large, params=large.params._replace(V=large.params.V.at[:50].set(small.params.V)))
    compiled = fm.sgd_epoch.lower(KEY, large, wide).compile()
    w0, w, V = compiled(KEY, large, wide)[0].params
    assert_close((w0, w[:50], V[:50]), fm.sgd_epoch(KEY, small, narrow)[0].params, 1e-5)
    loops = [part for part in compiled.as_text().split("\n\n") if "while/body" in part and not part.startswith("ENTRY")]
    on_tables = set(re.findall(r"= \w+\[10000[01][,\]]\S* ([\w-]+)\(", "".join(loops)))
    assert {"scatter"} <= on_tables <= {"scatter", "parameter", "get-tuple-element", "fusion", "bitcast"}


@pytest.mark.parametrize("cutpoints", [[0.0], [0.0, 0.7, 2.0]])
def test_the_probit_holds_far_into_the_tails(cutpoints):
    edges, grid = np.r_[-np.inf, cutpoints, np.inf], [-40, -9, -3, 0.2, 5, 12, 40]
    y, scores = (part.ravel() for part in np.meshgrid(np.arange(len(edges) - 1), np.float32(grid)))
    exact = stats.truncnorm(edges[y] - scores, edges[y + 1] - scores)
    latent = jax.jit(TruncatedNormal.of)(scores, y, np.float32(cutpoints))
    np.testing.assert_allclose(latent.mean(), exact.mean(), atol=2e-3)
    middle = exact.median()
    np.testing.assert_allclose(latent.log_probability(), stats.norm.logpdf(middle) - exact.logpdf(middle), atol=0.02)
    draws = jax.jit(jax.vmap(latent.draw))(jax.random.split(KEY, 4000))
    assert min(stats.kstest(column, "uniform").pvalue for column in exact.cdf(draws).T) > 1e-3
    shares = fm.predict_proba(fm.Params(0.0, np.ones(1), np.zeros((1, 1))), fm.as_rows(np.c_[grid]), cutpoints)
    np.testing.assert_allclose(shares, reference.class_probabilities(grid, cutpoints), atol=1e-6)


def test_kernels_refuse_the_wrong_rows_and_report_divergence():
    X, y, _ = ratings(n_rows=200)
    rows = fm.as_rows(X, y)
    with pytest.raises(ValueError, match="no targets"):
        fm.als_init(KEY, fm.as_rows(X))
    with pytest.raises(ValueError, match="sweeps=True"):
        fm.als_step(fm.als_init(KEY, rows), fm.as_rows(X, y, sweeps=False))
    with pytest.raises(ValueError, match="y 2 in row 1 is not a class"):
        fm.as_rows(X[:2], [0, 2], n_classes=2)
    state = fm.sgd_init(KEY, rows, optimizer=optax.sgd(1e4))
    assert fm.sgd_epoch(KEY, state, rows)[1].status == fm.Status.NOT_FINITE
