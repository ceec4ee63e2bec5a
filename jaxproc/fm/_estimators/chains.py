"""A fit's chains, on the host: their steps, the draws that they keep, and their loss on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

import jax
import numpy as np

from jaxproc._core.arrays.padding import close_bucket_size
from jaxproc._core.loop import FitLoop, Step
from jaxproc.fm._model.draws import Stack, side_by_side, weighted_response
from jaxproc.fm._model.rows import Rows
from jaxproc.fm._solvers.als import ALSState, als_sweep
from jaxproc.fm._solvers.common import StepInfo
from jaxproc.fm._solvers.gibbs import WARM_UP, GibbsState, gibbs_sweep
from jaxproc.fm._solvers.sgd import SGDState, sgd_epoch
from jaxproc.fm._solvers.sweep import ScoreCache, score_cache

# A smaller relative gain in the validation loss does not count as one.
_LEAST_GAIN = 1e-4

# Each sweep hands its scores to the next. They are worked out afresh this often, before rounding errors add up.
_SWEEPS_BETWEEN_REFRESHES = 25

# XLA vectorises the lookups only for a good many draws.
_FEWEST_IN_STACK, _MOST_IN_STACK, _MOST_NUMBERS_IN_STACK = 8, 48, 1 << 24

type State = ALSState | GibbsState | SGDState
type Move = tuple[State, StepInfo]


class Thinning(NamedTuple):
    """Which draws a chain keeps. What it wants later it also wanted before, so a warm start loses none."""

    burn_in: float
    capacity: int
    checksum: int
    """Of the data. Draws given other data are dropped."""

    def wanted(self, since: int, now: int) -> range:
        """Those after the burn-in and the warm-up, at the shortest stride of 1, 2, 4, … that fits."""
        steps = now - since
        skipped = max(int(self.burn_in * steps), min(WARM_UP, steps // 2))
        stride = 1 << ((steps - skipped - 1) // self.capacity).bit_length()
        return range(since + skipped + stride - skipped % stride, now + 1, stride)


class Validation(NamedTuple):
    """Held-out rows, their weights without padding, and each one's loss as a function of the mean responses."""

    rows: Rows
    weights: np.ndarray
    losses: Callable[[np.ndarray], np.ndarray]
    patience: int | None = None

    def summed_responses(self, draws: list[State]) -> np.ndarray | int:
        if not draws:
            return 0
        return len(draws) * sum(np.asarray(weighted_response(each, self.rows), np.float64) for each in stacks(draws, 0))


@dataclass(frozen=True, eq=False)
class Chains:
    """Independent runs of one solver.

    Attributes:
        seed: Of every random key.
        states: Where each chain stands.
        kept: The states that predictions average, by step.
        objectives, validation_losses: After each step.
        checksum, since: The chains have been on the data with this checksum since this step.
    """

    seed: int
    states: list[State]
    kept: dict[int, list[State]] = field(default_factory=dict)
    objectives: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    checksum: int | None = None
    since: int = 0

    @property
    def steps(self) -> int:
        return len(self.objectives)

    @property
    def draws(self) -> list[State]:
        return [state for states in self.kept.values() for state in states]

    def continued(
        self, rows: Rows, n_steps: int, thinning: Thinning | None, validation: Validation | None, progress: bool
    ) -> Chains:
        """The chains after more steps. Without `thinning` they keep one: the last, or the best if they may stop."""
        checksum = None if thinning is None else thinning.checksum
        kept, since = (dict(self.kept), self.since) if checksum == self.checksum else ({}, self.steps)
        objectives, losses = list(self.objectives), list(self.validation_losses)
        patience = None if validation is None else validation.patience
        chains = [_chain(state, rows, self.seed, self.steps, number) for number, state in enumerate(self.states)]
        loop, processes = FitLoop[list[Move]](Step(self.steps, []), patience, _LEAST_GAIN), rows.shards.processes

        def steps() -> Iterator[Step[list[Move]]]:
            total = 0 if validation is None else validation.summed_responses(self.draws if kept else [])
            for number in count(self.steps + 1):
                moves, loss = [next(chain) for chain in chains], None
                objectives.extend(_checked_objective(loop.last))  # of the step before, while this one runs
                wanted = [number] if thinning is None else thinning.wanted(since, number)
                dropped = [state for old in list(kept) if old not in wanted for state in kept.pop(old)]
                if number in wanted:
                    kept[number] = [state for state, _ in moves]
                if validation is not None:
                    total += validation.summed_responses(kept.get(number, []))
                    total -= validation.summed_responses(dropped)
                    mean = np.asarray(total)[: len(validation.weights)] / (len(kept) * len(chains))
                    loss = float(processes.mean(validation.losses(mean), validation.weights))
                losses.append(np.nan if loss is None else loss)
                yield Step(number, moves, loss)

        loop.run(steps(), "FM fit", progress and processes.leads, n_steps)
        objectives.extend(_checked_objective(loop.last))
        final = loop.best if thinning is None and patience is not None else loop.last
        states = [state for state, _ in final.state]
        kept = {final.number: states} if thinning is None else kept
        return Chains(self.seed, states, kept, objectives, losses, checksum, since)


