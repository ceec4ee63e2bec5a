"""Known answers on public data. Each test skips where the data is absent."""

import json

import numpy as np
import pandas as pd
import pytest

from jaxproc import hawkes
from jaxproc.cli import main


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

    def hits(decay=None, **columns):
        child, parent, _ = hawkes.HawkesProcess(decay).fit(crimes, time="date", **columns).links(top=255)
        return len(true & set(zip(np.minimum(child, parent), np.maximum(child, parent), strict=True)))

    first, second = np.triu_indices(len(crimes), 1)
    places = crimes[["X", "Y"]].to_numpy()
    nearest = np.argsort(np.linalg.norm(places[first] - places[second], axis=1), kind="stable")[:255]
    marks = ["MO1", "MO2", "MO3"]
    found = {
        "time alone": hits(),
        "nearest in space": len(true & set(zip(first[nearest], second[nearest], strict=True))),
        "categories": hits(marks=marks),
        "and coordinates": hits(marks=marks, coords=["X", "Y"]),
        "and a decay of 1/14": hits(1 / 14, marks=marks, coords=["X", "Y"]),
    }
    assert (np.array([*found.values()]) >= [14, 63, 33, 43, 75]).all()


@pytest.mark.parametrize("shuffled", [False, True])
def test_sacramento_gains_from_excitation_only_on_the_true_days(shuffled, real_events, rng):
    reports = pd.read_csv(real_events / "sacramento_crime.csv", sep="|")
    reports = reports.assign(
        date=pd.to_datetime(reports.cdatetime, format="%m/%d/%y %H:%M"), beat=reports.beat.str.strip()
    )
    if shuffled:
        reports["date"] += pd.to_timedelta(rng.integers(1, 32, len(reports)) - reports.date.dt.day, unit="D")
    excited, poisson = (
        hawkes.HawkesProcess(schedule="day", **settings)
        .fit(reports[reports.date < "2006-01-25"], time="date", type="beat", text="crimedescr")
        .score(reports, since="2006-01-25")
        for settings in ({}, {"adjacency": 0, "decay": 1.0})
    )
    assert np.isfinite([excited, poisson]).all()
    assert excited - poisson < 5 if shuffled else excited - poisson >= 30
