"""What a saved FM holds: its settings, its encoder, its draws, and its chains' last states."""

from typing import Any

import jax

from jaxproc._core.inputs.labels import plain_labels
from jaxproc._core.model_files.codec import Fields, Kind, built, fields_of
from jaxproc.fm._als import ALSState
from jaxproc.fm._classifier import FMClassifier
from jaxproc.fm._encoder import FrameEncoder
from jaxproc.fm._gibbs import GibbsState, Prior
from jaxproc.fm._inspection import Features
from jaxproc.fm._predict import Params
from jaxproc.fm._ranker import FMRanker
from jaxproc.fm._regressor import FMRegressor
from jaxproc.fm._run import Run
from jaxproc.fm._scaling import Scaling
from jaxproc.fm._sgd import SGDState
from jaxproc.fm._start import Penalties
from jaxproc.fm._variables import Bins, Categories, Scaled, Variable


def _estimator_fields(model: Any) -> Fields:
    """An Optax optimiser is code. The model goes without it, and a warm start then sees that it has changed."""
    structure = model._fitted_structure
    optimizer = None if structure["optimizer"] is None else "not saved"
    return fields_of(model) | {"optimizer": None, "_fitted_structure": structure | {"optimizer": optimizer}}


def _sgd_fields(state: SGDState) -> Fields:
    sums = jax.tree.leaves(state.optimizer_state) if state.optimizer is None else None
    return fields_of(state) | {"optimizer": None, "optimizer_state": sums}


def _sgd_state(fields: Fields) -> SGDState:
    state = built(SGDState, fields)
    if state.optimizer_state is None:
        return state
    structure = jax.tree.structure(jax.eval_shape(state.transformation.init, state.params))
    return built(SGDState, fields | {"optimizer_state": jax.tree.unflatten(structure, state.optimizer_state)})


KINDS = {
    "FMClassifier": Kind(FMClassifier, _estimator_fields),
    "FMRanker": Kind(FMRanker, _estimator_fields),
    "FMRegressor": Kind(FMRegressor, _estimator_fields),
    "FrameEncoder": Kind(FrameEncoder),
    "SGDState": Kind(SGDState, _sgd_fields, _sgd_state),
    "Categories": Kind(Categories, lambda own: fields_of(own) | {"levels": plain_labels(own.levels)}),
    "ALSState": Kind(ALSState),
    "Bins": Kind(Bins),
    "Features": Kind(Features),
    "GibbsState": Kind(GibbsState),
    "Params": Kind(Params),
    "Penalties": Kind(Penalties),
    "Prior": Kind(Prior),
    "Run": Kind(Run),
    "Scaled": Kind(Scaled),
    "Scaling": Kind(Scaling),
    "Variable": Kind(Variable),
}
