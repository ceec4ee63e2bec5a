"""Where the CPU and accelerators want different forms of the same computation."""

from collections.abc import Callable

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
