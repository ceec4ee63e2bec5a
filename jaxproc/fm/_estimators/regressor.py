"""`FMRegressor`."""

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from jaxproc._core.inputs.checks import require
from jaxproc.fm._estimators.base import Features
from jaxproc.fm._estimators.supervised import SupervisedFM, tails
from jaxproc.fm._solvers.gibbs import GibbsState


class FMRegressor(RegressorMixin, SupervisedFM):
    """A factorization machine for numbers: y ~ N(ŷ, 1/α), where ŷ = w₀ + Σⱼ wⱼxⱼ + Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′.

    y is standardised, and the penalties apply on that scale.

    Args:
        rank: The length of each feature's vector. A higher rank can fit more kinds of interaction, and takes longer.
        n_iter: Sweeps, or epochs for SGD.
        solver: "mcmc" is Gibbs sampling, which learns its own penalties and gives intervals. "als" is coordinate
            descent. "sgd" is stochastic gradient descent.
        order: The highest order of interaction. Above 2 it needs SGD.
        l2_reg_w, l2_reg_V: For ALS and SGD, the penalties on ‖w‖² and ‖V‖², beside a sum over the rows. By default
            they grow with the rows' length. If you give one, a matrix's dense columns are not standardised.
        init_stdev: The standard deviation of the starting values.
        optimizer: For SGD, any Optax optimiser. By default, AdaGrad.
        learning_rate: For that default: 0.1, or less for rows of over ten features.
        batch_size: For SGD, the rows to a step. By default a 64th of them, from 16 to 1,024.
        prior: For MCMC, the `Prior` on the precisions.
        groups: For MCMC, a label for each feature; those with one label share a prior. By default each one-hot
            field is a group, and the other columns share one.
        burn_in: For MCMC, the part of the iterations whose draws are not kept.
        max_draw_bytes: For MCMC, the memory for draws. Past it, every second, fourth, … one is kept.
        n_chains: Independent runs, whose predictions are averaged.
        categorical: A frame's columns of numbers that are only labels.
        early_stopping: Stop when the validation loss no longer falls. ALS and SGD then go back to their best iteration.
        validation_fraction: The part of the rows to hold out for that, if `fit` is given no validation set.
        n_iter_no_change: How many iterations without a gain end the fit.
        warm_start: Let `fit` go on from the last fit, for `n_iter` more iterations.
        random_state: A seed.
        progress: Show a bar on standard error during a fit that takes over two seconds.
        mesh: Split the rows along its "data" axis. If it spans processes, each gives `fit` its own rows of a matrix,
            and gets the whole model.

    Attributes:
        w0_: The intercept. With `w_` and `V_`, it is the first chain's last model, in the data's own units.
        w_: (features,): the linear weights.
        V_: (rank, features), or (order − 1, rank, features): the vectors.
        draws_: The `Params` of all the models that predictions average, along a first axis.
        r_hat_: After MCMC with several chains, the largest `r_hat` of 256 training rows. Otherwise NaN.
        groups_: Each feature's prior group.
        n_iter_: The iterations run.
        history_: The solver's objective after each.
        validation_loss_: The mean squared error on the validation set after each, or NaN without one.
        encoder_: The `FrameEncoder`, or None after a fit to a matrix.
        feature_labels_: A name for each feature, such as "origin=JFK".
        n_features_in_: The number of X's columns.
        feature_names_in_: Their names, after a fit to a frame.

    Examples:
        >>> from jaxproc import fm
        >>> taste = {"user": ["Ann", "Ann", "Bob", "Bob"] * 25, "film": ["Jaws", "Up"] * 50}
        >>> model = fm.FMRegressor(rank=2, random_state=0).fit(taste, [5, 1, 2, 4] * 25)
        >>> model.predict({"user": ["Ann", "Bob"], "film": ["Up", "Up"]}).round().tolist()
        [1.0, 4.0]
    """

    _saved = frozendict(SupervisedFM._saved, y_mean="_y_mean", y_scale="_y_scale")

    def predict(self, X: Features, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict y by the mean over the draws.

        Args:
            X: Rows like those given to `fit`.
            return_std: After MCMC, also give the standard deviation of a new y, which includes the noise.

        Returns:
            (rows,) means, or the pair of means and standard deviations.
        """
        predictor = self._predictor(X)
        if not return_std:
            return self._y_mean + self._y_scale * predictor.mean()
        self._require_draws("the spread")
        mean, variance = predictor.summary(lambda scores: (scores.mean(0, float), scores.var(0, float)))
        return self._y_mean + self._y_scale * mean, self._y_scale * np.sqrt(variance + np.mean(self._noise() ** 2))

    def predict_interval(self, X: Features, level: float = 0.9, noise: bool = True) -> np.ndarray:
        """Central posterior intervals, after MCMC.

        Args:
            X: Rows like those given to `fit`.
            level: The probability that an interval holds.
            noise: True gives intervals for a new y, and False for its mean.

        Returns:
            (rows, 2) lower and upper limits.
        """
        self._require_draws("an interval")
        probabilities, stdevs = tails(level), self._noise()[:, None]

        def limits(scores: np.ndarray) -> np.ndarray:
            if not noise:
                return np.quantile(scores.astype(np.float64), probabilities, axis=0).T
            return np.column_stack([_mixture_quantile(scores, stdevs, z) for z in ndtri(probabilities)])

        return self._y_mean + self._y_scale * self._predictor(X).summary(limits)

    def _noise(self) -> np.ndarray:
        """Its standard deviation in each draw."""
        precisions = [draw.noise_precision for draw in self._chains.draws if isinstance(draw, GibbsState)]
        return np.array(precisions, np.float64) ** -0.5

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> None:
        if not self._resuming:
            y = _numbers(y)
            self._y_mean = float(self._processes.mean(y, weights))
            stdev = self._processes.mean((y - self._y_mean) ** 2, weights) ** 0.5
            self._y_scale = float(max(stdev, 1e-12 * abs(self._y_mean)) or 1e-12)

    def _coded(self, y: np.ndarray, used: np.ndarray | bool) -> np.ndarray:
        return (_numbers(y) - self._y_mean) / self._y_scale

    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (self._y_scale * (responses - y)) ** 2


def _numbers(y: np.ndarray) -> np.ndarray:
    y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y")
    require(np.isfinite(y), y, "y", "is missing (NaN) or not finite")
    return y


def _mixture_quantile(means: np.ndarray, stdevs: np.ndarray, z: float) -> np.ndarray:
    """Where each column's equal mixture of normals has probability Φ(z) below it: between the normals' quantiles."""

    def excess(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """On the probit scale, where it is nearly linear. SciPy passes only the columns that are still unsolved."""
        return ndtri(ndtr((x - means[:, columns.astype(int)]) / stdevs).mean(0)) - z

    quantiles, columns = means + z * stdevs, np.arange(means.shape[1])
    return find_root(excess, (quantiles.min(0), quantiles.max(0)), args=(columns,), tolerances={"fatol": 1e-4}).x
