import jax
import numpy as np
from hypothesis import strategies

generators = strategies.integers(0, 2**32 - 1).map(np.random.default_rng)


def assert_close(actual, expected, tolerance):
    """Equal leaf by leaf, to a tolerance relative to each leaf's largest entry."""
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        wanted = np.asarray(wanted)
        assert np.shape(got) == wanted.shape
        assert np.isfinite(wanted).all()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=1e-300))
