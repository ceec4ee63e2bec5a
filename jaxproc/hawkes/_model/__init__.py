"""The equations: pure functions of pytrees, which work under `jit`, `vmap` and `grad`."""
