"""`HawkesProcess` with places and magnitudes, by default. The cities have 1,025 to 2,048 events, and share code."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxproc
from jaxproc import hawkes
from jaxproc.hawkes._data.pools import fit_magnitudes
from jaxproc.hawkes._data.processes import log_of
from jaxproc.hawkes._simulation.place_sampling import draw_magnitudes
from jaxproc.reference import hawkes as in_time
from jaxproc.reference.spacetime import simulate_city
from tests.helpers import assert_close

pytestmark = pytest.mark.heavy

MEDIAN = np.sqrt(2 * np.log(2))
SQUARE = np.array([[0, 0], [20, 0], [20, 20], [0, 20]])


def city(seed=0, spread=0.1, branching=0.5, sites=None, side=None):
    """Ten years in a square of 20 km, with a lag of 7 days."""
    rng = np.random.default_rng(seed)
    sites = rng.uniform(0, 20, (950, 2)) if sites is None else sites
    times, places, parents = simulate_city(rng, sites, 3650.0, branching, 7.0, spread, side)
    return pd.DataFrame({"day": times, "x": places[:, 0], "y": places[:, 1], "parent": parents})


def fitted(frame, **options):
    return hawkes.HawkesProcess(progress=False).fit(frame, time="day", **{"coords": ["x", "y"]} | options)


def true_links(model, frame):
    child, parent, _ = model.links(top=500)
    return np.mean(frame.parent.to_numpy()[child] == parent)


@pytest.fixture(scope="module")
def plain():
    return fitted(city())


@pytest.mark.parametrize(("spread", "side"), [(0.1, None), (0.5, None), (3.0, None), (3.0, 20.0)])
def test_a_city_gives_its_branching_and_range_whether_or_not_children_beyond_its_edge_are_seen(spread, side):
    """One city's branching ratio has a standard error of up to 0.04, so this is the mean of four."""
    found = [fitted(city(seed, spread, side=side)).key_figures() for seed in range(4)]
    means = {name: np.mean([figures[name].value for figures in found]) for name in found[0]}
    assert means["branching ratio"] == pytest.approx(0.5, abs=0.05)
    assert means["background share"] == pytest.approx(0.5 if side is None else 0.6, abs=0.05)
    assert means["range"] == pytest.approx(MEDIAN * spread, rel=0.1)
    assert means["lag"] == pytest.approx(7 * np.log(2), rel=0.1)


def test_the_standard_errors_are_the_spread_of_the_estimates():
    found = [fitted(city(seed)).key_figures(0.6827) for seed in range(20)]
    for name, truth in {"branching ratio": 0.5, "range": 0.1 * MEDIAN}.items():
        value, lower, upper = np.array([figures[name] for figures in found]).T
        assert 0.6 < np.sqrt(np.mean((2 * (value - truth) / (upper - lower)) ** 2)) < 1.5


def test_a_stray_row_and_missing_places_change_little(plain):
    frame = city()
    frame.loc[len(frame)] = 1000.0, 10_000.0, 0.0, -1
    stray = fitted(frame)
    assert_close([stray.adjacency_, stray.range_], [plain.adjacency_, plain.range_], 0.01)
    assert true_links(stray, frame) > true_links(plain, frame) - 0.01 > 0.85
    assert np.abs(stray.region_).max() < 22

    missing = fitted(frame.assign(x=frame.x.where(frame.index % 3 != 1)))
    assert_close([missing.adjacency_, missing.range_], [plain.adjacency_, plain.range_], 0.1)
    assert missing.n_events_ == len(frame)
    assert "taken to have no place: 1 event." in missing.summary()


@pytest.mark.parametrize("width", [0.05, 0.5])
def test_hot_spots_go_into_the_map_and_are_no_triggering(width, rng):
    spots = rng.uniform(3, 17, (15, 2))
    sites = np.vstack([rng.normal(spots[rng.integers(15, size=1400)], width), rng.uniform(0, 20, (500, 2))])
    model = fitted(frame := city(branching=0, sites=sites))
    assert model.adjacency_ < 0.05
    assert model.background_density(spots).min() > 3 / 400
    assert model.background_density(np.mgrid[-1:21:0.1, -1:21:0.1].reshape(2, -1).T).sum() / 100 == pytest.approx(
        1, abs=0.03
    )
    assert model.score(frame[::-1]) == pytest.approx(model.log_likelihood_, abs=0.1), (
        "no event is scored on its own kernel"
    )


def test_streets_are_no_triggering(rng):
    sites = rng.permuted(np.c_[rng.uniform(0, 20, 1900), 5.0 * rng.integers(5, size=1900)], axis=1)
    assert fitted(city(seed=1, branching=0, sites=sites)).adjacency_ < 0.1


