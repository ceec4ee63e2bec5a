"""Errors by lead time, of the network and of the baselines."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxproc._core.text import aligned
from jaxproc.graphgru import _baselines as baselines
from jaxproc.graphgru._seasons import Cycle

_MOST_LEADS_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Backtest:
    """Errors in the series' own units, pooled over the observed targets. Printing it gives a table.

    The models are "network", "linear", "climatology" and "persistence". The measures are "rmse" and "mae"; and for
    the network and climatology, the quantiles' mean "pinball" loss, and the "coverage" of the outermost two.

    Attributes:
        by_lead: `by_lead[measure][model]` is (horizon,), or (horizon, variables) if there are several.
        overall: The same over the whole horizon.
        n_windows: How many forecasts were scored.
        period: The first and the last target's time.
        held_out: False if these are the validation rows, which chose the weights and so flatter the network.
        variables: Their names.
        quantiles: Their levels.
    """

    by_lead: dict[str, dict[str, np.ndarray]]
    overall: dict[str, dict[str, Any]]
    n_windows: int
    period: tuple[str, str]
    held_out: bool
    variables: list[Any]
    quantiles: tuple[float, ...]

    def table(self) -> dict[str, list[Any]]:
        """Every figure, as columns for a data frame. The lead "all" is the whole horizon."""
        rows = [
            (variable, measure, model, lead, float(error))
            for place, variable in enumerate(self.variables)
            for measure, models in self.by_lead.items()
            for model in models
            for lead, error in self._errors(measure, model, place).items()
        ]
        return dict(
            zip(("variable", "measure", "model", "lead", "value"), map(list, zip(*rows, strict=True)), strict=True)
        )

    def __repr__(self) -> str:
        rows = "rows after the fit" if self.held_out else "the validation rows, which also chose the weights"
        lines = [f"Backtest of {self.n_windows:,} forecasts, {' to '.join(self.period)}: {rows}"]
        horizon = len(self.by_lead["rmse"]["network"])
        leads = range(1, horizon + 1) if horizon <= _MOST_LEADS_SHOWN else np.geomspace(1, horizon, _MOST_LEADS_SHOWN)
        shown = [*dict.fromkeys(str(round(lead)) for lead in leads), "all"]
        band = f"{self.quantiles[-1] - self.quantiles[0]:.0%} band's coverage" if self.quantiles else ""
        titles = {"rmse": "RMSE", "mae": "MAE", "pinball": "pinball loss", "coverage": band}
        for place, variable in enumerate(self.variables):
            table = [
                [
                    str(variable) if len(self.variables) > 1 else "",
                    "",
                    *(f"lead {lead}" for lead in shown[:-1]),
                    "all leads",
                ]
            ]
            for measure, models in self.by_lead.items():
                for number, model in enumerate(models):
                    errors = self._errors(measure, model, place)
                    cells = [format(errors[lead], ".1%" if measure == "coverage" else "#.4g") for lead in shown]
                    table.append(["" if number else titles[measure], model, *cells])
            lines += ["", *aligned(table, left=2)]
        return "\n".join(lines)

    def _errors(self, measure: str, model: str, variable: int) -> dict[str, float]:
        errors = np.append(self.by_lead[measure][model], self.overall[measure][model]).reshape(-1, len(self.variables))
        return dict(zip([*map(str, range(1, len(errors))), "all"], errors[:, variable], strict=True))


def score(
    tasks: list[baselines.Task],
    cycles: list[Cycle],
    clock: np.ndarray,
    levels: np.ndarray,
    forecasts: Iterable[tuple[np.ndarray, np.ndarray]],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`Backtest.by_lead` and `overall`, from a task for each variable, and the network's outputs for some origins."""
    rivals = [_rivals(task, cycles, clock, levels) for task in tasks]
    counts = np.zeros((tasks[0].horizon, len(tasks)))
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(counts.shape))
    for origins, outputs in forecasts:
        for variable, (task, (points, quantiles)) in enumerate(zip(tasks, rivals, strict=True)):
            truth, own = task.targets(task.values, origins), outputs[:, :, :, variable]
            losses: dict[tuple[str, str], np.ndarray] = {}
            for model, point in ({"network": own[..., 0]} | {name: f(origins) for name, f in points.items()}).items():
                losses |= {("rmse", model): (point - truth) ** 2, ("mae", model): np.abs(point - truth)}
            for model, bands in {"network": own[..., 1:], "climatology": quantiles(origins)}.items():
                errors = truth[..., None] - bands
                if len(levels):
                    losses["pinball", model] = np.maximum(levels * errors, (levels - 1) * errors).mean(-1)
                if len(levels) > 1:
                    losses["coverage", model] = (errors[..., 0] >= 0) & (errors[..., -1] <= 0)
            counts[:, variable] += np.isfinite(truth).sum((0, 2))
            for key, loss in losses.items():
                sums[key][:, variable] += np.where(np.isfinite(truth), loss, 0).sum((0, 2))

    by_lead: dict[str, Any] = defaultdict(dict)
    overall: dict[str, Any] = defaultdict(dict)
    for (measure, model), total in sums.items():
        for results, part, count in (by_lead, total, counts), (overall, total.sum(0), counts.sum(0)):
            mean = (part / np.where(count, count, np.nan)) ** (0.5 if measure == "rmse" else 1)
            results[measure][model] = mean if len(tasks) > 1 else mean[..., 0][()]
    return dict(by_lead), dict(overall)


def _rivals(
    task: baselines.Task, cycles: list[Cycle], clock: np.ndarray, levels: np.ndarray
) -> tuple[dict[str, baselines.Forecast], baselines.Forecast]:
    cycle = baselines.best_cycle(task, cycles, clock)
    usual = baselines.climatology(task, cycle, clock)
    points = {
        "linear": baselines.linear(task, usual),
        "climatology": lambda origins: task.targets(usual, origins),
        "persistence": baselines.persistence(task, usual),
    }
    return points, baselines.climatology_quantiles(task, cycle, clock, levels)
