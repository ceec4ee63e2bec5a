"""The FM solvers and estimators, at rank 8."""

import contextlib
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.metrics import roc_auc_score, root_mean_squared_error
lazy import modern_fm
lazy import myfm

from benchmarks import fm_data
from benchmarks.fm_data import Data
from benchmarks.measure import Case, Job, installed, require_close
from jaxproc import fm
from jaxproc.reference import fm as reference

Source = Callable[[int], Data]

_RANK, _KEY = 8, jax.random.key(0)
_KERNELS: dict[str, tuple[Any, Any]] = {
    "als": (fm.als_init, lambda key, *both: fm.als_step(*both)),
    "mcmc": (fm.gibbs_init, fm.gibbs_step),
    "sgd": (fm.sgd_init, fm.sgd_epoch),
}

# Held-out scores that differ by less than this count as equal.
_SAME = 0.003


def _als_sweep(size: int) -> Job:
    X, _, y, *_ = fm_data.clicks(size)
    rows = fm.as_rows(X, y.astype(float))
    state = fm.als_init(_KEY, rows, _RANK)
    params, penalties = jax.device_get((state.params, state.penalties))
    numpy = partial(reference.als_sweep, params, X, y, penalties, rows.for_training().sweep_order)
    agree = partial(require_close, tolerance=1e-3)
    return Job(lambda *both: fm.als_step(*both)[0].params, (state, rows), {"NumPy": numpy}, agree)


def random_step(solver: str, source: Source, rank: int, size: int) -> Job:
    data, (init, step) = source(size), _KERNELS[solver]
    rows = fm.as_rows(data.X, data.y, n_classes=2 if data.classes else None)
    state = init(_KEY, rows, rank)

    def check(answer: Any) -> None:
        assert fm.loss(answer[0].params, rows) < fm.loss(state.params, rows)

    return Job(step, (_KEY, state, rows), check=check)


def _myfm(data: Data, n_iter: int) -> Any:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        model = (myfm.MyFMClassifier if data.classes else myfm.MyFMRegressor)(_RANK)
        return model.fit(data.X, data.y, n_iter=n_iter, group_shapes=list(data.groups))


def _modern_fm(data: Data, epochs: int) -> Any:
    return modern_fm.FMClassifier(n_factors=_RANK, max_iter=epochs, random_state=0).fit(data.X, data.y)


def _ours(data: Data, solver: Any, n_iter: int) -> Any:
    estimator = fm.FMClassifier if data.classes else fm.FMRegressor
    return estimator(solver=solver, rank=_RANK, n_iter=n_iter, random_state=0, progress=False).fit(data.X, data.y)


def _chances(shares: np.ndarray) -> np.ndarray:
    return shares.reshape(len(shares), -1)[:, -1]


def _merit(data: Data, model: Any) -> float:
    if data.classes:
        return roc_auc_score(data.y_test, _chances(model.predict_proba(data.X_test)))
    return -root_mean_squared_error(data.y_test, model.predict(data.X_test))


def _fit(source: Source, solver: str, n_iter: int, size: int) -> Job:
    """From a matrix to a fitted estimator, which must score no worse than the peer's on held-out rows."""
    data, job = source(size), random_step(solver, source, _RANK, size)
    if solver != "sgd" and installed("myfm"):
        job.rivals["myFM"] = partial(_myfm, data, n_iter)
    if solver == "sgd" and installed("modern_fm"):
        # The peer stops as soon as it is at its best, and we stop as soon as we are as good.
        merits = np.array([_merit(data, _modern_fm(data, epochs)) for epochs in range(1, n_iter + 1)])
        epochs = int(np.argmax(merits > merits.max() - _SAME))
        job.rivals["modern-fm"] = partial(_modern_fm, data, 1 + epochs)
        n_iter = next(count for count in range(1, 100) if _merit(data, _ours(data, solver, count)) >= merits[epochs])

    def check(model: Any) -> None:
        """Too few rows have nothing to teach, but the fit must still do no harm."""
        assert _merit(data, model) > (0.55 if data.classes else -1.01 * data.y_test.std())

    def no_worse(ours: Any, theirs: Any) -> None:
        """One model cannot match an average over the posterior, and with few rows the seed matters."""
        margin = _SAME * (10 if solver == "als" else 3 if size <= 20_000 else 1)
        assert _merit(data, ours) > _merit(data, theirs) - margin, (
            f"{_merit(data, ours)} against {_merit(data, theirs)}"
        )

    return Job(job.kernel, job.arguments, job.rivals, no_worse, check, partial(_ours, data, solver, n_iter))


def _ranking(size: int) -> Job:
    """Pairs of rows of the planted ratings."""
    data = fm_data.ratings(size)

    def pairs(y: np.ndarray) -> np.ndarray:
        both = np.c_[np.arange(len(y)), np.roll(np.arange(len(y)), 1)]
        return np.take_along_axis(both, np.argsort(-y[both]), 1)

    def check(model: Any) -> None:
        assert model.score(data.X_test, pairs(data.y_test)) > 0.6

    rows, model = fm.as_pairs(data.X, pairs(data.y)), fm.FMRanker(n_iter=10, random_state=0, progress=False)
    return Job(
        fm.sgd_epoch,
        (_KEY, fm.sgd_init(_KEY, rows), rows),
        check=check,
        through=partial(model.fit, data.X, pairs(data.y)),
    )


