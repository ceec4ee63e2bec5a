"""The float type that data is held in."""

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """float32 stays float32; anything else becomes JAX's default float."""
    return np.dtype(np.float32) if dtype == np.float32 else jnp.result_type(float)
