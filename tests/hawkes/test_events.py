"""Every way of giving events means the same thing, and bad ones are named."""

import datetime

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import random_params, random_rows
from tests.helpers import assert_close


@pytest.fixture
def params(rng):
    return random_params(rng)


def reordered(rows, order):
    return rows | {name: rows[name][order] for name in ("times", "types", "marks", "sizes") if rows[name] is not None}


def test_rows_in_any_order_and_marks_in_the_callers(rng, params):
    rows = random_rows(rng)
    expected = reference.log_likelihood(params, reference.as_events(**rows))
    shuffled = reordered(rows, rng.permutation(70))
    bare = hawkes.as_events(**shuffled | {"marks": None})
    traced = jax.jit(hawkes.make_events, static_argnames="n_types")(**shuffled)
    for events in (hawkes.as_events(**shuffled), bare.with_marks(shuffled["marks"]), traced):
        assert_close(hawkes.log_likelihood(params, events), expected, 1e-5)
        assert (np.diff(shuffled["times"][events.rows]) >= 0).all()


def test_make_events_keeps_unix_times(rng, params):
    rows = random_rows(rng, origin=1.7e9)
    expected = reference.log_likelihood(params, reference.as_events(**rows))
    assert_close(hawkes.log_likelihood(params, hawkes.make_events(**rows)), expected, 1e-5)

    rows |= {"times": np.round(rows["times"]).astype(int), "start": 1_000_000_000, "end": 1_700_000_100}
    events = jax.jit(hawkes.make_events, static_argnames="n_types")(**rows)
    assert_close(hawkes.intensities(params, events), reference.intensities(params, reference.as_events(**rows)), 1e-5)


def test_padding_and_masked_rows_take_no_part(rng, params):
    rows = random_rows(rng)
    kept = rng.random(70) < 0.7
    events = hawkes.as_events(**reordered(rows, kept))
    for name in ("times", "marks", "sizes"):
        rows[name][~kept] = np.nan
    for other in (events.pad(70), hawkes.make_events(**rows, mask=kept)):
        assert len(other) == 70
        for kernel in (jax.value_and_grad(hawkes.log_likelihood), hawkes.em_step):
            assert_close(kernel(params, other), kernel(params, events), 1e-5)
        assert_close(hawkes.responsibilities(params, other).sum(), kept.sum(), 1e-5)


@pytest.mark.parametrize("sparse_marks", [False, True])
def test_each_sequence_uses_its_own_window_and_an_empty_one_counts(sparse_marks, rng, params):
    first, second = random_rows(rng, 40, width=0), random_rows(rng, 30, width=0, origin=10.0)
    expected = sum(reference.log_likelihood(params, reference.as_events(**rows)) for rows in (first, second))
    expected -= 7 * params.baseline.sum()
    marks = sparse.csr_array(np.full((70, 4), 0.5)) if sparse_marks else np.full((70, 4), 0.5)
    long = hawkes.as_events(
        **{name: np.r_[second[name], first[name]] for name in ("times", "types", "sizes")},
        marks=marks,
        sequences=["b"] * 30 + ["a"] * 40,
        start={"a": 0, "none": 3, "b": 10},
        end={"b": second["end"], "a": first["end"], "none": 10},
    )
    empty = hawkes.as_events([], sizes=[], start=3, end=10)
    joined = hawkes.concatenate([hawkes.as_events(**first), empty, hawkes.as_events(**second)])
    for events in (long, joined):
        assert_close(hawkes.log_likelihood(params, events), expected, 1e-5)
        assert len(events) == 70
        assert not np.asarray(hawkes.h_matrix(params, events))[40:, :40].any()


