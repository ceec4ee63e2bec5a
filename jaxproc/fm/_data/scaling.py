"""Dense columns of a matrix, standardised for the solvers and back again.

Priors and default penalties assume features near 1, and a column far from 0 makes coordinate updates crawl.
"""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from jaxproc._core.distribution.processes import Processes
from jaxproc._core.types import Matrix, float_dtype
from jaxproc.fm._data.matrices import column_sums, dense_columns
from jaxproc.fm._model.predict import Params


class Scaling(NamedTuple):
    """x′ = (x − centre) / scale for each column."""

    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray, centred: bool, processes: Processes) -> Self | None:
        """For the columns that most rows have, but for those of 0 and 1. None if there are no such columns."""
        if not processes.max(isinstance(X, np.ndarray) or (X.data != 1).any()):
            return None
        total = processes.sum(weights.sum())
        common = np.flatnonzero(processes.sum(column_sums(X, weights, lambda x: x != 0)) > total / 2)
        values = dense_columns(X, common)[weights > 0].copy(order="F")
        binary = (values == 0) | (values == 1)
        non_binary, highest, minus_lowest = processes.max((~binary.all(0), values.max(0), -values.min(0)))
        varied = non_binary & (highest > -minus_lowest) & (processes.sum((values != 0).sum(0)) > 1)
        if not varied.any():
            return None
        chosen, values, shares = common[varied], values[:, varied], weights[weights > 0] / total
        centres, scales = np.zeros(X.shape[1]), np.ones(X.shape[1])
        centres[chosen] = centred * processes.sum(shares @ values)
        scales[chosen] = np.sqrt(processes.sum(shares @ (values - centres[chosen]) ** 2))
        return cls(centres, scales)

    def apply(self, X: Matrix) -> Matrix:
        if isinstance(X, np.ndarray):
            return (X - self.centres) / self.scales
        chosen = np.flatnonzero((self.centres != 0) | (self.scales != 1))
        places = _fixed_places(X, chosen)
        if places is None:
            centred = X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(self.centres[None])
            return centred @ diags_array(1 / self.scales)
        with np.errstate(over="ignore"):
            data, width = X.data.astype(float_dtype(np.float64)), X.indptr[1]
        for column, place in zip(chosen, places, strict=True):
            data[place::width] = (X.data[place::width] - self.centres[column]) / self.scales[column]
        X = copy(X)
        X.data = data
        return X

    def undo(self, params: Params) -> Params:
        """The parameters that give the same ŷ for the columns as they were. Only order 2 may have been centred."""
        w, V = params.w / self.scales, params.V / self.scales[:, None]
        if V.ndim == 3:
            return Params(params.w0, w, V)
        partners = self.centres @ V - self.centres[:, None] * V
        slopes = (V * partners).sum(1)
        return Params(float(params.w0 - self.centres @ (w - slopes / 2)), w - slopes, V)


def _fixed_places(X: csr_array, columns: np.ndarray) -> np.ndarray | None:
    """Each column's place among a row's entries, if that is the same in every row, as it is beside one-hot fields."""
    width = X.indptr[1]
    places = np.searchsorted(X.indices[:width], columns)
    if (places >= width).any() or (np.diff(X.indptr) != width).any():
        return None
    fixed = all((X.indices[at::width] == column).all() for at, column in zip(places, columns, strict=True))
    return places if fixed else None
