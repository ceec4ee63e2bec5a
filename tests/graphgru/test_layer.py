from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from jax.flatten_util import ravel_pytree

from jaxproc import graphgru
from jaxproc.reference import graphgru as reference
from tests.helpers import assert_close, generators

EDGES = ["learned", "attention", "low_rank", "none"]
NODES, STEPS = 5, 6


@pytest.fixture(autouse=True)
def full_precision_on_accelerators():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def x(rng):
    return rng.normal(size=(3, STEPS, NODES, 2))


def random_model(rng, edges, layers=2):
    model = graphgru.GraphGRU((NODES, 2), 4, layers, edges=edges, edge_size=3, rngs=nnx.Rngs(0))
    nnx.update(model, jax.tree.map(lambda leaf: jnp.asarray(rng.normal(size=leaf.shape) / 2), nnx.state(model)))
    return model


def reference_weights(model, edges, layer):
    if edges == "learned":
        return reference.learned_weights(model.edges.logits[...])
    if edges == "low_rank":
        return reference.low_rank_weights(model.edges.listen[...], model.edges.speak[...])
    return (
        partial(reference.attention_weights, *model.edges(layer)) if edges == "attention" else np.zeros((NODES, NODES))
    )


@pytest.mark.parametrize("edges", EDGES)
@given(rng=generators)
def test_each_edge_module_matches_the_reference(edges, tolerance, rng):
    model, states, start = (
        random_model(rng, edges),
        rng.normal(size=(3, STEPS, NODES, 2)),
        rng.normal(size=(2, 3, NODES, 4)),
    )
    output, hidden = model(states, start)
    for number, layer in enumerate(model.layers):
        states = reference.scan(layer.params, states, reference_weights(model, edges, number), start[number])
        assert_close(hidden[number], states[:, -1], tolerance)
    assert_close(output, states, tolerance)


@pytest.mark.parametrize("time", [(), (STEPS,)], ids=["fixed", "one a step"])
@given(rng=generators)
def test_every_form_of_a_given_graph(time, tolerance, rng):
    model, x = random_model(rng, "given", 1), rng.normal(size=(3, STEPS, NODES, 2))
    source, weight = rng.integers(NODES, size=(NODES, 2)), rng.normal(size=(*time, NODES, 2))
    edges = source.ravel(), np.repeat(np.arange(NODES), 2), weight.reshape(*time, -1)
    dense = np.apply_along_axis(lambda weights: reference.edge_list_weights(*edges[:2], weights, NODES), -1, edges[2])
    expected = reference.scan(model.layers[0].params, x, dense)
    for graph in (dense, edges, graphgru.Neighbours(source, weight)):
        assert_close(model(x, graph=graph)[0], expected, tolerance)


def test_the_cell_is_one_step(rng, x):
    params, hidden, W = (
        graphgru.init_cell(jax.random.key(0), 2, 4),
        rng.normal(size=(3, NODES, 4)),
        rng.random((NODES, NODES)),
    )
    assert_close(graphgru.cell(params, hidden, x[:, 0], W), reference.cell(params, hidden, x[:, 0], W), 1e-5)


def test_with_no_edges_it_is_flaxs_gru(rng, x):
    model, theirs = random_model(rng, "none", 1), nnx.GRUCell(2, 4, rngs=nnx.Rngs(0))
    params = model.layers[0].params
    theirs.dense_i.kernel[...], theirs.dense_i.bias[...], theirs.dense_h.kernel[...] = (
        params.input,
        params.bias,
        params.hidden,
    )
    _, expected = jax.lax.scan(theirs, jnp.zeros((3, NODES, 4)), x.swapaxes(0, 1))
    assert_close(model(x)[0], expected.swapaxes(0, 1), 1e-5)
    assert_close(graphgru.scan(params, x, np.zeros((NODES, NODES)))[0], expected.swapaxes(0, 1), 1e-5)


@pytest.mark.parametrize("edges", EDGES)
def test_batches_halves_and_padded_sequences_agree(edges, rng, x):
    model = random_model(rng, edges)
    output, hidden = model(x)
    assert_close(model(x[1:2])[0], output[1:2], 1e-5)
    _, halfway = model(x[:, :3])
    assert_close(model(x[:, 3:], halfway), (output[:, 3:], hidden), 1e-5)
    assert_close(model(x, lengths=[3, 6, 3])[1], np.stack([halfway[:, 0], hidden[:, 1], halfway[:, 2]], 1), 1e-5)


