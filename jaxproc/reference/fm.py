"""Factorization machines on dense rows."""

from itertools import combinations
from typing import Any

import numpy as np


def interaction(V: Any, x: Any, order: int = 2) -> np.ndarray:
    """Σ over sets of `order` distinct features of Σ_f Π vⱼf·xⱼ, for V (p, k) and x (..., p)."""
    V, x = np.asarray(V, float), np.asarray(x, float)
    if order == 2:
        return ((x @ V) ** 2 - x**2 @ V**2).sum(-1) / 2
    return _anova(x[..., None] * V, order)


def interaction_by_enumeration(V: Any, x: Any, order: int = 2) -> np.ndarray:
    """The same, by listing the sets: the definition itself, for small p."""
    V, x = np.asarray(V, float), np.asarray(x, float)
    total = np.zeros(x.shape[:-1])
    for chosen in map(list, combinations(range(len(V)), order)):
        total += x[..., chosen].prod(-1) * V[chosen].prod(0).sum()
    return total


def interaction_sparse(V: Any, indices: Any, values: Any, order: int = 2) -> np.ndarray:
    terms = np.asarray(values, float)[..., None] * np.asarray(V, float)[indices]
    if order == 2:
        return (terms.sum(-2) ** 2 - (terms**2).sum(-2)).sum(-1) / 2
    return _anova(terms, order)


def predict(w0: float, w: Any, V: Any, x: Any) -> np.ndarray:
    """ŷ. V is (p, k), or one such matrix for each order from 2 up."""
    V = np.asarray(V, float)
    factors = V.reshape(-1, *V.shape[-2:])
    linear = w0 + np.asarray(x, float) @ np.asarray(w, float)
    return linear + sum(interaction(matrix, x, order) for order, matrix in enumerate(factors, 2))


def _anova(terms: np.ndarray, order: int) -> np.ndarray:
    """The ANOVA kernel's recursion over terms (..., features, k)."""
    sums = np.zeros((order + 1, *terms.shape[:-2], terms.shape[-1]))
    sums[0] = 1
    for term in np.moveaxis(terms, -2, 0):
        sums[1:] += sums[:-1] * term
    return sums[order].sum(-1)
