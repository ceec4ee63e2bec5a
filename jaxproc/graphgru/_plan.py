"""What a forecaster's first fit fixes, whatever its settings are changed to afterwards."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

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

    def windows(self, arrays: dict[str, Any], origins: Any) -> Windows:
        return as_windows(window=self.window, horizon=self.horizon, origins=origins, graph=self.given, **arrays)
