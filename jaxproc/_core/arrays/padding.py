"""Padding, so that arrays split into equal blocks and data sets of similar size share compiled code."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike, DTypeLike

_ALIGNMENT = 64


def bucket_size(size: int) -> int:
    """The size to pad to: at most 12.5% more for large inputs, and coarser where padding costs nothing."""
    step = 1 << max(size.bit_length() - (1 if size < 4096 else 4), 8)
    return -(-max(size, 1) // step) * step


def close_bucket_size(size: int) -> int:
    """The size to pad a short axis to, where each place costs a pass over the data: 3 or a quarter more at most."""
    step = 1 << max(size.bit_length() - 3, 2)
    return -(-max(size, 1) // step) * step


def padded(values: np.ndarray, size: int, fill: ArrayLike = 0, dtype: DTypeLike | None = None) -> Any:
    """A copy with `size` rows, aligned so that JAX's CPU back end takes it without copying it again."""
    shape, dtype = (size, *values.shape[1:]), np.dtype(dtype or values.dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    result = np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
    result[: len(values)], result[len(values) :] = values, fill
    return result


def in_blocks(array: Array, length: int, **padding: Any) -> Array:
    """Split the first axis into (blocks, length). The last block is filled as `jnp.pad` is told to."""
    blocks = -(-len(array) // length)
    widths = [(0, blocks * length - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, widths, **padding).reshape(blocks, length, *array.shape[1:])


def from_blocks(array: Array, size: int) -> Array:
    """Undo `in_blocks`."""
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])[:size]
