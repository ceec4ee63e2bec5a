"""FM workloads at rank 8: 100 dense columns, or 11 one-hot fields of 700 categories."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from benchmarks.measure import Case, Job
from jaxproc import fm
from jaxproc.reference import fm as reference

_RANK, _COLUMNS, _FIELDS, _CATEGORIES = 8, 100, 11, 700


def _dense(size: int) -> Job:
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(_COLUMNS, _RANK)), rng.normal(size=(size, _COLUMNS))
    return Job(fm.interaction, arguments, {"NumPy": partial(reference.interaction, *arguments)})


def _one_hot(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    indices = rng.integers(_CATEGORIES, size=(size, _FIELDS)) + _CATEGORIES * np.arange(_FIELDS)
    return rng.normal(size=(_FIELDS * _CATEGORIES, _RANK)), indices, np.ones(indices.shape)


def _sparse(order: int, size: int) -> Job:
    arguments = _one_hot(size)
    numpy = partial(reference.interaction_sparse, *arguments, order)
    return Job(partial(fm.interaction_sparse, order=order), arguments, {"NumPy": numpy})


def _predict(size: int) -> Job:
    V, indices, values = _one_hot(size)
    w0, w = 0.5, V[::-1, 0].copy()
    X = csr_array((values.ravel(), indices.ravel(), _FIELDS * np.arange(size + 1)), (size, len(V)))
    rivals: dict[str, Any] = {"NumPy": lambda: w0 + X @ w + reference.interaction_sparse(V, indices, values)}
    return Job(fm.predict, (fm.Params(w0, w, V), fm.as_rows(X)), rivals)


def _loss(size: int) -> Job:
    job = _predict(size)
    (params, rows), y = job.arguments, np.random.default_rng(1).normal(size=size)
    rivals: dict[str, Any] = {"NumPy": lambda: np.mean((job.rivals["NumPy"]() - y) ** 2)}
    return Job(fm.loss, (params, replace(rows, y=y)), rivals)


_SIZES = 10_000, 100_000, 1_000_000
CASES = [
    Case("fm.interaction", "rows", _SIZES, _SIZES[:2], _dense, "core"),
    Case("fm.interaction_sparse", "rows", _SIZES, _SIZES[:2], partial(_sparse, 2), "core"),
    Case("fm.interaction_sparse, order 3", "rows", _SIZES[::2], _SIZES[:1], partial(_sparse, 3)),
    Case("fm.predict", "rows", _SIZES[::2], _SIZES[:1], _predict),
    Case("fm.loss", "rows", _SIZES[::2], (), _loss),
]
