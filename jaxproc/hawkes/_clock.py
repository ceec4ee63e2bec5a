"""Event times that keep their differences exact in float32.

float32 cannot tell 1.7e9 from 1.7e9 + 1, so a time is the sum of a high and a low part (48 bits in all),
and kernels only ever use differences of times.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.padding import in_blocks


class Clock(NamedTuple):
    """Times since the start of each event's own window."""

    high: Float[Array, "..."]
    low: Float[Array, "..."]
    sequence: Int[Array, "..."] | None = None
    """Events of different sequences never meet. None means one sequence."""

    def at(self, index: Any) -> "Clock":
        return jax.tree.map(lambda part: part[index], self)

    def in_blocks(self, length: int) -> "Clock":
        return jax.tree.map(lambda part: in_blocks(part, length, mode="edge"), self)

    def previous(self) -> "Clock":
        """The time of the event before each one; the first keeps its own."""
        return jax.tree.map(lambda part: jnp.concatenate([part[:1], part[:-1]]), self)

    def since(self, earlier: "Clock") -> "Lag":
        time = (self.high - earlier.high) + (self.low - earlier.low)
        reaches = ~(time < 0)  # so that a NaN time gives a NaN result
        if self.sequence is not None:
            reaches &= self.sequence == earlier.sequence
        return Lag(jnp.where(reaches, time, 0), reaches)


class Lag(NamedTuple):
    """The time from one event to another. It is 0 where the first is later, or in another sequence."""

    time: Float[Array, "..."]
    reaches: Bool[Array, "..."]

    @property
    def tied(self) -> Bool[Array, "..."]:
        return self.reaches & (self.time == 0)

    def fade(self, decay: Float[Array, "..."]) -> Float[Array, "..."]:
        """exp(−β·lag), which is 1 for a tie."""
        return jnp.where(self.reaches, jnp.exp(-decay * self.time), 0)

    def strict_fade(self, decay: Float[Array, "..."]) -> Float[Array, "..."]:
        """exp(−β·lag), but 0 for a tie: ties never excite."""
        return jnp.where(self.tied, 0, self.fade(decay))


def split(times: Any, dtype: Any) -> tuple[Any, Any]:
    """High and low parts of NumPy or JAX times, integer or float."""
    high = times.astype(dtype)
    return high, (times - high.astype(times.dtype)).astype(dtype)


def add_exactly(high: Array, rest: Array) -> tuple[Array, Array]:
    """High and low parts of a sum, with nothing lost to rounding (Knuth's two-sum)."""
    total = high + rest
    rest_seen = total - high
    return total, (high - (total - rest_seen)) + (rest - rest_seen)
