"""Known answers on public data. Each test skips where the data is absent."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxproc import hawkes
from jaxproc.cli import main
from jaxproc.reference import hawkes as in_time
from jaxproc.reference import spacetime as reference


def test_the_published_retweet_fit(real_events):
    model = hawkes.HawkesProcess().fit(np.unique(pd.read_csv(real_events / "retweets_niwa.csv").unix_seconds) / 60)
    found = [model.baseline_[0], model.adjacency_[0, 0] * model.decay_, model.decay_]
    np.testing.assert_allclose(found, [0.063281, 0.075965, 0.079113], rtol=0.002)
    errors = model.standard_error(lambda p: [p.baseline[0], p.adjacency[0, 0] * p.decay, p.decay])
    np.testing.assert_allclose(errors, [0.017784, 0.007778, 0.008110], rtol=0.02)
    assert model.log_likelihood_ == pytest.approx(-1114.3641, abs=2e-3)


def test_the_command_on_japans_earthquakes(real_events, capsys):
    file = str(real_events / "japan_earthquakes.csv")
    assert main(["hawkes", "fit", file, "--time", "Timestamp", "--time-unit", "day", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(1657.039, abs=0.01)


def test_sizes_and_the_power_law_on_japans_earthquakes(real_events):
    quakes = pd.read_csv(real_events / "japan_earthquakes.csv")
    quakes = quakes.assign(date=pd.to_datetime(quakes.Timestamp, unit="s"), size=np.exp(1.5 * quakes.Mag))
    assert hawkes.HawkesProcess().fit(quakes, time="date", size="size").log_likelihood_ == pytest.approx(1775, abs=1)
    exponential, power_law = (
        hawkes.HawkesProcess(decay).fit(quakes[quakes.Year < 2019], time="date").score(quakes, since="2019-01-01")
        for decay in (None, hawkes.PowerLaw())
    )
    assert power_law > exponential + 10


def test_linking_crimes(real_events):
    crimes = pd.read_csv(real_events / "crimelinkage_crimes.csv")
    minutes = crimes.TIME_FROM // 100 * 60 + crimes.TIME_FROM % 100
    crimes["date"] = pd.to_datetime(crimes.DATE_FROM) + pd.to_timedelta(minutes, unit="m")
    solved = crimes.reset_index().merge(pd.read_csv(real_events / "crimelinkage_offenders.csv"))
    pairs = solved.merge(solved, on="offenderID").query("index_x < index_y")
    true = set(zip(pairs.index_x, pairs.index_y, strict=True))
    assert len(true) == 255

    def hits(child, parent, _=None):
        return len(true & set(zip(np.minimum(child, parent), np.maximum(child, parent), strict=True)))

    def fitted(**columns):
        return hawkes.HawkesProcess().fit(crimes, time="date", **columns)

    first, second = np.triu_indices(len(crimes), 1)
    places = crimes[["X", "Y"]].to_numpy()
    nearest = np.argsort(np.linalg.norm(places[first] - places[second], axis=1), kind="stable")[:255]
    marks = ["MO1", "MO2", "MO3"]
    in_space = fitted(marks=marks, coords=["X", "Y"])
    found = {
        "time alone": hits(*fitted().links(top=255)),
        "nearest in space": hits(first[nearest], second[nearest]),
        "categories": hits(*fitted(marks=marks).links(top=255)),
        "and places": hits(*in_space.links(top=255)),
        "by sharing a cluster": hits(*in_space.related(top=255)),
    }
    assert (np.array([*found.values()]) >= [14, 63, 33, 70, 80]).all()


def test_the_miyagi_aftershocks(real_events):
    quakes = pd.read_csv(real_events / "miyagi_2003.csv")
    model = hawkes.HawkesProcess(hawkes.PowerLaw()).fit(
        quakes, time="time", magnitude="magnitude", since=0.01, end=18.68
    )
    np.testing.assert_allclose(
        [model.baseline_[0], *model.decay_, model.productivity_], [1.180, 0.0490, 1.052, 2.819], 0.01
    )
    assert model.log_likelihood_ == pytest.approx(1806.309, abs=2e-3)
    assert np.mean(model.parents().parent[quakes.time >= 0.01] == 0) > 0.95
    assert model.intervals()[1].decay.exponent == pytest.approx(1.31, abs=0.03)


QUAKES = {"time": "time", "coords": ["latitude", "longitude"], "magnitude": "magnitude"}


@pytest.mark.heavy
def test_simulated_california_needs_a_taper_and_no_map(real_events):
    quakes = pd.read_csv(real_events / "california_simulated.csv.gz", parse_dates=["time"]).query("time < '2007'")
    window = {"since": "1981-01-01", "end": "2007-01-01", "region": pd.read_csv(real_events / "california_region.csv")}
    model = hawkes.HawkesProcess(hawkes.PowerLaw()).fit(quakes, **QUAKES, **window)
    assert model.decay_.exponent == pytest.approx(0.967, abs=0.01)
    assert len(set(model.background_density(quakes))) == 1

    days, density = (quakes.time - pd.Timestamp("1981")) / pd.Timedelta("1D"), model.background_density(quakes)[0]
    timed, coords = in_time.as_events(days, start=0, end=9496), quakes[["longitude", "latitude"]].to_numpy()
    exact = reference.Events(timed, coords, quakes.magnitude.to_numpy() - 3.6, density, degrees=True)
    space = reference.d_of(model.range_, model.tail_), model.tail_, model.productivity_, model.range_growth_
    fitted = reference.Params(model.baseline_, model.adjacency_, reference.omori(*model.decay_), *space)
    assert reference.log_likelihood(fitted, exact) > -23832


@pytest.mark.heavy
def test_a_month_of_japans_earthquakes_can_be_forecast(real_events):
    quakes = pd.read_csv(real_events / "japan_earthquakes.csv").query("Mag >= 4.5")
    quakes = quakes.assign(date=pd.to_datetime(quakes.Timestamp, unit="s"))
    model = hawkes.HawkesProcess(hawkes.PowerLaw()).fit(quakes, time="date", coords=["Lat", "Lon"], magnitude="Mag")
    forecast = model.forecast(30, paths=200, random_state=0)
    assert model.spectral_radius_ < 1
    assert forecast.lower < len(quakes) / 61 < forecast.upper < 3 * len(quakes) / 61


@pytest.mark.parametrize("shuffled", [False, True])
def test_sacramento_gains_from_excitation_only_on_the_true_days(shuffled, real_events, rng):
    reports = pd.read_csv(real_events / "sacramento_crime.csv", sep="|")
    reports = reports.assign(
        date=pd.to_datetime(reports.cdatetime, format="%m/%d/%y %H:%M"), beat=reports.beat.str.strip()
    )
    if shuffled:
        reports["date"] += pd.to_timedelta(rng.integers(1, 32, len(reports)) - reports.date.dt.day, unit="D")
    excited, poisson = (
        hawkes.HawkesProcess(schedule="day", l1=0, **settings)
        .fit(reports[reports.date < "2006-01-25"], time="date", type="beat", text="crimedescr")
        .score(reports, since="2006-01-25")
        for settings in ({}, {"adjacency": 0, "decay": 1.0})
    )
    assert np.isfinite([excited, poisson]).all()
    assert excited - poisson < 5 if shuffled else excited - poisson >= 30
