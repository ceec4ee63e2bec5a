"""One workload on more and more devices. Each answer must be that of one device with no mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import fm_data, hawkes_cases
from benchmarks.measure import Case, Job, Unavailable, require_close
from jaxproc import fm, graphgru, hawkes

_KEY, _MILLION = jax.random.key(0), 1_000_000

Build = Callable[[Any], Job]


def _gradient(width: int, mesh: Any) -> Job:
    work = hawkes_cases.workload(_MILLION // (2 if width else 1), width=width)
    return Job(jax.value_and_grad(hawkes.log_likelihood), (work.params, hawkes.as_events(**work.rows, mesh=mesh)))


def _hawkes_fit(mesh: Any) -> Job:
    work = hawkes_cases.workload(_MILLION)
    model = hawkes.HawkesProcess(work.params.decay, progress=False, mesh=mesh)
    events = hawkes.as_events(**work.rows, mesh=mesh)
    return Job(hawkes.fit, (events, work.params.decay), through=lambda: model.fit(work.events).params_)


def _fm_fit(source: Any, size: int, mesh: Any) -> Job:
    X, _, y, *_ = source(size)
    model, rows = fm.FMRegressor(n_iter=20, random_state=0, progress=False, mesh=mesh), fm.as_rows(X, y, mesh=mesh)
    return Job(fm.gibbs_step, (_KEY, fm.gibbs_init(_KEY, rows), rows), through=lambda: model.fit(X, 1.0 * y).history_)


def _training_step(mesh: Any) -> Job:
    data = graphgru.as_windows(np.random.default_rng(0).normal(size=(10_000, 207)), 30, 20, mesh=mesh)
    state = graphgru.train_init(_KEY, data, graphgru.Design())

    def step(state: graphgru.TrainState, data: graphgru.Windows) -> Any:
        state, info = graphgru.train_step(state, data, 32)
        return info.loss, ravel_pytree(state.moments[1].mu)[0]

    return Job(step, (state, data))


def _on_devices(build: Build, count: int) -> Job:
    if count > jax.device_count():
        raise Unavailable(f"there are not {count} devices; JAX_NUM_CPU_DEVICES=4 makes four of a CPU")
    alone: Any
    job, alone = build(jax.sharding.Mesh(jax.devices()[:count], "data") if count > 1 else None), build(None)
    job.rivals = {"one device": alone.through or partial(jax.jit(alone.kernel), *jax.device_put(alone.arguments))}
    job.agree, job.compiled = partial(require_close, tolerance=2e-3), [*job.rivals]
    return job


_JOBS: dict[str, Build] = {
    "log_likelihood and gradient, 1,000,000 events": partial(_gradient, 0),
    "log_likelihood and gradient, 500,000 events, 64 marks": partial(_gradient, 64),
    "Hawkes fit, decay given, 1,000,000 events": _hawkes_fit,
    "FM MCMC fit, 1,000,000 clicks, 20 sweeps": partial(_fm_fit, fm_data.clicks, _MILLION),
    "FM MCMC fit, 20,000 texts, 20 sweeps": partial(_fm_fit, fm_data.words, 20_000),
    "train_step, 207 nodes, batch 32": _training_step,
}
CASES = [Case(name, "devices", (1, 2, 4), (), partial(_on_devices, build), "mesh") for name, build in _JOBS.items()]
