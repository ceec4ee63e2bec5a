"""`jaxproc demo`: each model learns something that was planted in simulated data."""

import argparse
import time

import jax
import numpy as np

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
    table = {"user": ids[:, 0], "item": ids[:, 1]}
    model = fm.FMRegressor(categorical=list(table), random_state=0, progress=False)
    model.fit({name: values[train] for name, values in table.items()}, ratings[train])
    error = np.mean((model.predict(table) - ratings)[test] ** 2) ** 0.5
    print(f"Factorization machine: {n_rows:,} ratings by {users} users of {items} items, with noise {noise}")
    print(f"  held-out RMSE {error:.3f}; always guessing the mean gives {ratings[test].std():.3f}")


def _graph_gru(rng: np.random.Generator) -> None:
    rain = graphgru.simulate_rain(36, 1500, seed=int(rng.integers(1000)))
    model = graphgru.Forecaster(window=4, horizon=3, hidden_size=16, max_steps=400, random_state=0, progress=False)
    errors = model.fit(rain.readings[:1200], rain.coords).backtest(rain.readings).by_lead["rmse"]
    source, target, _ = model.strongest_edges(top=1)
    upwind = rain.coords[source.astype(int), 1] < rain.coords[target.astype(int), 1]
    print(f"GraphGRU: showers drift east over {len(upwind)} rain gauges")
    print("  held-out RMSE of tomorrow's rain:", ", ".join(f"{name} {rmse[0]:.2f}" for name, rmse in errors.items()))
    print(f"  gauges that listen most to one upwind: {upwind.sum()} of {len(upwind)}")
