"""Errors by lead time, of the network and of the baselines."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jaxproc._core.text import aligned
from jaxproc._core.types import Label
from jaxproc.graphgru._data.seasons import choose_cycles
from jaxproc.graphgru._data.series import Series
from jaxproc.graphgru._data.timeline import show
from jaxproc.graphgru._estimators.baselines import Task, fit_all

type Errors = dict[str, dict[str, np.ndarray]]
"""By measure, and then by model."""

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

    by_lead: Errors
    overall: Errors
    n_windows: int
    period: tuple[str, str]
    held_out: bool
    variables: list[Label]
    quantiles: tuple[float, ...]

    def table(self) -> dict[str, list[Label]]:
        """Every figure, as columns for a data frame.

        Returns:
            "variable", "measure", "model", "lead" and "value". The lead "all" is the whole horizon.
        """
        rows = [
            (variable, measure, model, lead, float(error))
            for place, variable in enumerate(self.variables)
            for measure, models in self.by_lead.items()
            for model in models
            for lead, error in self._errors(measure, model, place).items()
        ]
        names = "variable", "measure", "model", "lead", "value"
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}

    def __repr__(self) -> str:
        rows = "rows after the fit" if self.held_out else "the validation rows, which also chose the weights"
        lines = [f"Backtest of {self.n_windows:,} forecasts, {' to '.join(self.period)}: {rows}"]
        horizon = len(self.by_lead["rmse"]["network"])
        leads = range(1, horizon + 1) if horizon <= _MOST_LEADS_SHOWN else np.geomspace(1, horizon, _MOST_LEADS_SHOWN)
        shown = [*dict.fromkeys(str(round(lead)) for lead in leads), "all"]
        band = f"{self.quantiles[-1] - self.quantiles[0]:.0%} band's coverage" if self.quantiles else ""
        titles = {"rmse": "RMSE", "mae": "MAE", "pinball": "pinball loss", "coverage": band}
        for place, variable in enumerate(self.variables):
            title = str(variable) if len(self.variables) > 1 else ""
            table = [[title, "", *(f"lead {lead}" for lead in shown[:-1]), "all leads"]]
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
    series: Series, tasks: list[Task], quantiles: tuple[float, ...], forecasts: Iterable[tuple[np.ndarray, np.ndarray]]
) -> Backtest:
    """From a task for each variable, and batches of origins with the network's outputs."""
    _, n_training, n_fitted, _, horizon = tasks[0]
    clock, levels = series.timeline.clock(np.arange(series.first, series.end)), np.array(quantiles)
    cycles = choose_cycles(series.timeline.microseconds, n_training)
    baselines = [fit_all(task, cycles, clock, levels) for task in tasks]
    counts, scored = np.zeros((horizon, len(tasks))), []
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(counts.shape))
    for origins, network in forecasts:
        scored += origins.tolist()
        for variable, (task, rivals) in enumerate(zip(tasks, baselines, strict=True)):
            truth, losses = task.targets(task.values, origins), {}
            models = {"network": network[:, :, :, variable]} | {name: rival(origins) for name, rival in rivals.items()}
            for model, outputs in models.items():
                errors = truth[..., None] - outputs
                point, tails = errors[..., 0], errors[..., 1:]
                losses["rmse", model], losses["mae", model] = point**2, np.abs(point)
                if tails.shape[-1]:
                    losses["pinball", model] = np.maximum(levels * tails, (levels - 1) * tails).mean(-1)
                if tails.shape[-1] > 1:
                    losses["coverage", model] = (tails[..., 0] >= 0) & (tails[..., -1] <= 0)
            counts[:, variable] += np.isfinite(truth).sum((0, 2))
            for key, loss in losses.items():
                sums[key][:, variable] += np.where(np.isfinite(truth), loss, 0).sum((0, 2))

    by_lead: Errors = {}
    overall: Errors = {}
    for (measure, model), total in sums.items():
        for results, summed, count in (by_lead, total, counts), (overall, total.sum(0), counts.sum(0)):
            mean = (summed / np.where(count, count, np.nan)) ** (0.5 if measure == "rmse" else 1)
            results.setdefault(measure, {})[model] = mean if len(tasks) > 1 else mean[..., 0][()]
    period = show(clock[scored[0]]), show(clock[scored[-1] + horizon - 1])
    variables = list(series.variables or range(len(tasks)))
    return Backtest(by_lead, overall, len(scored), period, scored[0] >= n_fitted, variables, quantiles)
