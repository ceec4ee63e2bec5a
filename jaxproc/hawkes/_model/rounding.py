"""What rounding does to a lag, once each time has been spread at random within its step Δ.

A parent and its child fall in one step with probability P = 1 − (1 − exp(−βΔ))/(βΔ). Spreading then puts them Δ/3
apart on average. Between different steps it adds as much as it takes away, so the mean lag grows from 1/β by P·Δ/3.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

SHORTEST_LAG = 0.02
"""In steps. The fit looks for no shorter one, since they all look alike."""


class Blur(NamedTuple):
    step: Float[Array, ""]
    """Δ, or 0 for exact times."""
    stretch: Float[Array, ""]
    """How much of P·Δ/3 a fit sees."""

    @classmethod
    def of(cls, step: float, dtype: np.dtype, triggered_share: float = 0.5) -> Blur:
        """Spreading also reorders a long cascade, which shortens its lags.

        The stretch is a line through simulations with shares of 0.2 to 0.8, lags of 0.05 to 2 steps, and 0.1 to 100
        events a step.
        """
        values: Any = np.asarray(step, dtype), np.asarray(1.55 - 1.4 * triggered_share, dtype)
        return cls(*values)


def blurred(decays: Array, blur: Blur | None) -> Array:
    """The decays that spread times show."""
    if blur is None:
        return decays
    per_step = jnp.maximum(decays * blur.step, 1e-3)
    together = 1 + jnp.expm1(-per_step) / per_step
    return decays / (1 + blur.stretch * together * decays * blur.step / 3)
