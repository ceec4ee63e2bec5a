"""A multivariate Hawkes process with vector marks: pure kernels, and `HawkesProcess` on top of them.

>>> from jaxproc import hawkes
>>> events = hawkes.as_events([1.0, 2.0, 3.0], start=0, end=4)
>>> float(hawkes.log_likelihood(hawkes.Params(baseline=1.0, adjacency=0.0, decay=1.0), events))
-4.0
"""

from jaxproc._core.status import Status
from jaxproc.hawkes._branching import branching_matrix, spectral_radius
from jaxproc.hawkes._em import EMInfo, em_step, init_params
from jaxproc.hawkes._events import Events, make_events
from jaxproc.hawkes._fit import FitInfo, FitState, fit, fit_init, fit_step
from jaxproc.hawkes._input import as_events, concatenate, from_seq
from jaxproc.hawkes._likelihood import compensator, intensities, log_likelihood
from jaxproc.hawkes._links import Links, background_probabilities, roots, top_links, top_parents
from jaxproc.hawkes._marks import cosine_marks
from jaxproc.hawkes._pairs import h_matrix, responsibilities
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._pool import MarkPool, mark_pool
from jaxproc.hawkes._problem import Constraints
from jaxproc.hawkes._residuals import intensity_at, residuals
from jaxproc.hawkes._sampling import Forecast, Sample
from jaxproc.hawkes._schedule import Periodic, Piecewise
from jaxproc.hawkes._shapes import PowerLaw
from jaxproc.hawkes._simulate import Simulation, Steps, forecast_counts, simulate
from jaxproc.hawkes._uncertainty import Covariance, covariance
lazy from jaxproc.hawkes._encoder import MarkEncoder
lazy from jaxproc.hawkes._estimator import HawkesProcess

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
