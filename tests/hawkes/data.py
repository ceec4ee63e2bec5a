import numpy as np
from scipy.optimize import minimize

from jaxproc import hawkes
from jaxproc.reference import hawkes as reference

TRUTH = hawkes.Params(np.array([0.4, 0.2]), np.array([[0.3, 0.2], [0.4, 0.1]]), 1.5)


def random_rows(rng, size=70, n_types=3, width=4, ties=True, origin=0.0):
    """Keyword arguments for both `as_events`: sorted rows, a third of them tied, with marks that hold zeros."""
    gaps = rng.exponential(1, size) * (rng.random(size) > ties / 3)
    times = origin + 0.5 + np.cumsum(gaps)
    marks = rng.random((size, width)) * (rng.random((size, width)) < 0.6) if width else None
    types, sizes = rng.integers(n_types, size=size), rng.uniform(0.5, 2, size)
    return {"times": times, "types": types, "marks": marks, "sizes": sizes} | {
        "start": origin,
        "end": times[-1] + 1,
        "n_types": n_types,
    }


def random_params(rng, n_types=3, components=()):
    adjacency = rng.uniform(0.01, 0.4, (*components, n_types, n_types))
    return hawkes.Params(rng.uniform(0.1, 1, n_types), adjacency, 10 ** rng.uniform(-2, 1, components))


def simulated(seed=0, params=TRUTH, end=600.0):
    """Keyword arguments for both `as_events`. By default there are 513 to 1,024 events, which compile once."""
    times, types = reference.simulate(np.random.default_rng(seed), params, end)
    return {"times": times, "types": types, "start": 0.0, "end": end, "n_types": len(params.baseline)}


def unmarked_excitation(decay, events):
    """`reference.excitation_by_recursion` for distinct times and no marks, with no loop in Python."""
    exponents = np.where(events.types[:, None] == np.arange(events.n_types), decay * events.times[:, None], -np.inf)
    earlier = np.vstack([np.full(events.n_types, -np.inf), np.logaddexp.accumulate(exponents)[:-1]])
    return decay * np.exp(earlier - decay * events.times[:, None])


def best_log_likelihood(events, decays, sums=reference.excitation_by_recursion):
    """The float64 optimum over μ and A at given decays, by SciPy on the reference's sums."""
    decays = np.atleast_1d(decays)
    features = np.hstack([np.ones((len(events.times), 1))] + [sums(decay, events) for decay in decays])
    window = np.full((events.n_types, 1), events.end - events.start)
    masses = np.hstack([window] + [reference.offspring_mass(b, events, events.end) for b in decays])

    def best_for_type(u):
        scaled = features[events.types == u] / masses[u] * np.sum(events.types == u)

        def loss(shares):
            rates = scaled @ shares
            return len(scaled) * shares.sum() - np.log(rates).sum(), len(scaled) - scaled.T @ (1 / rates)

        start = np.full(scaled.shape[1], 1 / scaled.shape[1])
        bounds = [(min(1 / len(scaled), 0.1), None)] + [(0, None)] * (len(start) - 1)
        return -minimize(
            loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"ftol": 1e-15, "gtol": 1e-7}
        ).fun

    return sum(map(best_for_type, range(events.n_types)))
