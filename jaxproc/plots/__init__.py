"""Pictures of fitted models. Each draws on `ax`, or on new pyplot axes, and returns those axes."""

from jaxproc.plots._events import influence, intensity, linked_events, residual_qq
from jaxproc.plots._forecasts import edges, error_by_lead, forecast
from jaxproc.plots._predictions import calibration, learning_curve, predicted_against_actual, roc, strongest_pairs

__all__ = [
    "calibration",
    "edges",
    "error_by_lead",
    "forecast",
    "influence",
    "intensity",
    "learning_curve",
    "linked_events",
    "predicted_against_actual",
    "residual_qq",
    "roc",
    "strongest_pairs",
]
