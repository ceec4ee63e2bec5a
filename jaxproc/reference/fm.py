"""Factorization machines."""

import math
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.stats import norm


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


def class_probabilities(scores: Any, cutpoints: Any) -> np.ndarray:
    """Of the ordered probit, as (rows, classes)."""
    return np.diff(norm.cdf(np.r_[-np.inf, cutpoints, np.inf] - np.asarray(scores, float)[:, None]))


def objective(params: Any, x: Any, y: Any, l2: Any, weights: Any = 1.0, cutpoints: Any = None) -> float:
    """What ALS and SGD minimise. `l2` is the penalty on w and that on V."""
    scores = predict(*params, x)  # type: ignore[call-arg]
    if cutpoints is None:
        deviances = (scores - y) ** 2
    else:
        deviances = -2 * np.log(class_probabilities(scores, cutpoints)[np.arange(len(y)), y])
    return np.sum(weights * deviances) + sum(
        own * np.sum(np.square(part, dtype=float)) for own, part in zip(l2, params[1:], strict=True)
    )


def als_sweep(
    params: Any, X: Any, y: Any, l2: Any, order: Any, weights: Any = 1.0, cutpoints: Any = None
) -> tuple[float, np.ndarray, np.ndarray]:
    """Each parameter in turn: w₀; each feature's weight and first block of factors; then each further block.

    The factors are in the fewest blocks of one length, at most ten. `order` lists the columns to update.
    """
    (w0, w, V), X = (np.array(part, float) for part in params), csc_array(X, dtype=float)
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
    for lines in np.split(np.arange(1 + rank), range(1 + length, 1 + rank, length)):
        for j, line in product(order, lines):
            rows, x = X.indices[X.indptr[j] : X.indptr[j + 1]], X.data[X.indptr[j] : X.indptr[j + 1]]
            slope, penalty = x * (sums[rows, line] - table[j, line] * x) if line else x, float(l2[int(line > 0)])
            weighted = weights[rows] * slope
            change = (weighted @ residual[rows] - penalty * table[j, line]) / (weighted @ slope + penalty)
            table[j, line] += change
            residual[rows] -= change * slope
            sums[rows, line] += change * x
    return float(w0 + shift), table[:, 0], table[:, 1:]


def _anova(terms: np.ndarray, order: int) -> np.ndarray:
    """The ANOVA kernel's recursion over terms (..., features, k)."""
    sums = np.zeros((order + 1, *terms.shape[:-2], terms.shape[-1]))
    sums[0] = 1
    for term in np.moveaxis(terms, -2, 0):
        sums[1:] += sums[:-1] * term
    return sums[order].sum(-1)
