"""`jaxproc demo`: each model learns something that was planted in simulated data."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxproc import fm, graphgru, hawkes


def run(options: argparse.Namespace) -> None:
    print(f"jaxproc demo, on {jax.devices()[0].device_kind}. Times include compilation.")
    for show in (_hawkes, _factorization_machine, _graph_gru):
        started = time.perf_counter()
        print()
        show(np.random.default_rng(0))
        print(f"  ({time.perf_counter() - started:.1f} s)", flush=True)


def _hawkes(rng: np.random.Generator) -> None:
    truth = hawkes.Params(baseline=np.array([0.3, 0.1]), adjacency=np.array([[0.4, 0.0], [0.5, 0.2]]), decay=1.5)
    events = hawkes.simulate(jax.random.key(rng.integers(1000)), truth, 100_000.0, capacity=120_000).events
    model = hawkes.HawkesProcess().fit(events)
    print(f"Hawkes process: {model.n_events_:,} events, where type 0 sets off type 1 but not the reverse")
    for name, true, found in zip(truth._fields, truth, (model.baseline_, model.adjacency_, model.decay_), strict=True):
        print(f"  {name:<10} true {np.asarray(true).tolist()!s:<26} fitted {np.round(found, 3).tolist()}")


def _factorization_machine(rng: np.random.Generator) -> None:
    users, items, n_rows, noise = 300, 200, 24_000, 0.3
    ids = np.c_[rng.integers(users, size=n_rows), rng.integers(items, size=n_rows)]
    tastes, traits = rng.normal(size=(users, 4)), rng.normal(size=(items, 4))
    ratings = (tastes[ids[:, 0]] * traits[ids[:, 1]]).sum(1) / 2 + rng.normal(0, noise, n_rows)
    train, test = np.split(np.arange(n_rows), [20_000])

    def error(layer: fm.FM, rows: np.ndarray) -> jax.Array:
        return jnp.mean((layer(ids[rows]) - ratings[rows]) ** 2)

    layer = _trained(fm.FM([users, items], rank=4, rngs=nnx.Rngs(0)), lambda layer: error(layer, train), 400)
    print(f"Factorization machine: {n_rows:,} ratings by {users} users of {items} items, with noise {noise}")
    print(f"  held-out RMSE {error(layer, test) ** 0.5:.3f}; always guessing the mean gives {ratings[test].std():.3f}")


class _NextStep(nnx.Module):
    def __init__(self, n_nodes: int, edges: Any) -> None:
        rngs = nnx.Rngs(0)
        self.gru = graphgru.GraphGRU((n_nodes, 1), hidden_size=8, edges=edges, rngs=rngs)
        self.head = nnx.Linear(8, 1, rngs=rngs)

    def error(self, series: np.ndarray) -> jax.Array:
        return jnp.mean((self.head(self.gru(series[:, :-1])[0]) - series[:, 1:]) ** 2)


def _graph_gru(rng: np.random.Generator) -> None:
    n_nodes, noise = 12, 0.3
    series = rng.normal(size=(64, 9, n_nodes, 1))
    for step in range(1, series.shape[1]):
        series[:, step] = 0.95 * np.roll(series[:, step - 1], 1, axis=1) + noise * series[:, step]
    train, test = series[:48], series[48:]
    linked, alone = (
        _trained(_NextStep(n_nodes, edges), lambda model: model.error(train), 300) for edges in ("learned", "none")
    )
    found = linked.gru.edges().weights.argmax(1) == np.roll(np.arange(n_nodes), 1)
    print(f"GraphGRU: weather drifts round a ring of {n_nodes} stations, with noise {noise}")
    print(
        f"  held-out RMSE {linked.error(test) ** 0.5:.3f} with learned edges, {alone.error(test) ** 0.5:.3f} with none"
    )
    print(f"  stations that listen most to the one upwind: {found.sum()} of {n_nodes}")


def _trained(model: Any, loss: Callable[[Any], jax.Array], steps: int) -> Any:
    """The model after Adam's steps, all inside one compiled loop."""
    structure, params = nnx.split(model)
    optimiser = optax.adam(0.03)

    def step(carry: Any, _: None) -> tuple[Any, None]:
        params, state = carry
        gradient = jax.grad(lambda params: loss(nnx.merge(structure, params)))(params)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(params, updates), state), None

    (params, _), _ = jax.lax.scan(step, (params, optimiser.init(params)), length=steps)
    return nnx.merge(structure, params)
