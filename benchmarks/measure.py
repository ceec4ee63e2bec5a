"""How a job is checked and timed."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

_MOST_RUNS = 200


def require_close(ours: Any, theirs: Any, tolerance: float = 1e-4) -> None:
    """Equal leaf by leaf, relative to each leaf's largest entry."""
    for own, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=tolerance * np.abs(other).max(), equal_nan=False)


@dataclass
class Job:
    """One kernel on one input."""

    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    rivals: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """Other ways to the same answer. They are compared with ours, and then timed."""
    agree: Callable[[Any, Any], None] = require_close
    check: Callable[[Any], None] | None = None
    """An untimed check of our answer."""
    through: Callable[[], Any] | None = None
    """A call from the host to time in place of the bare kernel, which then only gives the memory."""


@dataclass(frozen=True)
class Case:
    name: str
    counted: str
    """What the size counts."""
    sizes: Sequence[int]
    quick_sizes: Sequence[int]
    build: Callable[[int], Job]


@dataclass
class Result:
    name: str
    counted: str
    size: int
    seconds: float
    compile_seconds: float
    peak_bytes: int
    rival_seconds: dict[str, float]


def installed(module: str) -> bool:
    return find_spec(module) is not None


def measure(case: Case, sizes: Sequence[int], budget: float) -> Iterator[Result]:
    for size in sizes:
        job = case.build(size)
        arguments = jax.device_put(job.arguments)
        started = time.perf_counter()
        compiled = jax.jit(job.kernel).lower(*arguments).compile()
        compile_seconds = time.perf_counter() - started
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

        seconds = _median_seconds(run, budget)
        rival_seconds = {
            name: first if first > 4 * budget else _median_seconds(job.rivals[name], budget)
            for name, first in first_runs.items()
        }
        memory: Any = compiled.memory_analysis()
        peak = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        compile_seconds = max(first_seconds - seconds, 0) if job.through else compile_seconds
        yield Result(case.name, case.counted, size, seconds, compile_seconds, peak, rival_seconds)


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    answer = jax.block_until_ready(run())
    return answer, time.perf_counter() - started


def _median_seconds(run: Callable[[], Any], budget: float) -> float:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < budget and len(times) < _MOST_RUNS):
        times.append(_timed(run)[1])
    return statistics.median(times)
