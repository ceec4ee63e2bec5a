"""A forecaster's fit on the host: training steps, checks on the validation windows, and when to stop."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxproc._core.loop import progress_bar
from jaxproc.graphgru._network import Weights
from jaxproc.graphgru._training import TRUST_LEVELS, TrainState, lead_weights, losses_by_trust, piece_size, train_step
from jaxproc.graphgru._windows import Windows

STEPS_BETWEEN_CHECKS = 100

# A smaller relative gain in the validation loss is kept, but does not put off the stop.
_LEAST_GAIN = 3e-4

# A check then costs at most about a third of the steps before it.
_MOST_VALIDATION_BATCHES = 96


@dataclass
class Run:
    """The best weights so far, and the record of the checks."""

    weights: Weights
    trust: np.ndarray
    """(horizon, 1, variables, outputs)."""
    best_step: int = 0
    steps: int = 0
    checked_steps: list[int] = field(default_factory=list)
    training_losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)

    def go_on(
        self,
        state: TrainState,
        data: Windows,
        validation: np.ndarray,
        batch_size: int,
        max_steps: int,
        patience: int | None,
        progress: bool,
    ) -> None:
        """Train from the state. The run is whole at every moment, so an interruption loses only the last steps."""
        shards, state = data.shards, data.shards.replicate(state)
        validation = validation[:: -(-len(validation) // (_MOST_VALIDATION_BATCHES * batch_size))]
        best = to_beat = _validate(state, data, validation, batch_size)[0] if self.steps else np.inf
        last, idle_checks, losses = self.steps + max_steps, 0, []
        with progress_bar("Forecaster fit", progress and shards.processes.leads, total=max_steps) as bar:
            while self.steps < last and idle_checks != patience:
                state, info = train_step(state, data, batch_size)
                losses.append(float(info.loss))
                if not np.isfinite(losses[-1]):
                    raise FloatingPointError(f"the fit diverged in step {self.steps + 1}; lower the learning rate")
                self.steps += 1
                bar.update()
                if not self.checked_steps:
                    self.weights, self.best_step = shards.one_copy(state.averaged), self.steps
                if len(losses) < STEPS_BETWEEN_CHECKS and self.steps < last:
                    continue
                loss, trust = _validate(state, data, validation, batch_size)
                if loss < best:
                    weights = shards.one_copy(state.averaged)
                    best, self.weights, self.trust, self.best_step = loss, weights, trust, self.steps
                idle_checks, to_beat = (0, loss) if loss < (1 - _LEAST_GAIN) * to_beat else (idle_checks + 1, to_beat)
                self.checked_steps, self.training_losses, self.validation_losses, losses = (
                    [*self.checked_steps, self.steps],
                    [*self.training_losses, float(np.mean(losses))],
                    [*self.validation_losses, loss],
                    [],
                )
                bar.set_postfix_str(f"validation loss {loss:.4g}, best {best:.4g}", refresh=False)


def in_pieces(origins: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of one size, so that one compiled program serves, each with a mask of the origins that are not padding."""
    for first in range(0, len(origins), size):
        piece = origins[first : first + size]
        yield np.resize(piece, size).astype(np.int32), np.arange(size) < len(piece)


def choose_trust(losses: np.ndarray) -> tuple[np.ndarray, float]:
    """From (levels, horizon) losses, the best levels that never rise with the lead, and their summed loss."""
    totals = losses.copy()
    for lead in range(losses.shape[1] - 2, -1, -1):
        totals[:, lead] += np.minimum.accumulate(totals[:, lead + 1])
    chosen = [len(losses) - 1]
    for column in totals.T:
        chosen.append(int(column[: chosen[-1] + 1].argmin()))
    return TRUST_LEVELS[chosen[1:]], float(totals[:, 0].min())


def _validate(state: TrainState, data: Windows, origins: np.ndarray, batch_size: int) -> tuple[float, np.ndarray]:
    """The loss of the averaged weights under the trust that suits them best, and that trust."""
    pieces = in_pieces(origins, piece_size(batch_size, data))
    sums, counts = zip(
        *jax.device_get([losses_by_trust(state.averaged, state.design, data, *p) for p in pieces]), strict=True
    )
    losses = np.sum(sums, 0, np.float64) * lead_weights(data.horizon)[:, None, None] / np.sum(counts, dtype=np.float64)
    trust, total = np.empty(losses.shape[1:], data.values.dtype), 0.0
    for variable in range(losses.shape[2]):
        for outputs in slice(1), slice(1, None):  # the quantiles share one trust
            levels, loss = choose_trust(losses[:, :, variable, outputs].sum(-1))
            trust[:, variable, outputs], total = levels[:, None], total + loss
    return total, trust[:, None]
