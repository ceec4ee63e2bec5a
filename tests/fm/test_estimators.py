"""The estimators on matrices, and the inputs that break other libraries."""

import pickle
import re

import jax
import numpy as np
import optax
import pytest
from scipy import sparse
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxproc import fm
from jaxproc.reference import fm as reference
from tests.fm.data import one_hot, ratings
from tests.helpers import assert_close

X, Y, TRUTH = ratings(n_rows=3000)
TRAIN, TEST = np.s_[:2000], np.s_[2000:]
every_solver = pytest.mark.parametrize("solver", ["mcmc", "als", "sgd"])


def regressor(**settings):
    return fm.FMRegressor(**{"random_state": 0, "n_iter": 40} | settings)


def classifier(**settings):
    return fm.FMClassifier(**{"random_state": 0, "n_iter": 40} | settings)


def rmse(model):
    return np.sqrt(np.mean((model.predict(X[TEST]) - TRUTH[TEST]) ** 2))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [fm.FMRegressor, fm.FMClassifier])
def test_scikit_learns_checks(estimator):
    check_estimator(estimator(n_iter=20))


@every_solver
def test_each_solver_finds_planted_tastes_in_any_unit(solver):
    model = regressor(solver=solver).fit(X[TRAIN], Y[TRAIN])
    assert rmse(model) < (0.15 if solver == "mcmc" else 0.4) * TRUTH.std()
    shifted = clone(model).fit(X[TRAIN], 1e6 + 50 * Y[TRAIN])
    assert_close((shifted.predict(X) - 1e6) / 50, model.predict(X), 1e-3)
    np.testing.assert_allclose(clone(model).fit(X[TRAIN], np.full(2000, 0.9)).predict(X), 0.9, rtol=1e-9)
    draws = [reference.predict(*draw, X[:5].toarray()) for draw in zip(*shifted.draws_, strict=True)]
    np.testing.assert_allclose(shifted.predict(X[:5]), np.mean(draws, 0), rtol=0, atol=1e-3)
    np.testing.assert_allclose(reference.predict(shifted.w0_, shifted.w_, shifted.V_.T, X[:5].toarray()), draws[-1])
    assert (pickle.loads(pickle.dumps(model)).predict(X) == model.predict(X)).all()


@every_solver
def test_no_signal_gives_the_base_rate_with_any_labels(solver, rng):
    y = rng.permutation(2000) < 600
    shares = classifier(solver=solver).fit(X[TRAIN], y).predict_proba(X[TEST])
    assert shares.shape == (1000, 2)
    assert shares[:, 1].mean() == pytest.approx(0.3, abs=0.01)
    for labels in (np.array([0, 1]), np.array([-1, 1]), np.array(["late", "on time"])):
        model = classifier(solver=solver).fit(X[TRAIN], labels[y.astype(int)])
        assert (model.predict_proba(X[TEST]) == shares).all()
        assert (model.predict(X[TEST]) == labels[shares.argmax(1)]).all()


@every_solver
def test_huge_features_give_finite_and_useful_results(solver, rng):
    dense = rng.normal(size=(200, 3))
    y = dense[:, 0] * dense[:, 1] + dense[:, 2]
    assert regressor(solver=solver).fit(1e4 * dense, y).score(1e4 * dense, y) > 0.95
    model = classifier(solver=solver).fit(1e4 * dense, y > 0)
    assert model.score(1e4 * dense, y > 0) > 0.9
    assert np.isfinite(model.predict_proba(1e7 * dense)).all()
    with pytest.raises(ValueError, match="row 0 is not finite: its values are too large"):
        model.predict(np.full((1, 3), 1e36))


