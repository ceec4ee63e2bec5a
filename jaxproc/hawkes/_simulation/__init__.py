"""Exact simulation as a branching process, under `jit` and `vmap`."""
