"""A fit as text."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import ArrayLike
lazy from sklearn.base import BaseEstimator

from jaxproc._core.inputs.zones import on_the_clock
from jaxproc._core.text import aligned
from jaxproc.hawkes._data.event_log import EventLog
from jaxproc.hawkes._data.times import later
from jaxproc.hawkes._estimators.clock_words import describe_clock, name_cell
from jaxproc.hawkes._estimators.drift import ABOUT_AS_WELL, Readings
from jaxproc.hawkes._estimators.figures import Estimate
from jaxproc.hawkes._estimators.shrinkage import Choices
from jaxproc.hawkes._model.space import AnyParams
from jaxproc.hawkes._model.triggering import named_parameters

_MOST_ROWS, _Z = 16, 1.959964

# In steps of rounded times. It is the median of a mean lag of 0.35.
_UNRESOLVED = 0.25


class Summary(str):
    """A fit as text. It is a `str` that a notebook shows as it is, without quotes."""

    __repr__ = str.__str__


def summarise(
    model: BaseEstimator,
    log: EventLog,
    counts: ArrayLike,
    columns: Sequence[AnyParams],
    choices: Choices,
    drift: Readings | None,
) -> Summary:
    """`counts` are of each type's events. `columns` are the estimates, standard errors, and lower and upper limits."""
    figures = model.key_figures() if len(log) else {}
    lines = [*_header(model, log), "", *_key_figures(model, figures), *_table(model, log, columns, choices)]
    notes = (
        *_notes_on_clock(model, log, figures),
        *_notes_on_evidence(model, choices, drift),
        *_notes(model, log, counts),
    )
    return Summary("\n".join(lines + (["", *(f"- {note}" for note in notes)] if notes else [])))


