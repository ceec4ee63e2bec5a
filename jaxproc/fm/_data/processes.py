"""What changes when a mesh spans processes, each with its own rows. One process alone exchanges nothing."""

import operator
from collections.abc import Iterable, Sequence

import numpy as np

from jaxproc._core.distribution.processes import Processes, checksums
from jaxproc._core.types import Matrix, MatrixLike, PyTree
from jaxproc.fm._data.matrices import read_in_best_format, read_matrix


def require_same_task(processes: Processes, facts: dict[str, object], earlier_fit: PyTree = None) -> None:
    processes.require_same({"the fit to go on from (checksums)": checksums(earlier_fit)} | facts)


def require_same_columns(X: MatrixLike, processes: Processes, needs_encoding: bool = False) -> None:
    if processes.several:
        if needs_encoding:
            raise ValueError("processes must share one FrameEncoder: give fit the matrix that it makes")
        processes.require_same({"the number of columns": np.shape(X)[1:]})


def read_own_rows(X: MatrixLike, processes: Processes, best_format: bool = True) -> Matrix:
    """This process's rows of a matrix. Several always take the best format, since they must share one."""
    require_same_columns(X, processes)
    X = read_in_best_format(X, processes) if best_format or processes.several else read_matrix(X)
    processes.require_same({"float type": X.dtype})
    return X


def require_distinct_rows(X: Matrix, y: np.ndarray | None, processes: Processes) -> None:
    processes.require_own_parts((X if isinstance(X, np.ndarray) else (X.indices, X.data), y))


def conflicts_elsewhere(
    X: Matrix, columns: np.ndarray, colours_in_use: Iterable[int], processes: Processes
) -> tuple[list[int], Sequence[Iterable[int]]]:
    """For each column, in any process's rows: the colours that it cannot have, as bits, and which others it meets."""
    if not processes.several:
        return [0] * len(columns), [()] * len(columns)
    filled = X[:, columns].astype(bool)
    barred, meet = processes.reduce(operator.or_, (list(colours_in_use), np.packbits((filled.T @ filled).toarray(), 1)))
    return barred, [np.flatnonzero(np.unpackbits(bits)).tolist() for bits in meet]
