"""Where the CPU and accelerators want different forms of the same computation.

The hints below are attributes that XLA's CPU back end puts on its own small loops. Without them the results are
the same, and only come more slowly.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import sequential_vmap
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.experimental.xla_metadata import set_xla_metadata

from jaxproc._core.derivatives import with_derivatives_of


def on_cpu() -> bool:
    """Every form is right on every device, so a wrong guess costs only time."""
    return jax.default_backend() == "cpu"


def unfused(function: Callable[..., Any]) -> Callable[..., Any]:
    """On the CPU, the function's arguments and results are stored, and not worked out wherever they are used."""
    if not on_cpu():
        return function
    return lambda *arguments: set_xla_metadata(jax.jit(function)(*arguments), inlineable="false")


def native(function: Callable[..., Any]) -> Callable[..., Any]:
    """A loop of many small steps, compiled for the CPU as one function. Otherwise each operation pays a dispatch.

    The function must take every traced value as an argument, and hold no `cond`, scatter, sort, or large sum
    or matrix product, since those need XLA's run time. Its derivatives and batches would hold scatters, so
    derivatives come from the plain function, and a batch is one call after another.
    """
    if not on_cpu():
        return function

    @sequential_vmap
    def call(*arguments: Any) -> Any:
        # XLA aborts on a native function that does not use one of its arguments, so they are also its results.
        whole = xla_metadata_call(lambda *own: (function(*own), own), inlineable="false", xla_cpu_small_call="true")
        return jax.lax.optimization_barrier(whole(*arguments))[0]

    return with_derivatives_of(function, call)
