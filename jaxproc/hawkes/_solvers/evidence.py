"""The evidence for each pair of types, from one pass over the events and with no matrix to invert.

With the pair at its shared weight, let r[i] = R[i,v]/λᵢ over the events of the target type. If r had one value on some
of them and were 0 on the rest, the pair would be a count of N = (Σr)²/Σr² events where E = N·c/Σr were expected.
That count's likelihood stands in for the pair's. It has the right slope and curvature, and the skew of a small count.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import accumulate, take
from jaxproc._core.distribution.shard_maps import on_each_shard
from jaxproc._core.distribution.shards import split_fields
from jaxproc._core.types import PyTree
from jaxproc.hawkes._model.events import Events, count_by_type
from jaxproc.hawkes._model.excitation import scan_kernel_sums
from jaxproc.hawkes._model.likelihood import baseline_entries, baseline_factors, baseline_mass
from jaxproc.hawkes._solvers.search import SearchSpace
from jaxproc.hawkes._solvers.subproblem import mix, mixed_masses

type Matrix = Float[Array, "types sources"]
"""The adjacencies side by side."""


@split_fields("excited")
class Evidence(NamedTuple):
    gains: Matrix
    """What each pair would add to ℓ with a weight of its own."""
    seen: Matrix
    expected: Matrix
    masses: Matrix
    pattern_gains: Float[Array, " patterns"]
    """What more of each pattern would add."""
    excited: Float[Array, "n patterns"]
    """Each pattern's term of λᵢ, at a scale of 1."""


@jax.jit
@on_each_shard
def pair_evidence(
    space: SearchSpace,
    position: Array,
    baseline: Float[Array, "types cells"],
    patterns: Float[Array, "patterns types sources"],
    scales: Float[Array, " patterns"],
    shared: Matrix,
    events: Events,
) -> Evidence:
    """A is Σ scales·patterns. Each pair is weighed against the `shared` weight that it has or would have."""
    beyond = (scales[:, None, None] * patterns).sum(0) - shared
    decays, mixing = space.mixture_at(position)

    def add(totals: PyTree, sums: Array, columns: tuple[Array, ...], real: Array) -> tuple[PyTree, Array]:
        (types, background, mask), sums = columns, mix(mixing, sums)
        excited = jnp.stack([(take(pattern, types) * sums).sum(1) for pattern in patterns], 1)
        rates = jnp.where(mask & real, background + (excited * scales).sum(1), jnp.inf)[:, None]
        without = jnp.maximum(rates - take(beyond, types) * sums, background[:, None] + 1e-30)
        terms = sums / without, (sums / without) ** 2, background[:, None] / without
        by_pair = tuple(
            accumulate(total, term, types, len(events)) for total, term in zip(totals[0], terms, strict=True)
        )
        by_pattern = jnp.stack([(excited / rates).sum(0), ((excited / rates) ** 2).sum(0)])
        return (by_pair, totals[1] + by_pattern), excited

    zeros = (jnp.zeros_like(patterns[0]),) * 3, jnp.zeros((2, len(patterns)), patterns.dtype)
    totals, excited = scan_kernel_sums(decays, events, add, zeros, _columns(baseline, events))
    (sums, squares, from_background), by_pattern = events.shards.sum(totals)
    masses, counts = mixed_masses(decays, mixing, events), count_by_type(events)
    # With the pair changed, the baseline would move to make up its mean.
    rise = from_background / (baseline * baseline_mass(events)).sum(1, keepdims=True).clip(1e-30)
    gains, seen, expected = _as_count(sums, squares, masses * rise, counts[:, None])
    gains = jnp.where(seen > expected, gains, jnp.minimum(jnp.where(sums > 0, gains, jnp.inf), shared * masses))
    pattern_gains, more, due = _as_count(by_pattern[0], by_pattern[1], (patterns * masses).sum((1, 2)), counts.sum())
    return Evidence(gains, seen, expected, masses, jnp.where(more > due, pattern_gains, 0), excited)


@jax.jit
@on_each_shard
def log_ratios(
    space: SearchSpace,
    position: Array,
    baseline: Float[Array, "types cells"],
    adjacency: Matrix,
    changes: Float[Array, "changes types sources"],
    events: Events,
) -> Float[Array, "changes types sources"]:
    """What each change to one entry of A would add to ℓ, exactly, if the baseline made up for it."""
    decays, mixing = space.mixture_at(position)
    costs = mixed_masses(decays, mixing, events) / (baseline * baseline_mass(events)).sum(1, keepdims=True).clip(1e-30)

    def add(totals: list[Array], sums: Array, columns: tuple[Array, ...], real: Array) -> tuple[list[Array], None]:
        (types, background, mask), sums = columns, mix(mixing, sums)
        rates = jnp.where(mask & real, background + (take(adjacency, types) * sums).sum(1), jnp.inf)[:, None]
        slopes = (sums - take(costs, types) * background[:, None]) / rates
        terms = (jnp.log(jnp.maximum(1 + take(change, types) * slopes, 1e-3)) for change in changes)
        return [accumulate(total, term, types, len(events)) for total, term in zip(totals, terms, strict=True)], None

    totals = scan_kernel_sums(decays, events, add, [*jnp.zeros_like(changes)], _columns(baseline, events))[0]
    return events.shards.sum(jnp.stack(totals))


def _columns(baseline: Array, events: Events) -> tuple[Array, Array, Array]:
    return events.types, take(baseline.ravel(), baseline_entries(events)) * baseline_factors(events), events.mask


def _as_count(sums: Array, squares: Array, mass: Array, n_events: Array) -> tuple[Array, Array, Array]:
    """The binomial likelihood ratio; N; and E."""
    per_event = jnp.where(squares > 0, sums / jnp.maximum(squares, 1e-30), 0)
    seen, expected = jnp.minimum(sums * per_event, n_events), mass * per_event
    rest = xlogy(n_events - seen, (n_events - seen) / (n_events - expected))
    return (
        jnp.where(expected < n_events, xlogy(seen, seen / jnp.maximum(expected, 1e-30)) + rest, expected - seen),
        seen,
        expected,
    )
