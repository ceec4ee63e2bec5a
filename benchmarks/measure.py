"""How a job is checked and timed."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

import jax
import numpy as np

type Table = Literal["core", "peers", "clocks", "space", "accelerator", "mesh", "other"]

_MOST_RUNS, _ROUNDS = 200, 3


class Unavailable(Exception):
    """A case's data, or its devices, are not on this machine."""


def require_close(ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    """Equal leaf by leaf, relative to each leaf's largest entry."""
    for leaf, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(leaf, other, rtol=0, atol=tolerance * np.abs(other).max(), equal_nan=False)


@dataclass
class Job:
    """One kernel on one input."""

    kernel: Callable[..., Any] | None
    """None for a job of several programs, which goes `through` the host and has no figure for memory."""
    arguments: tuple[Any, ...]
    rivals: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """Other ways to the same answer. They are compared with ours, and then timed."""
    agree: Callable[[Any, Any], None] = require_close
    check: Callable[[Any], None] | None = None
    """An untimed check of our answer."""
    through: Callable[[], Any] | None = None
    """A call from the host to time in place of the bare kernel, which then only gives the memory."""
    compiled: Sequence[str] = ()
    """The rivals whose first call compiles, and so must not stand for their time however slow it is."""


@dataclass(frozen=True)
class Case:
    name: str
    counted: str
    """What the size counts."""
    sizes: Sequence[int]
    quick_sizes: Sequence[int]
    build: Callable[[int], Job]
    table: Table = "other"


@dataclass
class Result:
    name: str
    counted: str
    size: int
    seconds: float
    compile_seconds: float
    peak_bytes: int | None
    rival_seconds: dict[str, float]
    table: Table


def installed(module: str) -> bool:
    return find_spec(module) is not None


def measure(case: Case, sizes: Sequence[int], budget: float) -> Iterator[Result]:
    for size in sizes:
        job = case.build(size)
        arguments = jax.device_put(job.arguments)
        jax.clear_caches()
        started = time.perf_counter()
        compiled: Any = job.kernel and jax.jit(job.kernel).lower(*arguments).compile()
        compile_seconds = time.perf_counter() - started
        if job.through:
            jax.clear_caches()
        run = job.through or partial(compiled, *arguments)
        answer, first_seconds = _timed(run)

        if job.check is None and not job.rivals:
            raise ValueError(f"nothing checks {case.name} at size {size}")
        if job.check is not None:
            job.check(answer)
        first_runs = {}
        for name, rival in job.rivals.items():
            theirs, first_runs[name] = _timed(rival)
            try:
                job.agree(answer, theirs)
            except AssertionError as error:
                raise AssertionError(f"{case.name} at size {size} disagrees with {name}: {error}") from None
            del theirs
        del answer

        quick = {
            name: job.rivals[name] for name, first in first_runs.items() if first < 4 * budget or name in job.compiled
        }
        seconds, *others = _median_seconds(
            [run, *quick.values()], budget, 1 if first_seconds > 20 * budget else _ROUNDS
        )
        rival_seconds = first_runs | dict(zip(quick, others, strict=True))
        memory = compiled and compiled.memory_analysis()
        peak = memory and memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        compile_seconds = max(first_seconds - seconds, 0) if job.through else compile_seconds
        yield Result(case.name, case.counted, size, seconds, compile_seconds, peak, rival_seconds, case.table)


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    answer = jax.block_until_ready(run())
    return answer, time.perf_counter() - started


def _median_seconds(runs: list[Callable[[], Any]], budget: float, rounds: int) -> list[float]:
    """They take turns, so that a busy spell on the machine slows them all."""
    times: list[list[float]] = [[] for _ in runs]
    for number in range(1, rounds + 1):
        for run, taken in zip(runs, times, strict=True):
            while len(taken) < number or (
                sum(taken) < budget * number / _ROUNDS and len(taken) < _MOST_RUNS * number / _ROUNDS
            ):
                taken.append(_timed(run)[1])
    return [statistics.median(taken) for taken in times]
