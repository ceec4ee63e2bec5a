"""`jaxproc fm fit` and `jaxproc fm predict`."""

import argparse
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.base import clone, is_classifier

import jaxproc
from jaxproc import RowError
from jaxproc.cli._output import Folder, deliver, report, say
from jaxproc.fm import FMClassifier, FMRanker, FMRegressor, FrameEncoder, Pair
from jaxproc.tables import Table, aligned, as_text, held_out_rows, read_libsvm, read_table
lazy from jaxproc import plots

type Features = dict[Any, np.ndarray] | csr_array
type Supervised = FMClassifier | FMRegressor
type Scores = dict[str, dict[str, float]]

_PREDICTIONS = "predictions.csv"
_LEAST_ROWS_TO_CHECK = 10


def fit(options: argparse.Namespace) -> None:
    X, table, target = _read_training(options)
    folder = Folder(options, _PREDICTIONS, "pairs.csv") if options.out else None
    with table.naming_lines():
        known, y = _targets(table, target, options)
    model, checked, scores = _estimator(y, target, options), None, {}
    facts: dict[str, Any] = {"n_rows": len(y), "n_rows_without_target": len(table) - len(y)}
    fraction = options.holdout if len(y) >= _LEAST_ROWS_TO_CHECK else 0
    held_out = held_out_rows(y if is_classifier(model) else np.zeros(len(y)), fraction, options.seed)
    if held_out.any():
        X_val, y_val = _rows(X, known[held_out]), y[held_out]
        say(f"Fitting {len(y) - len(y_val):,} rows, to score the other {len(y_val):,}")
        with table.rows(known[~held_out]).naming_lines():
            curve = {"X_val": X_val, "y_val": y_val} if folder else {}
            checked = clone(model).fit(_rows(X, known[~held_out]), y[~held_out], **curve)
        with table.rows(known[held_out]).naming_lines():
            guesses = checked.predict_proba(X_val) if is_classifier(model) else checked.predict(X_val)
        scores = _scores(checked, y[~held_out], y_val, guesses)
    if folder or checked is None:
        say(f"Fitting all {len(y):,} rows")
        with table.rows(known).naming_lines():
            model.fit(_rows(X, known), y)
    else:
        model = checked

    pairs = model.strongest_pairs(100)
    facts |= {"n_features": len(model.w_), "classes": getattr(model, "classes_", None), "n_held_out": held_out.sum()}
    text = _summary(model, target, facts, scores, pairs[:5])
    report(options, text, facts | {"held_out": scores, "strongest_pairs": [pair._asdict() for pair in pairs[:10]]})
    if folder is None:
        return
    folder.model(model)
    folder.text("summary.txt", text)
    folder.table(_PREDICTIONS, _predictions(model, X, table, options.keep))
    folder.table("pairs.csv", {name: [getattr(pair, name) for pair in pairs] for name in Pair._fields})
    folder.plot(plots.learning_curve, checked or model)
    folder.plot(plots.strongest_pairs, model)
    if checked is not None and not is_classifier(model):
        folder.plot(plots.predicted_against_actual, y_val, guesses)
    elif "auc" in scores:
        folder.plot(plots.roc, y_val, guesses)
        folder.plot(plots.calibration, y_val, guesses)
    folder.close()


def predict(options: argparse.Namespace) -> None:
    model = jaxproc.load(options.model)
    if not isinstance(model, FMClassifier | FMRegressor | FMRanker):
        raise ValueError(f"{options.model} holds a {type(model).__name__}, which is no factorization machine")
    if model.encoder_ is None:
        _refuse_columns(options.keep)
        X, table = read_libsvm(options.file, model.n_features_in_)
    else:
        kinds = model.encoder_.column_kinds_
        names = dict.fromkeys([*map(str, kinds), *options.keep])
        table = read_table(options.file, list(names), options.decimal, options.date_order)
        with table.naming_lines():
            X = {name: _column_as_fitted(table, name, kind, model.encoder_) for name, kind in kinds.items()}
    folder = Folder(options, _PREDICTIONS) if options.out else None
    deliver(options, folder, _PREDICTIONS, _predictions(model, X, table, options.keep))
    if folder:
        folder.close()


def _read_training(options: argparse.Namespace) -> tuple[Features, Table, str]:
    others = [*options.columns, *options.categorical, *options.keep, *options.ignore]
    if options.target is None:
        _refuse_columns(others)
        try:
            return *read_libsvm(options.file), "target"
        except ValueError as error:
            error.add_note("for a table, name the column to predict with --target")
            raise
    if options.target.casefold() in map(str.casefold, [*options.columns, *options.categorical]):
        raise ValueError(f"the target {options.target!r} cannot be predicted from itself")
    names = list(dict.fromkeys([options.target, *others]))
    table = read_table(options.file, names, options.decimal, options.date_order, rest=not options.columns)
    left_out = {options.target, *options.ignore, *options.keep} - {*options.columns, *options.categorical}
    kinds = {
        name: "labels" if name in options.categorical else table.kind(name)
        for name in sorted(table.columns, key=str.casefold)  # so that their order cannot change the draws
        if name not in left_out
    }
    if not kinds:
        raise ValueError(f"{options.file} has no other column to predict {options.target!r} from")
    with table.naming_lines():
        try:
            return {name: table.column(name, kind) for name, kind in kinds.items()}, table, options.target
        except RowError as error:
            raise RowError(error.what, error.row, f"{error.problem}; for labels, use --categorical") from None


def _refuse_columns(names: list[str]) -> None:
    if names:
        raise ValueError(f"LIBSVM text has no column {names[0]!r}; a model of a table needs --target")


