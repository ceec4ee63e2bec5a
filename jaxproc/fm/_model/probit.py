"""The ordered probit model. A row is in class c if its latent z ~ N(ŷ, 1) lies between cutpoints c − 1 and c.

The first cutpoint is 0, so with two classes P(y = 1) = Φ(ŷ).
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, ndtr, ndtri
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import take
from jaxproc._core.xla.backend import unfused

# Past this many standard deviations float32 underflows. There the tail is near enough exponential, and is rescaled.
_FAR = 10.0

type Cutpoints = Float[Array, " classes-1"]


class TruncatedNormal(NamedTuple):
    """Each row's z − ŷ given its class. The interval is mirrored to be mostly below 0, where Φ keeps its digits."""

    sign: Array
    edge: Array
    """The upper end."""
    tail_scale: Array
    """1, but in the far tail."""
    low: Array | None
    high: Array
    """The ends after rescaling. With two classes there is no lower one."""

    @classmethod
    def of(cls, scores: Float[Array, " n"], y: Int[Array, " n"], cutpoints: Cutpoints) -> Self:
        if len(cutpoints) == 1:
            sign = (1 - 2 * y).astype(scores.dtype)
            edge, width = sign * (cutpoints[0] - scores), None
        else:
            edges = jnp.pad(cutpoints, 1, constant_values=(-1e30, 1e30))
            below, above = take(edges, y), take(edges, y + 1)
            sign = jnp.where(below + above > 2 * scores, -1, 1).astype(scores.dtype)
            edge, width = jnp.where(sign < 0, scores - below, above - scores), above - below
        tail_scale = jnp.maximum(-edge / _FAR, 1)
        high = edge / tail_scale
        low = None if width is None else high - jnp.minimum(width, jnp.abs(high) + _FAR) * tail_scale
        return cls(sign, edge, tail_scale, low, high)

    @property
    def mass(self) -> Array:
        if self.low is None:
            return ndtr(self.high)
        return jnp.maximum(ndtr(self.high) - ndtr(self.low), 1e-30)

    def log_probability(self) -> Array:
        return jnp.log(self.mass / self.tail_scale) - _FAR**2 * (self.tail_scale**2 - 1) / 2

    def densities(self) -> tuple[Array, Array]:
        """φ at the lower and the upper end, over the mass."""
        upper = jax.scipy.stats.norm.pdf(self.high) / self.mass
        return 0 * upper if self.low is None else jax.scipy.stats.norm.pdf(self.low) / self.mass, upper

    def mean(self) -> Array:
        """E[z − ŷ]."""
        lower, upper = self.densities()
        return self._restored(lower - upper)

    def draw(self, key: Array) -> Array:
        """A draw of z − ŷ, by inverting its distribution function."""
        eps = jnp.finfo(self.high.dtype).eps
        uniform = jax.random.uniform(key, self.high.shape, self.high.dtype, eps / 4, 1 - eps)
        probability = uniform * self.mass + (0 if self.low is None else ndtr(self.low))
        return self._restored(ndtri(jnp.minimum(probability, 1 - eps)))

    def _restored(self, value: Array) -> Array:
        return self.sign * jnp.where(self.tail_scale > 1, self.edge - (self.high - value) / self.tail_scale, value)


def class_probabilities(scores: Float[Array, "n ..."], cutpoints: Float[Array, "classes-1 ..."]) -> list[Array]:
    """For each class. Each comes from the nearer tail, so that small ones keep their digits."""
    distances = cutpoints[:, None] - scores
    both_tails = unfused(lambda distance: erfc(jnp.abs(distance) * 0.5**0.5))(distances)
    tails: list = [0, *jnp.where(distances > 0, -0.5, 0.5) * both_tails, 0]
    passed = [False, *(distances > 0), True]
    return [(passed[c + 1] != passed[c]) + (tails[c + 1] - tails[c]) for c in range(len(cutpoints) + 1)]