@every_solver
def test_a_matrixs_units_and_origins_do_not_matter(solver, rng):
    plain = np.c_[rng.normal(size=(200, 3)), rng.random(200) < 0.3]
    y, odd = plain[:, 0] * plain[:, 1] + plain[:, 2] * plain[:, 3], plain * [1e-3, 5, 600, 1] + [0, 2010, 1.7e9, 0]
    model = regressor(solver=solver).fit(sparse.csr_array(odd), y)
    assert_close(model.predict(odd), regressor(solver=solver).fit(plain, y).predict(plain), 0.05)
    odd[:, 2] -= 1.7e9
    draws = [reference.predict(*draw, odd) for draw in zip(*model.fit(odd, y).draws_, strict=True)]
    assert_close(np.mean(draws, 0), model.predict(odd), 1e-4)


def test_a_warm_start_on_other_data_drops_the_old_draws():
    model = regressor(warm_start=True).fit(X[TRAIN], Y[TRAIN]).set_params(n_iter=20).fit(X[TRAIN], Y[TRAIN] + 5)
    assert np.mean(model.predict(X[TEST]) - TRUTH[TEST]) == pytest.approx(5, abs=0.1)


def test_weights_neither_leak_into_validation_nor_vanish_when_normalised(rng):
    model = regressor(solver="als", early_stopping=True).fit(X[:400], rng.normal(size=400), np.full(400, 5))
    assert model.validation_loss_.min() > 0.7
    normalised = regressor().fit(X[TRAIN], Y[TRAIN], np.full(2000, 1 / 2000))
    assert rmse(normalised) < 0.15


def test_divergence_is_an_error_that_keeps_the_last_fit():
    model = regressor(solver="sgd", warm_start=True).fit(X[TRAIN], Y[TRAIN])
    before = model.predict(X)
    with pytest.raises(FloatingPointError, match="diverged in iteration 41"):
        model.set_params(learning_rate=1e30).fit(X[TRAIN], Y[TRAIN])
    assert (model.predict(X) == before).all()


@pytest.mark.parametrize("solver", ["als", "sgd"])
def test_an_empty_column_and_an_empty_row(solver):
    holed = X[TRAIN].toarray()
    holed[:, 3], holed[0] = 0, 0
    model = regressor(solver=solver, l2_reg_w=0, l2_reg_V=0).fit(holed, Y[TRAIN])
    assert (model.w_[3], *model.V_[:, 3]) == (0,) * 9
    assert model.predict(holed[:1]) == pytest.approx(model.w0_)
    assert model.score(holed, Y[TRAIN]) > 0.8


@every_solver
def test_format_order_and_repeats_do_not_change_the_model(solver, rng):
    weights = rng.multinomial(2000, np.full(1500, 1 / 1500))
    rows = rng.permutation(np.repeat(np.arange(1500), weights))
    matrix, y = X[rows], Y[rows]
    halves = sparse.csr_array(
        (
            np.full(8000, 0.5),
            np.tile(matrix.indices.reshape(-1, 2)[:, ::-1], 2).ravel().astype(np.int64),
            2 * matrix.indptr.astype(np.int64),
        ),
        matrix.shape,
    )
    expected = regressor(solver=solver).fit(X[:1500], Y[:1500], weights).predict(X)
    for same in (
        matrix.toarray(),
        matrix.tocsc(),
        sparse.coo_matrix(matrix),
        matrix.tolil(),
        matrix.astype(bool),
        halves,
    ):
        assert_close(regressor(solver=solver).fit(same, y).predict(X.toarray()), expected, 1e-4)
    assert halves.nnz == 8000


def test_fractional_weights_count_in_the_probit_sampler():
    X, y = np.ones((200, 1)), np.arange(200) < 100
    model = classifier(n_iter=1500).fit(X, y, np.where(y, 2.5, 7.5))
    low, high = model.predict_interval(X[:1], 0.95)[0, 1]
    reach = 1.96 * np.sqrt(0.25 * 0.75 / 1000)
    np.testing.assert_allclose([low, high], [0.25 - reach, 0.25 + reach], atol=0.004)


