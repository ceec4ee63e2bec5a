"""Every kernel lowers for TPUs and for CUDA, on one device and on several, with no float64."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.sparse import csr_array

from jaxproc import fm, graphgru, hawkes
from tests.fm.data import mixed
from tests.hawkes.data import random_params, random_rows

KEY = jax.random.key(0)

# These run on the host, as does each `as_…` function.
NOT_KERNELS = {"from_seq", "concatenate", "mark_pool", "place_pool", "prune", "nearest_neighbours", "simulate_rain"}


def hawkes_kernels(rng, mesh):
    rows, params = random_rows(rng, 40), random_params(rng)
    plain, dense, sparse = (
        hawkes.as_events(**rows | {"marks": marks}, mesh=mesh)
        for marks in (None, rows["marks"], csr_array(rows["marks"]))
    )
    state, pool = jax.eval_shape(hawkes.fit_init, plain, 1.0), hawkes.mark_pool(dense)
    placed = hawkes.as_events(**rows, coords=rng.random((40, 2)), degrees=True, magnitudes=rng.random(40), mesh=mesh)
    spatial = hawkes.SpaceTimeParams(*params, 1.0, 1.0, 1.0, 1.0)
    online = jax.eval_shape(hawkes.update_init, params, 0.0)
    names = "intensities compensator h_matrix responsibilities residuals branching_matrix spectral_radius em_step"
    return {
        **dict.fromkeys([*names.split(), "top_parents", "background_probabilities"], (params, dense)),
        "log_likelihood": (
            lambda p, *each: [jax.grad(hawkes.log_likelihood)(p, own) for own in each],
            params,
            plain,
            dense,
            sparse,
        ),
        "top_links": (params, sparse),
        "intensity_at": (params, plain, np.ones(2)),
        "init_params": (plain,),
        "fit": (plain, hawkes.PowerLaw()),
        "fit_init": (plain,),
        "fit_step": (state, plain),
        "covariance": (jax.eval_shape(hawkes.fit_init, plain), plain),
        "exact_times": (np.arange(3),),
        "update_init": (params, 99.0, plain),
        "update": (params, online, np.ones(5), np.ones(5, int)),
        **dict.fromkeys(["advance", "intensity_after"], (params, online, 2.0)),
        "decluster": (KEY, spatial, placed),
        "pairwise_sums": (lambda own: hawkes.pairwise_sums(lambda lag, offset, *marks: offset / lag, own), placed),
        "same_cluster": (hawkes.Links(*np.zeros((2, 5, 2), int), np.ones((5, 2))),),
        "roots": (np.arange(5) - 1,),
        "cosine_marks": (rows["marks"],),
        "make_events": (
            lambda t, m: hawkes.make_events(t, None, m, 0, 99, 1, mark_measure="distinct"),
            rows["times"],
            rows["marks"],
        ),
        "simulate": (lambda key: hawkes.simulate(key, params, 5.0, 64, pool=pool), KEY),
        "forecast_counts": (
            lambda key, own: hawkes.forecast_counts(key, params, own, np.arange(3.0), 64, pool=pool),
            KEY,
            dense,
        ),
    }


def fm_kernels(rng, mesh):
    X = mixed(rng)
    rows, V = fm.as_rows(X, rng.integers(3, size=120), n_classes=3, mesh=mesh), np.ones((X.shape[1], 2))
    als, gibbs, sgd = (jax.eval_shape(init, KEY, rows) for init in (fm.als_init, fm.gibbs_init, fm.sgd_init))
    return {
        **dict.fromkeys(["als_init", "gibbs_init", "sgd_init"], (KEY, rows)),
        **dict.fromkeys(["predict_proba", "loss"], (als.params, rows, als.cutpoints)),
        "predict": (als.params, rows),
        "als_step": (als, rows),
        "gibbs_step": (KEY, gibbs, rows),
        "sgd_epoch": (KEY, sgd, rows),
        "interaction": (V, X),
        "interaction_sparse": (V, np.ones((4, 2), int), np.ones((4, 2))),
    }


def graphgru_kernels(rng, mesh):
    data, design = graphgru.as_windows(rng.normal(size=(30, 3)), 4, 2, mesh=mesh), graphgru.Design(4, edges="attention")
    state, cell = jax.eval_shape(graphgru.train_init, KEY, data, design), graphgru.init_cell(KEY, 1, 2)
    layers = [graphgru.GraphGRU((3, 1), 2, edges=edges, rngs=nnx.Rngs(0)) for edges in ("learned", "low_rank")]
    graphs, x = (
        [graphgru.Neighbours(np.ones((3, 1), int), 1.0), (np.arange(3), np.arange(3), np.ones(3))],
        np.ones((4, 2, 3, 1)),
    )
    return {
        "train_init": (KEY, data, design),
        "train_step": (state, data),
        "forecast": (state.weights, design, data, np.arange(4, 7)),
        "init_cell": (lambda key: graphgru.init_cell(key, 1, 2), KEY),
        "cell": (cell, np.ones((4, 3, 2)), x[:, 0], np.eye(3)),
        "scan": (lambda x: [graphgru.scan(cell, x, graph) for graph in graphs] + [layer(x) for layer in layers], x),
    }


@pytest.mark.parametrize("split", [False, True], ids=["one device", "four devices"])
@pytest.mark.parametrize(
    ("family", "build"), [(hawkes, hawkes_kernels), (fm, fm_kernels), (graphgru, graphgru_kernels)]
)
def test_every_kernel_lowers_for_accelerators(family, build, split, rng, mesh, form_for):
    """Each case is a kernel's arguments, or a function that calls it and then that function's."""
    form_for("tpu")
    cases = build(rng, mesh if split else None)
    assert set(cases) == {name for name in family.__all__ if name.islower() and name[:3] != "as_"} - NOT_KERNELS
    for name, case in cases.items():
        kernel, *arguments = case if callable(case[0]) else (getattr(family, name), *case)
        leaves, structure = jax.tree.flatten(arguments)
        flat = jax.jit(lambda *own, kernel=kernel, tree=structure: jax.tree.leaves(kernel(*tree.unflatten(own))))
        exported = jax.export.export(flat, platforms=["tpu", "cuda"])(*leaves)
        text = exported.mlir_module()
        assert "f64" not in text, name
        assert "xla_cpu" not in text, name
        assert exported.nr_devices == (4 if "manual_computation" in text else 1), name
