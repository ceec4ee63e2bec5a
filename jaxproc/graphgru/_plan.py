"""What a forecaster's first fit fixes, whatever its settings are changed to afterwards."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.distribution.shards import ONE_DEVICE, Shards
from jaxproc.graphgru._network import Design
from jaxproc.graphgru._windows import Windows, as_windows


class Plan(NamedTuple):
    window: int
    horizon: int
    design: Design
    edges: str
    coords: np.ndarray | None
    links: csr_array | None
    """The graph that the edges keep to."""
    given: Any
    """The same on the device, if its weights are used as they are."""
    settings: dict[str, Any]
    """Those that a warm start cannot change."""

    def windows(self, arrays: dict[str, Any], origins: Any, shards: Shards = ONE_DEVICE) -> Windows:
        """Each process puts its own stretch of the arrays on its devices."""
        count, rank = shards.processes.count, shards.processes.rank
        timed = [name for name in ("values", "seasons", "shared", "local") if arrays[name] is not None]
        arrays = arrays | {name: np.array_split(arrays[name], count)[rank] for name in timed}
        return as_windows(
            window=self.window, horizon=self.horizon, origins=origins, graph=self.given, mesh=shards.mesh, **arrays
        )
