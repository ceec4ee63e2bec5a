"""Workloads of an accelerator's size, with their data already on it."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import fm_data, graphgru_peers, hawkes_cases, space_cases
from benchmarks.fm_fit_cases import random_step
from benchmarks.graphgru_cases import ADAM, adam_step
from benchmarks.measure import Case, Job, require_close
from jaxproc import graphgru, hawkes

_BATCH, _STEPS, _FEATURES, _HIDDEN = 16, 50, 2, 64


def _fit(size: int) -> Job:
    work = hawkes_cases.workload(size)

    def check(state: Any) -> None:
        assert state.converged
        np.testing.assert_allclose(state.params.adjacency, work.params.adjacency, atol=20 / np.sqrt(size))

    return Job(partial(hawkes.fit, decay=work.params.decay), (work.events,), check=check)


def _training_step(bfloat16: bool, nodes: int) -> Job:
    """The cell on a learned dense graph, with a linear head on its last state."""
    rng = np.random.default_rng(0)
    x, y = (
        rng.normal(size=shape).astype(np.float32) for shape in [(_BATCH, _STEPS, nodes, _FEATURES), (_BATCH, nodes, 12)]
    )
    logits, head = (rng.normal(size=shape).astype(np.float32) for shape in [(nodes, nodes), (_HIDDEN, 12)])
    weights = graphgru.init_cell(jax.random.key(0), _FEATURES, _HIDDEN), logits, head

    def loss(weights: Any, x: Any, y: Any) -> Any:
        cell, logits, head = weights
        _, last = graphgru.scan(cell, x, jax.nn.softmax(logits), dtype=jnp.bfloat16 if bfloat16 else None)
        return ((last @ head - y) ** 2).mean()

    def check(answer: Any) -> None:
        assert loss(answer[0], x, y) < answer[2]

    def agree(answer: Any, theirs: float) -> None:
        require_close(answer[2], theirs, 0.01)

    rivals = graphgru_peers.compiled_cell(weights, x, y, bfloat16)
    return Job(partial(adam_step, loss), (weights, ADAM.init(weights), x, y), rivals, agree, check, compiled=[*rivals])


_JOBS: list[tuple[str, str, int, Any]] = [
    ("log_likelihood and gradient", "events", 16_000_000, partial(hawkes_cases.gradient, 10, 0)),
    ("log_likelihood and gradient, 64 marks", "events", 4_000_000, partial(hawkes_cases.gradient, 10, 64)),
    ("hawkes.fit, decay given", "events", 16_000_000, _fit),
    ("log_likelihood in space, every pair", "events", 100_000, space_cases.likelihood),
    ("fm.gibbs_step, 11 fields, rank 8", "rows", 5_000_000, partial(random_step, "mcmc", fm_data.clicks, 8)),
    ("fm.gibbs_step, 2 fields, rank 32", "rows", 9_000_000, partial(random_step, "mcmc", fm_data.rare_ids, 32)),
    ("GraphGRU training step, float32", "nodes", 2048, partial(_training_step, False)),
    ("GraphGRU training step, bfloat16", "nodes", 2048, partial(_training_step, True)),
]
CASES = [Case(name, counted, (size,), (size // 100,), build, "accelerator") for name, counted, size, build in _JOBS]
