"""One protocol for every differentiable kernel: jit, vmap, grad, jvp, hessian, dtypes, and no retrace."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree
from scipy.sparse import csr_array

from jaxproc import fm, graphgru, hawkes
from tests.hawkes.data import random_params, random_rows
from tests.helpers import assert_close


def hawkes_case(kernel, width=2, size=40, n_types=2, components=()):
    """A kernel as a function of parameters, times, marks and sizes."""

    def build(rng, cast):
        rows = random_rows(rng, size, n_types, width, ties=False)
        rows["times"] += 0.05 * np.arange(size)  # so that a finite difference never swaps two events
        end = rows.pop("end") + 0.05 * size
        fixed = {name: rows.pop(name) for name in ("types", "start", "n_types")}
        params = random_params(rng, n_types, components)._replace(decay=rng.uniform(0.3, 1, components))
        return lambda params, rows: kernel(params, hawkes.make_events(**rows, **fixed, end=float(end))), (params, rows)

    return build


def sparse_marks_case(rng, cast):
    rows = random_rows(rng, 40, 2)
    events = cast(hawkes.as_events(**rows | {"marks": csr_array(rows["marks"])}))
    return lambda params: hawkes.log_likelihood(params, events), (random_params(rng, 2),)


def dense_case(order):
    return lambda rng, cast: (
        lambda V, x: fm.interaction(V, x, order),
        (rng.normal(size=(5, 2)), rng.normal(size=(3, 5))),
    )


def sparse_case(order):
    def build(rng, cast):
        indices = np.array([[0, 2, 4], [1, 3, 0]])
        return lambda V, x: fm.interaction_sparse(V, indices, x, order), (
            rng.normal(size=(5, 2)),
            rng.normal(size=(2, 3)),
        )

    return build


def predict_case(rng, cast):
    rows = cast(fm.as_rows(csr_array(rng.normal(size=(4, 5)).clip(0))))
    return lambda params: fm.predict(params, rows), (
        fm.Params(rng.normal(), rng.normal(size=5), rng.normal(size=(2, 5, 2))),
    )


def module_case(make, call):
    def build(rng, cast):
        structure, state = nnx.split(make())
        state = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape) / 2, state)
        inputs = rng.normal(size=(2, 3, 3, 1))
        return lambda state, x: call(nnx.merge(structure, state), x), (state, inputs)

    return build


def gru_case(edges):
    return module_case(
        lambda: graphgru.GraphGRU((3, 1), 2, edges=edges, edge_size=2, rngs=nnx.Rngs(0)), lambda gru, x: gru(x)
    )


def given_graph_case(make_graph):
    def build(rng, cast):
        params = graphgru.CellParams(*(rng.normal(size=shape) / 2 for shape in [(1, 6), (3, 6), (2, 6), (6,)]))
        arguments = params, rng.normal(size=(2, 3, 3, 1)), rng.random((3, 2)), rng.normal(size=(2, 3, 2))
        return lambda params, x, weight, hidden: graphgru.scan(params, x, make_graph(weight), hidden), arguments

    return build


SOURCES = np.array([[1, 2], [0, 2], [0, 0]])
CASES = {
    "log_likelihood": hawkes_case(hawkes.log_likelihood),
    "log_likelihood, no marks": hawkes_case(hawkes.log_likelihood, width=0),
    "log_likelihood, no marks, in scan blocks": hawkes_case(hawkes.log_likelihood, width=0, size=600),
    "log_likelihood, sparse marks": sparse_marks_case,
    "log_likelihood, two exponentials": hawkes_case(hawkes.log_likelihood, width=0, components=(2,)),
    "intensities": hawkes_case(hawkes.intensities, width=0),
    "compensator": hawkes_case(hawkes.compensator),
    "h_matrix": hawkes_case(hawkes.h_matrix, size=8),
    "responsibilities": hawkes_case(hawkes.responsibilities, size=8),
    "em_step": hawkes_case(hawkes.em_step),
    "residuals": hawkes_case(hawkes.residuals, size=8),
    "intensity_at": hawkes_case(lambda *both: hawkes.intensity_at(*both, np.array([0.1, 3.3, 7.7])), size=8),
    "background_probabilities": hawkes_case(hawkes.background_probabilities, width=0, size=8),
    "branching_matrix": hawkes_case(hawkes.branching_matrix, size=8),
    "spectral_radius": hawkes_case(hawkes.spectral_radius, width=0, size=8),
    "interaction": dense_case(2),
    "interaction, order 3": dense_case(3),
    "interaction_sparse": sparse_case(2),
    "interaction_sparse, order 3": sparse_case(3),
    "predict": predict_case,
    "FM": module_case(
        lambda: fm.FM([2, 2, 3], 2, rngs=nnx.Rngs(0)), lambda layer, x: layer(SOURCES.T % 2, x[:, 0, :, 0])
    ),
    **{f"GraphGRU, {edges}": gru_case(edges) for edges in ("learned", "attention", "low_rank")},
    "scan, neighbours": given_graph_case(lambda weight: graphgru.Neighbours(SOURCES, weight)),
    "scan, edge list": given_graph_case(lambda weight: (SOURCES.ravel(), np.repeat(np.arange(3), 2), weight.ravel())),
}
every_kernel = pytest.mark.parametrize("build", CASES.values(), ids=CASES)


def flattened(build, rng, dtype):
    """The kernel as a function from one vector to another, and a point to try it at."""

    def cast(tree):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype if np.asarray(leaf).dtype.kind == "f" else None), tree)

    kernel, arguments = build(rng, cast)
    point, unravel = ravel_pytree(cast(arguments))
    return lambda vector: ravel_pytree(kernel(*unravel(vector)))[0], point


@every_kernel
def test_derivatives_against_finite_differences(build, rng, float64):
    kernel, point = flattened(build, rng, np.float64)
    mixture = rng.normal(size=jax.eval_shape(kernel, point).shape)
    directions, step = rng.normal(size=(3, len(point))), 1e-6

    def scalar(vector):
        return kernel(vector) @ mixture

    def along_directions(distances):
        return scalar(point + distances @ directions)

    nearby = point + step * np.stack([directions, -directions]).reshape(6, -1)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(scalar)))(np.vstack([nearby, point]))
    slopes = (values[:3] - values[3:6]) / (2 * step)
    assert_close(directions @ gradients[6], slopes, 1e-6)

    second = jax.jit(
        lambda: (jax.jvp(scalar, (point,), (directions[0],))[1], jax.hessian(along_directions)(np.zeros(3)))
    )
    tangent, hessian = second()
    assert_close(tangent, directions[0] @ gradients[6], 1e-9)
    assert_close(hessian, (gradients[:3] - gradients[3:6]) @ directions.T / (2 * step), 1e-5)


@every_kernel
def test_float32_stays_float32_and_new_values_do_not_retrace(build, float64):
    kernel, point = flattened(build, np.random.default_rng(0), np.float32)
    precise, _ = flattened(build, np.random.default_rng(0), np.float64)
    chex.clear_trace_counter()
    once = jax.jit(chex.assert_max_traces(kernel, 1))
    points = np.stack([point, 0.99 * point])
    expected = jax.jit(jax.vmap(precise))(np.float64(points))
    with jax.default_matmul_precision("highest"):
        results = jnp.stack([once(vector) for vector in points])
    assert (results.dtype, expected.dtype) == (np.float32, np.float64)
    assert_close(results, expected, 2e-5)


def test_new_names_and_origins_do_not_retrace(rng):
    chex.clear_trace_counter()
    once = jax.jit(chex.assert_max_traces(hawkes.log_likelihood.__wrapped__, 1))
    first = once(random_params(rng, 2), hawkes.as_events([1, 2, 4], ["a", "b", "a"]))
    second = once(random_params(rng, 2), hawkes.as_events([1.7e9, 1.7e9, 1.8e9], ["x", "y", "y"]))
    assert first != second
