"""Rounded times, opening hours, cycles, covariates, short sequences and many types are right by default."""

import json
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxproc
from benchmarks import clock_data as clocks
from benchmarks.clock_data import MONDAY, bare_dates, cascade, dated, rare_types, trades
from jaxproc import hawkes
from jaxproc.cli import main
from jaxproc.reference import hawkes as reference
from tests.helpers import assert_close


@pytest.fixture(autouse=True)
def _one_size(monkeypatch):
    """So that the tests share compiled code."""
    monkeypatch.setattr("jaxproc.hawkes._data.event_log.bucket_size", lambda size: max(8192, 1 << size.bit_length()))


def fitted(frame, settings=frozendict(), **options):
    roles = {name: name for name in ("time", "type", "sequence", "count") if name in frame}
    return hawkes.HawkesProcess(**settings).fit(frame, **roles, **options)


def branching(model):
    return model.key_figures()["branching ratio"].value


@pytest.mark.parametrize("planted", [0.0, 0.5])
@pytest.mark.parametrize(
    ("draw", "cycles"),
    [(bare_dates, ()), (trades, ()), (clocks.weekly_cycle, ("day", "week")), (clocks.yearly_cycle, ("year",))],
)
def test_the_clock_is_not_excitation_and_does_not_hide_it(draw, cycles, planted, rng):
    model = fitted(draw(rng, planted))
    assert model.cycles_ == cycles
    assert model.adjacency_[0, 0] == pytest.approx(planted, abs=0.07)
    assert model.ks_test().pvalue > 0.01


@pytest.mark.parametrize("lag", [0.25, 0.5, 1.0, 2.0])
@pytest.mark.parametrize(("rate", "size"), [(0.6, 6000), (12.0, 60_000)])
def test_bare_dates(rate, size, lag, rng):
    """With 12 events a day, one fit's error is 0.02 even from exact times, so this takes the mean of three."""
    models = [fitted(bare_dates(rng, 0.5, size, rate, lag)) for _ in range(3)]
    assert {model.resolution_ for model in models} == {1}
    assert np.mean([model.adjacency_ for model in models]) == pytest.approx(0.5, abs=0.05)
    assert np.mean([1 / model.decay_ for model in models]) == pytest.approx(lag, rel=0.25)


def test_a_lag_within_a_step_is_called_unresolved(rng):
    assert "The lag is unresolved" in fitted(bare_dates(rng, 0.5, rate=0.6, lag=0.05)).summary()
    assert "unresolved" not in fitted(bare_dates(rng, 0.5, rate=0.6, lag=1.0)).summary()


def test_rounded_fits_repeat_in_any_row_order_and_can_be_switched_off(rng):
    dates = bare_dates(rng, 0.5, rate=12, lag=0.25)["time"]
    model, shuffled = fitted({"time": dates}), fitted({"time": rng.permutation(dates)})
    assert model.log_likelihood_ == shuffled.log_likelihood_
    assert model.score({"time": dates}) == pytest.approx(model.log_likelihood_, abs=1e-2)
    assert (model.event_table()["time"] == dates).all()
    assert fitted({"time": dates}, {"schedule": None, "l1": 0}, resolution=0).adjacency_[0, 0] < 0.3


def test_links_average_over_the_order_within_a_step(rng):
    model = fitted(frame := bare_dates(rng, 0.5, rate=0.05, lag=0.3))
    days, counts = np.unique(frame["time"], return_counts=True)
    alone = (counts == 2) & (np.diff(days, prepend=days[0]) > np.timedelta64(5, "D"))
    first = np.searchsorted(frame["time"], days[alone])
    _, parent, probability = model.parents()
    assert (parent[first, 0] == first + 1).all()
    assert (parent[first + 1, 0] == first).all()
    assert_close(probability[first], probability[first + 1], 1e-3)
    assert_close(model.background_probabilities()[first], 1 - probability[first, 0], 5e-3)  # earlier days add a little
    assert (model.groups()[first] == model.groups()[first + 1]).all()
    links = model.links(top=5)
    assert_close(links.probability, np.sort(probability[:, 0])[::-1][:5], 1e-6)


