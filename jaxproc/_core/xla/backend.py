"""Where the CPU and accelerators want different forms of the same computation."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata


def on_cpu() -> bool:
    """Every form is right on every device, so a wrong guess costs only time."""
    return jax.default_backend() == "cpu"


def unfused[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """On the CPU, the function's arguments and results are stored, and not worked out wherever they are used."""
    if not on_cpu():
        return function
    return lambda *arguments: set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")


def compile_together(*calls: tuple[Any, ...]) -> None:
    """Each is a jitted function and its arguments. XLA compiles one while Python traces the next."""
    with ThreadPoolExecutor() as pool:
        for compiled in [pool.submit(function.lower(*arguments).compile) for function, *arguments in calls]:
            compiled.result()
