"""Searches for the best shape, given the best gain at each shape tried and its slope there.

That gain often has several peaks, so `Scan` covers one part's whole range before it closes in on any.
`Polish` then moves several parts together. Each is told one result at a time, and names the next trial.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxproc._core.arrays.indexing import EXACT

MAX_SCAN_TRIALS = 80
MAX_POLISH_TRIALS = 100


class Trial(NamedTuple):
    position: Float[Array, " parts"]
    gain: Float[Array, ""]
    slope: Float[Array, " parts"]

    def beats(self, other: "Trial", noise: Any) -> Bool[Array, ""]:
        """Between close trials, the slopes know the difference in gain better than the rounded gains do."""
        move, difference = self.position - other.position, self.gain - other.gain
        by_slopes = ((self.slope + other.slope) * move).sum() / 2
        close = (jnp.abs(move).max() < 0.05) & (jnp.abs(difference - by_slopes) < noise)
        return jnp.where(close, by_slopes, difference) > 0


class Scan(NamedTuple):
    """Trials along one part: a grid with steps of a factor e at most, then inside each promising interval."""

    places: Float[Array, " trials"]
    gains: Float[Array, " trials"]
    slopes: Float[Array, " trials"]
    trials: Int[Array, ""]

    @classmethod
    def start(cls, dtype: Any) -> "Scan":
        zeros = jnp.zeros(MAX_SCAN_TRIALS, dtype)
        return cls(zeros + jnp.inf, zeros, zeros, jnp.zeros((), jnp.int32))

    def record(self, trial: Trial, part: Array) -> "Scan":
        values = trial.position[part], trial.gain, trial.slope[part]
        places, gains, slopes = (table.at[self.trials].set(new) for table, new in zip(self[:3], values, strict=True))
        return Scan(places, gains, slopes, self.trials + 1)

    def propose(self, span: Array, to_beat: Array, tolerance: Any) -> tuple[Array, Array]:
        """The next place to try, and whether there is nothing left to gain."""
        # The grid runs outward from its middle, so that a good gain is soon known and poor ones can be rough.
        intervals = jnp.ceil(span).astype(jnp.int32)
        middle = intervals // 2
        index = jnp.where(self.trials <= middle, middle - self.trials, self.trials)
        on_grid = span * (index / jnp.maximum(intervals, 1)).astype(span.dtype)

        order = jnp.argsort(self.places)
        places, gains, slopes = (table[order] for table in self[:3])
        width = jnp.where(jnp.isfinite(places[1:]), jnp.diff(places), 0)
        rise, fall = slopes[:-1], -slopes[1:]
        # An interval holds a peak if its higher end slopes up into it. The ends' tangents bound that peak.
        both = (rise > 0) & (fall > 0)
        fraction = jnp.where(both, rise / (rise + fall), 0.5)
        room = width * jnp.where(both, fall * fraction, jnp.where(gains[:-1] >= gains[1:], rise, fall))
        hope = jnp.maximum(gains[:-1], gains[1:]) + room
        hope = jnp.where((room > tolerance) & (width > 1e-4) & (hope > to_beat), hope, -jnp.inf)
        best = jnp.argmax(hope)
        inside = places[best] + width[best] * jnp.clip(fraction[best], 0.02, 0.98)
        gridding = self.trials <= intervals
        return jnp.where(gridding, on_grid, inside), ~gridding & jnp.isneginf(hope[best])


class Polish(NamedTuple):
    """BFGS within a trust radius."""

    inverse_curvature: Float[Array, "parts parts"]
    radius: Float[Array, ""]
    trials: Int[Array, ""]

    @classmethod
    def start(cls, parts: int, dtype: Any) -> "Polish":
        return cls(jnp.eye(parts, dtype=dtype), jnp.full((), 0.5, dtype), jnp.zeros((), jnp.int32))

    def record(self, trial: Trial, previous_best: Trial, better: Array) -> "Polish":
        move = trial.position - previous_best.position
        turn = jnp.where(move != 0, previous_best.slope - trial.slope, 0)
        bend = (move * turn).sum()
        carry = jnp.eye(len(move), dtype=move.dtype) - jnp.outer(move, turn) / bend
        updated = jnp.einsum("ij,jk,lk->il", carry, self.inverse_curvature, carry, precision=EXACT)
        updated = jnp.where(bend > 0, updated + jnp.outer(move, move) / bend, 2 * self.inverse_curvature)
        radius = jnp.where(better, jnp.minimum(2 * self.radius, 2), jnp.abs(move).max() / 3)
        return Polish(updated, radius, self.trials + 1)

    def propose(self, best: Trial, span: Array, tolerance: Any) -> tuple[Array, Array]:
        """The next position to try, and whether there is nothing left to gain."""
        movable = jnp.where(best.slope > 0, best.position < span, best.position > 0)
        slope = jnp.where(movable, best.slope, 0)
        heading = jnp.where(movable, (self.inverse_curvature * slope).sum(1), 0)
        promise = (heading * slope).sum() / 2
        heading *= jnp.minimum(1, self.radius / jnp.abs(heading).max())
        done = (promise < tolerance) | (self.radius < 1e-5)
        return jnp.where(done, best.position, jnp.clip(best.position + heading, 0, span)), done
