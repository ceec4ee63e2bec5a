"""Events on real clocks, drawn generation by generation with none of the library's code."""

import numpy as np
import pandas as pd

MONDAY = np.datetime64("2021-01-04T00:00:00", "us")


def cascade(rng, rate, days, branching=0.0, lag=1.0, shape=None, is_open=None, types=None, child_types=None):
    """Times in days, and types. `rate` is of all the events where `shape` is 1; children that fall closed are lost."""
    times = rng.uniform(0, days, rng.poisson(4 * rate * (1 - branching) * days))
    times = times[4 * rng.random(len(times)) < (1 if shape is None else shape(times))]
    kinds = np.zeros(len(times), int) if types is None else rng.choice(len(types), len(times), p=types)
    found = [(times[:0], kinds[:0])]
    while len(times):
        kept = (times < days) & (True if is_open is None else is_open(times))
        found.append((times[kept], kinds[kept]))
        parents = np.repeat(np.flatnonzero(kept), rng.poisson(branching, kept.sum()))
        times = times[parents] + rng.exponential(lag, len(parents))
        kinds = kinds[parents] if child_types is None else child_types(kinds[parents])
    times, kinds = map(np.concatenate, zip(*found, strict=True))
    return np.sort(times), kinds[np.argsort(times)]


def dated(days):
    return MONDAY + (days * 8.64e10).astype("m8[us]")


def in_market_hours(days):
    return (days % 7 < 5) & (days % 1 >= 9.5 / 24) & (days % 1 < 16 / 24)


def temperature(days):
    return 10 - 10 * np.cos(2 * np.pi * days / 365.25)


def bare_dates(rng, branching, rate=12.0, lag=1.0, size=6000):
    return {"time": dated(cascade(rng, rate, size / rate, branching, lag)[0]).astype("M8[D]")}


def trades(rng, branching):
    return {"time": dated(cascade(rng, 170, 182, branching, 10 / 1440, is_open=in_market_hours)[0])}


def weekly_cycle(rng, branching):
    def shape(days):
        return (1 + 0.8 * np.sin(2 * np.pi * days)) * np.where(days % 7 < 5, 1.25, 0.4)

    return {"time": dated(cascade(rng, 16, 364, branching, 0.1, shape)[0])}


def yearly_cycle(rng, branching):
    return {
        "time": dated(cascade(rng, 5, 1096, branching, 1.0, lambda days: np.exp(0.06 * (temperature(days) - 10)))[0])
    }


def rare_types(rng, branching, n_types=200, size=3000, children="same"):
    """Frequencies fall as 1/rank. A child has its parent's type, any type, or the one that follows its parent's."""
    shares = 1 / np.arange(1, n_types + 1)
    shares, following = shares / shares.sum(), rng.permutation(n_types)
    rules = {"same": None, "any": lambda kinds: rng.choice(n_types, len(kinds), p=shares), "next": following.take}
    times, types = cascade(rng, 1, size, branching, 1.0, types=shares, child_types=rules[children])
    return {"time": times, "type": types}


def sparse_network(rng, n_types=100, size=10_000, rate=10.0):
    """Each type sets off three others, with a branching ratio of 0.5. Gives A, and twice as many events as `size`."""
    targets = np.array([rng.choice(n_types, 3, replace=False) for _ in range(n_types)])
    adjacency = np.zeros((n_types, n_types))
    adjacency[targets, np.arange(n_types)[:, None]] = 0.5 / 3

    def child_types(kinds):
        return targets[kinds, rng.integers(3, size=len(kinds))]

    times, types = cascade(
        rng, rate, 2 * size / rate, 0.5, 1.0, types=np.full(n_types, 1 / n_types), child_types=child_types
    )
    return adjacency, pd.DataFrame({"time": times, "type": types})


def short_sequences(rng, staggered, count=500):
    """μ is 0.05 and A is 0.8, in windows of 100."""
    parts = [cascade(rng, 0.25, 100, 0.8, 1.0)[0] for _ in range(count)]
    starts = staggered * rng.uniform(0, 5000, count)
    sequences = np.repeat(np.arange(count), list(map(len, parts)))
    return {"time": np.concatenate(parts) + starts[sequences], "sequence": sequences}


def triggered_share(model):
    return 1 - model.key_figures()["background share"].value
