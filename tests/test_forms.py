"""The CPU and accelerators run different forms of some kernels. Both are tested here, on whichever device there is."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from jaxproc import fm, graphgru, hawkes
from jaxproc._core.arrays.indexing import rank_by
from jaxproc._core.xla.native import native
from jaxproc.reference import hawkes as reference
from tests.fm.data import mixed
from tests.hawkes.data import random_params, random_rows
from tests.helpers import assert_close

KEY = jax.random.key(0)


def hawkes_gradient(width):
    def build(rng):
        events = hawkes.as_events(**random_rows(rng, 2500, 6, width))
        return jax.value_and_grad(hawkes.log_likelihood), (random_params(rng, 6), events)

    return build


def hawkes_fit(rng):
    def fit(events):
        state = hawkes.fit(events, 1.0)
        return state.objective, hawkes.intensities(state.params, events)

    return fit, (hawkes.as_events(**random_rows(rng, 2500, 3, 0)),)


def gibbs_sweep(rng):
    rows = fm.as_rows(mixed(rng), rng.integers(2, size=120), n_classes=2)
    return lambda rows: fm.gibbs_step(KEY, fm.gibbs_init(KEY, rows, 3), rows)[0].params, (rows,)


def gru_gradient(rng):
    def loss(params, x, graph):
        with jax.default_matmul_precision("highest"):
            return graphgru.scan(params, x, graph)[0].sum()

    return jax.grad(loss), (graphgru.init_cell(KEY, 2, 4), rng.normal(size=(2, 3, 5, 2)), rng.random((5, 5)))


CASES = {
    "Hawkes gradient": hawkes_gradient(0),
    "Hawkes gradient with marks": hawkes_gradient(3),
    "Hawkes fit": hawkes_fit,
    "Gibbs sweep": gibbs_sweep,
    "GraphGRU gradient": gru_gradient,
}


@pytest.mark.parametrize("build", CASES.values(), ids=CASES)
def test_the_accelerators_form_gives_the_cpus_answer_and_lowers_for_them(build, rng, form_for):
    (kernel, arguments), answers = build(rng), []
    for backend in ("cpu", "gpu"):
        form_for(backend)
        answers.append(jax.jit(kernel)(*arguments))
    assert_close(*answers, 2e-4)
    text = jax.jit(kernel).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert "f64" not in text
    assert "xla_cpu" not in text
    # An accelerator's default product has a 10-bit mantissa.
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


def test_the_accelerators_form_of_simulation(form_for):
    form_for("gpu")
    truth = hawkes.Params(np.array([0.5, 0.2]), np.array([[0.3, 0.2], [0.1, 0.4]]), 2.0)
    events = hawkes.simulate(KEY, truth, 2000.0, 4096).events
    assert stats.kstest(hawkes.residuals(truth, events)[events.mask], "expon").pvalue > 0.01


@pytest.mark.parametrize("n_types", [1, 5, 40])
def test_the_gradient_in_the_adjacency_is_the_references(n_types, rng):
    rows, params = random_rows(rng, 3000, n_types, 0), random_params(rng, n_types)
    exact = reference.as_events(**rows)
    sums = reference.excitation_by_recursion(params.decay, exact)
    rates = params.baseline[exact.types] + (params.adjacency[exact.types] * sums).sum(1)
    gradient = jax.grad(lambda own, events: jax.numpy.log(hawkes.intensities(own, events)).sum())
    expected = np.eye(n_types)[exact.types].T @ (sums / rates[:, None])
    assert_close(gradient(params, hawkes.as_events(**rows)).adjacency, expected, 2e-5)


def test_a_native_loop_may_ignore_an_argument_and_close_over_another():
    def run(rate, values):
        return native(lambda own, _: jax.lax.scan(lambda sum, one: (rate * sum + one,) * 2, 0.0, own)[0])(
            values, values
        )

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(run), (0, None)))(np.float32([0.5, 2]), np.ones(3))
    assert_close((values, slopes), tuple(np.array([[1.75, 7], [2, 5]])), 1e-6)


@pytest.mark.parametrize("optimised", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_a_native_loop_may_have_constant_arguments(optimised):
    def run(values):
        loop = native(lambda start, *both: jax.lax.scan(lambda sum, pair: (sum + pair[0] * pair[1],) * 2, start, both))
        return loop(np.float32(7), np.float32([3, 5, 11]), values)[0]

    assert jax.jit(run)(np.ones(3)) == 26
    assert jax.jit(lambda own: jax.lax.fori_loop(0, 2, lambda _, sum: run(own + 0 * sum), 0.0))(np.ones(3)) == 26


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it reads the CPU's compiled code")
@pytest.mark.heavy
@pytest.mark.parametrize("kernel", ["ranks", "gradient", "sweep"])
def test_no_loop_copies_a_whole_table_at_each_step(kernel, rng):
    """A copy there would make the time quadratic, and the results would not show it."""
    if kernel == "ranks":
        function, arguments = lambda ids: rank_by(ids, 5000), (rng.integers(5000, size=4992),)
    elif kernel == "gradient":
        events = hawkes.as_events(**random_rows(rng, 4992, 70, 0))
        function, arguments = jax.grad(hawkes.log_likelihood), (random_params(rng, 70), events)
    else:
        rows = fm.as_rows(rng.random((4992, 200)) < 0.02, np.zeros(4992))
        function, arguments = fm.als_step, (fm.als_init(KEY, rows, 2), rows)
    text = jax.jit(function).lower(*arguments).compile().as_text()
    bodies = set(re.findall(r"body=%([\w.-]+)", text))
    loops = "".join(part for part in text.split("\n\n") if part.lstrip("%").split(" ")[0] in bodies)
    copied = [np.prod([int(own) for own in shape.split(",")]) for shape in re.findall(r"\[([\d,]+)\]\S* copy\(", loops)]
    assert loops
    assert kernel == "sweep" or "xla_cpu_small_call" in text
    assert max(copied, default=0) < 4900


ON_TWO_DEVICES = """
import jax, numpy as np
from jaxproc import hawkes

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
params = hawkes.Params(np.ones(2), np.full((2, 2), 0.2), 1.0)
events = hawkes.as_events(np.arange(40.0), np.arange(40) % 2)
split = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "data"), jax.P("data"))
sharded = jax.tree.map(lambda part: jax.device_put(part, split) if part.size == 40 else part, jax.device_get(events))
np.testing.assert_allclose(hawkes.log_likelihood(params, sharded), hawkes.log_likelihood(params, events), 1e-6)
keys = jax.device_put(jax.random.split(jax.random.key(0)), split)
assert jax.vmap(lambda key: hawkes.simulate(key, params, 10.0, 100).events.mask.sum())(keys).min() > 10
"""


def test_native_loops_give_way_on_several_devices():
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], check=True, timeout=120, cwd=Path(__file__).parents[1])
