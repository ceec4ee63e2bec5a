"""Checks of the triggering kernels that have a shape for each pair of types."""

from typing import Any

import numpy as np

from jaxproc._core.inputs.checks import require, require_count
from jaxproc.hawkes._model.events import Events
from jaxproc.hawkes._model.histogram import FreeForm, Histogram, require_binnable
from jaxproc.hawkes._model.triggering import PerPair, count_adjacencies, for_types, is_matrix

_MOST_BINS = 1000


def checked_by_pair(decay: Any) -> Any:
    """A `FreeForm`, a `Histogram` or a `PerPair`, with plain numbers; or None for any other decay."""
    if isinstance(decay, type):
        raise TypeError(f"decay is the class {decay.__name__}; call it, as in {decay.__name__}()")
    if isinstance(decay, FreeForm):
        support, bins = decay
        if support is not None and not (_is_number(support) and 0 < support < np.inf):
            raise ValueError(f"FreeForm's support is {support!r}; it must be a positive number of time units, or None")
        if bins is not None:
            require_count(bins, "FreeForm's bins")
            require(bins <= _MOST_BINS, bins, "FreeForm's bins", f"is past the limit of {_MOST_BINS:,}")
        return FreeForm(support and float(support), bins and int(bins))
    if isinstance(decay, Histogram):
        edges = np.asarray(decay.edges, float)
        if edges.ndim != 1 or not 2 <= len(edges) <= _MOST_BINS + 1:
            raise ValueError(f"a Histogram needs a row of 2 to {_MOST_BINS + 1:,} edges, not the shape {edges.shape}")
        rising = np.append(edges[0] >= 0, np.diff(edges) > 0) & np.isfinite(edges)
        require(rising, edges, "the Histogram's edge", "must be finite, 0 or more, and above the one before")
        if decay.basis is None:
            return Histogram(edges)
        basis = np.asarray(decay.basis, float)
        if basis.shape[1:] != (len(edges) - 1,) or not ((basis >= 0).all() and np.allclose(basis.sum(1), 1, atol=1e-4)):
            raise ValueError(f"a Histogram's basis needs rows of {len(edges) - 1} shares, 0 or more, that sum to 1")
        return Histogram(edges, basis)
    if not (isinstance(decay, PerPair) or is_matrix(decay)):
        return None
    rows = decay.decays if isinstance(decay, PerPair) else decay
    if rows is None:
        return PerPair()
    if not is_matrix(rows) or any(np.shape(row) != (len(rows),) for row in np.asarray(rows, object)):
        raise ValueError("a decay for each pair must be a square matrix, [target, source]")
    decays = np.asarray(rows, float)
    require(~((decays <= 0) | np.isinf(decays)), decays, "decay", "must be positive, or None or NaN to learn it")
    return PerPair(np.where(np.isnan(decays), None, decays).tolist())  # type: ignore[call-overload]


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"


def checked_count(kernel: Any, events: Events, adjacency: Any) -> int:
    """How many adjacency matrices a kernel has, if it suits these events and what is held. Bins yet to choose are 1."""
    in_space = events.places is not None or events.magnitudes is not None
    if in_space and isinstance(kernel, FreeForm | Histogram | PerPair):
        raise ValueError(f"decay={type(kernel).__name__} is for events in time alone, with no places or magnitudes")
    if isinstance(kernel, PerPair):
        kernel = for_types(kernel, events.n_types)
    if isinstance(kernel, FreeForm | Histogram):
        require_binnable(events)
        if adjacency is not None and np.ndim(adjacency) < 3 and np.nan_to_num(np.asarray(adjacency, float)).any():
            raise ValueError(
                "a free-form kernel's adjacency is (bins, types, types); a whole pair can be held only at 0"
            )
    if isinstance(kernel, FreeForm):
        if None in kernel and np.ndim(adjacency) == 3:
            raise ValueError("to hold the adjacency of single bins, give FreeForm its support and its bins")
        return kernel.bins or 1
    return count_adjacencies(kernel, len(kernel.coordinates()))
