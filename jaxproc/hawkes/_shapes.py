"""The shape in time of an event's effect: exponentials, or a power law by way of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxproc.hawkes._boundary import until_next_shard
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._params import Params

EXPONENT_RANGE = 1.01, 4.0

# The power law's decays, times its scale, fall from e³ in steps of e^0.75.
_FASTEST, _SPACING, _TERMS = 3.0, 0.75, 28


class PowerLaw(NamedTuple):
    """Omori's law, (p−1)/c · (1 + t/c)^−p, in place of β·exp(−βt). A fit learns the parts that are None.

    Attributes:
        scale: c, a time.
        exponent: p, from 1.01 to 4.
    """

    scale: Any = None
    exponent: Any = None

    def as_params(self, baseline: Any, adjacency: Any) -> Params:
        """The sum of exponentials that stands for this law, for any kernel."""
        decays, weights = _gamma_mixture(1 / jnp.asarray(self.scale), jnp.asarray(self.exponent) - 1)
        return Params(baseline, weights[:, None, None] * jnp.asarray(adjacency), decays)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shape:
    """The decays, or a power law's 1/c and p − 1, as `lowest · exp(position)` for 0 ≤ position ≤ span.

    A part that is held fixed has no span.
    """

    lowest: Float[Array, " parts"]
    span: Float[Array, " parts"]
    learned: tuple[int, ...] = field(metadata={"static": True})
    power_law: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, decay: Any, events: Events) -> "Shape":
        rates = _useful_decays(events)
        power_law = isinstance(decay, PowerLaw)
        if power_law:
            scale, exponent = decay
            given = [None if scale is None else 1 / scale, None if exponent is None else exponent - 1]
            ranges = [rates, (EXPONENT_RANGE[0] - 1, EXPONENT_RANGE[1] - 1)]
        else:
            given = list(decay) if isinstance(decay, list | tuple) or np.ndim(decay) else [decay]
            ranges = [rates] * len(given)
        bounds = [span if value is None else (value, value) for value, span in zip(given, ranges, strict=True)]
        lowest, highest = jnp.array(bounds, events.dtype).T
        learned = tuple(part for part, value in enumerate(given) if value is None)
        return cls(lowest, jnp.log(highest / lowest), learned, power_law)

    @property
    def n_adjacencies(self) -> int:
        return 1 if self.power_law else len(self.lowest)

    def values(self, position: Array) -> Array:
        return self.lowest * jnp.exp(position)

    def components(self, position: Array) -> tuple[Float[Array, " k"], Float[Array, "adjacencies k"]]:
        """The decays, and the weight that each adjacency matrix gives to each."""
        values = self.values(position)
        if not self.power_law:
            return values, jnp.eye(len(values), dtype=values.dtype)
        decays, weights = _gamma_mixture(values[0], values[1])
        return decays, weights[None]

    def describe(self, position: Array) -> Any:
        """The fitted form of what was given as `decay`."""
        values = self.values(position)
        if self.power_law:
            return PowerLaw(1 / values[..., 0], 1 + values[..., 1])
        return values[..., 0] if values.shape[-1] == 1 else values


def _useful_decays(events: Events) -> tuple[Any, Any]:
    """From one over the longest window to one over the shortest gap.

    Below that range Poisson data fit as explosive. Above it every term of ℓ falls as β grows.
    """
    longest = events.shards.max(jnp.where(events.mask, events.times + events.until_end, 0).max())
    longest = jnp.where(longest > 0, longest, events.exposure.sum())
    gaps = events.clock.since(events.clock.previous()).time
    gaps = jnp.stack([gaps, until_next_shard(events).time]) if events.shards else gaps
    shortest = events.shards.min(jnp.where(events.mask & (gaps > 0), gaps, longest).min())
    return 1 / longest, 1 / jnp.clip(shortest, longest * 1e-15, longest)


def _gamma_mixture(rate: Array, order: Array) -> tuple[Array, Array]:
    """Omori's law is β·exp(−βt) averaged over β·c ~ Gamma(p − 1). This is the trapezoid rule in log β."""
    logs = _FASTEST - _SPACING * jnp.arange(_TERMS, dtype=jnp.result_type(rate, order))
    points, weights = jnp.exp(logs), jnp.exp(order * logs - jnp.exp(logs))
    # All slower terms form geometric series, and one last term has their mass and their mean decay.
    rest, rest_moment = 1 / jnp.expm1(order * _SPACING), 1 / jnp.expm1((order + 1) * _SPACING)
    points = jnp.append(points, points[-1] * rest_moment / rest)
    weights = jnp.append(weights, weights[-1] * rest)
    return rate * points, weights / weights.sum()
