"""FM solvers on planted data: ratings by 943 users of 1,682 items, or clicks on 11 fields of 700 categories."""

import contextlib
import io
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks.measure import Case, Job, installed, require_close
from jaxproc import fm
from jaxproc.reference import fm as reference

_RATINGS, _CLICKS = (943, 1682), (700,) * 11
_RANK, _HELD_OUT = 8, 20_000
_KEY = jax.random.key(0)


class Data(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


@lru_cache(2)
def planted(fields: tuple[int, ...], size: int) -> Data:
    """Categories of uneven popularity, with weights and vectors of rank 4. Ratings are numbers, and clicks classes."""
    rng, n_rows, count = np.random.default_rng(0), size + _HELD_OUT, len(fields)
    w, V = rng.normal(size=sum(fields)) * (0.3 / count) ** 0.5, rng.normal(size=(sum(fields), 4)) * (0.6 / count) ** 0.5
    shares = [rng.lognormal(size=own) for own in fields]
    ids = np.column_stack([rng.choice(len(own), n_rows, p=own / own.sum()) for own in shares]) + np.cumsum(
        [0, *fields[:-1]]
    )
    X = csr_matrix((np.ones(ids.size), ids.ravel(), count * np.arange(n_rows + 1)), (n_rows, sum(fields)))
    y = X @ w + ((X @ V) ** 2 - X @ V**2).sum(1) / 2 + rng.normal(0, 0.8, n_rows)
    y = y if fields == _RATINGS else y > 0
    return Data(X[:size], y[:size], X[size:], y[size:])


def _als_sweep(size: int) -> Job:
    X, y, *_ = planted(_CLICKS, size)
    rows = fm.as_rows(X, y.astype(float))
    state = fm.als_init(_KEY, rows, _RANK)
    params, penalties = jax.device_get((state.params, state.penalties))
    numpy = partial(reference.als_sweep, params, X, y, penalties, rows.for_training().sweep_order)
    agree = partial(require_close, tolerance=1e-3)
    return Job(lambda *both: fm.als_step(*both)[0].params, (state, rows), {"NumPy": numpy}, agree)


def _random_step(init: Callable[..., Any], step: Callable[..., Any], size: int) -> Job:
    X, y, *_ = planted(_CLICKS, size)
    rows = fm.as_rows(X, y, n_classes=2)
    state = init(_KEY, rows, _RANK)

    def check(answer: Any) -> None:
        assert fm.loss(answer[0].params, rows) < fm.loss(state.params, rows)

    return Job(step, (_KEY, state, rows), check=check)


def _myfm(fields: tuple[int, ...], data: Data, n_iter: int) -> Any:
    import myfm

    model = (myfm.MyFMRegressor if fields == _RATINGS else myfm.MyFMClassifier)(_RANK)
    with contextlib.redirect_stderr(io.StringIO()):
        return model.fit(data.X, data.y, n_iter=n_iter, group_shapes=list(fields))


def _modern_fm(data: Data, epochs: int) -> Any:
    from modern_fm import FMClassifier

    return FMClassifier(n_factors=_RANK, max_iter=epochs, random_state=0).fit(data.X, data.y)


def _ours(fields: tuple[int, ...], data: Data, solver: Any, n_iter: int) -> Any:
    estimator = fm.FMRegressor if fields == _RATINGS else fm.FMClassifier
    return estimator(solver=solver, rank=_RANK, n_iter=n_iter, random_state=0, progress=False).fit(data.X, data.y)


def _chances(model: Any, X: Any) -> np.ndarray:
    return np.reshape(model.predict_proba(X), (X.shape[0], -1))[:, -1]


def _fit(fields: tuple[int, ...], solver: str, n_iter: int, size: int) -> Job:
    """From a SciPy matrix to a fitted estimator, which must score no worse than the peer's on held-out rows."""
    data = planted(fields, size)

    def merit(model: Any) -> float:
        if fields == _RATINGS:
            return -root_mean_squared_error(data.y_test, model.predict(data.X_test))
        return roc_auc_score(data.y_test, _chances(model, data.X_test))

    def check(model: Any) -> None:
        assert merit(model) > (-data.y_test.std() if fields == _RATINGS else 0.55)

    def no_worse(ours: Any, theirs: Any) -> None:
        margin = 0.03 if solver == "als" else 0.003  # one model cannot match an average over the posterior
        assert merit(ours) > merit(theirs) - margin, f"{merit(ours)} against {merit(theirs)}"

    rivals: dict[str, Any] = {}
    if solver != "sgd" and installed("myfm"):
        rivals["myFM"] = partial(_myfm, fields, data, n_iter)
    if solver == "sgd" and installed("modern_fm"):
        rivals["modern-fm"] = partial(_modern_fm, data, n_iter)
    rows = fm.as_rows(data.X, data.y, n_classes=None if fields == _RATINGS else 2)
    init, step = _KERNELS[solver]
    through = partial(_ours, fields, data, solver, n_iter)
    return Job(step, (_KEY, init(_KEY, rows, _RANK), rows), rivals, no_worse, check, through)


def _prediction(solver: str, size: int) -> Job:
    """From a SciPy matrix to probabilities. After MCMC, each library averages 45 draws."""
    training, (X, y, *_) = planted(_CLICKS, 30_000), planted(_CLICKS, size)
    model = _ours(_CLICKS, training, solver, 55 if solver == "mcmc" else 5)
    rivals: dict[str, Any] = {}
    if solver == "mcmc" and installed("myfm"):
        rivals["myFM"] = partial(_myfm(_CLICKS, training, 50).predict_proba, X, n_workers=2)
    if solver == "sgd" and installed("modern_fm"):
        rivals["modern-fm"] = partial(_modern_fm(training, 5).predict_proba, X)

    def check(shares: np.ndarray) -> None:
        scores = [reference.predict(w0, w, V, X[:20].toarray()) for w0, w, V in zip(*model.draws_, strict=True)]
        require_close(shares[:20], np.mean([reference.class_probabilities(own, [0]) for own in scores], 0))

    def no_worse(ours: np.ndarray, theirs: np.ndarray) -> None:
        unseen = np.s_[-min(size, _HELD_OUT) :]
        own, other = (roc_auc_score(y[unseen], part.reshape(size, -1)[unseen, -1]) for part in (ours, theirs))
        assert own > other - 0.003, f"the AUC is {own}, against {other}"

    params = fm.Params(model.w0_, model.w_, model.V_.T)
    return Job(fm.predict_proba, (params, fm.as_rows(X)), rivals, no_worse, check, partial(model.predict_proba, X))


_KERNELS: dict[str, tuple[Any, Any]] = {
    "als": (fm.als_init, lambda key, *both: fm.als_step(*both)),
    "mcmc": (fm.gibbs_init, fm.gibbs_step),
    "sgd": (fm.sgd_init, fm.sgd_epoch),
}
_SIZES = 10_000, 100_000, 1_000_000
CASES = [
    Case("fm.als_step", "rows", _SIZES, _SIZES[:1], _als_sweep),
    Case("fm.gibbs_step", "rows", _SIZES, (), partial(_random_step, *_KERNELS["mcmc"])),
    Case("fm.sgd_epoch", "rows", _SIZES, (), partial(_random_step, *_KERNELS["sgd"])),
    Case("FM fit, MCMC, ratings, 300 sweeps", "rows", (8_000, 80_000), (), partial(_fit, _RATINGS, "mcmc", 300)),
    Case("FM fit, MCMC, ratings, 30 sweeps", "rows", (1_000_000,), (), partial(_fit, _RATINGS, "mcmc", 30)),
    Case("FM fit, MCMC, clicks, 50 sweeps", "rows", (16_000, 160_000), (), partial(_fit, _CLICKS, "mcmc", 50)),
    Case("FM fit, ALS, ratings, 50 sweeps", "rows", (80_000,), (), partial(_fit, _RATINGS, "als", 50)),
    Case("FM fit, SGD, clicks, 5 epochs", "rows", (16_000, 160_000), (), partial(_fit, _CLICKS, "sgd", 5)),
    Case("FM prediction, 45 draws", "rows", _SIZES[:2], (), partial(_prediction, "mcmc")),
    Case("FM prediction, one model", "rows", _SIZES, (), partial(_prediction, "sgd")),
]
