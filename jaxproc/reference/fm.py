"""Factorization machines."""

import math
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array, sparray
from scipy.stats import norm

type Params = Sequence[ArrayLike]
"""w₀, w and V."""
type Penalties = Sequence[float]
"""On w and on V."""
type Cutpoints = ArrayLike | None
"""None for regression."""


def interaction(V: ArrayLike, x: ArrayLike, order: int = 2) -> np.ndarray:
    """Σ over sets of `order` distinct features of Σ_f Π vⱼf·xⱼ, for V (p, k) and x (..., p)."""
    V, x = np.asarray(V, float), np.asarray(x, float)
    if order == 2:
        return ((x @ V) ** 2 - x**2 @ V**2).sum(-1) / 2
    return _anova(x[..., None] * V, order)


def interaction_by_enumeration(V: ArrayLike, x: ArrayLike, order: int = 2) -> np.ndarray:
    """The same, by listing the sets: the definition itself, for small p."""
    V, x = np.asarray(V, float), np.asarray(x, float)
    total = np.zeros(x.shape[:-1])
    for chosen in map(list, combinations(range(len(V)), order)):
        total += x[..., chosen].prod(-1) * V[chosen].prod(0).sum()
    return total


def interaction_sparse(V: ArrayLike, indices: np.ndarray, values: ArrayLike, order: int = 2) -> np.ndarray:
    terms = np.asarray(values, float)[..., None] * np.asarray(V, float)[indices]
    if order == 2:
        return (terms.sum(-2) ** 2 - (terms**2).sum(-2)).sum(-1) / 2
    return _anova(terms, order)


def predict(w0: ArrayLike, w: ArrayLike, V: ArrayLike, x: ArrayLike) -> np.ndarray:
    """ŷ. V is (p, k), or one such matrix for each order from 2 up."""
    V = np.asarray(V, float)
    factors = V.reshape(-1, *V.shape[-2:])
    linear = np.asarray(w0, float) + np.asarray(x, float) @ np.asarray(w, float)
    return linear + sum(interaction(matrix, x, order) for order, matrix in enumerate(factors, 2))


def class_probabilities(scores: ArrayLike, cutpoints: ArrayLike) -> np.ndarray:
    """Of the ordered probit, as (rows, classes)."""
    edges = np.r_[-np.inf, cutpoints, np.inf]
    return np.diff(norm.cdf(edges - np.asarray(scores, float)[:, None]))


def objective(
    params: Params, x: ArrayLike, y: np.ndarray, l2: Penalties, weights: ArrayLike = 1.0, cutpoints: Cutpoints = None
) -> float:
    """What ALS and SGD minimise: Σ weight·deviance + l2[0]·‖w‖² + l2[1]·‖V‖²."""
    w0, w, V = (np.asarray(values, float) for values in params)
    scores = predict(w0, w, V, x)
    if cutpoints is None:
        deviances = (scores - y) ** 2
    else:
        deviances = -2 * np.log(class_probabilities(scores, cutpoints)[np.arange(len(y)), y])
    return np.sum(weights * deviances) + l2[0] * (w**2).sum() + l2[1] * (V**2).sum()


def als_sweep(
    params: Params,
    X: np.ndarray | sparray,
    y: np.ndarray,
    l2: Penalties,
    order: np.ndarray,
    weights: ArrayLike = 1.0,
    cutpoints: Cutpoints = None,
) -> tuple[float, np.ndarray, np.ndarray]:
    """Each parameter in turn: w₀; each feature's weight and first block of factors; then each further block.

    The factors are in the fewest blocks of one length, at most ten. `order` lists the columns to update.
    """
    (w0, w, V), X = (np.array(values, float) for values in params), csc_array(X, dtype=float)
    weights = np.broadcast_to(np.asarray(weights, float), len(y))
    scores = w0 + X @ w + ((X @ V) ** 2 - X**2 @ V**2).sum(1) / 2
    if cutpoints is None:
        residual = y - scores
    else:
        edges = np.r_[-np.inf, cutpoints, np.inf]
        low, high = edges[y] - scores, edges[y + 1] - scores
        residual = (norm.pdf(low) - norm.pdf(high)) / (norm.cdf(high) - norm.cdf(low))
    shift = np.average(residual, weights=weights)
    residual = residual - shift
    table, rank = np.column_stack([w, V]), V.shape[1]
    sums, length = X @ table, math.ceil(rank / math.ceil(rank / 10))
    for block in np.split(np.arange(1 + rank), range(1 + length, 1 + rank, length)):
        for j, f in product(order, block):
            rows, x = X.indices[X.indptr[j] : X.indptr[j + 1]], X.data[X.indptr[j] : X.indptr[j + 1]]
            slope, penalty = x * (sums[rows, f] - table[j, f] * x) if f else x, float(l2[int(f > 0)])
            weighted = weights[rows] * slope
            change = (weighted @ residual[rows] - penalty * table[j, f]) / (weighted @ slope + penalty)
            table[j, f] += change
            residual[rows] -= change * slope
            sums[rows, f] += change * x
    return float(w0 + shift), table[:, 0], table[:, 1:]


def _anova(terms: np.ndarray, order: int) -> np.ndarray:
    """The ANOVA kernel's recursion over terms (..., features, k)."""
    sums = np.zeros((order + 1, *terms.shape[:-2], terms.shape[-1]))
    sums[0] = 1
    for term in np.moveaxis(terms, -2, 0):
        sums[1:] += sums[:-1] * term
    return sums[order].sum(-1)
