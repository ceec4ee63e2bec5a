"""`FMRegressor`."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from jaxproc._core.inputs.checks import require
from jaxproc.fm._supervised import SupervisedFM, tails


class FMRegressor(RegressorMixin, SupervisedFM):
    """A factorization machine for numbers. See `SupervisedFM` and `FMEstimator` for its settings and results.

    y is standardised, and the penalties apply on that scale. The validation loss is the mean squared error.
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean over the draws. With `return_std`, also the spread of a new y, which includes the noise."""
        if not return_std:
            mean = self._mean_response(X)
            return self._origin + self._unit * mean
        self._require_draws("the spread")
        mean, variance = self._over_draws(X, lambda scores: (scores.mean(0, float), scores.var(0, float)))
        return self._origin + self._unit * mean, self._unit * np.sqrt(variance + np.mean(self._noise() ** 2))

    def predict_interval(self, X: Any, level: float = 0.9, noise: bool = True) -> np.ndarray:
        """(rows, 2) limits that hold a new y with this probability; or with `noise=False`, its mean."""
        self._require_draws("an interval")
        shares, spreads = tails(level), self._noise()[:, None]

        def limits(scores: np.ndarray) -> np.ndarray:
            if not noise:
                return np.quantile(scores.astype(np.float64), shares, axis=0).T
            return np.column_stack([_mixture_quantile(scores, spreads, share) for share in shares])

        return self._origin + self._unit * self._over_draws(X, limits)

    def _noise(self) -> np.ndarray:
        return np.array([draw.noise_precision for draw in self._run.draws], np.float64) ** -0.5

    def _units(self) -> tuple[float, float]:
        return self._origin, self._unit

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        y = _numbers(y)
        if not self._resuming:
            self._origin = float(self._processes.mean(y, weights))
            spread = self._processes.mean((y - self._origin) ** 2, weights) ** 0.5
            self._unit = float(max(spread, 1e-12 * abs(self._origin)) or 1e-12)
        return y

    def _targets(self, y: np.ndarray, used: Any) -> np.ndarray:
        return (_numbers(y) - self._origin) / self._unit

    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (self._unit * (responses - y)) ** 2


def _numbers(y: np.ndarray) -> np.ndarray:
    y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y")
    require(np.isfinite(y), y, "y", "is missing (NaN) or not finite")
    return y


def _mixture_quantile(means: np.ndarray, spreads: np.ndarray, share: float) -> np.ndarray:
    """Of an equal mixture of normals for each column, by Newton's method inside a bracket."""
    own = means + ndtri(share) * spreads
    low, high, guess = own.min(0), own.max(0), own.mean(0)
    for _ in range(60):
        distances = (guess - means) / spreads
        excess = ndtr(distances).mean(0) - share
        if np.abs(excess).max() < 1e-3 * min(share, 1 - share):
            break
        low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
        guess = guess - excess / ((np.exp(-(distances**2) / 2) / spreads).mean(0) / np.sqrt(2 * np.pi) + 1e-300)
        guess = np.where((low <= guess) & (guess <= high), guess, (low + high) / 2)
    return guess