def test_a_split_scores_the_rest_given_the_history(rng, params):
    rows = random_rows(rng, width=0)
    cut = rows["times"][45]
    before, after = hawkes.as_events(**rows).split(cut)
    early = reference.as_events(**reordered(rows, rows["times"] < cut) | {"end": cut})
    whole = reference.log_likelihood(params, reference.as_events(**rows))
    assert_close(hawkes.log_likelihood(params, before), reference.log_likelihood(params, early), 1e-5)
    for rest in (after, hawkes.make_events(**rows | {"start": cut})):
        assert_close(hawkes.log_likelihood(params, rest), whole - reference.log_likelihood(params, early), 1e-5)


def test_held_out_events_have_their_own_mark_measure(rng):
    rows = random_rows(rng)
    _, after = hawkes.as_events(**rows).split(20.0)
    late = reference.as_events(**reordered(rows, rows["times"] >= 20))
    assert_close(after.mark_moment, reference.mark_measure(late)[1], 1e-6)


SECONDS = np.array([0, 43_200, 43_201, 259_200])
DATES = np.datetime64("2024-03-30T00:00:00") + SECONDS.astype("timedelta64[s]")


@pytest.mark.parametrize(
    "times",
    [
        DATES,
        DATES.astype("datetime64[ns]"),
        DATES.tolist(),
        [
            date.replace(tzinfo=datetime.UTC).astimezone(datetime.timezone(datetime.timedelta(hours=9)))
            for date in DATES.tolist()
        ],
        pd.Series(DATES),
        pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        pl.Series(DATES.astype("datetime64[us]")),
        SECONDS.astype("timedelta64[s]"),
    ],
)
def test_dates_are_measured_in_days(times):
    events = hawkes.as_events(times)
    assert_close(np.float64(events.clock.high) + np.float64(events.clock.low), SECONDS / 86_400, 1e-13)


def test_integer_nanoseconds_stay_distinct():
    assert hawkes.as_events(1_700_000_000_000_000_000 + np.arange(4)).times.tolist() == [0, 1, 2, 3]


def test_lists_by_type_and_named_types():
    by_type = hawkes.as_events([np.array([1.0, 4.0]), np.array([]), np.array([2.0])])
    assert (by_type.types.tolist(), by_type.n_types) == ([0, 2, 0], 3)
    named = hawkes.as_events([1, 2, 4], pd.Series(["theft", "arson", "theft"]))
    assert (named.types.tolist(), named.labels.type_names.tolist()) == ([1, 0, 1], ["arson", "theft"])


def test_sparse_formats_and_repeated_entries(rng, params):
    rows = random_rows(rng)
    halves = sparse.coo_array(rows["marks"] / 2)
    repeated = sparse.coo_matrix((np.tile(halves.data, 2), (np.tile(halves.row, 2), np.tile(halves.col, 2))), (70, 4))
    expected = hawkes.log_likelihood(params, hawkes.as_events(**rows))
    for marks in (repeated, repeated.tocsc(), repeated.tolil()):
        assert_close(hawkes.log_likelihood(params, hawkes.as_events(**rows | {"marks": marks})), expected, 1e-5)


def test_cosine_marks(rng):
    embeddings = rng.normal(size=(5, 3))
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    marks = hawkes.as_events(np.arange(5), marks=embeddings, similarity="cosine").marks
    assert_close(np.float64(marks) @ np.float64(marks).T, (1 + unit @ unit.T) / 2, 1e-6)
    assert np.isfinite(jax.grad(lambda m: hawkes.cosine_marks(m).sum())(np.zeros((2, 3)))).all()