@every_solver
def test_warm_starts_make_the_same_chain_and_a_plain_fit_starts_afresh(solver):
    whole, stepwise = regressor(solver=solver, n_iter=10), regressor(solver=solver, n_iter=1, warm_start=True)
    whole.fit(X[TRAIN], -Y[TRAIN]).fit(X[TRAIN], Y[TRAIN])
    for _ in range(10):
        stepwise.fit(X[TRAIN], Y[TRAIN])
    np.testing.assert_allclose(stepwise.predict(X), whole.predict(X), atol=1e-4)
    np.testing.assert_allclose(stepwise.history_, whole.history_, rtol=1e-5)
    with pytest.raises(ValueError, match="rank has changed"):
        stepwise.set_params(rank=3).fit(X[TRAIN], Y[TRAIN])
    assert rmse(stepwise.set_params(warm_start=False, rank=8, n_iter=40).fit(X[TRAIN], Y[TRAIN])) < 0.4


@every_solver
def test_the_validation_loss_is_the_models_own(solver):
    model = regressor(solver=solver, max_draw_bytes=20_000).fit(X[TRAIN], Y[TRAIN], X_val=X[TEST], y_val=Y[TEST])
    shorter = clone(model).set_params(n_iter=17).fit(X[TRAIN], Y[TRAIN])
    expected = [np.mean((fit.predict(X[TEST]) - Y[TEST]) ** 2) for fit in (shorter, model)]
    np.testing.assert_allclose(model.validation_loss_[[16, 39]], expected, rtol=1e-5)


def test_early_stopping_goes_back_to_the_best(rng):
    y = Y + 2 * rng.normal(size=3000) > 0
    model = classifier(solver="als", l2_reg_V=0.1, n_iter=200, early_stopping=True, n_iter_no_change=5)
    model.fit(X[TRAIN], y[TRAIN], X_val=X[TEST], y_val=y[TEST])
    assert model.n_iter_ == model.validation_loss_.argmin() + 6 < 200
    assert log_loss(y[TEST], model.predict_proba(X[TEST])) == pytest.approx(model.validation_loss_.min(), rel=1e-5)
    assert model.fit(X[TRAIN], y[TRAIN]).n_iter_ < 200


def test_draws_stay_within_their_bound_and_give_honest_intervals():
    model = regressor(n_iter=300, n_chains=2, max_draw_bytes=400_000).fit(X[TRAIN], Y[TRAIN])
    assert 150_000 < 4 * sum(part.size for part in model.draws_) <= 400_000
    for noise, target in ((True, Y[TEST]), (False, TRUTH[TEST])):
        low, high = model.predict_interval(X[TEST], 0.9, noise).T
        assert 0.87 < np.mean((low < target) & (target < high)) < (0.93 if noise else 0.99)
    mean, spread = model.predict(X[TEST], return_std=True)
    assert np.std((Y[TEST] - mean) / spread) == pytest.approx(1, abs=0.07)
    assert model.r_hat_ < 1.1 < regressor(n_iter=8, n_chains=2).fit(X[TRAIN], Y[TRAIN]).r_hat(X).max()


@pytest.mark.parametrize("level", [0.5, 0.999])
def test_an_interval_has_the_quantiles_of_the_draws_mixture(level):
    model = regressor().fit(X[TRAIN], Y[TRAIN])
    means = np.array([reference.predict(*draw, X[TEST].toarray()) for draw in zip(*model.draws_, strict=True)])
    stdevs = Y[TRAIN].std() * np.array([[draw.noise_precision] for draw in model._chains.draws]) ** -0.5
    low, high = model.predict_interval(X[TEST], level).T
    tails = [ndtr((low - means) / stdevs).mean(0), ndtr((means - high) / stdevs).mean(0)]
    np.testing.assert_allclose(tails, (1 - level) / 2, rtol=1e-3)


