"""What a fit says about its own events. A model that does not keep those has it all worked out beforehand."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc.hawkes._branching import branching_matrix, spectral_radius
from jaxproc.hawkes._events import Events
from jaxproc.hawkes._fit import FitState
from jaxproc.hawkes._problem import Tiling
from jaxproc.hawkes._uncertainty import Covariance, covariance


class Findings(NamedTuple):
    covariance: Covariance
    branching_matrix: np.ndarray
    spectral_radius: Any
    """None under a measure on marks that has none."""
    counts: np.ndarray

    @classmethod
    def of(cls, state: FitState, events: Events) -> "Findings":
        has_radius = events.marks is None or events.mark_measure == "empirical"
        radius = spectral_radius(state.params, events) if has_radius else None
        found = cls(covariance(state, events), branching_matrix(state.params, events), radius, state.tiling.counts)  # type: ignore[arg-type]
        return jax.device_get(found)


@jax.jit
@on_each_shard
def covariance_afresh(state: FitState, events: Events) -> Covariance:
    """For a state that has let go of its tiling, which is as long as the events."""
    return covariance(state._replace(tiling=Tiling.of(events, state.weights.shape[1])), events)