def test_counts_are_the_events_that_they_count(rng):
    dates = bare_dates(rng, 0.5, lag=14.0)["time"]
    weeks = MONDAY + (dates - MONDAY) // np.timedelta64(7, "D") * np.timedelta64(7, "D")
    counts = np.bincount((weeks - MONDAY) // np.timedelta64(7, "D"))
    table = {"time": MONDAY + np.arange(len(counts)) * np.timedelta64(7, "D"), "count": counts}
    model = fitted(table)
    assert (model.resolution_, model.n_events_) == (7, len(dates))
    assert model.log_likelihood_ == pytest.approx(fitted({"time": weeks}).log_likelihood_)
    assert model.adjacency_[0, 0] == pytest.approx(0.5, abs=0.15)
    with pytest.raises(ValueError, match=r"count 0\.5 in row 0 is not a whole number"):
        fitted(table | {"count": counts * 0 + 0.5})


def test_months_of_unequal_length_leave_no_holes(rng):
    months = np.arange("2000-01", "2020-01", dtype="M8[M]")
    days = (months + np.timedelta64(1, "M")).astype("M8[D]") - months.astype("M8[D]")
    model = fitted({"time": months, "count": rng.poisson(days.astype(int))})
    assert (model.adjacency_[0, 0], model.cycles_) == (0, ())
    assert "rounded to months" in model.summary()


def test_millisecond_times(rng):
    times = np.floor(1000 * cascade(rng, 150, 45, 0.6, 1 / 3000)[0]) / 1000
    assert np.mean(np.diff(times) == 0) > 0.4
    model = fitted({"time": 1.7e9 + times})
    assert model.spectral_radius_ == pytest.approx(0.6, abs=0.05)
    assert model.decay_ == pytest.approx(3000, rel=0.2)


def test_duplicates_are_simultaneous_and_are_no_more_evidence(rng):
    times = dated(cascade(rng, 5, 600, 0.5, 0.2)[0]).astype("M8[s]")
    once, repeated = fitted({"time": times}), fitted({"time": np.repeat(times, rng.integers(1, 4, len(times)))})
    assert repeated.resolution_ == 0
    assert repeated.decay_ == pytest.approx(once.decay_, rel=0.08)
    assert repeated.standard_errors_.decay > 0.9 * once.standard_errors_.decay


def test_a_schedules_cells_are_no_finer_than_the_step(rng):
    frame = bare_dates(rng, 0.0)
    weekly = fitted(frame, {"schedule": "week"})
    assert weekly.baseline_.shape == (1, 7)
    assert weekly.aic_ > fitted(frame).aic_ - 5
    assert "baseline Tuesdays " in weekly.summary()


def test_a_daily_schedule_finds_the_closed_hours_too(rng):
    model = fitted(trades(rng, 0.0), {"schedule": "day"})
    assert (model.adjacency_[0, 0], model.closed_hours_) == (0, ["every day 16:00 to 09:30", "Saturdays and Sundays"])
    np.testing.assert_allclose(model.baseline_[0, 9:16], 170, rtol=0.15)
    assert "baseline at 09:00" in model.summary()


def test_closed_hours_and_holidays_in_scores_and_forecasts(rng, tmp_path):
    times = trades(rng, 0.5)["time"]
    times = times[~np.isin(times.astype("M8[D]"), np.array(["2021-02-15", "2021-04-02"], "M8[D]"))]
    fitted({"time": times}).save(tmp_path / "model.npz")
    model = jaxproc.load(tmp_path / "model.npz")
    assert "holidays: 2" in model.summary()
    assert np.isfinite(model.score({"time": np.array(["2021-07-05T10:00", "2021-07-05T23:00"], "M8[m]")}))
    assert (model.intensity(["2021-03-02T12:00", "2021-03-02T20:00"])[:, 0] > 0).tolist() == [True, False]
    sample = (model.simulate(random_state=0).times - MONDAY) / np.timedelta64(1, "D")
    assert clocks.in_market_hours(sample + 1e-4).mean() > 0.995
    assert len(sample) == pytest.approx(len(times), rel=0.1)


@pytest.mark.parametrize("library", [pd, pl])
def test_cycles_follow_the_local_clock(library, rng):
    local = pd.Timestamp("2023-01-01") + pd.to_timedelta(
        24 * rng.integers(365, size=2000) + rng.uniform(9, 10, 2000), "h"
    )
    column = pl.Series(local.to_numpy()).dt.replace_time_zone("America/New_York")
    model = fitted(library.DataFrame({"time": local.tz_localize("America/New_York") if library is pd else column}))
    assert (model.adjacency_[0, 0], model.closed_hours_) == (0, ["every day 10:00 to 09:00"])
    rates = model.background_rate(["2024-01-10T14:30", "2024-07-10T13:30", "2024-07-10T14:30"])[:, 0]
    np.testing.assert_allclose(rates, [24 * 2000 / 365, 24 * 2000 / 365, 0], rtol=0.01)


def test_types_may_keep_hours_of_their_own(rng):
    parts = [
        cascade(rng, 15, 200, shape=lambda days, sign=sign: 1 + sign * np.sin(2 * np.pi * days))[0] for sign in (1, -1)
    ]
    model = fitted({"time": dated(np.concatenate(parts)), "type": np.repeat(["lark", "owl"], list(map(len, parts)))})
    assert not model.adjacency_.any()
    morning, evening = model.background_rate(["2021-03-01T06:00", "2021-03-01T18:00"])
    assert min(morning[0] / morning[1], evening[1] / evening[0]) > 10
    assert re.search("lark: busiest at 0[4-7]|owl: busiest at 1[6-9]", model.summary())


@pytest.fixture
def weather(rng):
    days = np.arange(1100.0)
    return pd.DataFrame({"day": dated(days), "temperature": clocks.temperature(days) + rng.normal(0, 3, 1100)})


@pytest.mark.parametrize("planted", [0.0, 0.5])
def test_a_covariate_and_its_error(planted, weather, rng):
    factors = np.exp(0.05 * (weather.temperature.to_numpy() - 10))
    frame = {"time": dated(cascade(rng, 5, 1096, planted, 0.5, lambda days: factors[days.astype(int)])[0])}
    model = fitted(frame, covariates=weather)
    assert model.adjacency_[0, 0] == pytest.approx(planted, abs=0.07)
    error = model.coefficient_errors_["temperature"]
    assert abs(model.coefficients_["temperature"] - 0.05) < 3 * error < 0.01
    assert (model.cycles_, "log baseline per temperature" in model.summary()) == ((), True)
    if planted:
        return
    assert fitted(frame, covariates=weather.set_index("day")[::-1]).coefficients_ == model.coefficients_
    with pytest.raises(ValueError, match="the covariates have no row for 2024-01"):
        model.forecast(30)
    warm, cold = (
        model.forecast(
            30,
            paths=100,
            covariates={"day": dated(np.arange(1090.0, 1130)), "temperature": np.full(40, degrees)},
            random_state=0,
        )
        for degrees in (20.0, 0.0)
    )
    assert warm.mean / cold.mean == pytest.approx(np.e, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": {"time": [0, 5, 5, 12], "x": [1, 2, 3, 4]}}, "two rows for 5"),
        ({"covariates": {"time": [0, 5], "x": [1, 1]}}, "covariate 'x' is empty or constant"),
        ({"covariates": {"x": [0, 5], "y": [1, 2]}}, "no column of times"),
        ({"covariates": {"time": [3, 9], "x": [1, 2]}}, "no row for 2"),
        ({"observed": [(0, 3), (6, 9)]}, "time 4.* in row 2 is outside the observed intervals"),
        ({"observed": [(5, 0)]}, "from 5 to 0 has no length"),
        ({"observed": [0, 9]}, "two columns, from and to"),
        ({"resolution": -1}, "resolution -1 must be 0 or more"),
        ({"zone": "Europe/Paris"}, "is for dates"),
    ],
)
def test_bad_tables_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fitted({"time": np.array([1, 2, 4, 8])}, **options)


