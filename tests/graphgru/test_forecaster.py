"""Most tests here share one shape of data and network, and so one compiled program."""

import copy

import chex
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jaxproc import graphgru
from jaxproc.graphgru._estimators import fitting
from tests.helpers import assert_close

RAIN = graphgru.simulate_rain(16, 900, seed=2)
TABLE = pd.DataFrame(RAIN.table()).set_index("date")
EARLY = TABLE[:640]


def forecaster(**settings):
    small = {"window": 4, "horizon": 3, "hidden_size": 8, "max_steps": 20, "random_state": 0}
    return graphgru.Forecaster(**small | settings)


@pytest.fixture(scope="module")
def fitted():
    return forecaster(max_steps=400).fit(EARLY, RAIN.coords)


def upwind_share(model):
    source, target, _ = model.strongest_edges(top=1)
    east = dict(zip(RAIN.stations, RAIN.coords[:, 1] * 111.2, strict=True))
    return np.mean([east[start] < east[end] for start, end in zip(source, target, strict=True) if east[end] > 60])


def test_edges_earn_their_keep_and_point_upwind(fitted):
    linked, alone = (
        model.backtest(TABLE).by_lead["rmse"] for model in (fitted, forecaster(max_steps=400, edges="none").fit(EARLY))
    )
    assert linked["network"][0] < 0.9 * alone["network"][0] < 0.92 * alone["climatology"][0]
    assert upwind_share(fitted) == 1
    assert_close(fitted.edge_weights().sum(1), np.ones(16), 1e-5)


@pytest.mark.parametrize("edges", ["attention", "low_rank"])
def test_other_learned_edges_point_upwind(edges):
    model = forecaster(edges=edges, quantiles=()).fit(EARLY)
    assert upwind_share(model) > 0.8
    assert_close(model.edge_weights().sum(1), np.ones(16), 1e-5)
    assert (model.edge_weights(TABLE) != model.edge_weights()).any() == (edges == "attention")


def test_learned_edges_keep_to_those_of_a_given_graph():
    model = forecaster().fit(EARLY, graph=(["S00", "S01", "S05"], ["S01", "S02", "S02"]))
    source, target, weight = model.strongest_edges()
    assert {pair for pair in zip(source, target, strict=True) if pair[0] != pair[1]} == {
        ("S00", "S01"),
        ("S01", "S02"),
        ("S05", "S02"),
    }
    assert weight[target == "S02"][0] != 0.5
    moved = model.predict(EARLY.assign(S01=EARLY.S01 + 5)) != model.predict()
    assert moved.columns[moved.any()].tolist() == ["S01", "S02"]


def test_forecasts_have_dates_and_names_and_neither_cross_nor_go_negative(fitted):
    point, quantiles = fitted.predict(TABLE[:700]), fitted.predict_quantiles(TABLE[:700])
    assert (point.index.tolist(), list(point)) == (TABLE.index[700:703].tolist(), RAIN.stations)
    assert fitted.predict_interval(TABLE[:700])[1].equals(quantiles[0.9])
    assert quantiles[0.1].values.min() == 0 <= point.values.min()

    crossed = copy.deepcopy(fitted)
    crossed._checkpoint.weights["level"] = np.float32([0, 9, 7, 5]) + crossed._checkpoint.weights["level"]
    for model in fitted, crossed:
        assert (np.diff(list(model.predict_quantiles().values()), axis=0) >= 0).all()
    crossed._checkpoint.weights["level"] -= 99
    assert crossed.predict().values.max() == 0
    assert crossed.predict(EARLY - 1).values.max() < 0, "a history that is negative lifts the floor"


def test_prediction_compiles_once_and_matches_stations_by_name(fitted):
    expected = fitted.predict(TABLE)
    compiled = graphgru.forecast._cache_size()
    for history in TABLE[-4:], TABLE[300:], TABLE.iloc[::-1, ::-1]:
        assert fitted.predict(history).equals(expected)
    assert graphgru.forecast._cache_size() == compiled
    long = fitted.predict(TABLE.reset_index().melt("date", var_name="station"))
    assert long.pivot(index="date", columns="station", values="value").values.tolist() == expected.values.tolist()
    blanked = TABLE.copy()
    blanked.iloc[-2] = np.nan
    assert fitted.predict(TABLE.drop(TABLE.index[-2])).equals(fitted.predict(blanked))
    assert not fitted.predict(blanked).equals(expected)


