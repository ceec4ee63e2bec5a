"""JAX kernels, and the tools on top of them, for three models.

Import the family you need: `jaxproc.hawkes`, `jaxproc.fm` or `jaxproc.graphgru`. `jaxproc.plots` draws their
results, and `jaxproc.load` reads a saved model. `jaxproc.reference` holds the same maths in plain NumPy.
"""

lazy from jaxproc._core.inputs.checks import RowError
lazy from jaxproc._saving import load

__version__ = "0.1.0"
__all__ = ["RowError", "load"]