def test_closures_against_the_reference(rng):
    """Two windows, with history; each closure takes its part of the compensator away."""
    observed = np.array([[0, 10], [14, 22], [23, 40], [48, 60.0]])
    times = np.sort(np.concatenate([rng.uniform(*interval, 30) for interval in observed]))
    frame = {"time": times, "type": rng.integers(2, size=120), "sequence": rng.integers(2, size=120)}
    params = hawkes.Params(np.array([0.4, 0.2]), np.array([[0.3, 0.2], [0.4, 0.1]]), 0.3)
    held = {"decay": 0.3, "baseline": params.baseline, "adjacency": params.adjacency}
    model = fitted(frame, held, start=0, end=60, since=5, observed=observed)

    def of_sequence(number, decay=0.3):
        own = frame["sequence"] == number
        events, at = reference.as_events(times[own], frame["type"][own], start=0, end=60), params._replace(decay=decay)

        def expected(until):
            return sum(
                reference.compensators(at, events, last) - reference.compensators(at, events, first)
                for first, last in observed.clip(5, until)
            )

        ends = [expected(time)[kind] for time, kind in zip(events.times, events.types, strict=True) if time >= 5]
        return np.log(reference.intensities(at, events))[events.times >= 5].sum() - expected(60).sum(), np.array(ends)

    assert model.log_likelihood_ == pytest.approx(of_sequence(0)[0] + of_sequence(1)[0], abs=1e-3)
    first = (frame["sequence"] == 0) & (times >= 5)
    for kind in 0, 1:
        own = frame["type"][first] == kind
        assert_close(model.residuals()[first][own].cumsum(), of_sequence(0)[1][own], 1e-4)
    slope = sum(of_sequence(number, 0.3001)[0] - of_sequence(number, 0.2999)[0] for number in (0, 1)) / 2e-4
    assert jax.grad(hawkes.log_likelihood)(params, model.as_events()).decay == pytest.approx(slope, rel=1e-3)


