"""The `TriggeringKernel` protocol: the package's kernels keep it, and one written here fits like them."""

import pickle
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxproc import hawkes
from jaxproc.hawkes._model.triggering import KERNEL_SCHEMAS, Exponentials
from jaxproc.reference import hawkes as reference
from tests.hawkes.data import simulated
from tests.helpers import assert_close


class WithTail(NamedTuple):
    """An exponential, and a tail that is 20 times slower and has a share of the mass."""

    decay: float | None = None
    share: float | None = None

    def coordinates(self):
        return self.decay, None if self.share is None else self.share / (1 - self.share)

    def with_coordinates(self, coordinates):
        return WithTail(coordinates[0], coordinates[1] / (1 + coordinates[1]))

    def bounds(self, slowest, fastest):
        return (slowest, fastest), (1 / 9, 9.0)

    def mixture(self, coordinates):
        decay, odds = coordinates
        return jnp.array([decay, decay / 20]), jnp.array([1, odds]) / (1 + odds)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ladder:
    """Decays that fall by a factor of 10, with weights that are no parameters."""

    decay: float | None = None
    weights: tuple[float, ...] = field(default=(0.5, 0.5), metadata={"static": True})

    def coordinates(self):
        return (self.decay,)

    def with_coordinates(self, coordinates):
        return Ladder(coordinates[0], self.weights)

    def bounds(self, slowest, fastest):
        return [(slowest, fastest)]

    def mixture(self, coordinates):
        return coordinates[0] * 0.1 ** jnp.arange(len(self.weights)), jnp.array(self.weights)


KERNELS = [
    Exponentials((0.5, 3.0)),
    hawkes.PowerLaw(0.3, 1.4),
    hawkes.TaperedPowerLaw(0.3, 0.8, 5.0),
    WithTail(4.0, 0.3),
    Ladder(2.0),
]
PLANTED = 0.4, 0.6, 4.0, 0.3


def as_exponentials(baseline, adjacency, decay, share):
    """`WithTail` for the reference, by way of none of its methods."""
    adjacencies = adjacency * np.array([1 - share, share])[:, None, None]
    return reference.Params(np.array([baseline]), adjacencies, np.array([decay, decay / 20]))


@pytest.fixture(scope="module")
def rows():
    return simulated(params=as_exponentials(*PLANTED), end=3500.0)


@pytest.fixture(scope="module")
def model(rows):
    return hawkes.HawkesProcess(WithTail()).fit(hawkes.as_events(**rows))


def test_every_kernel_of_the_package_is_tested_and_can_be_saved():
    exported = [getattr(hawkes, name) for name in hawkes.__all__ if name != "TriggeringKernel"]
    kernels = {cls for cls in exported if isinstance(cls, type) and issubclass(cls, hawkes.TriggeringKernel)}
    by_pair = {hawkes.FreeForm, hawkes.Histogram, hawkes.PerPair}  # in test_kernel_shapes.py
    assert kernels < {schema.cls for schema in KERNEL_SCHEMAS.values()} <= set(map(type, KERNELS)) | by_pair


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_a_kernel_keeps_the_protocol(kernel):
    assert isinstance(kernel, hawkes.TriggeringKernel)
    coordinates, blank = jnp.array(kernel.coordinates()), jax.tree.map(lambda _: None, kernel)
    assert list(blank.coordinates()) == [None] * len(coordinates)
    assert_close(
        np.hstack(jax.tree.leaves(blank.with_coordinates(coordinates))), np.array(jax.tree.leaves(kernel)), 1e-6
    )

    lowest, highest = np.array(blank.bounds(0.01, 100.0)).T
    assert ((lowest > 0) & (lowest < coordinates) & (coordinates < highest)).all()
    for point in map(jnp.asarray, (lowest, coordinates, highest)):
        (decays, weights), slopes = jax.jit(lambda at: jax.jvp(blank.mixture, (at,), (at,)))(point)
        assert decays.ndim == 1
        assert (decays > 0).all()
        assert all(np.isfinite(slope).all() for slope in jax.tree.leaves(slopes))
        if weights is not None:
            assert (weights.shape, weights.min() >= 0, weights.sum()) == (decays.shape, True, pytest.approx(1))


def test_a_kernel_from_outside_recovers_planted_parameters_at_the_optimum(model, rows):
    assert (model.converged_, type(model.decay_)) == (True, WithTail)
    found = np.array([model.baseline_.item(), model.adjacency_.item(), *model.decay_])
    errors = np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(model.standard_errors_)])
    assert (np.abs(found - PLANTED) < 3 * errors).all()
    np.testing.assert_allclose(found, PLANTED, rtol=0.25)

    exact = reference.as_events(**rows)

    def loss(values):
        return -reference.log_likelihood_by_recursion(as_exponentials(*values), exact)

    assert model.log_likelihood_ == pytest.approx(-loss(found), abs=1e-2)
    nearby = found + np.vstack([np.diag(errors), -np.diag(errors)]) / 5
    assert loss(found) < min(map(loss, nearby))
    assert model.aic_ == 2 * (4 - model.log_likelihood_)
    assert [line.split()[0] for line in model.summary().splitlines()[-2:]] == ["decay", "share"]


def test_the_fit_function_takes_it_and_holds_what_is_given(model, rows):
    state = hawkes.fit(hawkes.as_events(**rows), WithTail(share=model.decay_.share))
    assert state.converged
    assert state.estimates.decay.share == pytest.approx(model.decay_.share, rel=1e-6)
    assert_close(state.params, model.params_, 2e-3)


def test_it_pickles_but_a_model_file_refuses_it(model, tmp_path):
    copy = pickle.loads(pickle.dumps(model))
    assert copy.decay_ == model.decay_
    for fitted in model, copy.set_params(decay=None):
        with pytest.raises(TypeError, match=r"cannot hold the triggering kernel WithTail\. Pickle the model"):
            fitted.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_a_dataclass_keeps_its_static_fields_and_a_negative_weight_is_refused():
    events = hawkes.as_events(**simulated())
    model = hawkes.HawkesProcess(Ladder(2.0, (0.75, 0.25))).fit(events)
    assert model.decay_ == Ladder(2.0, (0.75, 0.25))
    assert_close(model.params_[1:], (np.multiply.outer([0.75, 0.25], model.adjacency_), np.array([2, 0.2])), 1e-6)
    with pytest.raises(ValueError, match="has a negative weight"):
        hawkes.HawkesProcess(Ladder(2.0, (1.001, -0.001))).fit(events)


class WithoutMethods(NamedTuple):
    decay: float | None = None


class Unregistered(Ladder):
    pass


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (WithTail(decay=-1), ValueError, "decay is -1; it must be a positive number"),
        (WithTail(share=0.95), ValueError, r"WithTail's share 0.95 is outside \[0.\d+, 0.9\]"),
        (WithoutMethods(), TypeError, "lacks a method of TriggeringKernel"),
        (Unregistered(), TypeError, "Unregistered must be a NamedTuple, or a dataclass registered with JAX"),
    ],
)
def test_a_bad_kernel_is_named(kernel, error, message):
    with pytest.raises(error, match=message):
        hawkes.HawkesProcess(kernel).fit([1.0, 2.0, 3.0])
