"""A log-linear factor on the baseline, and a scale on each part of the excitation, by Newton's method on the host.

    λᵢ = background[i]·exp(x[i]·(θ − θ₀)) + Σₖ scale[k]·excited[i,k]

A cycle and excitation can explain the same events, so taking turns between them would crawl. Here they move together.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 30, 2.0, 1e-3


class Background(NamedTuple):
    """At the coefficients θ₀."""

    matrix: csr_array | np.ndarray
    """(rows, coefficients): x, for each different row."""
    precisions: np.ndarray
    """Of a normal prior on each coefficient."""
    coefficients: np.ndarray
    expected: np.ndarray
    """(rows,) the compensator's term."""
    rows: np.ndarray
    """(n,) each event's."""
    rates: np.ndarray
    """(n,)."""


class Excitation(NamedTuple):
    """Its parts, at a scale of 1."""

    rates: np.ndarray
    """(parts, n)."""
    expected: np.ndarray
    scales: np.ndarray
    """To start from."""
    free: np.ndarray
    """False for a scale that is held."""
    lowest: np.ndarray | float = 0.0
    """Of each scale. A part may be a slope, whose scale has either sign."""

    @classmethod
    def none(cls, scored: np.ndarray) -> Excitation:
        return cls(np.zeros((0, np.count_nonzero(scored))), np.zeros(0), np.zeros(0), np.zeros(0, bool))


class Regression(NamedTuple):
    coefficients: np.ndarray
    scales: np.ndarray
    covariance: np.ndarray
    """Of the coefficients."""
    children_error: float
    """The standard error of the events expected of all the parts but the first."""
    objective: float
    gain: float


def regress(background: Background, excitation: Excitation, total: Callable[[Any], Any]) -> Regression:
    """`total` sums over the processes that hold events."""
    matrix, precisions, origin = background[:3]
    size, n_rows = len(origin), len(background.expected)

    def evaluate(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        factors = np.exp(matrix @ (point[:size] - origin))
        own, expected = background.rates * factors[background.rows], background.expected * factors
        rates = np.maximum(own + point[size:] @ excitation.rates, 1e-300)
        costs = expected.sum() + point[size:] @ excitation.expected + precisions @ point[:size] ** 2 / 2
        return total(np.log(rates).sum()) - costs, own, rates, expected

    def slopes(point: np.ndarray, own: np.ndarray, rates: np.ndarray, expected: np.ndarray) -> tuple[Any, Any]:
        shares, ratios = own / rates, excitation.rates / rates
        by_row = np.stack(
            [np.bincount(background.rows, part, n_rows) for part in (shares, shares**2, *(shares * ratios))]
        )
        by_row, sums, products = total((by_row, ratios.sum(1), ratios @ ratios.T))
        # The observed information, but that a row with more events than expected must not make it negative.
        weights, mixed = by_row[1] + np.maximum(expected - by_row[0], 0), matrix.T @ by_row[2:].T
        information = np.diag(precisions) + matrix.T @ (matrix * weights[:, None])
        gradient = np.r_[matrix.T @ (by_row[0] - expected) - precisions * point[:size], sums - excitation.expected]
        return gradient, np.block([[information, mixed], [mixed.T, products]])

    point = np.r_[origin, excitation.scales]
    lowest = np.r_[np.full(size, -np.inf), excitation.lowest + 0 * excitation.scales]
    objective, *terms = evaluate(point)
    first = objective
    for _ in range(_MOST_STEPS):
        gradient, information = slopes(point, *terms)
        moves = np.r_[np.ones(size, bool), excitation.free] & ((point > lowest) | (gradient > 0))
        step = _newton_step(gradient, information, moves)
        if (blocked := moves & (point <= lowest) & (step < 0)).any():
            step = _newton_step(gradient, information, moves := moves & ~blocked)
        if step @ gradient / 2 < _TOLERANCE:
            break
        for length in min(1, _LONGEST_STEP / max(abs(step[:size]).max(), 1e-9)) * 0.5 ** np.arange(12):
            trial = np.maximum(point + length * step, lowest)
            value, *new_terms = evaluate(trial)
            if value > objective:
                break
        else:
            break
        point, objective, terms = trial, value, new_terms
    covariance = np.linalg.inv(_damped(information[np.ix_(moves, moves)]))
    children = np.r_[0 * origin, excitation.expected * (np.arange(len(point) - size) > 0)][moves]
    error = float(np.sqrt(abs(children @ covariance @ children)))
    return Regression(point[:size], point[size:], covariance[:size, :size], error, objective, objective - first)


def _newton_step(gradient: np.ndarray, information: np.ndarray, moves: np.ndarray) -> np.ndarray:
    step = np.zeros(len(gradient))
    step[moves] = np.linalg.solve(_damped(information[np.ix_(moves, moves)]), gradient[moves])
    return step


def _damped(information: np.ndarray) -> np.ndarray:
    return information + np.diag(1e-10 * np.diag(information) + 1e-30)
