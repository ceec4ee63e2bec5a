"""The fit loop that every solver shares: compiled steps, with progress shown from the host."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax

from jaxproc._core.processes import ALONE, Processes
from jaxproc._core.status import Status

State = TypeVar("State")
Step = Callable[[State, Any], tuple[State, Any]]

_SECONDS_BETWEEN_TICKS = 0.5


@partial(jax.jit, static_argnums=0)
def iterate(step: Step[State], state: State, data: Any, until: Any) -> State:
    """Step until the state's `status` says to stop, or its count of `steps` reaches `until`."""

    def unfinished(state: Any) -> jax.Array:
        return (state.status == Status.RUNNING) & (state.steps < until)

    return jax.lax.while_loop(unfinished, lambda state: step(state, data)[0], state)


def progress_bar(label: str, shown: bool, initial: int = 0, total: int | None = None) -> Any:
    """A bar on standard error that appears only after two seconds. A log file gets it less often than a terminal."""
    from tqdm import tqdm

    pace = {"delay": 2, "mininterval": 0.1 if sys.stderr is not None and sys.stderr.isatty() else 5}
    return tqdm(desc=label, initial=initial, total=total, unit=" steps", leave=False, disable=not shown, **pace)


def iterate_with_progress(
    step: Step[Any], state: Any, data: Any, label: str, progress: bool, processes: Processes = ALONE
) -> Any:
    """`iterate` to the end in short compiled runs, so that the bar moves and Ctrl-C is heard."""
    run_length = 1
    state = iterate(step, state, data, 1)  # compile before the clock starts
    with progress_bar(label, progress and processes.leads, initial=1) as bar:
        while int(state.status) == Status.RUNNING:
            before, started = int(state.steps), time.perf_counter()
            state = iterate(step, state, data, before + run_length)
            bar.update(int(state.steps) - before)
            run_length = max(1, int(run_length * _SECONDS_BETWEEN_TICKS / processes.max(time.perf_counter() - started)))
    return state
