"""Fits that must not depend on how the data is divided. `part(rows)` gives the process's own, uneven, share of them.

As a program, this is one of two processes with two devices each.
"""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from jaxproc import fm, graphgru, hawkes
from jaxproc.fm._data import colouring
from tests.fm.data import mixed, ratings
from tests.hawkes.data import random_params, random_rows, simulated


def hawkes_fit(mesh, part):
    """Dated events in a frame. The cut falls inside a run of ties, and the first process never sees one type."""
    drawn = simulated()
    times, names = np.round(drawn["times"], 3), np.array(["b", "c"])[drawn["types"]]
    cut = len(times) * 3 // 10
    times[cut - 2 : cut + 2], names[-60::3] = times[cut], "a"
    frame = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(times, "D"), "kind": names})
    model = hawkes.HawkesProcess(mesh=mesh).fit(frame.iloc[part(np.arange(len(frame)))], time="at", type="kind")
    return model, [model.params_, model.log_likelihood_, model.standard_errors_.baseline, model.spectral_radius_]


def hawkes_kernels(mesh, part):
    """Whole sequences in each process, with sparse marks; and the two sides of a cut in one long sequence."""
    rng = np.random.default_rng(0)
    rows, params, own = random_rows(rng, 100), random_params(rng)._replace(decay=0.1), part(np.arange(100))
    columns = {name: rows[name][own] for name in ("times", "types", "marks", "sizes")}
    apart = hawkes.as_events(**columns | {"marks": csr_array(columns["marks"])}, sequences=own // 30, mesh=mesh)
    first, later = hawkes.as_events(**columns, mesh=mesh).split(rows["times"][50])
    return None, [hawkes.log_likelihood(params, events) for events in (apart, first, later)]


def listed_fit(mesh, part):
    """A list means whole sequences, even if a process has only one, and they follow each other in time."""
    times = simulated()["times"]
    both = [hawkes.as_events(own) for own in (times[:200], 1000 + times[200:])]
    model = hawkes.HawkesProcess(2.0, mesh=mesh).fit([both[own] for own in np.unique(part(np.arange(10)) >= 3) * 1])
    return None, [model.params_, model.log_likelihood_]


def als_fit(mesh, part):
    """Fields, words, and dense columns that need scaling. The first process has no word that is rare."""
    rng = np.random.default_rng(0)
    X = mixed(rng, 400)
    X[:120, -20:], X[:, 27] = 0, 100 + 5 * X[:, 27]
    y = 3 + X[:, 0] * X[:, 13] + X[:, 28] + rng.normal(size=400) / 4
    model = fm.FMRegressor(solver="als", rank=3, n_iter=5, random_state=0, mesh=mesh)
    model.fit(csr_array(part(X)), part(y), X_val=part(X[::4]), y_val=part(y[::4]))
    return model, [model.predict(X), model.V_, model.history_, model.validation_loss_]


def training_step(mesh, part):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((61, 5)) < 0.1, np.nan, rng.normal(size=(61, 5)))
    data = graphgru.as_windows(part(values), 6, 3, shared=part(rng.normal(size=(61, 2))), mesh=mesh)
    state = graphgru.train_init(jax.random.key(0), data, graphgru.Design(hidden_size=4))
    for _ in range(2):  # the first step leaves the GRU with no gradient
        state, info = graphgru.train_step(state, data, 7)
    gradient = np.concatenate([np.ravel(own) for own in jax.tree.leaves(state.moments[1].mu)])
    # Not the quantiles: their gradients can cancel exactly, and Adam then magnifies what rounding leaves.
    points = np.asarray(graphgru.forecast(state.weights, state.design, data, np.array([6, 20, 58])))[..., 0]
    return None, [info.loss, gradient, points]


def forecaster_fit(mesh, _):
    """In the shapes of `training_step`, whose compiled code it shares."""
    series, known = np.sin(np.arange(80)[:, None] / 3 - np.arange(5)), np.cos(np.arange(83)[:, None] / [2, 5])
    model = graphgru.Forecaster(6, 3, hidden_size=4, batch_size=7, max_steps=5, random_state=0, mesh=mesh)
    model.fit(series, covariates=known)
    return model, [model.predict(), model.history_["validation_loss"]]


def mcmc_fit(mesh, part):
    """Sorted by class, so that the first process sees only one."""
    X, y, _ = ratings(n_rows=5000)
    training = np.argsort(y[:3000])
    model = fm.FMClassifier(rank=4, n_iter=60, random_state=0, mesh=mesh).fit(X[part(training)], y[part(training)] > 0)
    return model, [-np.log(model.predict_proba(X[3000:])[np.arange(2000), (y[3000:] > 0).astype(int)]).mean()]