def test_an_outage_is_not_excitation(rng):
    times = cascade(rng, 8, 1000, is_open=lambda days: abs(days - 400) > 100)[0]
    assert fitted({"time": times}).adjacency_[0, 0] > 0.5
    assert fitted({"time": times}, observed=[(0, 300), (500, 1000)]).adjacency_[0, 0] == 0
    inclusive = fitted({"time": np.floor(times)}, observed=[(0, 299), (500, 999)])
    assert inclusive.baseline_[0] == pytest.approx(len(times) / 800, rel=1e-3)


def test_a_drift_gets_both_readings(rng):
    frame = {"time": cascade(rng, 5, 1000, shape=lambda days: 1 + 0.7 * np.sin(days / 130))[0]}
    assert "better (AIC" in (text := fitted(frame).summary())
    assert "with 0% triggered" in text
    drifting = fitted(frame, {"trend": True})
    assert drifting.adjacency_[0, 0] == 0
    np.testing.assert_allclose(drifting.background_rate([204, 613])[:, 0], [8.5, 1.5], rtol=0.2)
    growing = {"time": cascade(rng, 3, 1400, shape=lambda days: np.exp(days / 700 - 1))[0]}
    assert "with 0% triggered" in fitted(growing).summary()
    steady = {"time": cascade(rng, 5, 1000, 0.5, 0.2)[0]}
    assert "two readings" not in fitted(steady).summary()
    assert fitted(steady, {"trend": True}).adjacency_[0, 0] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("staggered", [False, True])
def test_short_sequences_with_no_windows(staggered, rng):
    frame = clocks.short_sequences(rng, staggered)
    assert np.bincount(frame["sequence"]).tolist().count(1), "one sequence should have a single event"
    model = fitted(frame)
    np.testing.assert_allclose([model.baseline_[0], model.adjacency_[0, 0]], [0.05, 0.8], rtol=0.1)
    assert model.score(frame) == pytest.approx(model.log_likelihood_, abs=0.1)


