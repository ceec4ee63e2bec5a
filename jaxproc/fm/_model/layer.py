"""A factorization machine as a Flax NNX layer."""

from collections.abc import Sequence
from itertools import accumulate

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, DTypeLike, Float

from jaxproc.fm._model.predict import Params, score


class FM(nnx.Module):
    """Scores rows of categorical fields, each given as an id that counts from 0 within its field.

    Args:
        field_sizes: How many categories each field has.
        rank: The length of each category's vector.
        order: The highest order of interaction. Each order has vectors of its own.
        init_stdev: The standard deviation of the vectors' starting values.
        param_dtype: The float type of the parameters.
        rngs: For the starting values.

    Attributes:
        w0, w, V: As in `Params`, with the fields' categories side by side.

    Examples:
        >>> import numpy as np
        >>> from flax import nnx
        >>> from jaxproc import fm
        >>> layer = fm.FM(field_sizes=[3, 4], rank=2, rngs=nnx.Rngs(0))
        >>> layer(np.array([[2, 3], [0, 1], [1, 0]])).shape
        (3,)
    """

    def __init__(
        self,
        field_sizes: Sequence[int],
        rank: int,
        *,
        order: int = 2,
        init_stdev: float = 0.1,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.field_sizes = tuple(map(int, field_sizes))
        if min((*self.field_sizes, len(self.field_sizes), rank)) < 1 or order < 2:
            raise ValueError(f"field sizes {field_sizes} and rank {rank} must be positive, and order {order} from 2")
        shape = sum(self.field_sizes), rank
        self.w0 = nnx.Param(jnp.zeros((), param_dtype))
        self.w = nnx.Param(jnp.zeros(shape[0], param_dtype))
        draws = jax.random.normal(rngs.params(), shape if order == 2 else (order - 1, *shape), param_dtype)
        self.V = nnx.Param(init_stdev * draws)

    @property
    def params(self) -> Params:
        """The parameters as the kernels take them, with the fields' categories side by side."""
        return Params(self.w0[...], self.w[...], self.V[...])

    def __call__(self, ids: ArrayLike, values: ArrayLike | None = None) -> Float[Array, "..."]:
        """Score rows of ids.

        Args:
            ids: (..., fields) integers.
            values: Broadcasts to the ids, and scales each field. 0 leaves a field out.

        Returns:
            (...,) scores. An id outside its field gives NaN, and never another field's category.
        """
        ids, params, n_fields = jnp.asarray(ids), self.params, len(self.field_sizes)
        if ids.shape[-1:] != (n_fields,) or not jnp.issubdtype(ids.dtype, jnp.integer):
            raise ValueError(f"ids must be integers of shape (..., {n_fields}), not {ids.dtype} {ids.shape}")
        ids = ids.astype(jnp.int32)
        offsets = jnp.array([0, *accumulate(self.field_sizes[:-1])], jnp.int32)
        indices = jnp.where((ids >= 0) & (ids < jnp.array(self.field_sizes)), ids + offsets, -1)
        values = jnp.ones((), params.w.dtype) if values is None else values
        return score(params, indices, jnp.broadcast_to(values, ids.shape))
