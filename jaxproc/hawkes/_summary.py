"""A fit as text."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxproc._core.text import aligned
from jaxproc.hawkes._event_log import EventLog
from jaxproc.hawkes._params import Params
from jaxproc.hawkes._shapes import PowerLaw
from jaxproc.hawkes._times import later

if TYPE_CHECKING:
    from jaxproc.hawkes._estimator import HawkesProcess

_MOST_ROWS = 16


class Summary(str):
    """Text that a notebook shows as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def summarise(model: "HawkesProcess", log: EventLog, counts: np.ndarray) -> Summary:
    lines = [*_header(model, log), "", *_table(model)]
    notes = [f"- {note}" for note in _notes(model, log, counts)]
    return Summary("\n".join(lines + (["", *notes] if notes else [])))


def _header(model: "HawkesProcess", log: EventLog) -> list[str]:
    labels, unit = log.labels, log.labels.time_unit
    length = f"{labels.lengths.sum():.6g} {unit or 'time unit'}s"
    if len(labels.lengths) > 1:
        window = f"{len(labels.lengths):,} sequences, {length} in all"
    else:
        edges = later(labels.starts[0], np.array([0, labels.lengths[0]]), unit)
        start, end = np.datetime_as_string(edges, "s") if edges.dtype.kind == "M" else map(_plain, edges)
        window = f"{start} to {end}, {length}"
    parts = [
        _counted(log.n_types, "type"),
        "no marks" if log.marks is None else _counted(log.marks.shape[1], "mark column"),
    ]
    facts = {
        "events": ", ".join([f"{model.n_events_:,}", *parts, *([] if log.sizes is None else ["with sizes"])]),
        "window": window,
        "solver": f"{model.solver}, {'converged' if model.converged_ else 'NOT converged'}",
        "log-likelihood": f"{model.log_likelihood_:.3f}",
        "AIC": f"{model.aic_:.3f}",
    }
    if len(log):
        test = model.ks_test()
        facts["residuals"] = f"KS statistic {test.statistic:.4f}, p = {test.pvalue:.3g}"
    if log.mark_measure == "empirical":
        radius = model.spectral_radius_
        facts["spectral radius"] = f"{radius:.4g}, {'stable' if radius < 1 else 'explosive'}"
    return [
        f"Hawkes process, with rates per {unit or 'time unit'}",
        *(f"{name:<17}{fact}" for name, fact in facts.items()),
    ]


def _table(model: "HawkesProcess") -> list[str]:
    estimates = Params(model.baseline_, model.adjacency_, model.decay_)
    columns = estimates, model.standard_errors_, *model.intervals()
    types = [str(name) for name in model.types_]

    def baseline_name(u: int, *cell: int) -> str:
        return " ".join(["baseline", *([types[u]] if len(types) > 1 else []), *(f"in cell {c}" for c in cell)])

    def adjacency_name(*index: int) -> str:
        *component, u, v = index
        pair = [f"{types[v]} -> {types[u]}"] if len(types) > 1 else []
        return " ".join(["adjacency", *(str(k + 1) for k in component), *pair])

    def decay_name(*component: int) -> str:
        if isinstance(model.decay_, PowerLaw):
            return PowerLaw._fields[component[0]]
        return " ".join(["decay", *(str(k + 1) for k in component)])

    rows = [["", "estimate", "std. error", "95% from", "to"]]
    namers: list[Callable[..., str]] = [baseline_name, adjacency_name, decay_name]
    for part, name in enumerate(namers):
        values, errors, lower, upper = (np.asarray(column[part]) for column in columns)
        # In a long table, the entries that are surest to be large come first.
        shown = np.arange(values.size)
        if values.size > _MOST_ROWS:
            shown = np.lexsort((-values.ravel(), -np.nan_to_num(lower.ravel())))[:_MOST_ROWS]
        for index in (np.unravel_index(place, values.shape) for place in shown):
            spread = [_number(limit[index]) for limit in (errors, lower, upper)]
            if errors[index] == 0 or np.isnan(errors[index]):
                spread = ["held" if errors[index] == 0 else "not identified", "", ""]
            rows.append([name(*index), _number(values[index]), *spread])
        if values.size > _MOST_ROWS:
            rows.append([f"... and {values.size - _MOST_ROWS:,} more", "", "", "", ""])
    return aligned(rows)


def _notes(model: "HawkesProcess", log: EventLog, counts: np.ndarray) -> Iterator[str]:
    if model.decay_at_bound_:
        yield "The decay ended at the edge of its range. At the slow edge, a trend may be posing as excitation."
    if len(empty := model.types_[counts == 0]):
        yield f"No events, so not identified: {', '.join(map(str, empty[:10]))}{'...' if len(empty) > 10 else ''}."
    if ties := np.count_nonzero(log.gaps == 0):
        yield f"Tied with the event before: {ties:,}. Ties do not excite each other, and count against the KS test."
    if log.marks is not None or log.sizes is not None:
        yield "With marks or sizes, the mean numbers of children are the branching matrix, not the adjacency."
    if model.l1 or model.l2:
        yield "The estimates are penalised, so the intervals and the AIC are only a guide."


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def _number(value: Any) -> str:
    return f"{value:.5g}"


def _plain(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
