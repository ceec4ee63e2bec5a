"""A seed for JAX from an estimator's `random_state`."""

import numpy as np
from sklearn.utils import check_random_state

from jaxproc._core.types import Seed


def seed_of(random_state: Seed) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))
