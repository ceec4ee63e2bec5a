"""Migrations for the factorization machines. Format 2 changed nothing of theirs."""

from jaxproc._core.model_files.codec import Json
from jaxproc._migrations.edits import Migration, estimator, renamed

_rename_attributes = estimator(
    optimizer=None,
    _fitted_structure="fitted_settings",
    _seed="seed",
    _width="n_features",
    _scaling="scaling",
    _run="chains",
    _origin="y_mean",
    _unit="y_scale",
    _ranks="class_ranks",
    _features=None,
    _feature_sizes="feature_sizes",
    _feature_sources="feature_sources",
)


def _estimator(tag: str, fields: dict[str, Json]) -> Json:
    features = {f"_feature_{name}": value for name, value in fields["_features"]["Features"].items()}
    return _rename_attributes(tag, fields | features)


FROM_FORMAT: dict[int, Migration] = {
    2: {
        "FMClassifier": _estimator,
        "FMRanker": _estimator,
        "FMRegressor": _estimator,
        "FrameEncoder": estimator(_encodings="encodings", _crosses="cells", _sizes=None),
        "Run": renamed("Chains"),
        "Scaled": renamed("Standardised"),
        "SGDState": renamed(optimizer=None),
    }
}
