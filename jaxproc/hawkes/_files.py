"""What a saved Hawkes model holds: its settings, its results, and the training events that links and errors need."""

from sklearn.feature_extraction.text import TfidfVectorizer

from jaxproc._core.inputs.labels import plain_labels
from jaxproc._core.model_files.codec import Fields, Kind, built, fields_of
from jaxproc.hawkes._columns import Columns
from jaxproc.hawkes._encoder import MarkEncoder
from jaxproc.hawkes._estimator import HawkesProcess
from jaxproc.hawkes._event_log import EventLog, Labels
from jaxproc.hawkes._findings import Findings
from jaxproc.hawkes._fit import FitState
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._problem import Constraints
from jaxproc.hawkes._schedule import Periodic, Piecewise
from jaxproc.hawkes._search import Trial
from jaxproc.hawkes._shapes import PowerLaw, Shape
from jaxproc.hawkes._uncertainty import Covariance

# The solver's working state, which a finished fit does not need or can make again.
_UNSAVED = "tiling", "search", "last_shares", "best_solved"


def _process_fields(model: HawkesProcess) -> Fields:
    return {name: value for name, value in fields_of(model).items() if name not in ("_events", "_covariance")}


def _process(fields: Fields) -> HawkesProcess:
    """Format 1 has no findings: every model then kept its events."""
    return built(HawkesProcess, {"_findings": None} | fields | {"_events": None, "_covariance": None})


def _state_fields(state: FitState) -> Fields:
    return {name: value for name, value in fields_of(state).items() if name not in _UNSAVED}


def _encoder_fields(encoder: MarkEncoder) -> Fields:
    return fields_of(encoder) | {"categories_": {name: plain_labels(own) for name, own in encoder.categories_.items()}}


def _vectorizer(fields: Fields) -> TfidfVectorizer:
    vectorizer = TfidfVectorizer(vocabulary=fields["words"])
    vectorizer.idf_ = fields["idf"]
    return vectorizer


KINDS = {
    "HawkesProcess": Kind(HawkesProcess, _process_fields, _process),
    "MarkEncoder": Kind(MarkEncoder, _encoder_fields),
    "TfIdf": Kind(
        TfidfVectorizer, lambda own: {"words": own.get_feature_names_out().tolist(), "idf": own.idf_}, _vectorizer
    ),
    "FitState": Kind(FitState, _state_fields, lambda fields: built(FitState, fields | dict.fromkeys(_UNSAVED))),
    "Columns": Kind(Columns),
    "Constraints": Kind(Constraints),
    "Covariance": Kind(Covariance),
    "Findings": Kind(Findings),
    "EventLog": Kind(EventLog),
    "Labels": Kind(Labels),
    "Params": Kind(Params),
    "Periodic": Kind(Periodic),
    "Piecewise": Kind(Piecewise),
    "PowerLaw": Kind(PowerLaw),
    "Shape": Kind(Shape),
    "Trial": Kind(Trial),
}
