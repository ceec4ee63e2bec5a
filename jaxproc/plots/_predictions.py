"""Plots of training, of predictions, and of an FM's interactions."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, roc_curve

from jaxproc.plots._axes import axes, diagonal, shown
lazy from jaxproc.fm import FMClassifier, FMRanker, FMRegressor

type FM = FMClassifier | FMRegressor | FMRanker


def learning_curve(model: BaseEstimator, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot an estimator's validation loss as it trained, or its objective if it had no validation set.

    Args:
        model: A fitted estimator of any family.
        label: The curve's name in the legend.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    if isinstance(model.history_, dict):
        steps, values, name = model.history_["step"], model.history_["validation_loss"], "validation loss"
    else:
        checked = np.isfinite(getattr(model, "validation_loss_", np.nan)).any()
        values, name = (model.validation_loss_, "validation loss") if checked else (model.history_, "objective")
        steps = np.arange(1, len(values) + 1)
    ax = axes(ax, title="Learning curve", xlabel="step", ylabel=name)
    ax.plot(steps, values, marker="." if len(steps) < 40 else "", label=label and shown(label))
    if label:
        ax.legend()
    return ax


def roc(y: ArrayLike, probabilities: ArrayLike, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Plot the ROC curve, with the area under it. Call again with the same axes to add a curve.

    Args:
        y: (rows,) labels, of two classes.
        probabilities: From `predict_proba`, or its second column.
        label: The curve's name in the legend.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    false, true, _ = roc_curve(*_binary(y, probabilities))
    ax = axes(ax, title="ROC", xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    ax.plot(false, true, label=f"{shown(label)}{label and ', '}AUC {auc(false, true):.3f}")
    diagonal(ax)
    ax.legend(loc="lower right")
    return ax


def calibration(
    y: ArrayLike, probabilities: ArrayLike, *, bins: int = 10, label: str = "", ax: Axes | None = None
) -> Axes:
    """Plot how often the second class came up, against its predicted probability.

    Args:
        y: (rows,) labels, of two classes.
        probabilities: From `predict_proba`, or its second column.
        bins: The number of bins, which have equal counts.
        label: The curve's name in the legend.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    observed, predicted = calibration_curve(*_binary(y, probabilities), n_bins=bins, strategy="quantile")
    ax = axes(ax, title="Calibration", xlabel="predicted probability", ylabel="observed frequency", aspect="equal")
    ax.plot(predicted, observed, "o-", label=shown(label), clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    diagonal(ax)
    if label:
        ax.legend(loc="upper left")
    return ax


def predicted_against_actual(y: ArrayLike, predictions: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot numbers against their predictions. Of many rows, at most 5,000 are drawn, evenly spaced.

    Args:
        y: (rows,) actual values.
        predictions: (rows,).
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    every = np.shape(y)[0] // 5000 + 1
    y, predictions = np.asarray(y)[::every], np.asarray(predictions)[::every]
    ax = axes(ax, title="Predictions", xlabel="predicted", ylabel="actual")
    ax.plot(predictions, y, ".", markersize=4, alpha=min(1, 25 / len(y) ** 0.5), markeredgewidth=0)
    diagonal(ax, predictions[0])
    return ax


def strongest_pairs(model: FM, *, top: int = 12, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Plot what the strongest pairs of features add to the score. After MCMC, the whiskers are a standard deviation.

    Args:
        model: A fitted factorization machine.
        top: How many pairs to show.
        names: For a matrix's columns.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    pairs, ax = model.strongest_pairs(top, names), axes(ax, title="Strongest pairs", xlabel="effect on the score")
    effects, spreads = [pair.effect for pair in pairs], [pair.spread for pair in pairs]
    colours = ["C0" if effect > 0 else "C3" for effect in effects]
    ax.barh(range(len(pairs)), effects, xerr=spreads if any(spreads) else None, color=colours, ecolor="0.3")
    labels = [f"{shown(pair.first, 32)}\n× {shown(pair.second, 32)}" for pair in pairs]
    ax.set_yticks(range(len(pairs)), labels, fontsize=7)
    ax.axvline(0, color="k", linewidth=0.8)
    ax.invert_yaxis()
    return ax


def _binary(y: ArrayLike, probabilities: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y, probabilities = np.asarray(y), np.asarray(probabilities)
    classes = np.unique(y)
    if len(classes) != 2 or probabilities.shape not in ((len(y),), (len(y), 2)):
        raise ValueError(f"this plot needs two classes and a probability for each row; y has {len(classes)} classes")
    return y == classes[1], probabilities.reshape(len(y), -1)[:, -1]