def stacks(draws: list[State], n_entries: float = np.inf) -> list[Stack]:
    """For predicting a matrix of so many entries. Stacking copies the draws, so for few entries each stays alone."""
    _, w, V = draws[0].params
    most = min(_MOST_IN_STACK, _MOST_NUMBERS_IN_STACK // V.size) if n_entries >= len(w) else 1
    each = -(-len(draws) // -(-len(draws) // max(most, 1)))
    if each < _FEWEST_IN_STACK:
        return [Stack(*draw.params, draw.cutpoints, np.full(1, 1 / len(draws), w.dtype)) for draw in draws]
    length = close_bucket_size(each)

    def stack(some: list[State]) -> Stack:
        weights = ((np.arange(length) < len(some)) / len(draws)).astype(w.dtype)
        models = [(draw.params, draw.cutpoints) for draw in some + some[-1:] * (length - len(some))]
        return side_by_side(*jax.tree.map(lambda *leaves: np.stack(leaves), *models), weights)

    return [stack(draws[start : start + length]) for start in range(0, len(draws), length)]


def key_data(seed: int, step: int, chain: int) -> np.ndarray:
    """It depends on the step's number alone, so a warm start goes on with the same chain."""
    return np.array([(seed + 0x9E3779B9 * chain) % 2**32, step], np.uint32)


as_key: Callable[..., jax.Array] = partial(jax.random.wrap_key_data, impl="threefry2x32")


def _chain(state: State, rows: Rows, seed: int, steps: int, number: int) -> Iterator[Move]:
    state, cache = rows.shards.replicate(state), None
    for step in count(steps):
        if not isinstance(state, SGDState) and (cache is None or step % _SWEEPS_BETWEEN_REFRESHES == 0):
            cache = score_cache(state.params, rows)
        state, info, cache = _advance(state, rows, cache, key_data(seed, step + 1, number))
        yield rows.shards.one_copy(state), info


@partial(jax.jit, donate_argnames="cache")
def _advance(state: State, rows: Rows, cache: ScoreCache, key: jax.Array) -> tuple[State, StepInfo, ScoreCache | None]:
    if isinstance(state, SGDState):
        state, info = sgd_epoch(as_key(key), state, rows)
        return state, info, None
    if isinstance(state, ALSState):
        return als_sweep(state, rows, cache)
    return gibbs_sweep(as_key(key), state, rows, cache)


def _checked_objective(step: Step[list[Move]]) -> list[float]:
    """The mean over the chains, in a list that is empty before their first move."""
    objectives = [float(info.objective) for _, info in step.state]
    if not np.isfinite(objectives).all():
        raise FloatingPointError(
            f"the fit diverged in iteration {step.number}: its scores are no longer finite. "
            "Scale X to values near 1, raise the penalties, or with SGD lower the learning rate"
        )
    return [sum(objectives) / len(objectives)] if objectives else []