def test_cells_of_a_schedule():
    times = np.array(["2024-01-01T05:30", "2024-01-01T07:00", "2024-01-03T23:00"], "datetime64[m]")
    daily = hawkes.as_events(times).with_schedule("day")
    assert daily.cells.tolist() == [5, 7, 22]  # the last event closes the window, so it ends hour 22
    assert_close(24 * daily.exposure, np.array([2] * 5 + [2.5] + [3] * 17 + [2]), 1e-6)
    assert hawkes.as_events(times).with_schedule("week").cells.tolist() == [5, 7, 70]
    stepped = hawkes.as_events([11, 12, 17], start=10, end=20).with_schedule(hawkes.Piecewise([12, 15, 30]))
    assert (stepped.cells.tolist(), stepped.exposure.tolist()) == ([0, 1, 2], [2, 3, 5, 0])
    params = hawkes.Params(np.array([[1.0, 2, 4, 8]]), 0.0, 1.0)
    assert_close(hawkes.log_likelihood(params, stepped), np.log(8) - 28, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [1, np.nan, 3]}, "time nan in row 1"),
        ({"times": [DATES[0].item(), None, DATES[1].item()]}, "time NaT in row 1"),
        ({"times": ["1", "2", "3"]}, "numbers or datetimes"),
        ({"end": 2.5}, "time 3 in row 2 is outside the window from 1 to 2.5"),
        ({"start": DATES[0]}, "are numbers, but .* is a date"),
        ({"times": [2, 2, 2]}, "window from 2 to 2 has no length"),
        ({"times": []}, "no events has no window"),
        ({"types": [0, -1, 0]}, "type -1 in row 1"),
        ({"types": [0, 0, 0.5]}, "type 0.5 in row 2"),
        ({"types": ["a", None, "b"]}, "type None in row 1 is missing"),
        ({"types": [0, 2, 1], "n_types": 2}, "type 2 in row 1 is not below n_types"),
        ({"types": [0, 1, 94_110]}, "94,111 types"),
        ({"types": [0, 1]}, "there are 3 times"),
        ({"marks": [[1], [-2], [0]]}, "mark -2.0 in row 1 is negative.*similarity='cosine'"),
        ({"marks": sparse.csr_array([[0, 0], [1, 1], [0, np.inf]])}, "mark inf in row 2"),
        ({"marks": ["a", "b", "c"]}, "MarkEncoder"),
        ({"sizes": [1, 1, -4]}, "size -4.0 in row 2 is negative"),
        ({"sequences": ["a", "a", "b"], "start": {"a": 0}}, "sequence 'b' in row 2 has no window"),
        ({"mark_measure": "uniform"}, "'uniform'; it must be one of"),
        ({"time_unit": "fortnight"}, "'fortnight'; it must be one of"),
        ({"times": [[0.1, 1, 0.5], [0.2, 0, 0.3]]}, "from_seq"),
        ({"times": np.ones((3, 3))}, "from_seq"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        hawkes.as_events(**{"times": [1, 2, 3]} | arguments)


def test_mismatched_parameters_and_tracers_are_refused(params):
    with pytest.raises(ValueError, match="events have 2 types"):
        hawkes.log_likelihood(params, hawkes.as_events([1, 2], [0, 1]))
    with pytest.raises(TypeError, match="make_events"):
        jax.jit(hawkes.as_events)(np.arange(3.0))


@pytest.mark.parametrize("spread", [1e7, 30.0, 0.0], ids=["even", "one burst", "all tied"])
def test_traced_times_are_put_in_a_stable_order(spread, rng):
    """Near 2³⁰ the high words are 128 apart, so the low words and the ties decide much of the order."""
    times = 2**30 + (spread * rng.random(3000) ** 3).astype(np.int32)
    times[0], mask = 2**30 + 10**7, rng.random(3000) < 0.9
    start = 0 if spread == 30 else 2**30 - 2**29
    events = jax.jit(lambda times: hawkes.make_events(times, None, None, start, 2**30 + 10**7 + 1, 1, mask=mask))(times)
    assert (np.asarray(events.rows) == np.argsort(np.where(mask, times, 2**31 - 1), kind="stable")).all()


def test_an_infinite_traced_time_is_padding():
    both = (hawkes.make_events(np.array([1, 2, last]), None, None, 0, 3, 1) for last in (4.0, np.inf))
    first, second = (hawkes.log_likelihood(hawkes.Params(1.0, 0.5, 1.0), events) for events in both)
    assert first == second
