"""Factorization machines: pure kernels and solvers, and estimators and a Flax layer on top of them.

>>> import numpy as np
>>> from jaxproc import fm
>>> V = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
>>> float(fm.interaction(V, np.array([1.0, 1.0, 0.0])))  # ⟨v₀,v₁⟩
2.0
"""

from jaxproc._core.status import Status
from jaxproc.fm._als import ALSState, als_init, als_step
from jaxproc.fm._gibbs import GibbsState, Prior, gibbs_init, gibbs_step
from jaxproc.fm._interaction import interaction, interaction_sparse
from jaxproc.fm._loss import StepInfo, loss, predict_proba
from jaxproc.fm._predict import Params, predict
from jaxproc.fm._rows import Rows, as_pairs, as_rows
from jaxproc.fm._sgd import SGDState, sgd_epoch, sgd_init
lazy from jaxproc.fm._classifier import FMClassifier
lazy from jaxproc.fm._encoder import FrameEncoder
lazy from jaxproc.fm._layer import FM
lazy from jaxproc.fm._ranker import FMRanker
lazy from jaxproc.fm._regressor import FMRegressor

__all__ = [
    "FM",
    "ALSState",
    "FMClassifier",
    "FMRanker",
    "FMRegressor",
    "FrameEncoder",
    "GibbsState",
    "Params",
    "Prior",
    "Rows",
    "SGDState",
    "Status",
    "StepInfo",
    "als_init",
    "als_step",
    "as_pairs",
    "as_rows",
    "gibbs_init",
    "gibbs_step",
    "interaction",
    "interaction_sparse",
    "loss",
    "predict",
    "predict_proba",
    "sgd_epoch",
    "sgd_init",
]