@pytest.mark.parametrize(("n_types", "size"), [(50, 1000), (200, 3000)])
def test_independent_rare_types(n_types, size, rng):
    frame = rare_types(rng, 0.0, 2 * size, n_types)
    before, _ = hawkes.as_events(frame["time"], frame["type"], n_types=n_types).split(size)
    seen = np.bincount(frame["type"][frame["time"] < size], minlength=n_types) > 0
    after = hawkes.as_events(*(frame[name][seen[frame["type"]]] for name in frame), n_types=n_types, since=size)
    model = hawkes.HawkesProcess().fit(before)
    assert model.key_figures()["background share"].value > 0.9
    rates = np.bincount(before.types[before.mask], minlength=n_types) / before.exposure
    poisson = hawkes.log_likelihood(hawkes.Params(rates, np.zeros((n_types, n_types)), 1.0), after)
    assert model.score(after) == pytest.approx(float(poisson), rel=0.01)


@pytest.mark.parametrize("children", ["same", "any", "next"])
def test_excitation_among_rare_types_is_found_wherever_it_lies(children, rng):
    frame = rare_types(rng, 0.5, children=children)
    model = hawkes.HawkesProcess().fit(hawkes.as_events(frame["time"], frame["type"], n_types=200))
    assert branching(model) == pytest.approx(0.5, abs=0.07)
    assert model.decay_ == pytest.approx(1, rel=0.25)


def test_a_few_types_get_their_true_pairs_and_one_without_excitation_gets_none(rng):
    times, types = cascade(rng, 1, 6000, 0.5, types=np.full(7, 1 / 7))
    model = fitted({"time": np.r_[times, rng.uniform(0, 6000, 900)], "type": np.r_[types, np.full(900, 7)]})
    np.testing.assert_allclose(model.adjacency_, np.diag([0.5] * 7 + [0]), atol=0.1)
    assert np.count_nonzero(model.standard_errors_.adjacency > 0) <= 10


@pytest.mark.heavy
def test_shrinkage_beats_the_plain_maximum_on_a_sparse_network(rng, tmp_path):
    adjacency, columns = clocks.sparse_network(rng)
    frame = pd.DataFrame(columns)
    model, plain = (fitted(frame[:10_000], {"l1": l1, "decay": 1.0}) for l1 in (None, 0))
    assert model.score(frame, since=frame.time[10_000]) > plain.score(frame, since=frame.time[10_000]) + 500
    for measure in roc_auc_score, average_precision_score:
        ours, theirs = (measure(adjacency.ravel() > 0, each.adjacency_.ravel()) for each in (model, plain))
        assert ours > theirs
    model.save(tmp_path / "model.npz")
    errors = jaxproc.load(tmp_path / "model.npz").standard_errors_.adjacency
    assert np.mean(adjacency[errors > 0] > 0) > 0.95
    assert np.isnan(errors).mean() > 0.95


@pytest.mark.heavy
def test_nine_hundred_types_take_little_memory(rng, monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 2**20, "SC_PHYS_PAGES": 2048}.get)
    frame = rare_types(rng, 0.5, 10_000, 1450)
    model = fitted(frame, {"decay": 1.0})
    assert len(model.types_) > 900
    assert model.adjacency_.sum(0) @ np.unique(frame["type"], return_counts=True)[1] / model.n_events_ == pytest.approx(
        0.5, abs=0.05
    )
    with pytest.raises(MemoryError, match="types needs about"):
        fitted(frame, {"decay": 1.0, "l1": 0})


def test_nanoseconds_over_three_centuries(rng):
    times = np.datetime64("1700-01-01", "us") + (rng.random(500) * 320 * 365 * 8.64e10).astype("m8[us]")
    assert fitted({"time": times.astype("M8[ns]")}).log_likelihood_ == fitted({"time": times}).log_likelihood_


@pytest.mark.parametrize("stray", [-1, 2])
def test_a_traced_type_out_of_range_is_nan(stray):
    params, times = hawkes.Params(np.ones(2), np.full((2, 2), 0.1), 1.0), np.array([1.0, 2, 3])
    scores = [
        hawkes.log_likelihood(params, hawkes.make_events(times, [0, 1, stray], None, 0, end, 2)) for end in (4, 2.5)
    ]
    assert np.isnan(scores).tolist() == [True, False]


