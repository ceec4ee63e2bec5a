"""What a model file holds of each class inside a `HawkesProcess`."""

from jaxproc._core.model_files.schema import Schema, Schemas, stored
from jaxproc.hawkes._data.background import BackgroundMap
from jaxproc.hawkes._data.coordinates import Projection
from jaxproc.hawkes._data.encoder import MarkEncoder
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.frames import Columns
from jaxproc.hawkes._data.geography import Geography
from jaxproc.hawkes._data.processes import Diagnostics
from jaxproc.hawkes._data.timetable import Covariates, Cycle, Timetable, Trend
from jaxproc.hawkes._estimators.shrinkage import Choices
from jaxproc.hawkes._model.events import Labels, Periodic, Piecewise, Rounding
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.rounding import Blur
from jaxproc.hawkes._model.space import SpaceTimeParams
from jaxproc.hawkes._model.triggering import KERNEL_SCHEMAS
from jaxproc.hawkes._solvers.covariance import Covariance
from jaxproc.hawkes._solvers.fit import FitState
from jaxproc.hawkes._solvers.scoring import SpaceTimeSearch
from jaxproc.hawkes._solvers.search import SearchSpace, SparseSearch, Trial
from jaxproc.hawkes._solvers.subproblem import Constraints

SCHEMAS: Schemas = {
    **KERNEL_SCHEMAS,
    **MarkEncoder._schemas,
    "MarkEncoder": MarkEncoder._schema(),
    "BackgroundMap": Schema(
        BackgroundMap, stored("centres weights folds fold_edges boundary area resolution fixed_widths shares")
    ),
    "Blur": Schema(Blur, stored("step stretch")),
    "Choices": Schema(Choices, stored("own_weights shared_weights dispersion shared_error declined_gain")),
    "Columns": Schema(Columns, stored("time type size sequence encoder coords magnitude count")),
    "Constraints": Schema(Constraints, stored("baseline adjacency l1 l2")),
    "Covariance": Schema(
        Covariance, stored("weights position space unit blocks sensitivity of_kernel extra_variance kernel_known")
    ),
    "Covariates": Schema(Covariates, stored("edges values names centres scales")),
    "Cycle": Schema(Cycle, stored("period size type")),
    "Diagnostics": Schema(Diagnostics, stored("covariance branching_matrix spectral_radius counts")),
    "EventLog": Schema(
        EventLog,
        stored("times sequence types sizes marks rows n_types mark_measure dtype labels coords magnitudes recorded"),
    ),
    "FitState": Schema(
        FitState,
        stored("params estimates objective status steps history space constraints tolerance best weights free"),
        unsaved=("tiling", "search", "last_shares", "best_solved"),  # a finished fit needs none, or makes it again
    ),
    "Geography": Schema(
        Geography, stored("projection ring given reach resolution edge_correction background triggered_share")
    ),
    "Labels": Schema(
        Labels,
        stored(
            "starts lengths time_unit type_names sequence_names schedule n_rows geography least_magnitude "
            "zone rounding timetable guessed_edges wait"
        ),
    ),
    "Params": Schema(Params, stored("baseline adjacency decay")),
    "Periodic": Schema(Periodic, stored("period cells")),
    "Piecewise": Schema(Piecewise, stored("breaks")),
    "Projection": Schema(Projection, stored("centre degrees")),
    "Rounding": Schema(Rounding, stored("step duplicates")),
    "SpaceTimeParams": Schema(
        SpaceTimeParams, stored("baseline adjacency decay range tail productivity range_growth repeat_share")
    ),
    "SpaceTimeSearch": Schema(SpaceTimeSearch, stored("lowest span kernel learned origin unit names blur")),
    "SearchSpace": Schema(SearchSpace, stored("lowest span kernel learned blur")),
    "SparseSearch": Schema(SparseSearch, stored("lowest span kernel learned blur sources others")),
    "Timetable": Schema(
        Timetable,
        stored("closed_hours closed_factors holidays unobserved covariates trend cycles coefficients covariance"),
    ),
    "Trend": Schema(Trend, stored("span knots")),
    "Trial": Schema(Trial, stored("position gain gradient")),
}