def _column_as_fitted(table: Table, column: Any, kind: str, encoder: FrameEncoder) -> np.ndarray:
    name = str(column)
    if kind == "durations":
        raise ValueError(f"the model reads {name!r} as durations, which only a data frame can hold")
    known = set(map(as_text, encoder.places(name))) if kind == "labels" else set()
    values = table.column(name, kind, encoder.zones_.get(column), known)
    if len(known) > 2 and (seen := set(values) - {None}) and not known & seen:
        warnings.warn(f"the model knows none of the values in {name!r}", stacklevel=1)
    return values


def _targets(table: Table, target: str, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a target, and those targets."""
    named = [*(options.ordered or []), *filter(None, [options.positive])]
    numeric = options.above is not None or (table.kind(target) == "numbers" and not options.ordered)
    values = table.numbers(target) if numeric else table.labels(target, [*named, "none", "None", "NONE"])
    known = np.flatnonzero(~np.isnan(values) if numeric else [value is not None for value in values])
    if not len(known):
        raise ValueError(f"no row has a value for {target!r}")
    y = np.array(values[known].tolist())
    y = y.astype(np.int64) if y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and not (y % 1).any() else y
    if options.above is None and options.positive is None:
        return known, y.astype(bool) if table.is_boolean(target) else y
    if options.positive is None:
        chosen = y > options.above
    else:
        wanted = replace(table, columns={"--positive": np.array([options.positive], object)})
        as_number = numeric and wanted.is_numeric("--positive")
        chosen = y == (wanted.numbers("--positive") if as_number else options.positive)
    if chosen.all() or not chosen.any():
        condition = options.positive or f"above {options.above}"
        raise ValueError(f"{'every' if chosen.any() else 'no'} {target} is {condition}")
    return known, chosen


def _estimator(y: np.ndarray, target: str, options: argparse.Namespace) -> Supervised:
    settings = {
        "solver": options.solver,
        "rank": options.rank,
        "n_iter": options.iterations,
        "random_state": options.seed,
    }
    classes, named = np.unique(y), y.dtype.kind == "U"
    if named and len(classes) > 2 and not options.ordered:
        raise ValueError(
            f"{target!r} has {len(classes):,} classes, such as {', '.join(map(repr, classes[:4].tolist()))}; "
            "choose one with --positive, or list them from lowest to highest with --ordered"
        )
    if options.ordered is None and not named and len(classes) != 2:
        return FMRegressor(**settings)
    return FMClassifier(**settings, ordered=options.ordered or (options.ordered is not None or y.dtype.kind == "f"))


def _rows(X: Features, rows: np.ndarray) -> Features:
    return {name: values[rows] for name, values in X.items()} if isinstance(X, dict) else X[rows]


def _scores(model: Supervised, trained_on: np.ndarray, y: np.ndarray, guesses: np.ndarray) -> Scores:
    """Each measure for the model, and for a baseline that knows only the training targets."""
    if isinstance(model, FMClassifier):
        usual, y = (trained_on[:, None] == model.classes_).mean(0), np.searchsorted(model.classes_, y)
        measures = {
            "log_loss": lambda shares: metrics.log_loss(y, shares, labels=range(len(usual))),
            "accuracy": lambda shares: np.mean(shares.argmax(1) == y),
        }
        if len(usual) == len(set(y)) == 2:
            measures["auc"] = lambda shares: metrics.roc_auc_score(y, shares[:, 1])
    else:
        usual = trained_on.mean()
        measures = {
            "rmse": lambda guess: np.mean((guess - y) ** 2) ** 0.5,
            "mae": lambda guess: np.abs(guess - y).mean(),
        }
    baseline = np.broadcast_to(usual, guesses.shape)
    return {name: {"model": float(of(guesses)), "baseline": float(of(baseline))} for name, of in measures.items()}


def _predictions(model: Supervised | FMRanker, X: Features, table: Table, keep: list[str]) -> dict[str, np.ndarray]:
    with table.naming_lines():
        if isinstance(model, FMClassifier):
            shares = model.predict_proba(X)
            results = {"prediction": model.classes_[shares.argmax(1)]}
            results |= {
                f"probability_{as_text(name)}": share.round(7)
                for name, share in zip(model.classes_.tolist(), shares.T, strict=True)
            }
        elif isinstance(model, FMRegressor) and model.solver == "mcmc" and model.n_iter_ > 3:
            results = dict(zip(("prediction", "spread"), model.predict(X, return_std=True), strict=True))
        else:
            results = {"prediction": model.predict(X)}
    results = {"row": np.arange(1, len(table) + 1)} | results
    return results | {f"input_{name}" if name in results else name: table.text(name) for name in keep}


def _summary(model: Supervised, target: str, facts: dict[str, Any], scores: Scores, pairs: list[Pair]) -> str:
    lines = [f"Factorization machine for {target}, by {model.solver.upper()} at rank {model.rank}"]
    lines.append(f"{facts['n_rows']:,} rows, {facts['n_features']:,} features")
    if facts["n_rows_without_target"]:
        lines.append(f"{facts['n_rows_without_target']:,} more rows have no target, and were not fitted")
    if scores:
        names = {"log_loss": "log loss", "accuracy": "accuracy"}
        rows = [
            [names.get(name, name.upper()), *(f"{value:#.4g}" for value in both.values())]
            for name, both in scores.items()
        ]
        lines += ["", *aligned([[f"on {facts['n_held_out']:,} held-out rows", "model", "always the mean"], *rows])]
    if pairs:
        rows = [[pair.first, pair.second, f"{pair.effect:+.3g}"] for pair in pairs]
        lines += ["", *aligned([["strongest pairs", "", "effect"], *rows], left=2)]
    return "\n".join(lines)
