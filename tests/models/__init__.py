"""A small model of each kind, and what it is asked.

Each numbered folder holds them as that format's first release saved them, with their answers. Those files must never
change. `python -m tests.models` writes the folder of a new format.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from jaxproc import fm, graphgru, hawkes

FOLDER = Path(__file__).parent

# No random generator, whose stream could change under the stored answers.
_ROWS = np.arange(90)
_NOISE = np.sin(_ROWS**2.0)
FRAME = pd.DataFrame(
    {
        "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(240 * (_ROWS // 3) + 7 * (_ROWS % 3) + _ROWS**2 % 5, "m"),
        "place": np.array(["Köln", "=SUM(A1)", "$a_$"])[_ROWS // 3 % 3],
        "note": np.array(["stolen bicycle", "broken window", "stolen car", "broken car"])[_ROWS // 3 % 4],
        "band": pd.cut(_NOISE, [-1, 0, 1], include_lowest=True),
        "size": 2 + _NOISE,
    }
)
Y = _NOISE + (FRAME.place == "Köln") * (_ROWS % 2)
MATRIX = np.c_[np.eye(3)[_ROWS % 3], 100 * _NOISE]
PAIRS = np.argsort(Y.to_numpy())[::-1].reshape(2, -1).T
SERIES = pd.DataFrame(
    {name: 2 + np.sin(_ROWS / 3 - lag) + _NOISE / 4 for lag, name in enumerate(["Köln", "$a_$", 7])},
    pd.date_range("2024-03-01", periods=90, tz="Europe/Berlin", name="day"),
)
COORDS = [[50, 179.5], [51, -179.5], [50.5, -178.5]]

_FM = {"rank": 2, "n_iter": 6, "random_state": 0}
_FORECASTER = {"window": 3, "horizon": 2, "hidden_size": 2, "max_steps": 2, "random_state": 0}


def _hawkes_answers(model):
    return [model.score(FRAME[30:]), model.links(top=3).probability, model.standard_errors_.baseline]


def _forecaster_answers(model):
    return [
        model.predict(SERIES[::-1]),
        model.predict_quantiles()[0.9],
        model.backtest(SERIES).by_lead["mae"]["network"],
    ]


KINDS = {
    "hawkes": (
        lambda: hawkes.HawkesProcess(100.0).fit(FRAME, time="at", type="place", text="note", marks="band"),
        _hawkes_answers,
    ),
    "regressor": (lambda: fm.FMRegressor(**_FM).fit(FRAME, Y), lambda model: model.predict(FRAME, return_std=True)),
    "classifier": (
        lambda: fm.FMClassifier(**_FM, solver="als").fit(MATRIX, np.where(Y > 0, "late", "früh")),
        lambda model: [model.predict_proba(MATRIX), model.predict(MATRIX) == "früh"],
    ),
    "ranker": (lambda: fm.FMRanker(**_FM).fit(MATRIX, PAIRS), lambda model: [model.predict(MATRIX)]),
    "forecaster": (lambda: graphgru.Forecaster(**_FORECASTER).fit(SERIES[:80], COORDS), _forecaster_answers),
}


QUAKES = FRAME.assign(
    lat=-17 + _NOISE[_ROWS // 3 % 5] + _NOISE / 99, lon=179.9 + _ROWS // 3 % 5 / 9 + np.cos(_ROWS) / 99
)
QUAKES = QUAKES.assign(lon=(QUAKES.lon + 180) % 360 - 180)


def in_space():
    """A kind that is new in format 3."""
    return hawkes.HawkesProcess().fit(QUAKES, time="at", coords=["lat", "lon"], magnitude="size")


def answers_in_space(model):
    limits = [model.intervals()[1].range, *model.background_density(QUAKES[:3])]
    return [np.asarray(part, float) for part in (model.score(QUAKES[30:]), model.links(top=3).probability, limits)]


def answers(kind, model):
    return [np.asarray(part, float) for part in KINDS[kind][1](model)]
