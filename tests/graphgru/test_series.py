"""Series in every form that users hold them, their dates, and what is learned from the training rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from scipy.sparse import csr_array

from jaxproc import graphgru, tables
from jaxproc.graphgru import as_adjacency, as_coords, as_series
from jaxproc.graphgru._data.preprocessing import column_quantiles
from jaxproc.graphgru._data.seasons import choose_cycles, seasonal_means
from jaxproc.graphgru._data.stations import choose_edges, fastest_form
from jaxproc.graphgru._data.timeline import DAY
from jaxproc.graphgru._estimators import baselines
from jaxproc.graphgru._solvers.shrinkage import monotone_shrinkage
from tests.helpers import assert_close, generators

WIDE = pd.DataFrame(np.arange(60.0).reshape(20, 3), pd.date_range("2024-02-20", periods=20, name="date"), list("abc"))
LONG = WIDE.reset_index().melt("date", var_name="station")


def in_polars(frame):
    return pl.DataFrame({name: frame[name].tolist() for name in frame})


FORMS = {
    "index": lambda frame: frame,
    "column": lambda frame: frame.reset_index(),
    "polars": lambda frame: in_polars(frame.reset_index()).with_columns(pl.col("date").dt.date()),
    "long": lambda frame: frame.reset_index().melt("date", var_name="station").sort_values(["date", "station"]),
    "long index": lambda frame: FORMS["long"](frame).set_index(["date", "station"]),
    "long polars": lambda frame: in_polars(FORMS["long"](frame)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_read_and_continued_in_kind(form):
    series, later = as_series(form(WIDE[:15])[::-1]), form(WIDE[15:])
    assert (series.values[..., 0].tolist(), series.stations) == (WIDE[:15].values.tolist(), list("abc"))
    continued = series.continued(WIDE.values[15:, :, None])
    if isinstance(later, pl.DataFrame):
        assert continued.equals(later)
    else:
        assert continued.to_csv(index=None not in later.index.names) == later.to_csv(
            index=None not in later.index.names
        )


@pytest.mark.parametrize(
    ("step", "start", "zone"),
    [
        ("5min", "2024-01-01", None),
        ("B", "2024-01-01", None),
        ("W-SUN", "2024-01-01", None),
        ("MS", "2022-01-01", None),
        ("ME", "2022-01-01", None),
        ("QE", "2019-01-01", None),
        ("YS", "1990-01-01", None),
        ("D", "2024-03-09", "Europe/Berlin"),
        ("h", "2024-10-26 06:00", "Europe/Berlin"),
        ("D", "2024-03-09", "UTC+05:30"),
    ],
)
def test_dates_go_on_in_the_series_own_steps_and_a_gap_is_missing(step, start, zone):
    dates = pd.date_range(start, periods=30, freq=step, tz=zone)
    series = as_series(pd.DataFrame({"a": np.arange(20.0)}, dates[:20]).drop(dates[[1, 7]]))
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [1, 7]
    assert list(map(str, series.continued(np.zeros((10, 1, 1))).index)) == list(map(str, dates[20:]))


def test_times_may_be_numbers_text_or_only_rows():
    def next_row(frame, **names):
        series = as_series(frame, **names)
        return len(series.values), series.continued(np.zeros((1, 1, 1))).reset_index().iloc[0].tolist()

    assert next_row(pd.DataFrame({"year": [1990, 1995, 2005], "a": 1.0})) == (4, [0, 2010, 0])
    assert next_row(pd.DataFrame({"time": [0.1, 0.2, 0.3], "a": 1.0})) == (3, [0, pytest.approx(0.4), 0])
    assert next_row(pd.DataFrame({"a": 1.0}, ["2024-02-27", "2024-02-28"])) == (2, [pd.Timestamp("2024-02-29"), 0])
    assert next_row(pd.DataFrame({"a": 1.0}, [5, 6, 8])) == (4, [9, 0])
    assert next_row(pd.DataFrame({"a": 1.0}, [5, 10, 20])) == (4, [25, 0])
    assert next_row(pd.DataFrame({"date": [202411, 202412], "a": 1.0})) == (2, [0, pd.Timestamp("2025-01-01"), 0])
    with pytest.warns(UserWarning, match="most of the series' 100 steps"):
        next_row(pd.DataFrame({"t": [1, 2, 3, 100], "a": 1.0}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.concat([WIDE, WIDE[3:4]]), "the time 2024-02-23 in row 20 is repeated"),
        (pd.concat([LONG, LONG[23:24]]), "the time 2024-02-23 in row 60 is repeated for b"),
        (WIDE.rename({WIDE.index[0]: pd.Timestamp("2024-02-20 09:30")}), "'2024-02-20 09:30' in row 0 is off"),
        (WIDE.set_axis(WIDE.index.strftime("%d/%m/%Y")), "such as '20/02/2024'. Convert it to datetimes"),
        (WIDE.replace(7.0, np.inf), "inf in row 2 is not finite"),
        (LONG.assign(note="dry"), "the column 'note' must hold numbers"),
        (np.ones(5), r"must be \(time, nodes\)"),
        (WIDE[:0], "no readings"),
    ],
)
def test_a_bad_series_is_named(data, message):
    with pytest.raises(ValueError, match=message):
        as_series(data)


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"time": [5, 6, 7], "when": np.array(["2024-01-01", "2024-01-02", "2024-01-03"], "M8[s]")}, "when"),
        ({"year": [2020, 2021, 2022], "Time": [0.5, 1.0, 1.5]}, "Time"),
        ({"day": [0.5, 2.5, 1.5], "month": [202411, 202412, 202501]}, "month"),
        ({"day": [0.5, 2.5, 1.5]}, None),
    ],
)
def test_a_frame_and_its_file_have_the_same_time_column(columns, time, tmp_path):
    frame = pd.DataFrame({"a": [1.5, 0.5, 4.5]} | columns)
    frame.to_csv(tmp_path / "series.csv", index=False)
    read, series = tables.read_series(tmp_path / "series.csv")
    assert series.layout.time == as_series(frame).layout.time == time
    assert series.timeline == as_series(frame).timeline
    assert time is None or series.timeline.rows(read[time]).tolist() == [0, 1, 2]


def test_a_mistyped_year_is_refused_before_it_fills_the_memory():
    times = np.append(np.datetime64("2024-01-01", "s") + np.arange(9).astype("m8[s]"), np.datetime64("9024-01-01", "s"))
    with pytest.raises(MemoryError, match="mistyped date"):
        as_series({"at": times, "a": np.ones(10)})


def test_coordinates_and_graphs_are_matched_by_name():
    wide, long = as_series(WIDE), as_series(LONG)
    places = pd.DataFrame({"Lon": [30, 10, 20, 0], "id": list("cabz"), "height": 5, "Lat": [3, 1, 2, 0]})
    for frame in places, places.set_index("id"), in_polars(places):
        assert as_coords(frame, long).tolist() == [[1, 10], [2, 20], [3, 30]]
    weights = np.array([[0, 0, 0], [1, 0, 3], [0, 2, 0]])
    named = pd.DataFrame({"source": list("acb"), "target": list("bbc"), "weight": [1, 3, 2]})
    square = pd.DataFrame(weights, list("abc"), list("abc")).iloc[::-1]
    for graph in weights, csr_array(weights), ([0, 2, 1], [1, 1, 2], [1, 3, 2]), named, square:
        assert as_adjacency(graph, wide).toarray().tolist() == [[0, 0, 0], [0.25, 0, 0.75], [0, 1, 0]]
    for read, data, message in [
        (as_coords, places[1:], "no coordinates for the station 'c'"),
        (as_coords, np.ones((3, 2)), "a long table's stations have no order"),
        (as_adjacency, named.rename(columns={"weight": "w"}), "name the third one weight"),
        (as_adjacency, named.replace("c", "q"), "station 'q' in row 1 is not in the series"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(data, long)


@pytest.mark.parametrize(("hub", "form"), [(False, graphgru.Neighbours), (True, graphgru.EdgeList)])
def test_a_large_graph_stays_sparse_and_keeps_its_weights(hub, form, rng):
    weights = np.eye(500, k=1) + 2 * np.eye(500, k=-3)
    weights[0] += hub
    graph, features = fastest_form(csr_array(weights)), rng.normal(size=(500, 1, 2))
    assert isinstance(graph, form)
    assert_close(graph.mix(graphgru.Dense(np.eye(500)).mix(features))[:, 0], weights @ features[:, 0], 1e-5)


def test_the_default_edges_suit_the_number_of_stations(rng):
    def chosen(edges, n_nodes, coords=None, graph=None):
        edges, _, graph = choose_edges(edges, 8, as_series(np.ones((1, n_nodes))), coords, graph)
        return edges, graph

    coords = rng.random((70_000, 2))
    assert chosen("auto", 3) == ("learned", None)
    assert [chosen("auto", 3, None, sign * np.eye(3))[0] for sign in (1, -1)] == ["learned", "given"]
    assert chosen("auto", 70_000, coords, ([0], [1]))[0] == "given"
    assert chosen("auto", 70_000) == ("low_rank", None)
    assert chosen("auto", 70_000, coords)[1].nnz == 8 * 70_000
    with pytest.raises(MemoryError, match=r"learned edges between 700,000 stations.*nearest"):
        chosen("learned", 700_000)


def test_seasonal_means_and_those_that_leave_out_a_rows_period(rng):
    clock = np.datetime64("2024-01-01", "us") + np.arange(3 * 288) * np.timedelta64(5, "m")
    values = np.where(rng.random((len(clock), 2)) < 0.1, np.nan, rng.normal(size=(len(clock), 2)))
    table, others = seasonal_means(choose_cycles(DAY / 288, len(clock))[0], clock, values)
    for row in 0, 286, 400:
        apart = np.arange(len(clock)) - row
        near = (apart + 3) % 288 <= 6
        assert_close(table[0, row % 288], np.nanmean(values[near], 0), 1e-9)
        assert_close(others[row], np.nanmean(values[near & (np.abs(apart) > 3)], 0), 1e-9)


@given(generators)
def test_quantiles_past_missing_values(rng):
    values, levels = np.where(rng.random((30, 4)) < 0.3, np.nan, rng.normal(size=(30, 4))), rng.random(3)
    assert_close(column_quantiles(values, levels), np.nanquantile(values, levels, 0).T, 1e-12)


@given(generators)
def test_the_shrinkage_is_the_best_that_never_rises(rng):
    losses = rng.random((5, 3))
    paths = [path for path in np.ndindex(5, 5, 5) if path[0] >= path[1] >= path[2]]
    best = min(paths, key=lambda path: losses[path, range(3)].sum())
    shrinkage, total = monotone_shrinkage(losses)
    assert ((4 * shrinkage).tolist(), total) == (list(best), pytest.approx(losses[best, range(3)].sum()))


@pytest.mark.parametrize(("lag", "shift"), [(4, 0), (1, 1)], ids=["its own past", "its neighbour"])
def test_the_linear_baseline_finds_a_linear_rule(lag, shift, rng):
    values = rng.normal(size=(900, 6))
    for row in range(lag, len(values)):
        values[row] += 0.9 * np.roll(values[row - lag], shift)
    task, origins = baselines.Task(values, 600, 700, 5, 2), np.arange(700, 899)
    forecast = baselines.linear(task, baselines.climatology(task, None, np.arange(900)))(origins)
    assert np.std(forecast[:, 0] - values[origins]) == pytest.approx(1, abs=0.06)


def test_the_climatology_is_weekly_only_where_that_clearly_helps(rng):
    clock, noise = (
        np.datetime64("2020-01-01", "us") + np.arange(900) * np.timedelta64(1, "D"),
        rng.normal(size=(900, 9)),
    )
    for rhythm, period in (0, "year"), (3 * (np.arange(900)[:, None] % 7 == 2), "week"):
        task = baselines.Task(noise + rhythm + np.sin(np.arange(900)[:, None] / 58), 800, 900, 3, 3)
        assert baselines.best_cycle(task, choose_cycles(DAY, 800), clock).period == period


def test_simulated_rain_drifts_with_the_wind():
    rain = graphgru.simulate_rain(25, 400, wind=(0, -90), missing=0, seed=1)
    leading = np.corrcoef(rain.readings[1:].T, rain.readings[:-1].T)[:25, 25:]
    north, east = np.median(rain.coords[leading.argmax(1)] - rain.coords, 0) * 111.2
    assert (40 < north < 120, abs(east) < 25) == (True, True)
    assert (rain.readings.min(), 0.35 < np.mean(rain.readings == 0) < 0.65) == (0, True)


def test_the_baselines_are_as_strong_as_the_published_ones_on_road_speeds(real_events):
    series = as_series(pd.read_csv(real_events.parent / "series/losloop.csv.gz"))
    task, clock = baselines.Task(series.values[..., 0], 1411, 1612, 12, 12), series.timeline.clock(np.arange(2016))
    climate = baselines.climatology(task, baselines.best_cycle(task, choose_cycles(DAY / 288, 1411), clock), clock)
    origins = np.arange(1612, 2005)
    truth = task.targets(task.values, origins)
    assert np.abs(task.targets(climate, origins) - truth).mean() == pytest.approx(5.242, abs=1e-3)
    assert np.mean((baselines.linear(task, climate)(origins) - truth) ** 2) ** 0.5 < 6.894
