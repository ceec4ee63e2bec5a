"""Pictures of fitted models. Each draws on `ax`, or on new pyplot axes, and returns those axes."""

from jaxproc.plots._events import influence, intensity, linked_events, residual_qq
from jaxproc.plots._forecasts import edges, error_by_lead, forecast
from jaxproc.plots._kernels import triggering_kernel
from jaxproc.plots._maps import background_map, forecast_map, link_map
from jaxproc.plots._predictions import calibration, learning_curve, predicted_against_actual, roc, strongest_pairs

__all__ = [
    "background_map",
    "calibration",
    "edges",
    "error_by_lead",
    "forecast",
    "forecast_map",
    "influence",
    "intensity",
    "learning_curve",
    "link_map",
    "linked_events",
    "predicted_against_actual",
    "residual_qq",
    "roc",
    "strongest_pairs",
    "triggering_kernel",
]
