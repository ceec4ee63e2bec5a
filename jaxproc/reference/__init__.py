"""The three models in NumPy float64, written straight from their equations.

These are the oracles of the tests and the baselines of the benchmarks. They import no JAX and no kernel.
"""

from jaxproc.reference import fm, graphgru, hawkes, spacetime, triggering

__all__ = ["fm", "graphgru", "hawkes", "spacetime", "triggering"]
