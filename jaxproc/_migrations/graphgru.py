"""Migrations for the forecaster. Format 1 differs from 2 only in lacking the `mesh` setting."""

from jaxproc._core.model_files.codec import Json
from jaxproc._migrations.edits import Migration, estimator, renamed


def _forecaster(tag: str, fields: dict[str, Json]) -> Json:
    """The series and the count of steps become attributes, and the three lists about the checks become one."""
    record, run = fields["_record"]["Record"], fields["_run"]["Run"]
    checks = zip(run["checked_steps"], run["training_losses"], run["validation_losses"], strict=True)
    checkpoint = {
        "weights": run["weights"],
        "shrinkage": run["trust"],
        "step": run["best_step"],
        "checks": {"tuple": [{"tuple": list(check)} for check in checks]},
    }
    added = {
        "series_": record["series"],
        "covariates_": record["covariates"],
        "n_steps_": run["steps"],
        "_run": {"Checkpoint": checkpoint},
    }
    return estimator(_plan="config", _preparation="preprocessor", _run="checkpoint", _record=None)(tag, fields | added)


def _config(tag: str, fields: dict[str, Json]) -> Json:
    """The design names the kind of edges itself, where it had "given" for "nearest"."""
    design = {"Design": fields["design"]["Design"] | {"edges": fields["edges"]}}
    return renamed("Config", links="adjacency", edges=None, given=None)(tag, fields | {"design": design})


FROM_FORMAT: dict[int, Migration] = {
    2: {
        "Forecaster": _forecaster,
        "Cycle": renamed(reach="half_width"),
        "Plan": _config,
        "Preparation": renamed("Preprocessor"),
        "Scaling": renamed(spread="std"),
    }
}