def test_the_command_line(weather, rng, tmp_path, capsys):
    def command(*options):
        assert main(["hawkes", "fit", str(tmp_path / "events.csv"), "--time", "day", "--json", *map(str, options)]) == 0
        return json.loads(capsys.readouterr().out)

    weather.to_csv(tmp_path / "weather.csv", index=False)
    counts = rng.poisson(5 * np.exp(0.05 * (weather.temperature - 10))) * (weather.index // 100 != 3)
    weather.assign(cases=counts).to_csv(tmp_path / "events.csv", index=False)
    (tmp_path / "observed.csv").write_text("from,to\n2021-01-04,2021-10-31\n2022-02-08,2024-01-09\n")
    report = command(
        "--count", "cases", "--covariates", tmp_path / "weather.csv", "--observed", tmp_path / "observed.csv"
    )
    assert (report["n_events"], report["resolution"], report["adjacency"]) == (counts.sum(), 1, [[0]])
    assert report["coefficients"]["temperature"] == pytest.approx(0.05, abs=0.006)

    local = pd.Series(trades(rng, 0.0)["time"]).dt.tz_localize("America/New_York")
    for times, options in (local, []), (local.dt.tz_convert("UTC"), ["--zone", "America/New_York"]):
        times.rename("day").to_csv(tmp_path / "events.csv", index=False)
        assert command(*options)["closed_hours"] == ["every day 16:00 to 09:30", "Saturdays and Sundays"]
    assert command("--schedule", "none", "--l1", 0)["spectral_radius"] > 0.9


@pytest.mark.parametrize(("option", "shape"), [("--per-pair", (2, 2)), ("--free-form --support 4 --bins 4", (4, 2, 2))])
def test_the_command_fits_a_shape_for_each_pair(option, shape, rng, tmp_path, capsys):
    pd.DataFrame(rare_types(rng, 0.5, n_types=2)).to_csv(tmp_path / "events.csv", index=False)
    options = "--time", "time", "--type", "type", "--json", "--out", str(tmp_path), *option.split()
    assert main(["hawkes", "fit", str(tmp_path / "events.csv"), *options]) == 0
    assert np.shape(json.loads(capsys.readouterr().out)["adjacency"]) == shape
    np.testing.assert_allclose(pd.read_csv(tmp_path / "influence.csv").children, [0.5, 0.5, 0, 0], atol=0.1)
    assert (tmp_path / "triggering_kernel.png").exists()


def test_a_mesh_gives_one_devices_fit(mesh, rng):
    """With closed hours, a cycle and shrinkage at once."""
    times, types = cascade(
        rng,
        60,
        120,
        0.5,
        0.01,
        lambda days: 1 + 0.8 * np.sin(20 * np.pi * days),
        clocks.in_market_hours,
        np.full(8, 1 / 8),
    )
    alone, split = (
        fitted({"time": dated(times), "type": types}, {"mesh": each, "decay": 100.0}) for each in (None, mesh)
    )
    assert (split.cycles_, split.closed_hours_) == (alone.cycles_, alone.closed_hours_) != ((), [])
    assert_close([split.adjacency_, split.residuals()], [alone.adjacency_, alone.residuals()], 1e-2)


def test_a_few_repeated_rows_do_not_make_exact_times_rounded(rng):
    times = rng.uniform(0, 1000, 300)
    model = fitted({"time": np.r_[times, times[:10]]})
    assert (model.resolution_, model.adjacency_[0, 0]) == (0, 0)


def test_sequences_of_one_burst_each_share_the_longest_window(rng):
    sizes = rng.integers(2, 6, 100)
    times = np.concatenate([rng.uniform(0, 1000) + rng.exponential(0.01, size).cumsum() for size in sizes])
    model = fitted({"time": times, "sequence": np.repeat(np.arange(100), sizes)}, start=0)
    assert model.as_events().exposure[0] == pytest.approx(100 * times.max(), rel=0.01)
