"""Closures: stretches of a window, such as nights or outages, in which no event can be seen.

The children that would fall in one are lost, and leave the compensator. For closures from a[g] to b[g],

    lost[j] = Σ{g: a[g] ≥ tⱼ} exp(−β(a[g]−tⱼ))·(1 − exp(−β(b[g]−a[g])))

which is the recurrence of `recurrence.py`, run back from the window's end.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxproc._core.arrays.indexing import take
from jaxproc.hawkes._model.events import Closures
from jaxproc.hawkes._model.recurrence import Past, State, decayed_sums


def lost_shares(decay: Float[Array, ""], closures: Closures) -> Float[Array, " n"]:
    """The share of each event's children that fall in the closures after it."""
    within = -jnp.expm1(-decay * closures.lengths)
    _, sums = decayed_sums(decay, Past.empty(closures.clock, ()), closures.clock, within, State.of_event)
    return jnp.exp(-decay * closures.until_next) * take(sums.total, closures.next)


def closed_time(closures: Closures, rows: Int[Array, "..."], lags: Float[Array, "..."]) -> Float[Array, "..."]:
    """How much of the time from these events to these lags after them is closed. It has no derivative."""
    closures, lags = jax.lax.stop_gradient((closures, lags))
    first, until_first = closures.next[rows], closures.until_next[rows]

    def until(passed: Array) -> Array:
        apart = closures.clock.at(first).since(closures.clock.at(jnp.maximum(first - passed, 0)))
        return jnp.where(apart.causal & (passed < first), until_first + apart.time, jnp.inf)

    def add(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        passed, total = carry
        return passed + 1, total + jnp.clip(lags - until(passed), 0, closures.lengths[jnp.maximum(first - passed, 0)])

    return jax.lax.while_loop(lambda carry: (until(carry[0]) < lags).any(), add, (jnp.int32(0), 0 * lags))[1]
