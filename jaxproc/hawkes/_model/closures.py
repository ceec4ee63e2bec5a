"""Closures: stretches of a window, such as nights or outages, in which no event can be seen.

The children that would fall in one are lost, and leave the compensator. For closures from a[g] to b[g],

    lost[j] = Σ{g: a[g] ≥ tⱼ} exp(−β(a[g]−tⱼ))·(1 − exp(−β(b[g]−a[g])))

which is the recurrence of `recurrence.py`, run back from the window's end.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import take
from jaxproc.hawkes._model.events import Closures
from jaxproc.hawkes._model.recurrence import Past, State, decayed_sums


def lost_shares(decay: Float[Array, ""], closures: Closures) -> Float[Array, " n"]:
    """The share of each event's children that fall in the closures after it."""
    within = -jnp.expm1(-decay * closures.lengths)
    _, sums = decayed_sums(decay, Past.empty(closures.clock, ()), closures.clock, within, State.of_event)
    return jnp.exp(-decay * closures.until_next) * take(sums.total, closures.next)
