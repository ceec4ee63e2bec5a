"""The `EdgeKind` protocol: what every kind must do, and two kinds from outside the package."""

import pickle
from dataclasses import dataclass

import chex
import jax
import numpy as np
import pytest
from flax import nnx
from scipy.sparse import csr_array
from sklearn.base import clone

from jaxproc import graphgru
from jaxproc.graphgru._model.edges import _KINDS
from tests.helpers import assert_close

NODES = 5
COORDS = np.c_[np.zeros(NODES), np.arange(NODES)]


def shifted(lag):
    """Each node of a ring takes its message from the one `lag` places before it."""
    return np.roll(np.eye(NODES), lag, 0)


class CirculantEdges(nnx.Module):
    def __init__(self, n_nodes, dtype):
        self.logits = nnx.Param(jax.numpy.zeros(n_nodes, dtype))

    def __call__(self, layer):
        nodes = np.arange(len(self.logits[...]))
        return graphgru.Dense(jax.nn.softmax(self.logits[...])[nodes[:, None] - nodes])


@dataclass(frozen=True)
class Circulant(graphgru.EdgeKind):
    """A weight for each distance around a ring, started from the correlation at lag 1."""

    sharpness: float

    def module(self, n_nodes, widths, size, dtype, rngs):
        return CirculantEdges(n_nodes, dtype)

    def initialise(self, weights, context, anomalies, rng):
        scores = [np.mean(anomalies[1:] * np.roll(anomalies[:-1], lag, 1)) for lag in range(context.n_nodes)]
        return {"logits": self.sharpness * np.array(scores)}


class FromTheWest(graphgru.EdgeKind):
    takes_graph = True

    def select_graph(self, context):
        longitude = context.coords[:, 1]
        return csr_array(np.float32(longitude[:, None] - longitude == 1))


def forecaster(edges, max_steps=100):
    return graphgru.Forecaster(2, 1, edges, hidden_size=4, learning_rate=0.02, max_steps=max_steps, random_state=0)


@pytest.fixture(scope="module")
def readings():
    """Each node follows the one two places before it."""
    values = np.random.default_rng(0).normal(size=(500, NODES))
    for row in range(1, len(values)):
        values[row] += 0.9 * shifted(2) @ values[row - 1]
    return values


@pytest.fixture(scope="module")
def fitted(readings):
    return forecaster(Circulant(5.0)).fit(readings[:400])


@pytest.mark.parametrize(
    "kind", [*_KINDS.values(), Circulant(1.0), FromTheWest()], ids=lambda kind: type(kind).__name__
)
def test_every_kind_follows_the_protocol(kind, rng):
    given = csr_array(shifted(1)) if kind is _KINDS["given"] else None
    context = graphgru.EdgeContext(NODES, 2, COORDS, given)
    graph = kind.select_graph(context)
    model = graphgru.GraphGRU((NODES, 1), 2, edges=kind, edge_size=2, rngs=nnx.Rngs(0))
    assert kind.takes_graph == (graph is not None)
    if model.edges is not None:
        weights = jax.device_get(nnx.to_pure_dict(nnx.state(model.edges)))
        started = kind.initialise(weights, context, rng.normal(size=(50, NODES, 1)), rng)
        chex.assert_trees_all_equal_shapes(started, weights)
        nnx.update(model.edges, jax.tree.map(np.float32, started))
        ones = np.ones((NODES, 1, 3), np.float32)
        assert_close(model.edges(0).mix(ones), ones, 1e-5)

    graph = graph.toarray() if isinstance(graph, csr_array) else graph
    x = np.zeros((2, 1, NODES, 1))
    x[1, 0, 0] = 1
    quiet, disturbed = model(x, graph=graph)[0][:, 0, 1:]
    assert (quiet != disturbed).any() == (kind is not _KINDS["none"]), "node 0's reading reaches another node"


def test_a_new_kind_is_initialised_and_trained(fitted, readings):
    started = forecaster(Circulant(5.0), max_steps=1).fit(readings[:400]).edge_weights()
    assert (started.argmax(1) == shifted(2).argmax(1)).all()
    assert 0.8 < started.max() < fitted.edge_weights().max() - 1e-3
    assert fitted.edges_ == Circulant(5.0)
    errors = fitted.backtest(readings).overall["rmse"]
    assert errors["network"] < 0.6 * errors["climatology"]


def test_a_new_kind_selects_a_fixed_graph(readings):
    model = forecaster(FromTheWest(), max_steps=3).fit(readings[:400], COORDS)
    assert model.edge_weights().tolist() == np.eye(NODES, k=-1).tolist()
    moved = model.predict(readings[-2:] + np.outer([0, 1], [0, 1, 0, 0, 0])) != model.predict(readings[-2:])
    assert moved.ravel().tolist() == [False, True, True, False, False]


def test_a_new_kind_is_pickled_cloned_and_resumed_but_never_saved(fitted, readings, tmp_path):
    with pytest.raises(TypeError, match="cannot hold the edge kind Circulant; pickle the model"):
        fitted.save(tmp_path / "model.npz")
    assert list(tmp_path.iterdir()) == []
    model = pickle.loads(pickle.dumps(fitted))
    assert (model.predict() == fitted.predict()).all()
    assert clone(model).edges == Circulant(5.0)
    assert model.set_params(edges=Circulant(5.0), warm_start=True, max_steps=1).fit(readings[:400]).n_steps_ == 101
    with pytest.raises(ValueError, match="edges has changed"):
        model.set_params(edges=Circulant(4.0)).fit(readings[:400])


@dataclass
class Mutable(graphgru.EdgeKind):
    pass


@pytest.mark.parametrize(
    ("edges", "graph", "message"),
    [
        (Mutable(), None, "a hashable EdgeKind"),
        (Circulant, None, "a hashable EdgeKind"),
        (Circulant(1.0), shifted(1), "does not use a graph"),
        ("learned", -shifted(1), "negative weights"),
        ("given", None, "needs a graph"),
    ],
)
def test_a_misused_kind_is_named(edges, graph, message, readings):
    with pytest.raises(ValueError, match=message):
        forecaster(edges).fit(readings, graph=graph)
