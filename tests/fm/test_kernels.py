import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from scipy import sparse

from jaxproc import fm
from jaxproc.reference import fm as reference
from tests.helpers import assert_close, generators


def ragged(rng, rows=12, features=7):
    return rng.normal(size=(rows, features)) * (rng.random((rows, features)) < 0.7)


@pytest.mark.parametrize("order", [2, 3, 4])
@given(rng=generators)
def test_interactions_equal_the_sum_over_sets(order, tolerance, rng):
    V, x = rng.normal(size=(7, 3)), ragged(rng).reshape(3, 4, 7)
    indices = rng.permuted(np.tile(np.arange(7), (3, 4, 1)), axis=-1)
    values = np.take_along_axis(x, indices, -1)
    expected = reference.interaction_by_enumeration(V, x, order)
    assert_close(reference.interaction(V, x, order), expected, 1e-12)
    assert_close(reference.interaction_sparse(V, indices, values, order), expected, 1e-12)
    assert_close(fm.interaction(V, x, order), expected, tolerance)
    assert_close(fm.interaction_sparse(V, np.where(values == 0, -1, indices), values, order), expected, tolerance)


@pytest.mark.parametrize("orders", [(), (3,)])
@given(rng=generators)
def test_prediction(orders, tolerance, rng):
    X, params = ragged(rng), fm.Params(rng.normal(), rng.normal(size=7), rng.normal(size=(*orders, 7, 3)))
    X[0], X[1] = 0, 1
    for matrix in (X, sparse.csr_array(X)):
        scores = fm.predict(params, fm.as_rows(matrix))
        assert_close(scores, reference.predict(*params, X), tolerance)
        assert scores[0] == pytest.approx(params.w0)


def test_many_long_rows(rng):
    X, params = ragged(rng, 20_001, 40), fm.Params(0.5, rng.normal(size=40), rng.normal(size=(2, 40, 4)))
    for matrix in (X, sparse.csr_array(X)):
        assert_close(fm.predict(params, fm.as_rows(matrix)), reference.predict(*params, X), 1e-5)


def test_one_row_and_none(rng):
    V, x = rng.normal(size=(7, 3)), rng.normal(size=7)
    assert_close(fm.interaction(V, x), reference.interaction(V, x), 1e-5)
    assert fm.interaction(V, np.zeros((0, 7))).shape == (0,)


def test_a_huge_feature_costs_the_sparse_kernel_no_digits(rng):
    V, values = rng.normal(size=(2, 3)), np.array([1e6, 1.0])
    assert_close(fm.interaction_sparse(V, np.arange(2), values), 1e6 * V[0] @ V[1], 1e-5)


def test_every_sparse_format_and_repeated_entries(rng):
    X, params = ragged(rng), fm.Params(0.5, rng.normal(size=7), rng.normal(size=(7, 3)))
    rows, columns = (np.tile(index, 2)[::-1] for index in np.nonzero(X))
    repeated = sparse.coo_matrix((X[rows, columns] / 2, (rows, columns)), X.shape)
    for matrix in (repeated, repeated.tocsc(), repeated.tolil(), repeated.todok()):
        padded = fm.as_rows(matrix, np.arange(12), pad_to=16)
        assert padded.mask.sum() == 12
        assert_close(fm.predict(params, padded)[:12], reference.predict(*params, X), 1e-5)


@pytest.mark.parametrize("order", [2, 3])
def test_the_layer_is_the_model_on_one_hot_rows(order, rng):
    layer, ids = fm.FM([3, 4, 2], 5, order=order, rngs=nnx.Rngs(0)), rng.integers([3, 4, 2], size=(2, 6, 3))
    layer.w[...] = jax.numpy.asarray(rng.normal(size=9))
    one_hot = np.eye(9)[ids + np.array([0, 3, 7])].sum(-2)
    assert_close(layer(ids), reference.predict(*layer.params, one_hot), 1e-5)


def test_an_id_outside_its_field_is_never_another_fields():
    layer = fm.FM([3, 4], 2, rngs=nnx.Rngs(0))
    assert np.isnan(layer(np.array([[2, 3], [3, 0], [0, -1]]))).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fm.as_rows([[1, 2], [np.nan, 0]]), "value nan in row 1"),
        (lambda: fm.as_rows(sparse.csr_array([[0, 0], [0, 0], [0, 1e300]])), r"1e\+300 in row 2 .* float32"),
        (lambda: fm.as_rows([[1], [2]], [0, np.inf]), "y inf in row 1"),
        (lambda: fm.as_rows([[1], [2]], [0]), "y must be 2 numbers"),
        (lambda: fm.as_rows([["a"]]), "matrix of numbers"),
        (lambda: fm.interaction(np.ones((3, 2)), np.ones(4)), "V has 3 features"),
        (lambda: fm.predict(fm.Params(0, np.ones(3), np.ones((3, 2))), fm.as_rows(np.ones((1, 4)))), "have 4 features"),
        (lambda: fm.FM([3, 4], 2, rngs=nnx.Rngs(0))(np.ones((5, 2))), "must be integers"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
