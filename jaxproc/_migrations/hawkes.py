"""Migrations for Hawkes processes."""

from jaxproc._core.model_files.codec import Json
from jaxproc._migrations.edits import Migration, estimator, renamed


def _without_findings(tag: str, fields: dict[str, Json]) -> Json:
    """In format 1 every model kept its events."""
    return {tag: {"_findings": None} | fields}


def _search_space(tag: str, fields: dict[str, Json]) -> Json:
    """A flag becomes a triggering kernel. Only its class is read: the arrays beside it say how many decays it has."""
    kernel: Json = {"Exponentials": {"decays": {"tuple": []}}}
    if fields.pop("power_law"):
        kernel = {"PowerLaw": {"scale": None, "exponent": None}}
    return {"SearchSpace": fields | {"kernel": kernel}}


def _process(tag: str, fields: dict[str, Json]) -> Json:
    """Format 2 held no covariance. It is worked out when it is first needed."""
    new_names = {"_columns": "columns", "_log": "log", "_state": "state", "_findings": "diagnostics"}
    return estimator(**new_names, _covariance="covariance")(tag, fields | {"_covariance": None})


def _with_choices(tag: str, fields: dict[str, Json]) -> Json:
    """Up to format 3, A was the plain maximum."""
    own = {".choices": fields["choices"]} if "choices" in fields else {}
    return {tag: fields | own | {"choices": {"Choices": {}}}}


FROM_FORMAT: dict[int, Migration] = {
    1: {"HawkesProcess": _without_findings},
    2: {
        "HawkesProcess": _process,
        "Covariance": renamed(shape="space", of_shape="of_kernel", shape_known="kernel_known"),
        "Findings": renamed("Diagnostics"),
        "FitState": renamed(shape="space"),
        "Shape": _search_space,
        "TfIdf": renamed("Tfidf", idf="idf_"),
        "Trial": renamed(slope="gradient"),
    },
    3: {"HawkesProcess": _with_choices},
}