def test_influence_follows_the_arrows_at_once(rng, x):
    model, chain = random_model(rng, "given", 1), ([0, 1], [1, 2], [1.0, 1.0])
    sensitivity = jax.jacrev(lambda x: model(x, graph=chain)[0][0, -1].sum(-1))(x)[:, 0]
    reaches = np.abs(sensitivity).sum((1, 3)) > 0
    expected = np.eye(NODES, dtype=bool)
    expected[[1, 2, 2], [0, 0, 1]] = True
    assert (reaches == expected).all()
    assert sensitivity[1, -1, 0].any()  # the neighbour's newest reading


def test_weights_matter_and_not_only_degrees(rng, x):
    model, ring = random_model(rng, "given", 1), np.roll(np.eye(NODES), 1, 1)
    first, second = (model(x, graph=share * ring + (1 - share) * ring.T)[0] for share in (0.2, 0.8))
    assert np.abs(first - second).max() > 0.05


@pytest.mark.parametrize("edges", EDGES)
def test_missing_readings_do_not_spread(edges, rng, x):
    model, mask = random_model(rng, edges), rng.random(x.shape[:3]) < 0.7
    expected, gappy = model(x * mask[..., None]), np.where(mask[..., None], x, np.nan)
    assert_close(model(gappy), expected, 0)
    assert_close(model(x, mask=mask), expected, 0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nnx.grad(lambda m: m(gappy)[0].sum())(model)))


@pytest.mark.parametrize("edges", ["given", "low_rank"])
def test_memory_follows_the_edges(edges, rng):
    n = 70_000
    structure, state = nnx.split(graphgru.GraphGRU((n, 1), 8, edges=edges, rngs=nnx.Rngs(0)))
    graph = (rng.integers(n, size=4 * n), rng.integers(n, size=4 * n), np.ones(4 * n)) if edges == "given" else None
    gradient = jax.grad(lambda state, x, graph: nnx.merge(structure, state)(x, graph=graph)[0].sum())
    memory = jax.jit(gradient).lower(state, np.ones((1, 4, n, 1)), graph).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4000 * n


def test_an_edge_module_of_ones_own(rng, x):
    class Ring(nnx.Module):
        def __call__(self, layer):
            return graphgru.Dense(jnp.roll(jnp.eye(NODES), layer + 1, 1))

    model = random_model(rng, Ring(), 1)
    assert_close(model(x)[0], reference.scan(model.layers[0].params, x, np.roll(np.eye(NODES), 1, 1)), 1e-5)


def test_nearest_neighbours_cross_the_date_line_and_skip_the_node_itself():
    graph = graphgru.nearest_neighbours([[0, 179], [0, -179], [0, 170], [50, 0], [50, 0]], k=1)
    assert graph.source.ravel().tolist() == [1, 0, 0, 4, 3]
    assert (graph.weight == 1).all()


@pytest.mark.parametrize(
    ("edges", "arguments", "message"),
    [
        ("given", {}, "only if"),
        ("learned", {"graph": np.eye(NODES)}, "only if"),
        ("given", {"graph": np.eye(4)}, r"shape \(4, 4\); 5 nodes need"),
        ("given", {"graph": ([0, 5], [1, 2], [1, 1])}, "source 5 in row 1 is not one of the 5 nodes"),
        ("learned", {"x": np.ones((1, 2, 4, 2))}, "5 nodes"),
        ("none", {"x": np.ones((2, 5, 2))}, "batch, time, nodes"),
        ("none", {"hidden": np.ones((2, 1, NODES, 4))}, "hidden has shape"),
        ("none", {"mask": np.ones((3, STEPS))}, "mask has shape"),
        ("random", {}, "must be one of"),
    ],
)
def test_bad_input_is_named(edges, arguments, message, rng, x):
    with pytest.raises(ValueError, match=message):
        random_model(rng, edges)(**{"x": x} | arguments)


@pytest.mark.parametrize("edges", ["learned", "attention"])
def test_bfloat16_computes_in_it_and_keeps_float32_weights(edges, x):
    coarse, fine = (
        graphgru.GraphGRU((NODES, 2), 4, 2, edges=edges, dtype=dtype, rngs=nnx.Rngs(0))
        for dtype in (jnp.bfloat16, None)
    )
    assert [array.dtype for array in coarse(x)] == [jnp.bfloat16] * 2
    assert_close(np.float32(coarse(x)[0]), fine(x)[0], 0.03)
    rough, exact = (
        ravel_pytree(nnx.grad(lambda gru: jnp.float32(gru(x)[0]).sum())(model))[0] for model in (coarse, fine)
    )
    assert rough.dtype == np.float32
    assert_close(rough, exact, 0.03)