def _prediction(source: Source, solver: str, size: int) -> Job:
    """From a matrix to probabilities, after a fit to 20,000 rows. After MCMC, each library averages 90 draws."""
    data = source(max(size, 20_000))
    X, training = data.X[:size], data._replace(X=data.X[:20_000], y=data.y[:20_000])
    model = _ours(training, solver, 100 if solver == "mcmc" else 2)
    rivals: dict[str, Any] = {}
    if solver == "mcmc" and installed("myfm"):
        rivals["myFM"] = partial(_myfm(training, 95).predict_proba, X, n_workers=2)
    if solver == "sgd" and installed("modern_fm"):
        rivals["modern-fm"] = partial(_modern_fm(training, 2).predict_proba, X)

    def check(shares: np.ndarray) -> None:
        scores = [reference.predict(w0, w, V, X[:20].toarray()) for w0, w, V in zip(*model.draws_, strict=True)]
        require_close(shares[:20], np.mean([reference.class_probabilities(draw, [0]) for draw in scores], 0))

    def alike(ours: np.ndarray, theirs: np.ndarray) -> None:
        """The models differ, so only their drift can be compared."""
        assert np.corrcoef(_chances(ours), _chances(theirs))[0, 1] > 0.5

    params = fm.Params(model.w0_, model.w_, model.V_.T)
    return Job(fm.predict_proba, (params, fm.as_rows(X)), rivals, alike, check, partial(model.predict_proba, X))


_FLIGHTS, _SIZES = 163_673, (10_000, 1_000_000)
_AGAINST_PEERS: list[tuple[str, tuple[int, ...], Callable[[int], Job]]] = [
    ("MCMC fit, flights, 100 sweeps", (_FLIGHTS,), partial(_fit, fm_data.flights, "mcmc", 100)),
    ("MCMC fit, InstEval, 200 sweeps", (58_736,), partial(_fit, fm_data.lectures, "mcmc", 200)),
    ("MCMC fit, ratings, 300 sweeps", (8_000, 80_000), partial(_fit, fm_data.ratings, "mcmc", 300)),
    ("MCMC fit, ratings, 100 sweeps", (500, 1_000_000), partial(_fit, fm_data.ratings, "mcmc", 100)),
    ("MCMC fit, clicks, 50 sweeps", (160_000,), partial(_fit, fm_data.clicks, "mcmc", 50)),
    ("MCMC fit, rare ids, 50 sweeps", (200_000,), partial(_fit, fm_data.rare_ids, "mcmc", 50)),
    ("MCMC fit, dense, 100 sweeps", (20_000,), partial(_fit, fm_data.dense, "mcmc", 100)),
    ("MCMC fit, words, 100 sweeps", (20_000,), partial(_fit, fm_data.words, "mcmc", 100)),
    ("MCMC fit, a9a, 100 sweeps", (32_561,), partial(_fit, fm_data.a9a, "mcmc", 100)),
    ("ALS fit, ratings, 50 sweeps", (80_000,), partial(_fit, fm_data.ratings, "als", 50)),
    ("SGD fit to the same AUC, flights", (_FLIGHTS,), partial(_fit, fm_data.flights, "sgd", 5)),
    ("SGD fit to the same AUC, clicks", (16_000, 160_000), partial(_fit, fm_data.clicks, "sgd", 5)),
    ("prediction, one model, flights", (_FLIGHTS,), partial(_prediction, fm_data.flights, "sgd")),
    ("prediction, one model, clicks", (1_000, 1_000_000), partial(_prediction, fm_data.clicks, "sgd")),
    ("prediction, one model, words", (20_000,), partial(_prediction, fm_data.words, "sgd")),
    ("prediction, 90 draws, flights", (_FLIGHTS,), partial(_prediction, fm_data.flights, "mcmc")),
    ("prediction, 90 draws, clicks", (1_000, 100_000), partial(_prediction, fm_data.clicks, "mcmc")),
]
CASES = [
    *(Case(f"FM {name}", "rows", sizes, (), build, "peers") for name, sizes, build in _AGAINST_PEERS),
    Case("fm.als_step", "rows", _SIZES, _SIZES[:1], _als_sweep),
    Case("fm.gibbs_step", "rows", _SIZES, (), partial(random_step, "mcmc", fm_data.clicks, _RANK)),
    Case("fm.gibbs_step, ratings, rank 32", "rows", _SIZES[1:], (), partial(random_step, "mcmc", fm_data.ratings, 32)),
    Case("fm.sgd_epoch", "rows", _SIZES, (), partial(random_step, "sgd", fm_data.clicks, _RANK)),
    Case("FMRanker.fit, 10 epochs", "pairs", (80_000,), (), _ranking),
]
