"""Data frames, straight into the estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxproc import fm
from tests.helpers import assert_close


@pytest.fixture(scope="module")
def orders():
    """Sales where tea sells in the north, price matters in a bend, and weekends differ."""
    rng, size = np.random.default_rng(0), 4000
    frame = pd.DataFrame(
        {
            "shop": rng.choice(["north", "south", "east", "west"], size),
            "item": rng.choice(["tea", *(f"item {number}" for number in range(39))], size),
            "price": rng.uniform(0, 3, size),
            "customer": rng.integers(60, size=size) * 17,
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(28, size=size), unit="D"),
            "member": rng.random(size) < 0.3,
        }
    )
    truth = 4.0 * ((frame.shop == "north") & (frame.item == "tea")) + np.cos(3 * frame.price) + frame.member
    truth += (frame.when.dt.day_of_week >= 5) + rng.normal(size=60)[frame.customer // 17]
    frame.loc[:199, "price"], frame.loc[200:249, "item"] = np.nan, None
    y = truth + 0.2 * rng.normal(size=size)
    return frame, truth, fm.FMRegressor(random_state=0).fit(frame[:3500], y[:3500])


def test_categories_ids_bends_and_dates_are_learned_and_named(orders):
    frame, truth, model = orders
    assert model.score(frame[3500:], truth[3500:]) > 0.97
    assert {"price", "price=(missing)", "when.weekday=5", "customer=17", "member"} <= set(model.feature_labels_)
    shops, items = model.vectors("shop"), model.vectors("item")
    assert (shops["north"] - shops["south"]) @ (items["tea"] - items["item 0"]) == pytest.approx(4, abs=0.6)
    assert model.strongest_pairs(1)[0][:2] == ("shop=north", "item=tea")


def test_columns_match_by_name_in_any_library(orders):
    frame, _, model = orders
    frame, expected = frame[:300], model.predict(frame[:300])
    columns = {name: frame[name].to_numpy(object if name in ("shop", "item") else None) for name in frame}
    columns["item"] = np.where(pd.isna(columns["item"]), None, columns["item"])
    for same in (
        frame[frame.columns[::-1]].assign(extra=1),
        frame.astype({"shop": "category", "customer": float, "member": int, "price": "Float64"}),
        frame.assign(when=frame.when.dt.date),
        columns,
        pl.DataFrame(
            {name: own.tolist() if own.dtype == object else own for name, own in columns.items()}
            | {"when": frame.when.dt.date.tolist()}
        ),
    ):
        assert_close(model.predict(same), expected, 1e-6)
    with pytest.raises(ValueError, match="no column 'price'; the columns are 'shop'"):
        model.predict(frame.drop(columns="price"))
    with pytest.raises(ValueError, match="fitted to a frame"):
        model.predict(np.ones((2, 6)))
    with pytest.raises(ValueError, match="price inf in row 0"):
        model.predict(frame.assign(price=np.inf))


def test_an_unseen_category_is_an_average_one_with_more_doubt(orders):
    frame, _, model = orders
    known, known_spread = model.predict(frame[3500:], return_std=True)
    unseen, unseen_spread = model.predict(frame[3500:].assign(customer=500), return_std=True)
    assert unseen.mean() == pytest.approx(known.mean(), abs=0.6)
    assert unseen_spread.mean() > 2 * known_spread.mean()


def test_numbers_far_outside_training_do_not_run_away(orders):
    frame, _, model = orders
    assert "customer" not in model.feature_labels_
    assert_close(model.predict(frame.assign(price=1e6)), model.predict(frame.assign(price=frame.price.max())), 1e-3)


def test_labels_survive_a_change_of_type_and_dates_keep_their_own_clock():
    days = pd.Series(pd.date_range("2024-03-01 09:00", periods=20))
    frame = pd.DataFrame(
        {
            "day": days.astype("datetime64[ns]"),
            "grade": np.float32([0.1, 0.2] * 10),
            "hash": 2**60 + np.arange(20) % 2,
            0: "x",
        }
    )
    encoder = fm.FrameEncoder(["day", "grade"]).fit(frame)
    rows = encoder.transform(frame.assign(day=days.astype("datetime64[s]"), grade=[0.1, 0.2] * 10))
    assert encoder.get_feature_names_out()[rows[[1]].indices].tolist() == [
        "day=2024-03-02 09:00:00",
        "grade=0.2",
        f"hash={2**60 + 1}",
        "0=x",
    ]
    zoned = pd.DataFrame({"day": days.dt.tz_localize("America/New_York")})
    assert not any("hour" in name for name in fm.FrameEncoder().fit(zoned).get_feature_names_out())


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (pd.DataFrame({"size": [*map(str, np.arange(50) / 7), "?"]}), "size '\\?' in row 50 is text among numbers"),
        (pl.DataFrame({"tags": [[1], [2, 3]]}), "'tags' must have one plain value"),
        ({"user": 1}, "'user' must have one plain value"),
    ],
)
def test_columns_that_would_be_lost_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        fm.FrameEncoder().fit(columns)


def test_a_cross_is_added_only_where_it_is_needed(rng):
    frame = {name: rng.integers(size, size=20_000) for name, size in {"month": 12, "day": 20, "hour": 6}.items()}
    additive = np.sin(frame["month"]) + frame["hour"] / 3 + rng.normal(size=20_000)
    assert fm.FrameEncoder().fit(frame, additive).crosses_ == []
    encoder = fm.FrameEncoder().fit(frame, additive + rng.normal(size=(12, 20))[frame["month"], frame["day"]])
    assert encoder.crosses_ == [("month", "day")]
    rows = encoder.transform({"month": np.array([3, np.nan]), "day": np.array([7, 7]), "hour": np.array([0, 0])})
    last = encoder.get_feature_names_out()[rows.indices[rows.indptr[1:] - 1]]
    assert last.tolist() == ["month=3 & day=7", "month & day=(other)"]


def test_weights_count_as_repeats_and_odd_columns_are_harmless(rng):
    frame = pd.DataFrame(
        {
            "size": rng.lognormal(size=300),
            "id": [f"row {number}" for number in range(300)],
            "constant": 2.5,
            "empty": np.nan,
            "wait": pd.to_timedelta(rng.integers(900, size=300), unit="s"),
            "zip": pd.Categorical(rng.choice([10115, 80331, 50667], 300)),
        }
    )
    weights = rng.integers(3, size=300)
    rows, plain = np.repeat(np.arange(300), weights), frame.drop(columns="id")
    weighted, repeated = fm.FrameEncoder().fit(plain, None, weights), fm.FrameEncoder().fit(plain.iloc[rows])
    assert_close(weighted.transform(plain).toarray(), repeated.transform(plain).toarray(), 1e-12)
    names = set(fm.FrameEncoder().fit(frame).get_feature_names_out())
    assert {name for name in names if name.startswith("id")} == {"id=(missing)", "id=(other)"}
    assert ("zip" in names, "zip=10115" in names, "wait" in names) == (False, True, True)
