"""JAX kernels, and the tools on top of them, for three models.

Import the family you need: `jaxproc.hawkes`, `jaxproc.fm` or `jaxproc.graphgru`. `jaxproc.plots` draws their
results, and `jaxproc.load` reads a saved model. `jaxproc.reference` holds the same maths in plain NumPy.
"""

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from jaxproc._core.model_files import load
else:

    def __getattr__(name: str) -> Any:
        if name != "load":
            raise AttributeError(f"module 'jaxproc' has no attribute {name!r}")
        from jaxproc._core.model_files import load

        return load


__all__ = ["load"]
