"""The forecasting network's pure kernels."""

import jax
import numpy as np
import pytest

from jaxproc import graphgru
from jaxproc.graphgru._solvers import training
from jaxproc.reference import graphgru as reference
from tests.helpers import assert_close


@pytest.mark.parametrize(("loss", "dtype"), [("squared", np.float64), ("absolute", np.float32)])
def test_the_network_and_its_loss_match_the_reference(loss, dtype, rng, float64):
    values = np.where(rng.random((5, 4, 2)) < 0.4, np.nan, rng.normal(size=(5, 4, 2))).astype(dtype)
    seasons, shared, local = rng.normal(size=(5, 4, 2, 2)), rng.normal(size=(5, 1)), rng.normal(size=(5, 4, 2))
    data = graphgru.as_windows(values, 3, 2, seasons=seasons, shared=shared, local=local)
    design, tolerance = graphgru.Design(hidden_size=3, loss=loss, quantiles=(0.2, 0.5, 0.7)), 300 * np.finfo(dtype).eps
    state = jax.eval_shape(graphgru.train_init, jax.random.key(0), data, design)
    weights = jax.tree.map(lambda array: rng.normal(0, 0.5, array.shape).astype(array.dtype), state.weights)
    covariates = np.concatenate([np.repeat(shared[:, None], 4, 1), local], -1)
    W = reference.learned_weights(weights["gru"]["edges"]["logits"])
    base, correction = reference.forecast_parts(weights, values[None, :3], seasons[None], covariates[None], W)

    with jax.default_matmul_precision("highest"):
        outputs = graphgru.forecast(weights, design, data, np.array([3, 4]), 0.5)
        after, info = graphgru.train_step(training.train_from(weights, design, dtype(0.01)), data, 2)
    expected = base + 0.5 * correction
    assert np.isnan(outputs[1]).all(), "its horizon leaves the data"
    assert_close(outputs[:1], np.concatenate([expected[..., :1], np.sort(expected[..., 1:])], -1), tolerance)
    wanted = reference.training_loss(base, correction, values[None, 3:], design.quantiles, loss == "squared")
    assert_close(info.loss, wanted, tolerance)
    assert {array.dtype for array in jax.tree.leaves((outputs, after.weights, after.averaged))} == {np.dtype(dtype)}
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(after))


def test_microbatches_take_the_same_step(rng, monkeypatch):
    data = graphgru.as_windows(rng.normal(size=(30, 5)).astype(np.float32), 2, 2)
    state = graphgru.train_init(jax.random.key(0), data, graphgru.Design(hidden_size=2, edges="none"))
    whole = graphgru.train_step(state, data, 4)
    monkeypatch.setattr(training, "_PAIRS_AT_ONCE", 10)
    accumulated = jax.jit(lambda: graphgru.train_step.__wrapped__(state, data, 4))()
    assert_close((accumulated[0].moments, accumulated[1]), (whole[0].moments, whole[1]), 1e-5)


@pytest.mark.parametrize(("n_nodes", "edges"), [(2048, "attention"), (70_000, "given")])
def test_a_large_training_step_fits_in_memory(n_nodes, edges, rng):
    graph = graphgru.nearest_neighbours(rng.random((n_nodes, 2))) if edges == "given" else None
    data = graphgru.as_windows(np.zeros((50, n_nodes), np.float32), 30, 20, graph=graph)
    state = jax.eval_shape(graphgru.train_init, jax.random.key(0), data, graphgru.Design(edges=edges))
    assert graphgru.train_step.lower(state, data, 4).compile().memory_analysis().temp_size_in_bytes < 2.5 * 2**30
