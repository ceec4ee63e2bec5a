"""JAX kernels, and the tools on top of them, for three models.

Import the family you need: `jaxproc.hawkes`, `jaxproc.fm` or `jaxproc.graphgru`. `jaxproc.plots` draws their
results, and `jaxproc.load` reads a saved model. `jaxproc.reference` holds the same maths in plain NumPy.
"""

__version__ = "0.2.0"

lazy from jaxproc._core.inputs.checks import RowError
lazy from jaxproc._saving import load

__all__ = ["RowError", "load"]
