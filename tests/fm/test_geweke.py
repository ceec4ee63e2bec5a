"""Geweke's (2004) joint-distribution test: drawing y from the model, then a Gibbs step, keeps the prior."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxproc import fm
from jaxproc.fm._model.cutpoints import _Newton
from jaxproc.fm._solvers import gibbs

pytestmark = pytest.mark.heavy

X = np.array([[1, 0, 1, 0, 0.7, 0], [0, 1, 1, 0, -1.2, 0], [1, 0, 0, 1, 0.4, 0], [0, 1, 0, 1, 0, 0]] * 2)
GROUPS = np.array([0, 0, 1, 1, 1, 0])
PRIOR = fm.Prior(shape=4.0, rate=2.0, noise_shape=3.0, noise_rate=2.0, intercept_precision=1.0)
CHAINS, STEPS, RANK = 12_000, 12, 2


def from_prior(seed, n_classes):
    rng = np.random.default_rng(seed)
    precisions = rng.gamma(PRIOR.shape, 1 / PRIOR.rate, (CHAINS, 2, 1 + RANK))
    table = rng.normal(rng.normal(0, precisions**-0.5)[:, GROUPS], precisions[:, GROUPS] ** -0.5)
    params = fm.Params(rng.normal(size=CHAINS), table[..., 0], table[..., 1:])
    if n_classes is None:
        return params, None, rng.gamma(PRIOR.noise_shape, 1 / PRIOR.noise_rate, CHAINS)
    return params, np.c_[np.zeros(CHAINS), np.sort(np.abs(rng.normal(size=(CHAINS, n_classes - 2))))], np.ones(CHAINS)


def statistics(params, cutpoints, alpha):
    w0, w, V = params
    products = [w[:, 0] * w[:, 1], V[:, 0, 0] * V[:, 5, 0], (V[:, 0] * V[:, 2]).sum(1), w0 * w[:, 4]]
    return [w0, *w.T, *V[..., 1].T, *products, *([alpha] if cutpoints is None else cutpoints.T[1:])]


@cache
def sampler(n_classes):
    """Its two faults are arguments, so that the runs with and without them share one program."""
    rows = fm.as_rows(X, np.zeros(len(X)), n_classes=n_classes, groups=GROUPS)

    def step(state, key):
        for_data, for_step = jax.random.split(key)
        y = fm.predict(state.params, rows) + jax.random.normal(for_data, (len(X),)) * state.noise_precision**-0.5
        y = y if n_classes is None else jnp.searchsorted(state.cutpoints, y, method="compare_all")
        return fm.gibbs_step.__wrapped__(for_step, state, replace(rows, y=y))[0], None

    @jax.vmap
    def chain(key, params, cutpoints, alpha):
        state = fm.gibbs_init(key, rows, RANK, PRIOR, warm_up=0)
        state = state._replace(params=params, cutpoints=cutpoints, noise_precision=alpha)
        return jax.lax.scan(step, state, jax.random.split(key, STEPS))[0][:3]

    @jax.jit
    def run(start, shape_error, hastings):
        gamma, log_density = gibbs._gamma, _Newton.log_density
        with (
            patch.object(gibbs, "_gamma", lambda normals, shape: gamma(normals, shape + shape_error)),
            patch.object(_Newton, "log_density", lambda *both: jnp.where(hastings, log_density(*both), 0)),
        ):
            return chain(jax.random.split(jax.random.key(0), CHAINS), *start)

    return run


def least_p_value(n_classes, shape_error=0.0, hastings=True):
    start = from_prior(0, n_classes)
    ends = jax.device_get(sampler(n_classes)(start, shape_error, hastings))
    moved = [abs(stats.spearmanr(a, b).statistic) for a, b in zip(statistics(*start), statistics(*ends), strict=True)]
    assert max(moved) < 0.9
    pairs = zip(statistics(*ends), statistics(*from_prior(1, n_classes)), strict=True)
    return min(stats.ks_2samp(*pair).pvalue for pair in pairs)


@pytest.mark.parametrize("n_classes", [None, 2, 4])
def test_the_sampler_keeps_the_joint_distribution(n_classes):
    assert least_p_value(n_classes) > 1e-3


def test_a_wrong_gamma_shape_is_caught():
    assert least_p_value(None, shape_error=0.5) < 1e-6


def test_a_missing_hastings_correction_is_caught():
    assert least_p_value(4, hastings=False) < 1e-6
