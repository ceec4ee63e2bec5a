"""All that is special about several processes. With one, nothing here exchanges or refuses anything."""

import numpy as np

from jaxproc._core.distribution.processes import Processes, checksums
from jaxproc._core.types import ArrayLike, PyTree
lazy from jaxproc.graphgru._data.dataset import Dataset


def require_identical(processes: Processes, dataset: Dataset, coords: PyTree, graph: PyTree, weights: PyTree) -> None:
    """What a forecaster needs whole in every process. `weights` are those of a warm start."""
    if processes.several:
        inputs = {
            "the series, of which each needs the whole": [(rows.values, rows.first) for rows in dataset if rows],
            "coords": coords,
            "the graph": None if graph is None else (graph.indices, graph.data),
            "the fit to go on from": weights,
        }
        processes.require_same({f"{name} (checksums)": checksums(arrays) for name, arrays in inputs.items()})


def locate_rows(processes: Processes, by_time: PyTree, origins: ArrayLike | None, **facts: object) -> tuple[int, int]:
    """Where this process's rows start in the whole series, and that series' length. All must agree on the `facts`."""
    if processes.several:
        shapes = {f"the shape of {name}": array.shape[1:] for name, array in by_time.items()}
        processes.require_same(shapes | facts | {"origins": origins is None or checksums(np.asarray(origins))})
        # Copies do no harm to origins that were given, and two outages may be alike.
        processes.require_own_parts(by_time if origins is None and np.isfinite(by_time["values"]).any() else ())
    *firsts, n_rows = np.cumsum([0, *processes.gather(len(by_time["values"]))]).tolist()
    return firsts[processes.rank], n_rows


def local_rows(processes: Processes, arrays: dict[str, np.ndarray]) -> PyTree:
    """The arguments of `as_windows` for a whole series, cut to the stretch that this process puts on its devices."""
    by_time = arrays.keys() & {"values", "seasons", "shared", "local"}
    return arrays | {name: np.array_split(arrays[name], processes.count)[processes.rank] for name in by_time}
