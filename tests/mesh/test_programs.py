"""What the compiled programs exchange and hold."""

import math
import re

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.sparse import csr_array

from jaxproc import fm, graphgru, hawkes
from tests.fm.data import ratings
from tests.hawkes.data import random_params, random_rows
from tests.helpers import assert_close

KEY, SIZE = jax.random.key(0), 1 << 16
COLLECTIVES = "all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute|collective-broadcast"


def split(array, mesh):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P("data")))


def hawkes_fit(rng, mesh):
    events = hawkes.as_events(**random_rows(rng, SIZE, 3, 0), mesh=mesh)
    return hawkes.fit_step, (hawkes.fit_init(events), events)


def marked_gradient(form):
    def build(rng, mesh):
        rows = random_rows(rng, SIZE)
        events = hawkes.as_events(**rows | {"marks": form(rows["marks"])}, mesh=mesh)
        return jax.grad(hawkes.log_likelihood), (random_params(rng), events)

    return build


def fm_step(init, step):
    def build(rng, mesh):
        rows = fm.as_rows(*ratings(n_rows=SIZE)[:2], mesh=mesh)
        return step, (KEY, init(KEY, rows, 3), rows)

    return build


def training_step(rng, mesh):
    data = graphgru.as_windows(rng.normal(size=(SIZE, 12)), 4, 2, mesh=mesh)
    return graphgru.train_step, (graphgru.train_init(KEY, data, graphgru.Design(hidden_size=4)), data)


def fm_layer(rng, mesh):
    ids = split(rng.integers(20, size=(2 * SIZE, 2)), mesh)
    return jax.grad(lambda layer, ids: (layer(ids) ** 2).mean()), (fm.FM([20, 30], 8, rngs=nnx.Rngs(0)), ids)


def gru_layer(rng, mesh):
    model, x = graphgru.GraphGRU((4, 1), 2, rngs=nnx.Rngs(0)), split(rng.normal(size=(SIZE // 8, 2, 4, 1)), mesh)
    return jax.grad(lambda model, x: (model(x)[0] ** 2).mean()), (model, x)


CASES = {
    "Hawkes fit": hawkes_fit,
    "dense marks": marked_gradient(np.asarray),
    "sparse marks": marked_gradient(csr_array),
    "ALS": fm_step(fm.als_init, lambda _, *both: fm.als_step(*both)),
    "MCMC": fm_step(fm.gibbs_init, fm.gibbs_step),
    "SGD": fm_step(fm.sgd_init, fm.sgd_epoch),
    "training step": training_step,
    "FM layer": fm_layer,
    "GraphGRU layer": gru_layer,
}


def exchanged(program):
    """The size of every array that a collective gives."""
    results = re.findall(rf"= (.*?) (?:{COLLECTIVES})(?:-start)?\(", program.as_text())
    return [math.prod(map(int, re.findall(r"\d+", shape))) for shape in re.findall(r"\[([\d,]*)\]", "".join(results))]


def bytes_for_each_device(program):
    memory = program.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


@pytest.mark.parametrize("build", CASES.values(), ids=CASES)
def test_nothing_long_is_exchanged_and_memory_falls_with_the_device_count(build, form_for):
    form_for("cpu", 1 << 12)  # chunks much shorter than a shard, as they are at full size
    programs = []
    for count in 2, 4:
        kernel, arguments = build(np.random.default_rng(0), jax.sharding.Mesh(jax.devices("cpu")[:count], "data"))
        programs.append(jax.jit(kernel).lower(*arguments).compile())
    assert 0 < max(exchanged(programs[1])) < SIZE / 50  # the largest is the network's gradient
    assert bytes_for_each_device(programs[1]) < 0.7 * bytes_for_each_device(programs[0])


def test_that_reading_does_see_a_gather(rng, mesh):
    events = hawkes.as_events(**random_rows(rng, 1000), mesh=mesh)
    assert max(exchanged(hawkes.h_matrix.lower(random_params(rng), events).compile())) >= 1000


@pytest.mark.parametrize("build", [fm_layer, gru_layer])
def test_layers_take_a_batch_on_either_kind_of_mesh_axis(build, mesh):
    alone, explicit = jax.sharding.Mesh(mesh.devices[:1], "data"), jax.make_mesh((4,), ("data",), devices=mesh.devices)
    cases = [build(np.random.default_rng(0), own) for own in (alone, mesh, explicit)]
    expected, *others = (jax.jit(kernel)(*arguments) for kernel, arguments in cases)
    assert_close(others, [expected, expected], 1e-3)


def test_plain_arrays_keep_the_callers_own_layout(rng, mesh):
    V, x = rng.normal(size=(3, 2)), rng.normal(size=(4, 8, 3))
    mapped = jax.vmap(lambda own: fm.interaction(V, own), spmd_axis_name="data")(split(x, mesh))
    assert_close(mapped, fm.interaction(V, x), 1e-5)
    assert fm.interaction(V, jax.device_put(x, jax.NamedSharding(mesh, jax.P()))).is_fully_replicated
