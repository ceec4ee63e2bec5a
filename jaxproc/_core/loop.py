"""The one fit loop. A solver yields its steps, and the loop shows progress, keeps the best and stops early."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple, Protocol

import jax
from jaxtyping import Array
lazy from tqdm import tqdm

from jaxproc._core.distribution.processes import Processes

_SECONDS_BETWEEN_TICKS = 0.5
_MESSAGES = "still running", "converged", "ran out of steps before it converged", "met a value that is not finite"
_BAR = frozendict(unit=" steps", leave=False, delay=2)


class Step[State](NamedTuple):
    """Where a fit stands after `number` steps, those before a warm start included."""

    number: int
    state: State
    validation_loss: float | None = None
    """None unless this step was checked on held-out data."""


@dataclass
class FitLoop[State]:
    """A fit under way. It is whole after every step, so a caller that catches Ctrl-C still has `last` and `best`.

    Attributes:
        last: The newest step. A warm start begins with the last fit's, whose loss, if given, is the one to beat.
        patience: Stop after this many checks without a gain. None never stops early.
        least_gain: A smaller relative fall in the validation loss does not count as a gain.
        keeps_small_gains: Whether such a fall still makes a step the best.
        best: The step with the best validation loss.
    """

    last: Step[State]
    patience: int | None = None
    least_gain: float = 0.0
    keeps_small_gains: bool = False
    best: Step[State] = field(init=False)

    def __post_init__(self) -> None:
        self.best = self.last

    def run(self, steps: Iterator[Step[State]], label: str, progress: bool, max_steps: int | None = None) -> None:
        """Take `steps` until they end, `max_steps` more have been taken, or the patience runs out."""
        first, idle_checks = self.last.number, 0
        to_beat = lowest = self.last.validation_loss
        interval = 0.1 if sys.stderr is not None and sys.stderr.isatty() else 5  # a log file gets the bar less often
        with tqdm(desc=label, total=max_steps, disable=not progress, mininterval=interval, **_BAR) as bar:
            for step in steps:
                bar.update(step.number - self.last.number)
                self.last, loss = step, step.validation_loss
                if loss is not None:
                    gained = to_beat is None or loss < (1 - self.least_gain) * to_beat
                    if gained or (self.keeps_small_gains and lowest is not None and loss < lowest):
                        self.best, lowest = step, loss
                    idle_checks, to_beat = (0, loss) if gained else (idle_checks + 1, to_beat)
                    bar.set_postfix_str(f"validation loss {loss:.4g}, best {lowest:.4g}", refresh=False)
                if idle_checks == self.patience or step.number - first == max_steps:
                    break


def require_resumable(settings: Mapping[str, object], fitted: Mapping[str, object]) -> None:
    """A warm start needs the settings that shape the model to be those of the last fit."""
    for name, value in settings.items():
        if value != fitted[name]:
            raise ValueError(f"{name} has changed since the last fit, so a warm start cannot go on from it")


class Status(IntEnum):
    """How a solver's run stands, since a kernel cannot raise under `jit`.

    A state holds it as an integer, and `Status(int(state.status)).message` has words.
    """

    RUNNING = 0
    CONVERGED = 1
    OUT_OF_STEPS = 2
    NOT_FINITE = 3

    @property
    def message(self) -> str:
        return _MESSAGES[self]


class Converging(Protocol):
    """The state of a solver that finds for itself when to stop."""

    @property
    def steps(self) -> Array: ...

    @property
    def status(self) -> Array: ...


type Solver[State, Data] = Callable[[State, Data], tuple[State, object]]


@partial(jax.jit, static_argnums=0)
def iterate[State: Converging, Data](step: Solver[State, Data], state: State, data: Data, until: int) -> State:
    """Step on the device until the state's `status` says to stop, or its count of `steps` reaches `until`."""

    def unfinished(state: State) -> Array:
        return (state.status == Status.RUNNING) & (state.steps < until)

    return jax.lax.while_loop(unfinished, lambda state: step(state, data)[0], state)


def converge[State: Converging, Data](
    step: Solver[State, Data], state: State, data: Data, label: str, progress: bool, processes: Processes
) -> State:
    """`iterate` to the end through the fit loop, in short compiled runs so that the bar moves and Ctrl-C is heard."""

    def runs(state: State, length: int = 1) -> Iterator[Step[State]]:
        while int(state.status) == Status.RUNNING:
            started = time.perf_counter()
            state = iterate(step, state, data, int(state.steps) + length)
            yield Step(int(state.steps), state)
            length = max(1, int(length * _SECONDS_BETWEEN_TICKS / processes.max(time.perf_counter() - started)))

    loop = FitLoop(Step(0, iterate(step, state, data, 1)))  # compile before the bar's clock starts
    loop.run(runs(loop.last.state), label, progress and processes.leads)
    return loop.last.state
