"""The likelihood protocol: what every member must do, and two members from outside the package."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from jaxproc import fm
from tests.fm.data import mixed, ratings
from tests.helpers import assert_close

KEY = jax.random.key(0)
X, NOISY, TRUTH = ratings()


@dataclass(frozen=True)
class Poisson(fm.Likelihood):
    """Counts with a log link, by iteratively reweighted least squares."""

    def initial(self, rows):
        return jnp.log(rows.total(rows.targets) / rows.total_weight), None

    def deviance(self, scores, y, cutpoints):
        return 2 * (jnp.exp(scores) - y * scores)

    def response(self, scores, cutpoints, summarise=jnp.asarray):
        return summarise(jnp.exp(scores))

    def working_data(self, scores, rows, cutpoints):
        return rows.targets * jnp.exp(-scores) - 1, jnp.exp(scores)


@dataclass(frozen=True)
class Reweighted(fm.Normal):
    """Working weights that the test can also give as sample weights."""

    def working_data(self, scores, rows, cutpoints):
        return rows.targets - scores, 0.2 + rows.targets**2


MEMBERS = {
    fm.Normal(): NOISY,
    fm.Probit(): (NOISY > 0).astype(int),
    fm.Probit(4): np.digitize(NOISY, [-0.5, 0, 0.5]),
    Poisson(): np.random.default_rng(0).poisson(np.exp(1 + TRUTH / 3)),
}


@pytest.fixture(scope="module", params=MEMBERS, ids=repr)
def rows(request):
    return fm.as_rows(X, MEMBERS[request.param], likelihood=request.param)


def test_every_exported_likelihood_is_a_member():
    classes = {cls for cls in fm.Likelihood.__subclasses__() if cls.__name__ in fm.__all__}
    assert classes == {type(member) for member in MEMBERS} - {Poisson}


def test_a_members_methods_agree_with_its_deviance(rows):
    likelihood, scores = rows.likelihood, jnp.asarray(TRUTH / 2, rows.dtype)

    def deviance(scores, cutpoints):
        return rows.total(likelihood.deviance(scores, rows.y, cutpoints))

    @jax.jit
    def results():
        w0, cutpoints = likelihood.initial(rows)
        constants = jax.vmap(lambda shift: deviance(w0 + shift + 0 * scores, cutpoints))(jnp.array([0, -0.02, 0.02]))
        before_and_after = deviance(scores, cutpoints), deviance(scores, likelihood.improve(scores, rows, cutpoints))
        working = likelihood.working_data(scores, rows, cutpoints)
        response = likelihood.response(scores, cutpoints), likelihood.deviance(scores, rows.y, cutpoints)
        return constants, before_and_after, working, jax.grad(deviance)(scores, cutpoints), response

    constants, (before, after), (residuals, weights), slopes, (response, deviances) = results()
    assert constants.argmin() == 0
    assert after < before if (likelihood.n_classes or 0) > 2 else after == before
    assert_close(-2 * residuals * (1 if weights is None else weights), slopes, 1e-4)
    if likelihood.n_classes is None:
        assert_close(2 * (response - rows.y), slopes, 1e-4)
    else:
        assert_close(response.sum(1), np.ones(len(rows)), 1e-5)
        assert_close(-2 * np.log(response[np.arange(len(rows)), rows.y]), deviances, 1e-4)


@pytest.mark.parametrize(
    ("rows", "solver"),
    [*((member, "als") for member in MEMBERS), (Poisson(), "mcmc"), (Poisson(), "sgd")],
    indirect=["rows"],
    ids=str,
)
def test_a_solver_finds_planted_tastes_with_a_member(solver, rows):
    """The estimators' tests run the other solvers with the built-in members."""
    init, step = {
        "als": (fm.als_init, lambda key, state, rows: fm.als_step(state, rows)),
        "mcmc": (fm.gibbs_init, fm.gibbs_step),
        "sgd": (fm.sgd_init, fm.sgd_epoch),
    }[solver]
    state = start = init(KEY, rows, 2)
    scores = []
    for key in jax.random.split(KEY, 40):
        state, info = step(key, state, rows)
        scores.append(fm.predict(state.params, rows))
    assert info.status == fm.Status.RUNNING
    assert fm.loss(state.params, rows, state.cutpoints) < fm.loss(start.params, rows, start.cutpoints)
    assert np.corrcoef(np.mean(scores[20:], 0), TRUTH)[0, 1] > 0.8


@pytest.mark.parametrize("split", [False, True], ids=["one device", "mesh"])
def test_working_weights_act_on_a_sweep_as_sample_weights_do(split, rng, mesh):
    matrix, y, weights = sparse.csr_array(mixed(rng)), rng.normal(size=120), rng.random(120)
    options = {"pad_to": 128, "mesh": mesh if split else None}
    working = fm.as_rows(matrix, y, likelihood=Reweighted(), sample_weight=weights, **options)
    plain = fm.as_rows(matrix, y, sample_weight=weights * (0.2 + y**2), **options)
    start = fm.als_init(KEY, plain, 3)
    assert_close(*(fm.als_step(start, rows)[0].params for rows in (working, plain)), 1e-4)


def test_n_classes_is_short_for_a_probit():
    assert fm.as_rows(X[:2], [0, 2], n_classes=3).likelihood == fm.Probit(3)
    with pytest.raises(ValueError, match="n_classes or a likelihood"):
        fm.as_rows(X[:2], [0, 1], n_classes=2, likelihood=fm.Probit())


@dataclass(frozen=True)
class Logistic(fm.Likelihood):
    n_classes = 2

    def initial(self, rows):
        return jnp.zeros(()), {"slope": 1.0}

    def deviance(self, scores, y, extra):
        return 2 * jax.nn.softplus((1 - 2 * y) * extra["slope"] * scores)

    def response(self, scores, extra):
        return jax.nn.sigmoid(extra["slope"] * jnp.stack([-scores, scores], 1))


def test_the_kernels_use_a_likelihood_from_outside_with_its_own_extra_parameters():
    rows = fm.as_rows([[1, 0], [0, 1]], [1, 0], likelihood=Logistic())
    params, extra = fm.Params(0.0, np.log([3, 0.5]), np.zeros((2, 1))), {"slope": 2.0}
    assert_close(fm.predict_proba(params, rows, extra), np.array([[0.1, 0.9], [0.8, 0.2]]), 1e-6)
    assert_close(fm.loss(params, rows, extra), -np.log([0.9, 0.8]).mean(), 1e-6)
