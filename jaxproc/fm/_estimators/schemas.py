"""What a model file holds of each object inside an FM estimator or a `FrameEncoder`."""

from dataclasses import replace

import jax

from jaxproc._core.inputs.labels import plain_labels
from jaxproc._core.model_files.schema import Fields, Schema, Schemas, stored
from jaxproc.fm._data.encodings import Bins, Categories, Standardised, Variable
from jaxproc.fm._data.scaling import Scaling
from jaxproc.fm._estimators.chains import Chains
from jaxproc.fm._model.predict import Params
from jaxproc.fm._solvers.als import ALSState
from jaxproc.fm._solvers.common import Penalties
from jaxproc.fm._solvers.gibbs import GibbsState, Prior
from jaxproc.fm._solvers.sgd import SGDState


def _accumulators(state: SGDState) -> Fields:
    """A user's optimiser is code, so only the state of the default one is stored."""
    return {"optimizer_state": jax.tree.leaves(state.optimizer_state) if state.optimizer is None else None}


def _sgd_state(fields: Fields) -> SGDState:
    state = SGDState(**fields)
    if state.optimizer_state is None:
        return state
    structure = jax.tree.structure(jax.eval_shape(state.transformation.init, state.params))
    return replace(state, optimizer_state=jax.tree.unflatten(structure, state.optimizer_state))


_GIBBS = stored("params cutpoints noise_precision means precisions prior overrelaxation warm_up")
_SGD = stored("params cutpoints penalties learning_rate optimizer_state batch_size")

SCHEMAS: Schemas = {
    "ALSState": Schema(ALSState, stored("params cutpoints penalties")),
    "Bins": Schema(Bins, stored("variable levels edges")),
    "Categories": Schema(Categories, stored("variable levels"), write=lambda it: {"levels": plain_labels(it.levels)}),
    "Chains": Schema(Chains, stored("seed states kept objectives validation_losses checksum since")),
    "GibbsState": Schema(GibbsState, _GIBBS),
    "Params": Schema(Params, stored("w0 w V")),
    "Penalties": Schema(Penalties, stored("l2_reg_w l2_reg_V")),
    "Prior": Schema(Prior, stored("shape rate noise_shape noise_rate intercept_precision")),
    "SGDState": Schema(SGDState, _SGD, ("optimizer",), _accumulators, _sgd_state),
    "Scaling": Schema(Scaling, stored("centres scales")),
    "Standardised": Schema(Standardised, stored("variable centre scale limits")),
    "Variable": Schema(Variable, stored("column reading")),
}