def _header(model: BaseEstimator, log: EventLog) -> list[str]:
    labels, unit = log.labels, log.labels.time_unit
    length = f"{labels.lengths.sum():.6g} {unit or 'time unit'}s"
    if len(labels.lengths) > 1:
        window = f"{len(labels.lengths):,} sequences, {length} in all"
    else:
        edges = on_the_clock(later(labels.starts[0], np.array([0, labels.lengths[0]]), unit), labels.zone)
        start, end = np.datetime_as_string(edges, "s") if edges.dtype.kind == "M" else map(_plain, edges)
        window = f"{start} to {end}{f' in {labels.zone}' if labels.zone else ''}, {length}"
    marks = "no marks" if log.marks is None else _counted(log.marks.shape[1], "mark column")
    sizes = "" if log.sizes is None else ", with sizes"
    history = f"; {count:,} earlier ones as history" if (count := np.count_nonzero(log.times < 0)) else ""
    facts = {
        "events": f"{model.n_events_:,}, {_counted(log.n_types, 'type')}, {marks}{sizes}{history}",
        "window": window,
        **describe_clock(log),
        **_space_facts(model, log),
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
    title = f"Hawkes process, with rates per {unit or 'time unit'}"
    return [title, *(f"{name:<17}{fact}".replace("\n", "\n" + " " * 17) for name, fact in facts.items())]


def _space_facts(model: BaseEstimator, log: EventLog) -> dict[str, str]:
    facts = {}
    if log.coords is not None:
        geography = log.geography
        origin = "around the events" if geography.given is None else "as given"
        facts["region"] = f"{_rounded(geography.area)} {'km²' if geography.degrees else 'square units'}, {origin}"
        facts["background"] = "uniform" if geography.background is None else "a map"
    if law := model.magnitude_law_:
        fitted = f", with a b-value of {law.b_value:.3g} from {law.complete:.4g}" if law.b_value < np.inf else ""
        facts["magnitudes"] = f"from {law.least:.4g}{fitted}"
    return facts


def _key_figures(model: BaseEstimator, figures: dict[str, Estimate]) -> list[str]:
    units = {"lag": f" ({model.time_unit_ or 'time unit'}s)", "range": f" ({model.distance_unit_ or 'units'})"}
    rows = [["", "estimate", "95% from", "to"]]
    for name, figure in figures.items():
        if name == "lag" and not model.adjacency_.any():
            continue
        rows.append([f"median {name}{units[name]}" if name in units else name, *map(_rounded, figure)])
    return [*aligned(rows), ""] if figures else []


def _rounded(value: float) -> str:
    return "" if np.isnan(value) else f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _table(model: BaseEstimator, log: EventLog, columns: Sequence[AnyParams], choices: Choices) -> list[str]:
    types = [str(name) for name in model.types_]

    def baseline_name(u: int, *cell: int) -> str:
        return " ".join(
            ["baseline", *([types[u]] if len(types) > 1 else []), *(name_cell(log.labels, c) for c in cell)]
        )

    def adjacency_name(*index: int) -> str:
        pair = [f"{types[index[-1]]} -> {types[index[-2]]}"] if len(types) > 1 else []
        if lags is not None:
            return " ".join(["adjacency", *pair, f"around lag {lags[sum(index[:-2])]:.3g}"])
        return " ".join([_numbered("adjacency", *index[:-2]), *pair])

    lags = np.asarray(columns[0].decay.mean_lags()) if hasattr(columns[0].decay, "mean_lags") else None
    if lags is not None:
        columns = [column._replace(decay=()) for column in columns]
    namers: list[Callable[..., str]] = [baseline_name, adjacency_name]
    namers += [partial(_numbered, name) for name, _ in named_parameters(columns[0].decay)]
    if getattr(columns[0].decay, "ndim", 0) == 2:
        namers[2] = lambda target, source: f"decay {types[source]} -> {types[target]}"
    others = [name for name in columns[0]._fields[3:] if getattr(columns[0], name) is not None]
    namers += [partial(_numbered, name.replace("_", " ")) for name in others]
    rows = [["", "estimate", "std. error", "95% from", "to"]]
    for name, values, errors, lower, upper in zip(namers, *map(jax.tree.leaves, columns), strict=True):
        # In a long table, the entries that are surest to be large come first.
        shown = np.arange(values.size)
        if values.size > _MOST_ROWS:
            shown = np.lexsort((-values.ravel(), -np.nan_to_num(lower.ravel())))[:_MOST_ROWS]
        for index in (np.unravel_index(place, values.shape) for place in shown):
            spread = [f"{limit[index]:.5g}" for limit in (errors, lower, upper)]
            if errors[index] == 0 or np.isnan(errors[index]):
                shrunk = name is adjacency_name and choices.own_weights is not None
                spread = ["held" if errors[index] == 0 else "shrunk" if shrunk else "not identified", "", ""]
            elif np.isinf(errors[index]):
                spread = ["no events", "", ""]
            rows.append([name(*index), f"{values[index]:.5g}", *spread])
        if values.size > _MOST_ROWS:
            rows.append([f"... and {values.size - _MOST_ROWS:,} more", "", "", "", ""])
    for name, value in model.coefficients_.items():
        error = model.coefficient_errors_[name]
        rows.append(
            [f"log baseline per {name}", *(f"{x:.5g}" for x in (value, error, value - _Z * error, value + _Z * error))]
        )
    return aligned(rows)


def _notes_on_clock(model: BaseEstimator, log: EventLog, figures: dict[str, Estimate]) -> Iterator[str]:
    if figures and model.adjacency_.any() and figures["lag"].value < _UNRESOLVED * model.resolution_:
        yield (
            "The lag is unresolved: it is well within one step of the times. The branching ratio holds, unless the "
            "ties are one incident filed several times."
        )
    elif model.decay_at_bound_:
        yield "The decay ended at the edge of its range. At the slow edge, a trend may be posing as excitation."
    if log.labels.wait:
        yield "No windows were given, so each sequence's is widened by the usual wait for a background event."


def _notes_on_evidence(model: BaseEstimator, choices: Choices, drift: Readings | None) -> Iterator[str]:
    if choices.own_weights == choices.shared_weights == 0:
        gain = f", which adds {choices.declined_gain:.1f} to ℓ" if choices.declined_gain >= 1 else ""
        yield f"Chance could explain the clustering, so the adjacency is 0. l1=0 is the plain maximum{gain}."
    elif choices.own_weights is not None:
        yield (
            f"The events are few for so many types. Of the {model.adjacency_.size:,} pairs, {choices.own_weights:,} "
            "have clear evidence, and weights of their own. The rest are shrunk to a common level. "
            "l1=0 is the plain maximum."
        )
    if drift is not None:
        verdict = "better" if drift.advantage > ABOUT_AS_WELL else "about as well"
        yield (
            f"There are two readings. As fitted, {drift.steady:.0%} of the events are triggered. A baseline that "
            f"drifts explains them {verdict} (AIC {model.aic_ - 2 * drift.advantage:.1f}), with {drift.drifting:.0%} "
            "triggered. trend=True fits that."
        )
    if choices.dispersion > 1.05:
        yield f"Ties count the evidence {choices.dispersion:.2g} times over, and the intervals allow for that."


def _notes(model: BaseEstimator, log: EventLog, counts: ArrayLike) -> Iterator[str]:
    if len(empty := model.types_[counts == 0]):
        yield f"No events, so not identified: {', '.join(map(str, empty[:10]))}{'...' if len(empty) > 10 else ''}."
    if ties := np.count_nonzero(log.gaps == 0):
        yield f"Tied with the event before: {ties:,}. Ties do not excite each other, and count against the KS test."
    if log.marks is not None or log.sizes is not None:
        yield "With marks or sizes, the mean numbers of children are the branching matrix, not the adjacency."
    if log.magnitudes is not None:
        subject = "The adjacency is" if log.coords is None else "The adjacency and the range are"
        yield f"{subject} for a parent of the least magnitude."
    if log.coords is not None:
        in_window, missing = (log.times >= 0) & (log.times < np.inf), np.isnan(log.coords[:, 0])
        for count, note in [
            ((in_window & missing).sum(), "With no place, and linked by time and marks alone"),
            (
                (in_window & ~missing & np.isnan(log.points[:, 0])).sum(),
                "Far from all others, so taken to have no place",
            ),
            ((in_window & ~log.scored).sum(), "Outside the region, so not scored"),
        ]:
            if count:
                yield f"{note}: {_counted(int(count), 'event')}."
    if model.l1 or model.l2:
        yield "The estimates are penalised, so the intervals and the AIC are only a guide."


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def _numbered(name: str, *component: int) -> str:
    return " ".join([name, *(str(k + 1) for k in component)])


def _plain(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
