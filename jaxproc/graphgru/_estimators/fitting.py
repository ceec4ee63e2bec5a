"""A forecaster's fit on the host: what it fixes, its starting weights, and its steps and checks in the fit loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc._core.loop import FitLoop, Step
from jaxproc.graphgru._data.preprocessing import Arrays, column_quantiles
from jaxproc.graphgru._data.processes import local_rows
from jaxproc.graphgru._data.stations import fastest_form
from jaxproc.graphgru._data.windows import as_windows
from jaxproc.graphgru._model.edges import Adjacency, EdgeContext, Weights, edge_kind
from jaxproc.graphgru._model.graphs import Graph
from jaxproc.graphgru._model.network import Design
from jaxproc.graphgru._model.windows import Windows, cut_windows
from jaxproc.graphgru._solvers.shrinkage import validate
from jaxproc.graphgru._solvers.training import TrainState, microbatches, train_init, train_step

_STEPS_BETWEEN_CHECKS = 100


@dataclass(frozen=True)
class Config:
    """What the first fit fixes, whatever the settings are changed to afterwards."""

    window: int
    horizon: int
    design: Design
    coords: np.ndarray | None
    adjacency: Adjacency | None
    """The graph that the kind of edges selected."""
    settings: dict[str, object]
    """Those that a warm start cannot change."""

    @cached_property
    def fixed_graph(self) -> Graph | None:
        """The selected graph on the device, if its weights are used as they are."""
        return fastest_form(self.adjacency) if edge_kind(self.design.edges).takes_graph else None

    def windows(self, arrays: Arrays, origins: np.ndarray, shards: Shards = ONE_DEVICE) -> Windows:
        """From `Preprocessor.arrays`."""
        arguments = local_rows(shards.processes, arrays) | {"origins": origins, "graph": self.fixed_graph}
        return as_windows(**arguments, window=self.window, horizon=self.horizon, mesh=shards.mesh)


class Checkpoint(NamedTuple):
    """The averaged weights after a step."""

    weights: Weights
    shrinkage: np.ndarray
    """(horizon, 1, variables, outputs)."""
    step: int = 0
    checks: tuple[tuple[int, float, float], ...] = ()
    """The step, the training loss and the validation loss of each check so far."""


def first_checkpoint(config: Config, data: Windows, arrays: Arrays, n_training: int, seed: int) -> Checkpoint:
    """Random weights, but for the levels and the edges, which start from the scaled training rows."""
    values, seasons = (np.asarray(arrays[name][:n_training], data.values.dtype) for name in ("values", "seasons"))
    design, levels = config.design, np.array([0.5, *config.design.quantiles])
    weights = jax.device_get(train_init(jax.random.key(np.uint32(seed)), data, design).weights)
    by_node, pooled = column_quantiles(values, levels), column_quantiles(values.reshape(-1, values.shape[2]), levels)
    weights["level"] = np.where(np.isnan(by_node), np.nan_to_num(pooled), by_node)
    weights["level"][..., 0] *= design.loss == "absolute"
    if "edges" in (gru := weights["gru"]):
        anomalies = np.nan_to_num(np.arcsinh(values) - np.arcsinh(seasons[..., :1].sum(-1)))
        anomalies = (anomalies - anomalies.mean(0)) / np.maximum(anomalies.std(0), 1e-6)
        context = EdgeContext(values.shape[1], design.edge_size, config.coords, config.adjacency)
        gru["edges"] = edge_kind(design.edges).initialise(gru["edges"], context, anomalies, np.random.default_rng(seed))
    shrinkage = np.ones((data.horizon, 1, *weights["level"].shape[1:]), np.float32)
    return Checkpoint(jax.tree.map(lambda array: array.astype(np.float32), weights), shrinkage)


def training_steps(
    loop: FitLoop[Checkpoint], state: TrainState, data: Windows, validation: np.ndarray, batch_size: int, n_steps: int
) -> Iterator[Step[Checkpoint]]:
    """The steps after the loop's last. Every hundredth, and the final one, is checked on the validation windows."""
    first, start, losses = loop.last.number, loop.last.state, []
    checks = start.checks
    for number in range(first + 1, first + n_steps + 1):
        state, info = train_step(state, data, batch_size)
        losses.append(float(info.loss))
        if not np.isfinite(losses[-1]):
            raise FloatingPointError(f"the fit diverged in step {number}; lower the learning rate")
        step = unchecked = Step(number, Checkpoint(state.averaged, start.shrinkage, number, checks))
        if len(losses) == _STEPS_BETWEEN_CHECKS or number == first + n_steps:
            loss, shrinkage = validate(state, data, validation, batch_size)
            checks, losses = (*checks, (number, float(np.mean(losses)), loss)), []
            step = Step(number, Checkpoint(state.averaged, shrinkage, number, checks), loss)
        if not unchecked.state.checks:  # there is no loss to choose by yet, so Ctrl-C keeps the newest weights
            loop.best = unchecked
        yield step


def offset_range(data: Windows, origins: np.ndarray) -> np.ndarray:
    """The least and the greatest offset of each variable, over windows that overlap by half."""
    batches = microbatches(origins[:: -(-data.window // 2)], 256, data)
    offsets = np.concatenate([_offsets(data, batch) for batch, _ in batches])
    return np.stack([offsets.min((0, 1, 2)), offsets.max((0, 1, 2))])


@jax.jit
@on_each_shard
def _offsets(data: Windows, origins: jax.Array) -> jax.Array:
    return data.shards.concatenate(cut_windows(data, origins).offset())