def test_the_ordered_probit_recovers_its_probabilities(rng):
    names, cutpoints = np.array(["poor", "fair", "good", "great"]), np.array([-1.0, -0.2, 1.5])
    y = names[np.digitize(TRUTH + rng.normal(size=3000), cutpoints)]
    true = np.diff(ndtr(np.r_[-np.inf, cutpoints, np.inf] - TRUTH[TEST, None]))[:, np.argsort(names)]
    for solver in ("mcmc", "als"):
        model = classifier(solver=solver, ordered=names.tolist(), n_iter=100).fit(X[TRAIN], y[TRAIN])
        assert np.abs(model.predict_proba(X[TEST]) - true).mean() < 0.06
        np.testing.assert_allclose(model.cutpoints_, cutpoints + 1, atol=0.25)


def test_order_3_learns_what_order_2_cannot(rng):
    ids = rng.integers(12, size=(6000, 3))
    matrix, y = (
        one_hot(ids, [12] * 3),
        rng.choice([-1, 1], (3, 12))[np.arange(3), ids].prod(1) + 0.1 * rng.normal(size=6000),
    )
    second, third = (regressor(solver="sgd", order=order).fit(matrix[:5000], y[:5000]) for order in (2, 3))
    assert second.score(matrix[5000:], y[5000:]) < 0.3 < 0.9 < third.score(matrix[5000:], y[5000:])
    some = matrix[:4].toarray()
    assert_close(reference.predict(third.w0_, third.w_, third.V_.swapaxes(1, 2), some), third.predict(some), 1e-5)


def test_ranking_beats_popularity(rng):
    users, items = 100, 80
    liking = rng.normal(size=(users, 3)) @ rng.normal(size=(3, items)) + rng.normal(size=items)
    user, (first, second) = rng.integers(users, size=8000), rng.integers(items, size=(2, 8000))
    better = np.where(liking[user, first] + rng.logistic(size=8000) / 2 > liking[user, second], first, second)
    pairs = user[:, None] * items + np.c_[better, first + second - better]
    matrix = one_hot(np.c_[np.divmod(np.arange(users * items), items)], [users, items])
    wins, losses = (np.bincount(rows % items) for rows in pairs[:7000].T)
    by_popularity = np.mean(np.diff((wins / (wins + losses))[pairs[7000:] % items]) < 0)
    model = fm.FMRanker(optimizer=optax.adam(0.02), random_state=0).fit(matrix, pairs[:7000], pairs_val=pairs[7000:])
    assert model.score(matrix, pairs[7000:]) > by_popularity + 0.1
    assert model.validation_loss_[-1] < model.validation_loss_[0]


def test_inside_scikit_learn():
    search = GridSearchCV(make_pipeline(MaxAbsScaler(), regressor(solver="als")), {"fmregressor__l2_reg_V": [1e4, 1]})
    assert search.fit(X[:2500], Y[:2500]).best_params_ == {"fmregressor__l2_reg_V": 1}
    stack = StackingClassifier([("fm", classifier()), ("linear", LogisticRegression())], cv=3)
    assert stack.fit(X[TRAIN], Y[TRAIN] > 0).score(X[TEST], TRUTH[TEST] > 0) > 0.8
    thirds = np.digitize(TRUTH, np.quantile(TRUTH, [1 / 3, 2 / 3]))
    assert OneVsRestClassifier(classifier()).fit(X[TRAIN], thirds[TRAIN]).score(X[TEST], thirds[TEST]) > 0.75


