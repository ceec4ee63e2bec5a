"""A fit under way, on the host: its chains, the draws that it keeps, and when it stops."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxtyping import Array

from jaxproc._core.loop import progress_bar
from jaxproc.fm._als import ALSState, als_sweep
from jaxproc.fm._draws import Stack, part_of_mean, stacks
from jaxproc.fm._gibbs import WARM_UP, gibbs_sweep
from jaxproc.fm._loss import StepInfo
from jaxproc.fm._rows import Rows
from jaxproc.fm._sgd import SGDState, sgd_epoch
from jaxproc.fm._sweep import Fitted

# A smaller relative gain in the validation loss does not count as one.
_LEAST_GAIN = 1e-4

# Each sweep hands its scores to the next. They are worked out afresh this often, before rounding errors add up.
_SWEEPS_BETWEEN_REFRESHES = 25

_BYTES_OF_STACKS_TO_KEEP = 1 << 27
_STACKS: "WeakKeyDictionary[Run, list[Stack]]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Thinning:
    """Which draws a chain keeps. What it wants later it also wanted before, so a warm start loses none."""

    burn_in: float
    capacity: int

    def wanted(self, since: int, now: int) -> range:
        """Those after the burn-in and the warm-up, at the shortest stride of 1, 2, 4, … that fits."""
        steps = now - since
        skipped = max(int(self.burn_in * steps), min(WARM_UP, steps // 2))
        stride = 1 << ((steps - skipped - 1) // self.capacity).bit_length()
        return range(since + skipped + stride - skipped % stride, now + 1, stride)


@dataclass(frozen=True)
class Validation:
    rows: Rows
    loss: Callable[[np.ndarray], float]
    """Of the mean response."""
    patience: int | None


@dataclass(frozen=True, eq=False)
class Run:
    seed: int
    states: list[Any]
    """One for each chain."""
    kept: dict[int, list[Any]] = field(default_factory=dict)
    """The states that predictions average, by step."""
    objectives: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    checksum: int | None = None
    since: int = 0
    """The run has been on the data with this checksum since this step. Draws for other data are not kept."""

    @property
    def steps(self) -> int:
        return len(self.objectives)

    @property
    def draws(self) -> list[Any]:
        return [state for states in self.kept.values() for state in states]

    def stacked_draws(self, n_entries: int) -> list[Stack]:
        """Small stacks are kept for the next prediction."""
        if self not in _STACKS and len(self.draws) * self.draws[0].params.V.nbytes <= _BYTES_OF_STACKS_TO_KEEP:
            _STACKS[self] = stacks(self.draws)
        return _STACKS.get(self) or stacks(self.draws, n_entries)

    def on(self, checksum: int | None) -> "Run":
        """The run, ready to go on with the rows that have this checksum. Only MCMC, which keeps draws, needs one."""
        return self if checksum == self.checksum else replace(self, kept={}, checksum=checksum, since=self.steps)

    def go_on(
        self, rows: Rows, n_steps: int, thinning: Thinning | None, validation: Validation | None, progress: bool
    ) -> "Run":
        """The run after more steps. Without `thinning` it keeps one step: the last, or the best if it may stop."""
        states, kept, objectives, losses = self.states, dict(self.kept), list(self.objectives), []
        total = None if validation is None else _summed_responses(self.draws, validation.rows)
        best, best_step = states, self.steps
        infos: list[StepInfo] = []
        chains = [_chain(state, rows, self.seed, self.steps, number) for number, state in enumerate(states)]
        with progress_bar("FM fit", progress and rows.shards.processes.leads, total=n_steps) as bar:
            for step in range(self.steps + 1, self.steps + n_steps + 1):
                moves = [next(chain) for chain in chains]
                # The step before is checked while this one runs.
                objectives += _checked(infos, step - 1)
                states, infos = [state for state, _ in moves], [info for _, info in moves]
                wanted = range(step, step + 1) if thinning is None else thinning.wanted(self.since, step)
                dropped = [state for old in [old for old in kept if old not in wanted] for state in kept.pop(old)]
                kept |= {step: states} if step in wanted else {}
                bar.update()
                if validation is None:
                    continue
                total += _summed_responses(kept.get(step, []), validation.rows)
                total -= _summed_responses(dropped, validation.rows)
                losses.append(validation.loss(total / (len(kept) * len(states))))
                bar.set_postfix_str(f"validation loss {losses[-1]:.4g}", refresh=False)
                if len(losses) == 1 or losses[-1] < (1 - _LEAST_GAIN) * losses[best_step - self.steps - 1]:
                    best, best_step = states, step
                if step - best_step == validation.patience:
                    break
        objectives += _checked(infos, step)
        if thinning is None and validation is not None and validation.patience is not None:
            states, kept = best, {best_step: best}
        losses = [*self.validation_losses, *(losses or [np.nan] * n_steps)]
        return replace(self, states=states, kept=kept, objectives=objectives, validation_losses=losses)


def key_words(seed: int, step: int, chain: int) -> np.ndarray:
    """A random key's data. It depends on the step's number alone, so a warm start goes on with the same chain."""
    return np.array([(seed + 0x9E3779B9 * chain) % 2**32, step], np.uint32)


def as_key(words: Any) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _chain(state: Any, rows: Rows, seed: int, steps: int, number: int) -> Iterator[tuple[Any, StepInfo]]:
    state, fitted = rows.shards.replicate(state), None
    for step in count(steps):
        if not isinstance(state, SGDState) and (fitted is None or step % _SWEEPS_BETWEEN_REFRESHES == 0):
            fitted = Fitted.of(state.params, rows)
        state, info, fitted = _advance(state, rows, fitted, key_words(seed, step + 1, number))
        yield rows.shards.one_copy(state), info


@partial(jax.jit, donate_argnames="fitted")
def _advance(state: Any, rows: Rows, fitted: Any, words: Array) -> tuple[Any, ...]:
    if isinstance(state, SGDState):
        return *sgd_epoch(as_key(words), state, rows), None
    if isinstance(state, ALSState):
        return als_sweep(state, rows, fitted)
    return gibbs_sweep(as_key(words), state, rows, fitted)


def _summed_responses(states: list[Any], rows: Rows) -> Any:
    if not states:
        return 0
    return len(states) * sum(np.asarray(part_of_mean(own, rows), np.float64) for own in stacks(states, 0))


def _checked(infos: list[StepInfo], step: int) -> list[float]:
    objectives = [float(info.objective) for info in infos]
    if not np.isfinite(objectives).all():
        raise FloatingPointError(
            f"the fit diverged in iteration {step}: its scores are no longer finite. "
            "Scale X to values near 1, raise the penalties, or with SGD lower the learning rate"
        )
    return [sum(objectives) / len(objectives)] if infos else []
