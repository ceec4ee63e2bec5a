"""The types of what users pass, and the types that the kernels get in their place.

A `type` statement is evaluated only when it is asked for, so these cost no import. A lazy import that stands directly
in the annotations of a dataclass, a `NamedTuple` or a jitted function is loaded at once: give it such a name.
"""

import os
from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy from narwhals.typing import IntoDataFrame
lazy from scipy.sparse import csr_array, sparray, spmatrix
lazy from sklearn.utils import check_random_state

type PyTree = Any
"""Arrays, in containers that JAX knows."""

type Label = Hashable
"""The name of a column, a category, a type of event or a station."""

type Frame = IntoDataFrame | Mapping[Any, Any]
"""A pandas or Polars frame, or a dict of columns."""

type MatrixLike = ArrayLike | sparray | spmatrix
"""A dense array, or a SciPy sparse matrix of any format."""

type Matrix = np.ndarray | csr_array
"""A `MatrixLike` that has been read."""

type Seed = int | np.random.Generator | np.random.RandomState | None
"""An estimator's `random_state`."""

type FilePath = str | os.PathLike[str]


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """The type that data is held in: float32 stays float32, and anything else becomes JAX's default float."""
    return np.dtype(np.float32) if dtype == np.float32 else jnp.result_type(float)


def seed_of(random_state: Seed) -> int:
    """A seed for JAX."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