# With each job's tolerance. A probit chain's draws differ from device to device, so only its accuracy is the same.
JOBS = {
    hawkes_fit: 1e-4,
    hawkes_kernels: 1e-6,
    listed_fit: 1e-4,
    als_fit: 2e-5,
    training_step: 2e-5,
    forecaster_fit: 1e-4,
    mcmc_fit: 0.02,
}


def whole(rows):
    return rows


def mistakes(mesh, rank):
    """Each is made in one process only, or shows only when the two are compared."""
    X, y, _ = ratings(rank, 100)
    times, frame = 10.0 * rank + np.arange(10), pd.DataFrame({"at": np.arange(100) + 100 * rank, "kind": "x"})
    fitted = fm.FMRegressor(solver="als", rank=1, n_iter=1, warm_start=True, random_state=rank)
    return {
        "cannot pad": lambda: hawkes.as_events(times[: 5 + 5 * rank], mesh=mesh).pad(8),
        "do not meet": lambda: hawkes.as_events(times, start=times[0] - 0.2, end=times[-1] + 0.2, mesh=mesh),
        "its own part": lambda: hawkes.HawkesProcess(mesh=mesh).fit([hawkes.as_events([1, 2])]),
        "known types": lambda: (
            hawkes.HawkesProcess(1.0).fit(times).score(hawkes.as_events(times, times == 13, mesh=mesh))
        ),
        "the fit to go on from": lambda: fitted.fit(X, y).set_params(mesh=mesh).fit(X, y),
        "checksum of .weight": lambda: graphgru.as_windows(y.reshape(50, 2), 2, 1, weight=1 + rank, mesh=mesh),
        "checksum of .graph": lambda: graphgru.as_windows(
            y.reshape(50, 2), 2, 1, graph=np.eye(2) if rank else None, mesh=mesh
        ),
        "is missing or not finite": lambda: hawkes.as_events(np.where(times == 13, np.nan, times), mesh=mesh),
        "its own stretch of time": lambda: hawkes.HawkesProcess(mesh=mesh).fit(-times),
        "whole sequences": lambda: hawkes.as_events(times, sequences=times % 2, start=0, end=20, mesh=mesh),
        "in one process": lambda: hawkes.top_links(hawkes.Params(1.0, 0.1, 1.0), hawkes.as_events(times, mesh=mesh)),
        "MarkEncoder": lambda: hawkes.HawkesProcess(mesh=mesh).fit(frame, time="at", marks="kind"),
        "FrameEncoder": lambda: fm.FMRegressor(mesh=mesh).fit(frame, y),
        "differ in n_iter": lambda: fm.FMRegressor(n_iter=1 + rank, mesh=mesh).fit(X, y),
        "the number of columns": lambda: fm.FMRegressor(mesh=mesh).fit(X[:, rank:], y),
        "gave the same rows": lambda: fm.FMRegressor(mesh=mesh).fit(*ratings(0, 100)[:2]),
        "needs the whole": lambda: graphgru.Forecaster(2, 1, mesh=mesh).fit(y.reshape(50, 2)),
    }


def compare(mesh, rank, folder):
    def part(rows):
        return np.split(rows, [len(rows) * 3 // 10])[rank]

    colouring._COLUMNS_PER_EXCHANGE = 16
    results = {}
    for message, mistake in mistakes(mesh, rank).items():
        try:
            mistake()
        except (ValueError, RuntimeError) as error:
            results[message] = str(error)
    for job in JOBS:
        model, answers = job(mesh, part)
        results[job.__name__] = jax.device_get(answers)
        if model is not None and rank == 0:
            model.save(folder / f"{job.__name__}.npz")
    (folder / str(rank)).write_bytes(pickle.dumps(results))


def die(mesh, rank, folder, victim):
    """Fit and save without end. Soon after the first save, one process is killed."""
    model = fm.FMRegressor(solver="als", rank=2, n_iter=20, warm_start=True, mesh=mesh)
    while True:
        model.fit(*ratings(rank)[:2]).save(folder / "model.npz")
        if rank == int(victim):
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGKILL]).start()


if __name__ == "__main__":
    address, rank, task, folder, *options = sys.argv[1:]
    settings = {"platforms": "cpu", "num_cpu_devices": 2, "disable_most_optimizations": True}
    for name, value in settings.items():
        jax.config.update(f"jax_{name}", value)
    patience = {"heartbeat_timeout_seconds": 10, "shutdown_timeout_seconds": 10} if task == "die" else {}
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address, **patience)
    globals()[task](jax.sharding.Mesh(jax.devices()[::-1], "data"), int(rank), Path(folder), *options)