def test_events_with_no_pattern_get_no_triggering_and_no_map(rng):
    model = fitted(city(branching=0, sites=rng.uniform(0, 20, (2000, 2))))
    assert model.adjacency_ < 0.05
    assert_close(model.background_density([[3, 3], [15, 9], [30, 9]]), np.array([1, 1, 0]) / 400, 0.02)


@pytest.mark.parametrize("cause", ["fixed addresses", "true repeats", "rounding"])
def test_repeated_addresses_leave_the_range_as_it_is(cause, rng):
    frame = city()
    places, chosen = frame[["x", "y"]].to_numpy(copy=True), rng.random(len(frame))
    if cause == "fixed addresses":
        places[chosen < 1 / 3] = rng.uniform(0, 20, (20, 2))[rng.integers(20, size=(chosen < 1 / 3).sum())]
    elif cause == "true repeats":
        moves = (places - places[frame.parent]) * (chosen > 2 / 3)[:, None]
        for child in np.flatnonzero(frame.parent >= 0):
            places[child] = places[frame.parent[child]] + moves[child]
    model = fitted(frame.assign(x=places[:, 0], y=places[:, 1]).round({"x": 1, "y": 1} if cause == "rounding" else {}))
    assert model.range_ == pytest.approx(0.1 * MEDIAN, rel=0.15)
    assert model.repeat_share_ == pytest.approx(2 / 3 if cause == "true repeats" else 0, abs=0.06)


def test_degrees_are_known_by_their_names_and_measured_in_km_across_the_date_line(plain):
    frame = city()
    latitudes = 60 + (frame.y - 10) / 111.195
    longitudes = ((frame.x - 10) / 111.195 / np.cos(np.radians(latitudes))) % 360 - 180
    model = fitted(frame.assign(pickupLat=latitudes, LON=longitudes), coords=["pickupLat", "LON"])
    assert_close([model.range_, model.log_likelihood_], [plain.range_, plain.log_likelihood_], 2e-3)
    assert (model.distance_unit_, plain.distance_unit_) == ("km", None)
    assert np.ptp(model.region_[:, 0]) < 0.5
    assert_close(
        model.background_density({"latitude": [60, 60], "longitude": [179.99, -179.99]}), np.full(2, 1 / 400), 0.03
    )