def test_the_backtest_scores_what_predict_gives(fitted):
    result = fitted.backtest(TABLE[:650])
    ends, truth = range(640, 648), np.stack([TABLE.values[end : end + 3] for end in range(640, 648)])
    last = np.stack([TABLE.ffill().values[[end - 1] * 3] for end in ends])
    for model, forecasts in {"network": [fitted.predict(TABLE[:end]) for end in ends], "persistence": last}.items():
        assert_close(result.by_lead["rmse"][model], np.nanmean((forecasts - truth) ** 2, (0, 2)) ** 0.5, 1e-5)
        assert_close(result.overall["mae"][model], np.nanmean(np.abs(forecasts - truth)), 1e-5)
    bands = np.array([list(fitted.predict_quantiles(TABLE[:end]).values()) for end in ends]).transpose(0, 2, 3, 1)
    errors, levels = (truth[..., None] - bands)[np.isfinite(truth)], np.array([0.1, 0.5, 0.9])
    assert_close(result.overall["pinball"]["network"], np.mean(errors * (levels - (errors < 0))), 1e-5)
    assert result.overall["coverage"]["network"] == np.mean((errors[:, 0] >= 0) & (errors[:, 2] <= 0))

    assert (result.n_windows, result.held_out, result.period) == (8, True, ("2021-10-02", "2021-10-11"))
    assert fitted.backtest(TABLE[640:650]).table() == result.table()
    assert "lead 1  lead 2  lead 3  all leads" in str(result)
    assert "validation rows" in str(fitted.backtest())


def test_rows_after_the_training_cut_change_nothing_that_is_learned():
    altered = EARLY.copy()
    altered.iloc[560:] = 50 - 3 * altered.iloc[560:]
    first, second = (forecaster().fit(table) for table in (EARLY, altered))
    chex.assert_trees_all_equal(
        *[
            (model._checkpoint.weights, model._preprocessor.scaling, model._preprocessor.seasons)
            for model in (first, second)
        ]
    )
    assert first.history_["validation_loss"] != second.history_["validation_loss"]


def test_empty_constant_and_huge_stations():
    table = EARLY.copy()
    table.iloc[:600, 0], table.iloc[:, 1], table.iloc[:, 2], table.iloc[-4:, 3] = np.nan, np.nan, 0.9, np.nan
    model, moved = forecaster().fit(table), forecaster().fit(1e9 + 1e4 * table)
    assert np.isfinite(model.predict().values).all()
    assert (model.predict()["S02"] == 0.9).all()
    assert np.isfinite(list(model.backtest().overall["rmse"].values())).all()
    assert (moved.predict() - 1e9).values.mean() / 1e4 == pytest.approx(model.predict().values.mean(), rel=0.1)


def test_an_interrupted_fit_keeps_its_best_weights_and_can_go_on(monkeypatch):
    def interrupting(state, *arguments):
        if state.steps == 130:
            raise KeyboardInterrupt
        return graphgru.train_step(state, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "train_step", interrupting)
        with pytest.warns(UserWarning, match="interrupted; it keeps the weights of step 100"):
            model = forecaster(max_steps=400).fit(EARLY)
    assert model.interrupted_
    assert model.predict().equals(clone(model).set_params(max_steps=100).fit(EARLY).predict())

    model.set_params(warm_start=True, max_steps=100).fit(EARLY)
    assert (model.history_["step"].tolist(), model.best_step_) == ([100, 230], 230)
    model.set_params(max_steps=1).fit(TABLE[640:660])
    assert model.predict().index[0] == TABLE.index[660]
    with pytest.raises(ValueError, match="window has changed"):
        model.set_params(window=5).fit(EARLY)


def test_noise_stops_early_and_its_correction_is_shrunk(rng):
    noise = pd.DataFrame(rng.normal(size=TABLE.shape), TABLE.index, TABLE.columns)
    model = forecaster(max_steps=2000, patience=2, learning_rate=0.02).fit(noise[:640])
    errors = model.backtest(noise).overall
    assert model.n_steps_ < 1000
    assert errors["rmse"]["network"] < 1.005 * errors["rmse"]["climatology"]
    assert errors["coverage"]["network"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    "level",
    [0.1 * np.arange(900), 20 * (np.arange(900) > 300), 20 * (np.arange(900) > 600)],
    ids=["a trend", "a shift in training", "a shift after it"],
)
def test_the_forecast_follows_a_moving_level(level, rng):
    table = pd.DataFrame(level[:, None] + rng.normal(size=TABLE.shape), TABLE.index, TABLE.columns)
    errors = forecaster(max_steps=300).fit(table[:640]).backtest(table).overall["rmse"]
    assert errors["network"] < errors["persistence"]


