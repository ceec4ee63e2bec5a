"""`FMClassifier`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.labels import is_missing
from jaxproc._core.types import Label
from jaxproc.fm._estimators.base import Features
from jaxproc.fm._estimators.supervised import SupervisedFM, tails
from jaxproc.fm._model.likelihoods import Probit

_MOST_CLASSES = 100


@dataclass(eq=False, repr=False, kw_only=True)
class FMClassifier(ClassifierMixin, SupervisedFM):
    """A probit factorization machine: P(y = 1) = Φ(ŷ), where ŷ = w₀ + Σⱼ wⱼxⱼ + Σ{j<j′} ⟨vⱼ,vⱼ′⟩·xⱼ·xⱼ′.

    It takes two classes, or several in order. For several with no order, wrap it in `OneVsRestClassifier`.

    Args:
        rank: The length of each feature's vector. A higher rank can fit more kinds of interaction, and takes longer.
        n_iter: Sweeps, or epochs for SGD.
        solver: "mcmc" is Gibbs sampling, which learns its own penalties and gives intervals. "als" is coordinate
            descent. "sgd" is stochastic gradient descent.
        ordered: True fits an ordered probit to numbered classes, such as ratings. For named classes, give the
            list of them from lowest to highest.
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
        classes_: The labels, sorted, as the columns of `predict_proba` are.
        cutpoints_: The scores that divide the classes, in the model of `w0_`, `w_` and `V_`.
        w0_: The intercept. With `w_` and `V_`, it is the first chain's last model, in the data's own units.
        w_: (features,): the linear weights.
        V_: (rank, features), or (order − 1, rank, features): the vectors.
        draws_: The `Params` of all the models that predictions average, along a first axis.
        r_hat_: After MCMC with several chains, the largest `r_hat` of 256 training rows. Otherwise NaN.
        groups_: Each feature's prior group.
        n_iter_: The iterations run.
        history_: The solver's objective after each.
        validation_loss_: The log loss on the validation set after each, or NaN without one.
        encoder_: The `FrameEncoder`, or None after a fit to a matrix.
        feature_labels_: A name for each feature, such as "origin=JFK".
        n_features_in_: The number of X's columns.
        feature_names_in_: Their names, after a fit to a frame.

    Examples:
        >>> from jaxproc import fm
        >>> taste = {"user": ["Ann", "Ann", "Bob", "Bob"] * 25, "film": ["Jaws", "Up"] * 50}
        >>> model = fm.FMClassifier(rank=2, random_state=0).fit(taste, ["yes", "no", "no", "yes"] * 25)
        >>> model.predict({"user": ["Ann", "Bob"], "film": ["Up", "Up"]}).tolist()
        ['no', 'yes']
    """

    ordered: bool | Sequence[Label] = False

    _saved = frozendict(SupervisedFM._saved, classes_="classes_", class_ranks="_class_ranks")

    @property
    def cutpoints_(self) -> np.ndarray:
        """The scores that divide the classes."""
        check_is_fitted(self)
        return np.asarray(self._chains.states[0].cutpoints, np.float64)

    def predict(self, X: Features) -> np.ndarray:
        """The most probable class.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            (rows,) labels.
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Features) -> np.ndarray:
        """Each class's probability: the mean over the draws.

        Args:
            X: Rows like those given to `fit`.

        Returns:
            (rows, classes), in the order of `classes_`.
        """
        by_class = self._predictor(X).mean().T[self._class_ranks]
        by_class /= by_class.sum(0)
        return by_class.T

    def predict_interval(self, X: Features, level: float = 0.9) -> np.ndarray:
        """Central posterior intervals for each class's probability, after MCMC.

        Args:
            X: Rows like those given to `fit`.
            level: The probability that an interval holds.

        Returns:
            (rows, classes, 2) lower and upper limits.
        """
        self._require_draws("an interval")
        limits = self._predictor(X).summary(lambda draws: np.moveaxis(np.quantile(draws, tails(level), axis=0), 0, -1))
        return limits[:, self._class_ranks]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.ordered is not False
        return tags

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> None:
        require(~is_missing(y), y, "y", "is missing (NaN)")
        listed = np.asarray(self.ordered).ndim == 1
        if not (listed or self.ordered) or y.dtype.kind != "f":  # ratings may have half stars
            check_classification_targets(y)
        if self._resuming:
            return
        classes = np.unique(np.asarray(self.ordered) if listed else y[weights > 0])
        classes = self._processes.reduce(np.union1d, classes)
        if len(classes) < 2:
            raise ValueError(f"y has one class, {classes.tolist()}, and at least two are needed")
        if len(classes) > 2 and not (listed or self.ordered):
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes: "
                "set ordered=True if they are ratings, or else use OneVsRestClassifier"
            )
        if len(classes) > 2 and not listed and isinstance(classes[0], str):
            raise ValueError(f"give the order of {classes.tolist()}, as ordered=[lowest, …, highest]")
        if len(classes) > _MOST_CLASSES:
            raise ValueError(f"Unknown label type: y is continuous, with {len(classes)} values; use FMRegressor")
        self.classes_ = classes
        places = np.unique(np.asarray(self.ordered) if listed else classes, return_index=True)[1]
        self._class_ranks = places.argsort().argsort()

    def _coded(self, y: np.ndarray, used: np.ndarray | bool) -> np.ndarray:
        matches = y[:, None] == self.classes_
        require(matches.any(1) | np.logical_not(used), y, "y", f"is not one of the classes {self.classes_.tolist()}")
        return self._class_ranks[matches.argmax(1)]

    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        probabilities = responses[np.arange(len(y)), y].clip(1e-15)
        return -np.log(probabilities)

    def _likelihood(self) -> Probit:
        return Probit(len(self.classes_))

    def _fixed_settings(self) -> dict[str, object]:
        return super()._fixed_settings() | {"ordered": np.asarray(self.ordered).tolist()}