def test_a_region_may_span_the_globe_and_a_grid_covers_it(rng):
    quakes = pd.DataFrame({"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, 500))), "lon": rng.uniform(-180, 180, 500)})
    for west, east in (-120, 150), (-180, 180):
        events = hawkes.as_events(
            np.arange(500.0), coords=quakes, region=[[-80, west], [-80, east], [80, east], [80, west]]
        )
        area = np.radians(east - west) * 2 * np.sin(np.radians(80)) * 6371.0**2
        assert (events.mask == (quakes.lon.between(west, east) & (quakes.lat.abs() < 80)).to_numpy()).all()
        assert events.places.density[0] * area == pytest.approx(1, abs=0.005)
    for some in quakes, quakes[quakes.lat > 50]:
        geography = hawkes.as_events(np.arange(len(some)), coords=some).labels.geography
        coords = geography.projection.unwrapped(some[["lon", "lat"]].to_numpy())
        assert np.histogramdd(coords, geography.grid(10))[0].sum() == len(some)


@pytest.mark.parametrize("flaw", ["none", "one low row", "small ones missed"])
def test_the_b_value_is_found_above_completeness_and_draws_match_the_catalogue(flaw, rng):
    magnitudes = 3 + np.floor(10 * rng.exponential(1 / np.log(10), 20_000)) / 10
    magnitudes[0] -= 3 * (flaw == "one low row")
    magnitudes = magnitudes[(flaw != "small ones missed") | (rng.normal(3.5, 0.2, 20_000) < magnitudes)]
    law = fit_magnitudes(log_of(hawkes.as_events(np.arange(len(magnitudes)), magnitudes=magnitudes)))
    drawn = law.least + draw_magnitudes(law, np.linspace(0, 1, 10_000, False, dtype=np.float32))
    assert law.b_value == pytest.approx(1, abs=0.15 if flaw == "small ones missed" else 0.03)
    assert np.exp(drawn).mean() == pytest.approx(np.exp(magnitudes).mean(), rel=0.05)


def test_events_from_elsewhere_are_scored_with_a_warning(plain):
    with pytest.warns(UserWarning, match="events lie outside the region"):
        plain.score(city().assign(x=lambda frame: frame.x + 10))


def test_history_excites_and_events_outside_the_region_are_not_scored():
    frame = city()
    model = fitted(frame, since=1000, region=pd.DataFrame(SQUARE * [0.75, 1], columns=["x", "y"])[["y", "x"]])
    scored = frame.x.between(0, 15) & frame.y.between(0, 20) & (frame.day >= 1000)
    assert (np.isfinite(model.background_probabilities()) == scored).all()
    assert not scored[model.links(top=800).parent].all()
    assert model.score(frame, since=1000) == pytest.approx(model.log_likelihood_, abs=0.1)


def test_samples_and_forecasts_follow_the_fit_and_a_saved_model_gives_the_same(plain, tmp_path):
    sample = plain.simulate(random_state=0)
    children = np.flatnonzero(sample.parents >= 0)
    distances = np.linalg.norm(sample.coords[children] - sample.coords[sample.parents[children]], axis=1)
    assert np.median(distances) == pytest.approx(plain.range_, rel=0.1)
    assert stats.kstest(sample.coords[sample.parents < 0, 0], "uniform", (0, 20)).pvalue > 0.01

    # Thirty events at one spot on the last day have 30·A children to come, and those have theirs.
    burst = pd.concat([city()[:-30], pd.DataFrame({"day": 3650 + np.arange(30) / 1e4, "x": 5.0, "y": 15.0})])
    future = plain.forecast_map(200, burst, grid=([-5, 4, 6, 25], [-5, 14, 16, 25]), paths=200, random_state=0)
    generations = 1 / (1 - plain.adjacency_[0, 0])
    assert future.mean[1, 1] == pytest.approx(30 * (generations - 1) + 1, rel=0.1)
    assert future.mean.sum() == pytest.approx(future.mean[1, 1] + 200 * plain.baseline_[0] * generations, rel=0.07)
    assert future.lower[1, 1] < future.mean[1, 1] < future.upper[1, 1]

    plain.save(tmp_path / "model.npz")
    loaded = jaxproc.load(tmp_path / "model.npz")
    assert loaded.summary() == plain.summary()
    assert_close(loaded.links(top=500), plain.links(top=500), 0)


def test_space_combines_with_types_marks_a_schedule_sequences_and_a_mesh(mesh, rng):
    frame = city(sites=rng.uniform(0, 20, (250, 2)))
    family = np.asarray(hawkes.roots(frame.parent.to_numpy()))
    frame = frame.assign(
        kind=rng.integers(2, size=len(frame)), words=[f"word{own % 9}" for own in family], ward=family % 2
    )
    columns = {"time": "day", "coords": ["x", "y"], "type": "kind", "text": "words", "sequence": "ward"}
    model = hawkes.HawkesProcess(schedule=hawkes.Periodic(7.0, 2), mesh=mesh).fit(frame, **columns, start=0, end=3650)
    assert_close(model.branching_matrix_, np.full((2, 2), 0.25), 0.3)
    assert model.baseline_.shape == (2, 2)
    updated, info = hawkes.em_step(model.params_, model.as_events())
    assert_close(info.log_likelihood, model.log_likelihood_, 1e-5)
    assert_close(updated[:2], model.params_[:2], 1e-3)


def test_a_power_law_in_time_alone_gains_the_taper_that_was_planted():
    truth = hawkes.TaperedPowerLaw(0.01, 0.7, 5.0)
    times, _ = in_time.simulate(np.random.default_rng(0), truth.as_params([0.2], [[0.6]]), 7500.0)
    model = hawkes.HawkesProcess(hawkes.PowerLaw()).fit(times)
    assert model.decay_.exponent == pytest.approx(0.7, abs=0.12)
    assert 2 < model.decay_.taper < 12
    assert type(model.set_params(taper=False).fit(times).decay_) is hawkes.PowerLaw


ROWS = {"t": [1.0, 2, 3, 4], "lat": [1.0, 2, 95, 4], "lon": [1.0, 3, 2, 5], "x": [1.0, 2, 4, 3], "same": [1.0] * 4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coords": ["x"]}, "coords must name two columns"),
        ({"coords": ["lon", "lat"]}, "latitude 95.0 in row 2 is not from"),
        ({"coords": ["same", "one"]}, "all at one place"),
        ({"coords": ["x", "one"]}, "lie on a line"),
        ({"magnitude": "gap"}, "magnitude nan in row 1 is missing"),
        ({"region": SQUARE}, "give coords too"),
        ({"coords": ["x", "t"], "region": SQUARE[[0, 2, 1, 3]]}, "region's edges cross"),
        ({"coords": ["x", "t"], "region": SQUARE + 50}, "no event lies in the region"),
        ({"coords": ["x", "t"], "since": 9}, "not inside the window"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        hawkes.HawkesProcess().fit(ROWS | {"one": [1.0] * 4, "gap": [1, np.nan, 2, 3]}, time="t", **options)
