"""Schedules, sequences, marks and frames, and the false excitation that each could bring."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from flax import nnx
from scipy import sparse

from jaxproc import hawkes
from tests.hawkes.data import TRUTH, simulated
from tests.helpers import assert_close

MONDAY = np.datetime64("2024-01-01T00:00:00", "ms")


def office_hours(rng, days=60):
    """Independent events, at 2 an hour from 09:00 to 17:00 and none otherwise."""
    count = rng.poisson(16 * days)
    hours = 24 * rng.integers(days, size=count) + rng.uniform(9, 17, count)
    return MONDAY + (hours * 3.6e6).astype("timedelta64[ms]")


def test_a_daily_rhythm_is_not_excitation(rng):
    window = {"start": "2024-01-01", "end": "2024-03-01", "time_unit": "hour"}
    times = office_hours(rng)
    model = hawkes.HawkesProcess(1.0, schedule="day").fit(times, **window)
    assert (
        model.spectral_radius_
        < 0.1
        < 0.5
        < hawkes.HawkesProcess(1.0, schedule=None).fit(times, **window).spectral_radius_
    )
    np.testing.assert_allclose(model.baseline_[0, 9:17], 2, rtol=0.35)
    np.testing.assert_allclose(model.baseline_[0, :9], 1 / 60, rtol=1e-5)  # one expected event
    assert model.ks_test().pvalue > 0.01
    night, noon = model.intensity(["2024-01-05T04:30", "2024-01-05T12:30"])[:, 0]
    assert night < 0.02 < 1 < noon
    assert np.isfinite(
        model.score(model.as_events([np.datetime64("2024-03-01T03:00")], start="2024-03-01", end="2024-03-02"))
    )

    forecast = model.forecast(np.timedelta64(1, "D"), bins=24, random_state=0)
    assert forecast.edges[9] == np.datetime64("2024-03-01T09:00")
    np.testing.assert_allclose(forecast.mean[:, 0], model.baseline_[0], atol=0.3)
    hours = (model.simulate(random_state=0).times - MONDAY) // np.timedelta64(1, "h") % 24
    assert np.mean((hours >= 9) & (hours < 17)) > 0.95


def test_a_piecewise_baseline_over_sequences_with_their_own_windows(rng):
    def sequence(start, end):
        times = np.r_[rng.uniform(0, 100, rng.poisson(50)), rng.uniform(100, 200, rng.poisson(200))]
        return hawkes.as_events(times[(times > start) & (times < end)], start=start, end=end)

    sequences = [sequence(*window) for window in [(0, 200), (50, 150), (120, 200), (0, 30), (20, 180)]]
    sequences.insert(2, hawkes.as_events([], start=10.0, end=11.0))
    model = hawkes.HawkesProcess(1.0, adjacency=0, schedule=hawkes.Piecewise([100])).fit(sequences)
    times = np.concatenate([events.labels.starts + events.times[events.mask] for events in sequences])
    assert_close(model.baseline_[0], np.array([(times < 100).sum() / 261, (times > 100).sum() / 310]), 1e-4)
    assert model.residuals().sum() == pytest.approx(len(times), abs=8)
    assert model.ks_test().pvalue > 0.01


def test_residuals_run_on_through_short_sequences():
    sequences = [hawkes.as_events(**simulated(seed, end=3.0)) for seed in range(400)]
    model = hawkes.HawkesProcess().fit(sequences)
    assert_close(model.adjacency_, TRUTH.adjacency, 0.3)
    assert np.nanmean(model.residuals()) == pytest.approx(1, abs=0.01)
    assert model.ks_test().pvalue > 0.01


def held_out_gain(events, cut):
    train, test = events.split(cut)
    model, poisson = hawkes.HawkesProcess(1.0).fit(train), hawkes.HawkesProcess(1.0, adjacency=0).fit(train)
    return model, model.score(test) - poisson.score(test)


def test_types_with_different_mixes_of_marks_are_not_excitation(rng):
    types = rng.integers(2, size=6000)
    marks = np.eye(2)[types ^ (rng.random(6000) < 0.2)]
    model, gain = held_out_gain(hawkes.as_events(rng.uniform(0, 3000, 6000), types, marks), 1500)
    assert model.spectral_radius_ < 0.06
    assert gain < 2


def test_marks_never_seen_in_training_do_not_excite_for_free(rng):
    times = rng.uniform(0, 3000, 6000)
    events = hawkes.as_events(times, rng.integers(2, size=6000), np.eye(2)[np.int32(times > 1500)])
    excited = hawkes.HawkesProcess(1.0, adjacency=0.2).fit(events.split(1500)[0])
    _, gain = held_out_gain(events, 1500)
    assert gain < 2
    assert excited.score(events, since=1500) < excited.set_params(adjacency=0).fit(events.split(1500)[0]).score(
        events, since=1500
    )


def test_wide_sparse_marks_never_become_dense(rng):
    marks = sparse.random_array((20_000, 20_000), density=5e-4, rng=rng)
    events = hawkes.as_events(rng.uniform(0, 1e4, 20_000), rng.integers(2, size=20_000), marks)
    for kernel in (
        hawkes.fit_step.lower(jax.eval_shape(hawkes.fit_init, events), events),
        hawkes.top_links.lower(TRUTH, events),
    ):
        assert kernel.compile().memory_analysis().temp_size_in_bytes < 20_000**2 // 5


class MarkNetwork(nnx.Module):
    def __init__(self):
        self.layer = nnx.Linear(6, 6, rngs=nnx.Rngs(0))
        self.logs = nnx.Param(jnp.log(jnp.array([0.5, 0.5, 1.0])))

    def log_likelihood(self, events, features):
        marks = jax.nn.softmax(self.layer(features) / 4)
        return hawkes.log_likelihood(hawkes.Params(*jnp.exp(self.logs[...])), events.with_marks(marks))


@jax.jit
def held_out_gain_from_learning(events, features, held_out, held_out_features):
    """Of learning the network along with μ, A and β, over learning those three for constant marks."""
    structure, start = nnx.split(MarkNetwork())
    optimiser = optax.adam(0.05)

    def trained_score(scale):
        def step(carry, _):
            gradient = jax.grad(lambda state: -nnx.merge(structure, state).log_likelihood(events, scale * features))(
                carry[0]
            )
            updates, memory = optimiser.update(gradient, carry[1])
            return (optax.apply_updates(carry[0], updates), memory), None

        (state, _), _ = jax.lax.scan(step, (start, optimiser.init(start)), length=300)
        return nnx.merge(structure, state).log_likelihood(held_out, scale * held_out_features)

    constant, learned = jax.lax.map(trained_score, jnp.array([0.0, 1.0]))
    return learned - constant


@pytest.mark.parametrize("informative", [True, False])
def test_a_network_learns_marks_through_the_likelihood_but_not_from_noise(informative, rng):
    data = []
    for _ in range(2):  # four streams that each excite only themselves; the features hint at the stream
        rows = simulated(rng, hawkes.Params(np.full(4, 0.2), 0.6 * np.eye(4), 1.0), 1000.0)
        features = rng.normal(size=(1700, 6)) + informative * 4 * np.eye(6)[rows["types"][:1700]]
        data += [hawkes.as_events(rows["times"][:1700]), features]
    gain = held_out_gain_from_learning(*data)
    assert gain > 200 if informative else gain < 1


@pytest.fixture
def reports(rng):
    rows = simulated()
    size = len(rows["times"])
    return {
        "when": MONDAY + (rows["times"] * 8.64e7).astype("timedelta64[ms]"),
        "district": np.array([7, 31])[rows["types"]],
        "method": rng.choice(np.array(["door", "window", "roof", None]), size),
        "story": rng.choice(["red van seen", "van left fast", "dog barked", ""], size),
        "x": rng.normal(size=size),
        "y": rng.normal(size=size),
    }


def test_every_event_has_the_same_reach_and_rare_values_count_for_more(reports):
    frame = reports | {"method": np.where(np.arange(len(reports["x"])) < 2, "tunnel", "door")}
    marks = hawkes.MarkEncoder("method", coords=["x", "y"]).fit_transform(frame)
    assert_close(marks @ marks.mean(0), np.full(marks.shape[0], 5.0), 1e-12)
    encoder = hawkes.MarkEncoder("method").fit(frame)
    marks = encoder.transform({"method": np.array(["tunnel", "door", "new", None])}).toarray()
    size = len(frame["x"])
    assert_close(marks @ marks.T, 1 + np.diag([size / 2, size / (size - 2), 0, 0]), 1e-12)


def test_fractions_are_marks_as_they_stand():
    frame = {"a": np.array([0.25, 1.0]), "b": np.array([0.75, 0.0]), "signed": np.array([0.5, -0.5])}
    assert hawkes.MarkEncoder(["a", "b"]).fit_transform(frame).toarray().tolist() == [[0.25, 0.75], [1, 0]]
    with pytest.raises(ValueError, match=r"signed -0\.5 in row 1 is negative"):
        hawkes.MarkEncoder("signed").fit_transform(frame)


def test_pandas_polars_and_dicts_give_one_fit(reports):
    columns = {"time": "when", "type": "district", "marks": ["method"], "text": "story", "coords": ["x", "y"]}
    frames = reports, pd.DataFrame(reports), pl.DataFrame(reports | {"method": reports["method"].tolist()})
    models = [hawkes.HawkesProcess(1.5).fit(frame, **columns) for frame in frames]
    assert models[0].types_.tolist() == [7, 31]
    assert len({model.log_likelihood_ for model in models}) == 1

    model, frame = pickle.loads(pickle.dumps(models[1])), frames[1]
    assert model.score(frame.iloc[::-1, ::-1]) == pytest.approx(model.log_likelihood_, abs=1e-3)
    alone = frame[frame.district == 31]
    assert (model.as_events(alone).types == 1).all()
    sample = model.simulate(random_state=0)
    assert set(sample.types) == {7, 31}
    assert sample.marks.shape[0] == len(sample.times)
    assert np.isfinite(model.score(sample.events))
    assert model.forecast(5, alone, paths=10).counts.shape == (10, 1, 2)
    with pytest.raises(ValueError, match=r"type 8 in row 0 is not among the known types \[7, 31\]"):
        model.score(frame.assign(district=8))
    with pytest.raises(ValueError, match="no column 'story'; the columns are 'when'"):
        model.score(frame.drop(columns="story"))
    with pytest.raises(ValueError, match="differ in their marks' width"):
        model.score(hawkes.as_events(reports["when"]))
