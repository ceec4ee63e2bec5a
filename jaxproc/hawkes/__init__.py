"""A multivariate Hawkes process with vector marks: pure kernels, and `HawkesProcess` on top of them.

>>> from jaxproc import hawkes
>>> events = hawkes.as_events([1.0, 2.0, 3.0], start=0, end=4)
>>> float(hawkes.log_likelihood(hawkes.Params(baseline=1.0, adjacency=0.0, decay=1.0), events))
-4.0
"""

from jaxproc._core.loop import Status
from jaxproc.hawkes._data.arrays import EventsOnHost, as_events, concatenate, from_seq
from jaxproc.hawkes._data.pools import mark_pool, place_pool
from jaxproc.hawkes._data.pruning import prune
from jaxproc.hawkes._estimators.sampling import Forecast, ForecastMap, Sample
from jaxproc.hawkes._estimators.summary import Summary
from jaxproc.hawkes._model.branching import branching_matrix, spectral_radius
from jaxproc.hawkes._model.events import (
    Closures,
    Events,
    Modulation,
    Periodic,
    Piecewise,
    Places,
    TilePairs,
    make_events,
)
from jaxproc.hawkes._model.histogram import FreeForm, Histogram
from jaxproc.hawkes._model.likelihood import compensator, h_matrix, intensities, log_likelihood, responsibilities
from jaxproc.hawkes._model.links import (
    Links,
    background_probabilities,
    decluster,
    roots,
    same_cluster,
    top_links,
    top_parents,
)
from jaxproc.hawkes._model.marks import cosine_marks
from jaxproc.hawkes._model.online import (
    ExactTimes,
    UpdateInfo,
    UpdateState,
    advance,
    exact_times,
    intensity_after,
    update,
    update_init,
)
from jaxproc.hawkes._model.pairs import pairwise_sums
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.residuals import intensity_at, residuals
from jaxproc.hawkes._model.space import SpaceTimeParams
from jaxproc.hawkes._model.triggering import PerPair, PowerLaw, TaperedPowerLaw, TriggeringKernel
from jaxproc.hawkes._simulation.mark_sampling import MarkPool
from jaxproc.hawkes._simulation.place_sampling import GutenbergRichter, PlacePool
from jaxproc.hawkes._simulation.simulate import Simulation, Steps, forecast_counts, simulate
from jaxproc.hawkes._solvers.covariance import Covariance, covariance
from jaxproc.hawkes._solvers.em import EMInfo, em_step, init_params
from jaxproc.hawkes._solvers.fit import FitInfo, FitState, fit, fit_init, fit_step
from jaxproc.hawkes._solvers.subproblem import Constraints
lazy from jaxproc.hawkes._data.encoder import MarkEncoder
lazy from jaxproc.hawkes._estimators.figures import Estimate
lazy from jaxproc.hawkes._estimators.kernel_curves import KernelCurve
lazy from jaxproc.hawkes._estimators.process import HawkesProcess

Events.host = EventsOnHost()

__all__ = [
    "Closures",
    "Constraints",
    "Covariance",
    "EMInfo",
    "Estimate",
    "Events",
    "ExactTimes",
    "FitInfo",
    "FitState",
    "Forecast",
    "ForecastMap",
    "FreeForm",
    "GutenbergRichter",
    "HawkesProcess",
    "Histogram",
    "KernelCurve",
    "Links",
    "MarkEncoder",
    "MarkPool",
    "Modulation",
    "Params",
    "PerPair",
    "Periodic",
    "Piecewise",
    "PlacePool",
    "Places",
    "PowerLaw",
    "Sample",
    "Simulation",
    "SpaceTimeParams",
    "Status",
    "Steps",
    "Summary",
    "TaperedPowerLaw",
    "TilePairs",
    "TriggeringKernel",
    "UpdateInfo",
    "UpdateState",
    "advance",
    "as_events",
    "background_probabilities",
    "branching_matrix",
    "compensator",
    "concatenate",
    "cosine_marks",
    "covariance",
    "decluster",
    "em_step",
    "exact_times",
    "fit",
    "fit_init",
    "fit_step",
    "forecast_counts",
    "from_seq",
    "h_matrix",
    "init_params",
    "intensities",
    "intensity_after",
    "intensity_at",
    "log_likelihood",
    "make_events",
    "mark_pool",
    "pairwise_sums",
    "place_pool",
    "prune",
    "residuals",
    "responsibilities",
    "roots",
    "same_cluster",
    "simulate",
    "spectral_radius",
    "top_links",
    "top_parents",
    "update",
    "update_init",
]
