"""A multivariate Hawkes process with vector marks: pure kernels, and `HawkesProcess` on top of them.

>>> from jaxproc import hawkes
>>> events = hawkes.as_events([1.0, 2.0, 3.0], start=0, end=4)
>>> float(hawkes.log_likelihood(hawkes.Params(baseline=1.0, adjacency=0.0, decay=1.0), events))
-4.0
"""

from jaxproc._core.loop import Status
from jaxproc.hawkes._data.arrays import EventsOnHost, as_events, concatenate, from_seq
from jaxproc.hawkes._data.pools import mark_pool
from jaxproc.hawkes._estimators.sampling import Forecast, Sample
from jaxproc.hawkes._estimators.summary import Summary
from jaxproc.hawkes._model.branching import branching_matrix, spectral_radius
from jaxproc.hawkes._model.events import Events, Periodic, Piecewise, make_events
from jaxproc.hawkes._model.likelihood import compensator, h_matrix, intensities, log_likelihood, responsibilities
from jaxproc.hawkes._model.links import Links, background_probabilities, roots, top_links, top_parents
from jaxproc.hawkes._model.marks import cosine_marks
from jaxproc.hawkes._model.params import Params
from jaxproc.hawkes._model.residuals import intensity_at, residuals
from jaxproc.hawkes._model.triggering import PowerLaw, TriggeringKernel
from jaxproc.hawkes._simulation.mark_sampling import MarkPool
from jaxproc.hawkes._simulation.simulate import Simulation, Steps, forecast_counts, simulate
from jaxproc.hawkes._solvers.covariance import Covariance, covariance
from jaxproc.hawkes._solvers.em import EMInfo, em_step, init_params
from jaxproc.hawkes._solvers.fit import FitInfo, FitState, fit, fit_init, fit_step
from jaxproc.hawkes._solvers.subproblem import Constraints
lazy from jaxproc.hawkes._data.encoder import MarkEncoder
lazy from jaxproc.hawkes._estimators.process import HawkesProcess

Events.host = EventsOnHost()

__all__ = [
    "Constraints",
    "Covariance",
    "EMInfo",
    "Events",
    "FitInfo",
    "FitState",
    "Forecast",
    "HawkesProcess",
    "Links",
    "MarkEncoder",
    "MarkPool",
    "Params",
    "Periodic",
    "Piecewise",
    "PowerLaw",
    "Sample",
    "Simulation",
    "Status",
    "Steps",
    "Summary",
    "TriggeringKernel",
    "as_events",
    "background_probabilities",
    "branching_matrix",
    "compensator",
    "concatenate",
    "cosine_marks",
    "covariance",
    "em_step",
    "fit",
    "fit_init",
    "fit_step",
    "forecast_counts",
    "from_seq",
    "h_matrix",
    "init_params",
    "intensities",
    "intensity_at",
    "log_likelihood",
    "make_events",
    "mark_pool",
    "residuals",
    "responsibilities",
    "roots",
    "simulate",
    "spectral_radius",
    "top_links",
    "top_parents",
]
