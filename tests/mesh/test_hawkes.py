"""Hawkes kernels on events that are split in time."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone

import jaxproc
from jaxproc import hawkes
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import random_params, random_rows, simulated
from tests.helpers import assert_close

MARKS = {"no": lambda marks: None, "dense": np.asarray, "sparse": csr_array}


def tied_rows(rng):
    """203 events, in shards of 51. One run of ties takes in the whole second shard, and an event on each side."""
    rows = random_rows(rng, 203)
    rows["times"][50:103], rows["times"][153] = rows["times"][50], rows["times"][152]
    return rows


def without_padding(results, like):
    return jax.tree.map(lambda padded, other: np.asarray(padded)[tuple(map(slice, other.shape))], results, like)


@pytest.mark.parametrize(("kind", "backend"), [("no", "cpu"), ("no", "gpu"), ("dense", "cpu"), ("sparse", "cpu")])
def test_ties_and_memory_cross_the_boundaries(kind, backend, rng, mesh, form_for):
    form_for(backend)
    rows, params = tied_rows(rng), random_params(rng)._replace(decay=0.05)
    exact = reference.as_events(**rows | ({"marks": None} if kind == "no" else {}))
    rows["marks"] = MARKS[kind](rows["marks"])
    one, split = hawkes.as_events(**rows), hawkes.as_events(**rows, mesh=mesh)
    assert [len(shard.data) for shard in split.types.addressable_shards] == [51] * 4
    assert_close(hawkes.intensities(params, split)[:203], reference.intensities(params, exact), 2e-6)
    assert_close(hawkes.log_likelihood(params, split), reference.log_likelihood(params, exact), 2e-6)

    @jax.jit
    def others(params, events):
        of_both = jax.grad(hawkes.log_likelihood), hawkes.em_step, hawkes.residuals, hawkes.spectral_radius
        grid = hawkes.intensity_at(params, events, np.linspace(0, rows["end"], 30))
        return [kernel(params, events) for kernel in (*of_both, hawkes.responsibilities)], grid

    expected = others(params, one)
    assert_close(without_padding(others(params, split), expected), expected, 2e-5)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_derivatives_in_marks_that_come_later(order, rng, mesh):
    times = np.arange(40.0) if order == "sorted" else rng.permutation(40)
    params, marks = random_params(rng, 1)._replace(decay=0.2), rng.random((40, 2))

    @jax.jit
    def derivatives(events):
        gradient = jax.grad(lambda marks: hawkes.log_likelihood(params, events.with_marks(marks)))
        return jax.jvp(gradient, (marks,), (marks**2,))

    assert_close(*(derivatives(hawkes.as_events(times, mesh=devices)) for devices in (mesh, None)), 2e-5)


@pytest.mark.parametrize("measure", ["distinct", "vhawkes"])
def test_a_mark_in_several_shards_counts_once(measure, rng, mesh):
    marks = np.eye(3)[rng.integers(3, size=30)]
    rows = {"times": np.arange(30), "marks": marks, "mark_measure": measure}
    split, one = hawkes.as_events(**rows, mesh=mesh), hawkes.as_events(**rows)
    assert split.mark_mass == 3
    assert_close(split.mark_moment, one.mark_moment, 0)


def test_fewer_events_than_devices_and_a_mesh_with_more_axes():
    for mesh in (
        jax.make_mesh(*axes, devices=jax.devices("cpu")) for axes in [((4,), ("data",)), ((2, 2), ("model", "data"))]
    ):
        events = hawkes.as_events([1, 2, 3], start=0, end=4, mesh=mesh)
        assert hawkes.log_likelihood(hawkes.Params(1.0, 0.0, 1.0), events) == -4
    with pytest.raises(ValueError, match="an axis named 'data'"):
        hawkes.HawkesProcess(mesh=jax.sharding.Mesh(jax.devices(), "batch")).fit([1, 2, 3])


def test_a_mesh_with_explicit_axes(rng, mesh):
    explicit, params = jax.make_mesh((4,), ("data",), devices=mesh.devices), hawkes.Params(1.0, 0.5, 2.0)
    marks, key = rng.random((24, 2)), jax.random.key(0)

    def results(events):
        future = hawkes.simulate(key, params, 5.0, 64, history=events).events
        return hawkes.log_likelihood(params, events.with_marks(marks)), future.times

    assert_close(*(results(hawkes.as_events(np.arange(24), mesh=devices)) for devices in (explicit, None)), 1e-6)


def test_split_events_are_refused_inside_another_shard_map(mesh):
    """Each device would take all the events for its own shard."""
    mapped = jax.shard_map(hawkes.log_likelihood, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    with pytest.raises(ValueError, match="outside your own shard_map"):
        mapped(hawkes.Params(1.0, 0.5, 2.0), hawkes.as_events(np.arange(24), mesh=mesh))


def test_the_estimator_with_sequences_a_schedule_and_em(mesh, tmp_path):
    drawn = simulated()
    events = hawkes.as_events(drawn["times"] % 200, drawn["types"], sequences=drawn["times"] // 200, start=0, end=200)
    alone = hawkes.HawkesProcess(1.5, schedule=hawkes.Periodic(50.0, 2), solver="em").fit(events)
    model = clone(clone(alone).set_params(mesh=mesh)).fit(events)
    model.save(tmp_path / "model")

    def answers(fit):
        return fit.params_, fit.score(events, since=120), fit.residuals(), fit.links(top=5), fit.standard_errors_

    assert model.mesh == mesh
    assert_close(answers(model), answers(alone), 1e-4)
    assert_close(answers(jaxproc.load(tmp_path / "model")), answers(model), 1e-5)
