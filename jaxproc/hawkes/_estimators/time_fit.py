"""The fit in time alone: for every pair of types or for a few, with or without Omori's taper, by Newton or by EM."""

import jax
import numpy as np

from jaxproc.hawkes._estimators.checks import WORTH_A_PARAMETER, Settings, require_room_for_every_pair, tapered
from jaxproc.hawkes._estimators.free_form import with_bins
from jaxproc.hawkes._estimators.rounds import Problem, Rounds, TimeFit
from jaxproc.hawkes._estimators.shrinkage import FEWEST_TYPES, is_scarce
from jaxproc.hawkes._estimators.sparse_rounds import SparseRounds
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.triggering import PerPair
from jaxproc.hawkes._solvers.em import fit_by_em
from jaxproc.hawkes._solvers.fit import subproblem_at


def fit_in_time(problem: Problem, settings: Settings) -> TimeFit:
    kernel, held = with_bins(problem.kernel, problem.events, problem.held)
    problem = problem._replace(kernel=kernel, held=held)
    fit = _fitted(problem, settings)
    if settings.taper and fit.excites and (with_taper := tapered(problem.kernel)) is not None:
        rival = _fitted(problem._replace(kernel=with_taper), settings)
        fit = rival if rival.state.best.gain - fit.state.best.gain >= WORTH_A_PARAMETER else fit
    if settings.solver == "em":
        subproblem = jax.jit(subproblem_at)(fit.state, fit.events, fit.state.best.position)
        fit.state = fit_by_em(fit.state, subproblem, fit.events, settings.progress)
    return fit


def _fitted(problem: Problem, settings: Settings) -> TimeFit:
    events, held = problem.events, problem.held
    may_shrink = settings.l1 is None and not held.l2 and events.n_types >= FEWEST_TYPES
    may_shrink = may_shrink and not isinstance(problem.kernel, Histogram | PerPair)
    n_events = events.shards.processes.sum(np.count_nonzero(problem.baseline.log.scored))
    if not (may_shrink and is_scarce(int(n_events), int(np.isnan(np.asarray(held.adjacency)).sum()))):
        require_room_for_every_pair(events, problem.kernel)
        fit = Rounds(problem, settings).run()
        # Where all the pairs together show nothing, a few strong ones may still hide among them.
        if not (may_shrink and fit.choices.own_weights == 0):
            return fit
    return SparseRounds(problem, settings).run()
