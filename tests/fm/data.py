import numpy as np
from scipy import sparse


def one_hot(ids, sizes):
    offsets = np.cumsum([0, *sizes[:-1]])
    starts = len(sizes) * np.arange(len(ids) + 1)
    return sparse.csr_array((np.ones(ids.size), (ids + offsets).ravel(), starts), (len(ids), sum(sizes)))


def ratings(seed=0, n_rows=2000, noise=0.3, sizes=(30, 20)):
    """X, y and the noiseless y of users and items with planted tastes. These all share their compiled code."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(sizes, size=(n_rows, 2))
    users, items = (rng.normal(size=(size, 2)) for size in sizes)
    truth = (users[ids[:, 0]] * items[ids[:, 1]]).sum(1) / 2**0.5
    return one_hot(ids, sizes), truth + noise * rng.normal(size=n_rows), truth


def mixed(rng, n_rows=120):
    """Five fields, one with gaps and one with values; two dense columns; an empty one; and a bag of words."""
    sizes = [4, 9, 3, 6, 5]
    fields = one_hot(rng.integers(sizes, size=(n_rows, 5)), sizes).toarray()
    fields[:, 4:13] *= rng.normal(size=(n_rows, 1))
    fields[:, -5:] *= rng.random((n_rows, 1)) < 0.8
    words = rng.random((n_rows, 40)) * (rng.random((n_rows, 40)) < 0.3 / np.arange(1, 41) ** 0.7)
    words[0] = 0.1
    return np.hstack([fields, rng.normal(size=(n_rows, 2)), np.zeros((n_rows, 1)), words])