def test_a_station_that_starts_late_is_forecast_at_its_own_level(rng):
    table = pd.DataFrame(rng.normal(size=TABLE.shape), TABLE.index, TABLE.columns)[:640]
    table["S00"] *= 1e4
    table["S01"] = np.where(np.arange(640) < 600, np.nan, table.S01 + 1000)
    assert forecaster().fit(table).predict().S01.values == pytest.approx(1000, abs=2)


def test_covariates_several_variables_and_a_given_graph(rng):
    dates, offers = pd.date_range("2024-01-01", periods=303, freq="h"), rng.random((303, 3)) < 0.3
    cycle = 10 * np.sin(2 * np.pi * dates.hour.values / 24)[:, None]
    index = pd.MultiIndex.from_product([dates, list("xyz")], names=["at", "shop"])
    truth = pd.DataFrame({"sales": 20.0 + 30 * offers.ravel(), "heat": (cycle + [0, 5, -5]).ravel()}, index)  # noqa: RUF005
    known, seen = pd.DataFrame({"offer": offers.ravel()}, index), truth[:-9] + rng.normal(size=(900, 2))
    model = forecaster(max_steps=300, loss="absolute", edges="given").fit(
        seen, graph=(["x"], ["y"]), covariates=known[:-9]
    )
    forecast = model.predict(seen[["heat", "sales"]], known[-9:])
    assert forecast.index.tolist() == index[-9:].tolist()
    assert (forecast - truth[-9:]).abs().values.max() < 2
    assert [array.tolist() for array in model.strongest_edges()] == [["x"], ["y"], [1]]
    assert model.backtest().by_lead["mae"]["network"].shape == (3, 2)
    with pytest.raises(ValueError, match="covariates must cover the steps from 2024-01-13 12:00 to 2024-01-13 14:00"):
        model.predict()


def test_arrays_and_nearest_neighbours():
    readings, rhythm = RAIN.readings[:200], np.arange(200.0)[:, None] % 7
    model = forecaster(edges="nearest", edge_size=3).fit(readings[:150], RAIN.coords, covariates=rhythm)
    assert model.predict().shape == (3, 16)
    assert (model.predict(readings[100:150], rhythm[100:153]) == model.predict()).all()
    assert (np.count_nonzero(model.edge_weights(), 1) == 3).all()
    whole, alone = model.backtest(readings, rhythm), model.backtest(readings[146:], rhythm[146:])
    assert whole.n_windows == alone.n_windows == 48
    assert_close(alone.by_lead, whole.by_lead, 1e-6)
    assert model.backtest(np.float32(readings[90:]), rhythm[90:]).n_windows == 48, "fitted rows are never scored"
    assert model.backtest(readings[150:], rhythm[150:]).n_windows == 44
    with pytest.raises(ValueError, match="no rows after the fitted ones"):
        model.backtest(readings[50:100], rhythm[50:100])
    with pytest.raises(ValueError, match="50 rows need at most 53; these have 200"):
        model.backtest(readings[150:], rhythm)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(TABLE[:3]), "has 3 steps, but the window is 4"),
        (lambda model: model.predict(TABLE.drop(columns="S03")), "station 'S03' is absent"),
        (lambda model: model.predict(TABLE.assign(new=1.0)), "not fitted to the station 'new'"),
        (lambda model: model.predict(TABLE.values), "no time column"),
        (lambda model: model.predict(TABLE, TABLE), "fitted without covariates"),
        (lambda model: model.predict_interval(level=0.9), r"quantiles=\(0.05, 0.95\)"),
        (lambda model: model.backtest(TABLE[:641]), "too few readings after the fitted rows"),
        (lambda model: forecaster().fit(TABLE[:9]), "has 9 steps"),
        (lambda model: forecaster().fit(TABLE * np.nan), "no readings in the training rows"),
        (lambda model: forecaster(edges="nearest").fit(TABLE), "needs the coordinates"),
        (lambda model: forecaster(edges="attention").fit(TABLE, graph=np.eye(16)), "does not use a graph"),
        (lambda model: forecaster(quantiles=[10, 90]).fit(TABLE), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, message, fitted):
    with pytest.raises(ValueError, match=message):
        call(fitted)
