"""A slow drift of the baseline can hardly be told from slow excitation, so a summary may give both readings."""

from copy import copy
from typing import NamedTuple

import numpy as np

from jaxproc.hawkes._estimators.checks import Settings
from jaxproc.hawkes._estimators.rounds import Problem, TimeFit
from jaxproc.hawkes._estimators.time_fit import fit_in_time
from jaxproc.hawkes._model.triggering import TriggeringKernel
from jaxproc.hawkes._solvers.regression import Excitation
from jaxproc.hawkes._solvers.subproblem import Constraints

# A reading counts if its triggered share is so much lower, and its ℓ less its parameters is no more than so much lower.
_LEAST_DIFFERENCE, ABOUT_AS_WELL = 0.15, 2.0


class Readings(NamedTuple):
    steady: float
    """The share of the events that are triggered."""
    drifting: float
    advantage: float
    """Of the drift, in ℓ less the number of parameters."""


def drift_readings(fit: TimeFit, kernel: TriggeringKernel, held: Constraints, settings: Settings) -> Readings | None:
    """A look on the host, with the decay held, says whether a second fit is worth its time."""
    steady, baseline = _triggered_share(fit), fit.baseline
    if steady < _LEAST_DIFFERENCE or not fit.excites or not np.isnan(np.asarray(held.adjacency)).any():
        return None
    given = fit.rates, fit.mark_mass, fit.excitation(True)
    merits = {
        rival: rival.merit(found)
        for rival, found in baseline.trends(*given)
        if steady * (1 - found.scales[0]) > _LEAST_DIFFERENCE
    }
    # Steady growth fits either way, so nothing moves the excitation's scale. A drift alone is tried too.
    alone = baseline.poisson_rates() / fit.mark_mass, fit.mark_mass, Excitation.none(baseline.log.scored)
    merits |= {
        rival: rival.merit(found) + fit.n_parameters - _n_of_baseline(fit) for rival, found in baseline.trends(*alone)
    }
    if max(merits.values(), default=-np.inf) < baseline.merit(baseline.regression(*given)) - ABOUT_AS_WELL:
        return None
    rival, settings = max(merits, key=merits.__getitem__).as_poisson(), copy(settings)
    settings.progress = False
    events = rival.in_events(rival.log.to_bucketed_events(fit.events.shards))
    other = fit_in_time(Problem(rival, events, kernel, held), settings)
    readings = Readings(steady, _triggered_share(other), _merit(other) - _merit(fit))
    return readings if steady - readings.drifting > _LEAST_DIFFERENCE and readings.advantage > -ABOUT_AS_WELL else None


def _triggered_share(fit: TimeFit) -> float:
    return max(1 - fit.n_background / fit.baseline.log.counts.sum(), 0)


def _n_of_baseline(fit: TimeFit) -> float:
    return fit.rates.size + fit.baseline.n_parameters(fit.baseline.timetable.covariance)


def _merit(fit: TimeFit) -> float:
    return float(fit.state.objective) - fit.n_parameters
