"""Where the CPU and accelerators want different forms of the same computation.

The hints below are attributes that XLA's CPU back end puts on its own small loops. Without them the results are
the same, and only come more slowly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata


def on_cpu() -> bool:
    """Every form is right on every device, so a wrong guess costs only time."""
    return jax.default_backend() == "cpu"


def unfused(function: Callable[..., Any]) -> Callable[..., Any]:
    """On the CPU, the function's arguments and results are stored, and not worked out wherever they are used."""
    return _with_hints(function) if on_cpu() else function


def native(function: Callable[..., Any]) -> Callable[..., Any]:
    """A loop of many small steps, compiled for the CPU as one function. Otherwise each operation pays a dispatch.

    The function must take every traced value as an argument, and hold no scatter, sort, or large sum or matrix
    product, since those need XLA's run time. Its derivatives and batches would hold scatters, so derivatives come
    from the plain function, and a batch is one call after another.
    """
    if not on_cpu():
        return function
    call = jax.custom_jvp(sequential_vmap(_with_hints(function, xla_cpu_small_call="true")))
    call.defjvp(partial(jax.jvp, function))
    return call


def _with_hints(function: Callable[..., Any], **hints: str) -> Callable[..., Any]:
    return lambda *arguments: set_xla_metadata(jax.jit(function)(*arguments), inlineable="false", **hints)
