"""`FMClassifier`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.labels import is_missing
from jaxproc.fm._supervised import SupervisedFM, tails

_MOST_CLASSES = 100


@dataclass(eq=False, repr=False, kw_only=True)
class FMClassifier(ClassifierMixin, SupervisedFM):
    """A probit factorization machine. See `SupervisedFM` and `FMEstimator` for its other settings and results.

    For several classes with no order, wrap it in scikit-learn's `OneVsRestClassifier`. The validation loss is the
    log loss.

    Args:
        ordered: True fits an ordered probit to numbered classes, such as ratings. For named classes, give the
            list of them from lowest to highest.

    Attributes:
        classes_: The labels, sorted, as the columns of `predict_proba` are.
        cutpoints_: The scores that divide the classes, in the model of `w0_`, `w_` and `V_`.
    """

    ordered: bool | Sequence[Any] = False

    @property
    def cutpoints_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(self._run.states[0].cutpoints, np.float64)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes): the mean over the draws."""
        shares = self._mean_response(X).T[self._ranks]
        shares /= shares.sum(0)
        return shares.T

    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """(rows, classes, 2) limits that hold each class's probability with this posterior probability."""
        self._require_draws("an interval")
        limits = self._over_draws(X, lambda shares: np.moveaxis(np.quantile(shares, tails(level), axis=0), 0, -1))
        return limits[:, self._ranks]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.ordered is not False
        return tags

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        require(~is_missing(y), y, "y", "is missing (NaN)")
        listed = np.ndim(self.ordered) == 1
        if not (listed or self.ordered) or y.dtype.kind != "f":  # ratings may have half stars
            check_classification_targets(y)
        if self._resuming:
            return y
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
        self._ranks = (
            np.unique(np.asarray(self.ordered), return_index=True)[1].argsort().argsort()
            if listed
            else np.arange(len(classes))
        )
        return y

    def _targets(self, y: np.ndarray, used: Any) -> np.ndarray:
        matches = y[:, None] == self.classes_
        require(matches.any(1) | np.logical_not(used), y, "y", f"is not one of the classes {self.classes_.tolist()}")
        return self._ranks[matches.argmax(1)]

    def _losses(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(responses[np.arange(len(y)), y], 1e-15))

    def _n_classes(self) -> int:
        return len(self.classes_)

    def _structure(self) -> dict[str, Any]:
        return super()._structure() | {"ordered": np.asarray(self.ordered).tolist()}