def test_the_strongest_pairs_are_the_largest_products():
    model = regressor(solver="als").fit(X[TRAIN], 10 * Y[TRAIN])
    products = model.V_.T[:30] @ model.V_[:, 30:]
    users, items = np.unravel_index(np.argsort(-np.abs(products), None)[:5], products.shape)
    first, second, effect, _ = zip(*model.strongest_pairs(5), strict=True)
    assert (first, second) == (tuple(f"x{user}" for user in users), tuple(f"x{30 + item}" for item in items))
    assert_close(np.array(effect), products[users, items], 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regressor(solver="adam").fit(X, Y), "solver 'adam' is not"),
        (lambda: regressor(order=3).fit(X, Y), "order 3 needs solver='sgd'"),
        (lambda: regressor(rank=0).fit(X, Y), "rank 0 must be"),
        (lambda: regressor(l2_reg_V=-1).fit(X, Y), "l2_reg_V -1 must be"),
        (lambda: regressor(groups=[0, 1]).fit(X, Y), "each of the 50 columns"),
        (lambda: regressor(max_draw_bytes=100).fit(X, Y), "cannot hold two draws"),
        (lambda: regressor().fit(X, Y[:5]), "there are 3000 rows"),
        (lambda: regressor().fit(X[:3], [1, np.nan, 2]), "y nan in row 1"),
        (lambda: regressor().fit(sparse.csr_array([[1, 2], [0, np.inf]]), [1, 2]), "inf in row 1"),
        (lambda: regressor().fit(X[:2], [1, 2], [1, -1]), "sample_weight -1 in row 1"),
        (lambda: regressor(solver="als").fit(X[TRAIN], Y[TRAIN]).predict_interval(X), "needs a fit with solver='mcmc'"),
        (lambda: classifier().fit(X[:3], [1, 2, 3]), "OneVsRestClassifier"),
        (lambda: classifier(ordered=True).fit(X[:3], ["low", "mid", "high"]), "give the order"),
        (lambda: classifier().fit(X[:2], [0, 1], X_val=X[:1], y_val=[2]), "y 2 in row 0 is not one of the classes"),
        (lambda: fm.FMRanker().fit(X[:2], [[0, 2]]), "2 in row 0 is not one of X's 2 rows"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_similar_data_sets_share_their_compiled_code(caplog):
    regressor().fit(X[TRAIN], Y[TRAIN]).predict(X[TEST])
    other, y, _ = ratings(1, 1900, sizes=(29, 21))
    with jax.log_compiles():
        regressor(n_iter=7, random_state=1).fit(other, y).predict(other[:900])
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("dense", [False, True])
def test_blocks_of_rows_and_stacks_of_draws_predict_as_each_draw_does_alone(dense, rng, monkeypatch):
    monkeypatch.setattr("jaxproc.fm._estimators.prediction._ENTRIES_IN_CACHE", 1000)
    X = sparse.hstack([ratings(n_rows=1100)[0], 1e6 + rng.normal(size=(1100, 1))], format="csr")
    X = X[:, -3:].toarray() + rng.normal(size=(1100, 3)) if dense else X
    model = fm.FMClassifier(n_iter=70, ordered=True, random_state=0).fit(X, rng.integers(3, size=1100))
    shifted = (X if dense else X.toarray()) - model._scaling.centres
    each = [
        reference.class_probabilities(
            reference.predict(
                draw.params.w0, *(leaf[: X.shape[1]] for leaf in draw.params[1:]), shifted / model._scaling.scales
            ),
            draw.cutpoints,
        )
        for draw in model._chains.draws
    ]
    np.testing.assert_allclose(model.predict_proba(X), np.mean(each, 0), atol=1e-5)
    np.testing.assert_allclose(model.predict_interval(X)[..., 0], np.quantile(each, 0.05, axis=0), atol=1e-5)
    X[1000, -1] = np.inf
    with pytest.raises(ValueError, match="value inf in row 1000"):
        model.predict_proba(X)


@pytest.mark.parametrize("estimator", [fm.FMRegressor(n_iter=1), fm.FMRegressor(n_iter=1, solver="sgd")])
def test_the_folds_of_a_cross_validation_compile_once(estimator, caplog):
    X, y, _ = ratings(n_rows=9003, sizes=(300, 200))
    with jax.log_compiles():
        cross_val_score(estimator, X, y, cv=KFold(5, shuffle=True, random_state=0))
    compiled = re.findall(r"Compiling (\S+)", caplog.text)
    assert "jit(_advance)" in compiled
    assert len(compiled) == len(set(compiled))
