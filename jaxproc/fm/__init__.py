"""Factorization machines: pure kernels and solvers, and estimators and a Flax layer on top of them.

>>> import numpy as np
>>> from jaxproc import fm
>>> V = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
>>> float(fm.interaction(V, np.array([1.0, 1.0, 0.0])))  # ⟨v₀,v₁⟩
2.0
"""

from jaxproc._core.loop import Status
from jaxproc.fm._data.rows import as_pairs, as_rows
from jaxproc.fm._estimators.inspection import Pair
from jaxproc.fm._model.interaction import interaction, interaction_sparse
from jaxproc.fm._model.likelihoods import Likelihood, Normal, Probit
from jaxproc.fm._model.loss import loss, predict_proba
from jaxproc.fm._model.predict import Params, predict
from jaxproc.fm._model.rows import Columns, Rows
from jaxproc.fm._solvers.als import ALSState, als_init, als_step
from jaxproc.fm._solvers.common import StepInfo
from jaxproc.fm._solvers.gibbs import GibbsState, Prior, gibbs_init, gibbs_step
from jaxproc.fm._solvers.sgd import SGDState, sgd_epoch, sgd_init
lazy from jaxproc.fm._estimators.classifier import FMClassifier
lazy from jaxproc.fm._estimators.encoder import FrameEncoder
lazy from jaxproc.fm._estimators.ranker import FMRanker
lazy from jaxproc.fm._estimators.regressor import FMRegressor
lazy from jaxproc.fm._model.layer import FM

__all__ = [
    "FM",
    "ALSState",
    "Columns",
    "FMClassifier",
    "FMRanker",
    "FMRegressor",
    "FrameEncoder",
    "GibbsState",
    "Likelihood",
    "Normal",
    "Pair",
    "Params",
    "Prior",
    "Probit",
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
