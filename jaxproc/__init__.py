"""JAX kernels, and the tools on top of them, for three models.

Import the family you need: `jaxproc.hawkes`, `jaxproc.fm` or `jaxproc.graphgru`.
`jaxproc.reference` holds the same maths in plain NumPy.
"""

__version__ = "0.1.0"
