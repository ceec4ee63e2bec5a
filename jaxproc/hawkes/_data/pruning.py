"""Which pairs of events a sum need visit, after Barnes and Hut.

Events are sorted into a k-d tree in time and space. A tile of children meets a node's sample if all of the node can add
only a small share to any of their intensities, skips it if that share is negligible, and otherwise goes on to its two
halves. Sampling has no bias, so it serves types, marks and magnitudes alike.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxproc._core.arrays.padding import padded
from jaxproc._core.distribution.shards import ONE_DEVICE
from jaxproc.hawkes._data.kd_tree import KDTree, Nodes
from jaxproc.hawkes._model.events import Events, TilePairs
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.likelihood import baseline_factors, density_of, intensities
from jaxproc.hawkes._model.marks import norms
from jaxproc.hawkes._model.space import AnyParams, SpaceTimeParams, align_in_space, productivities, squared_scales
from jaxproc.hawkes._model.triggering import mixture_of

# With so few events, every pair is visited.
_FEW_EVENTS = 1024

# A node is sampled if a bound on its share of an intensity is below the first, and skipped if below that times the
# second. These are for 20,000 events. With more, errors average out further. The bounds are loose.
_POOLED, _SKIPPED = 0.3, 1e-5

# Bounds hold for lags and distances that are so many times longer, so that a fit can move without pruning again.
_SLACK = 1.3

# They also hold for this many children an event. With no pairs at all, a fit could never leave A = 0.
_LEAST_BRANCHING = 0.05

# The columns whose extremes the tree keeps.
_TIME, _SCALE, _UNKNOWN, _PLACE = 0, 1, 2, np.s_[3:]


class _Factors(NamedTuple):
    """h[i,j]/u[i] is at most lengths[i]·strengths[j]·Σ heights·exp(−decays·lag)·f/densities[i]."""

    lengths: Any
    strengths: Any
    heights: Any
    decays: Any
    scales: Any
    densities: Any
    baselines: Any


def prune(params: AnyParams, events: Events) -> Events:
    """Choose, on the host, which pairs of events the kernels are to visit, so that their cost is about linear.

    Parents that are far from a child are pooled or skipped. For parameters near these, that changes ℓ by under 1e-4
    an event. `HawkesProcess` does this by itself.

    Args:
        params: The parameters, or a guess within about a third of them.
        events: The events, with their windows.

    Returns:
        The same events with their `pairs`. Up to 1,024 events are left as they are.
    """
    return with_pairs(params, events, spare=False)


def with_pairs(params: AnyParams, events: Events, rates: np.ndarray | None = None, spare: bool = True) -> Events:
    """`rates` are a guess of λᵢ/u(xᵢ). A `spare` list has room for others, so that compiled code serves again."""
    events.shards.processes.require_alone("events")
    if len(events) <= _FEW_EVENTS or isinstance(params.decay, Histogram):  # its support prunes it
        return events
    bounds = _Bounds(*jax.device_get((SpaceTimeParams(*params), replace(events, pairs=None, shards=ONE_DEVICE))))
    tree, baselines = bounds.tree, bounds.factors.baselines
    pooled = _POOLED * min(len(tree.order) / 20_000, 10) ** 0.5

    def listed(rates: np.ndarray, pooled: float) -> Events:
        numbers, usual = bounds.meetings(rates, pooled), tree.n_leaves * min(tree.n_leaves, 256)
        size = max(usual, 1 << len(numbers).bit_length()) if spare else max(len(numbers), 1)
        table = padded(numbers, size, [tree.n_leaves - 1, len(tree.rows) - 1], np.int32)
        fields: Any = tree.rows, tree.weights.astype(events.dtype), table, np.int32(len(numbers)) if spare else None
        return replace(events, pairs=events.shards.join([TilePairs(*fields)]))

    if rates is None:  # a rough list gives the rates that a close one needs
        rates = np.asarray(intensities(params, listed(baselines, 30 * pooled))) / bounds.factors.densities
    return listed(np.maximum(rates / 2, baselines), pooled)


@jax.jit
def _factors(params: SpaceTimeParams, events: Events) -> _Factors:
    params, events = align_in_space(params, events)
    lengths, (decays, weights) = norms(events.marks, len(events)), mixture_of(params.decay)
    sizes = events.present * productivities(params, events.magnitudes, events.places)
    sizes = sizes if events.sizes is None else sizes * events.sizes
    least = _LEAST_BRANCHING * events.present.sum() / jnp.maximum((sizes * lengths**2).sum(), 1e-30)
    return _Factors(
        lengths=events.mask * lengths,
        strengths=sizes * lengths,
        heights=decays * (1 if weights is None else weights) * jnp.maximum(params.adjacency.max((1, 2)), least),
        decays=decays,
        scales=jnp.broadcast_to(1 if params.range is None else squared_scales(params, events.magnitudes), len(events)),
        densities=density_of(params, events),
        baselines=params.baseline[events.types, 0 if events.cells is None else events.cells] * baseline_factors(events),
    )


class _Bounds:
    """The most that a node of parents can add to a leaf of children."""

    def __init__(self, params: SpaceTimeParams, events: Events) -> None:
        self.params, self.factors = params, jax.tree.map(lambda part: np.asarray(part, float), _factors(params, events))
        times = np.add(events.clock.high, events.clock.low, dtype=float)
        self.longest = np.ptp(times)
        if events.clock.sequence is not None:  # they lie end to end, further apart than any is long
            times += 3 * self.longest * events.clock.sequence
        points, unknown = np.zeros((len(events), 0)), np.zeros(len(events), bool)
        if params.range is not None and events.places is not None:
            unknown = unknown if events.places.known is None else ~np.asarray(events.places.known)
            points = np.where(unknown[:, None], np.nan, events.places.points)

        # g's bound at lags on a grid. Time is measured in median lags and space in ranges, so that leaves are round.
        self.log_lags = np.log(self.longest) + np.linspace(-25, 0, 400)
        exponents = np.exp(self.log_lags)[:, None] * self.factors.decays
        self.heights = np.exp(-exponents / _SLACK) @ self.factors.heights
        masses = -np.expm1(-exponents) @ (self.factors.heights / self.factors.decays)
        lag = np.exp(self.log_lags[np.searchsorted(masses, masses[-1] / 2)])
        apart = np.nan_to_num(points, nan=2 * np.nanmax(np.abs(points), initial=0)) / (params.range or 1)
        columns = np.c_[times, self.factors.scales, unknown, points]
        self.tree = KDTree.of(
            np.c_[times / lag, apart], columns, self.factors.strengths, np.flatnonzero(events.present)
        )

    def meetings(self, rates: np.ndarray, pooled: float) -> np.ndarray:
        """(pairs, 2) numbers of tiles, in the children's order."""
        tree, per_rate, found = self.tree, self.factors.lengths / np.maximum(rates, 1e-30), []
        sensitivities = np.c_[tree.largest_by_leaf(per_rate), tree.largest_by_leaf(per_rate / self.factors.densities)]
        children = np.flatnonzero(sensitivities[:, 0] > 0)
        parents = 0 * children
        for level in reversed(range(len(tree.levels))):
            shares = self._shares(tree.levels[0].at(children), tree.levels[level].at(parents), sensitivities[children])
            wanted = shares > _SKIPPED * pooled
            meets = wanted & ((shares < pooled) | (level == 0))
            found.append(np.c_[children[meets], tree.first_tile(level) + parents[meets]])
            halves = (2 * parents[wanted & ~meets, None] + np.arange(2)).ravel()
            exist = halves < len(tree.levels[level - 1].strength)
            children, parents = np.repeat(children[wanted & ~meets], 2)[exist], halves[exist]
        numbers = np.concatenate(found)
        return numbers[np.argsort(numbers[:, 0], kind="stable")]

    def _shares(self, children: Nodes, parents: Nodes, sensitivities: np.ndarray) -> np.ndarray:
        """`sensitivities` are the children's largest mark length over λ/u, and over λ."""
        beyond, before = children.lowest - parents.highest, parents.lowest - children.highest
        gaps = np.nan_to_num(beyond).clip(0) + np.nan_to_num(before).clip(0)
        possible = (parents.lowest[:, _TIME] < children.highest[:, _TIME]) & (gaps[:, _TIME] <= self.longest)
        heights = np.interp(np.log(gaps[:, _TIME] + 1e-300), self.log_lags, self.heights, self.factors.heights.sum())
        in_space = sensitivities[:, 0]
        if self.params.range is not None:
            squared, tail = (gaps[:, _PLACE] ** 2).sum(1) / _SLACK**2, float(self.params.tail)
            scales = np.clip(tail * squared, parents.lowest[:, _SCALE], parents.highest[:, _SCALE])  # where f peaks
            spread = tail / (np.pi * scales) * (1 + squared / scales) ** -(1 + tail) * sensitivities[:, 1]
            if self.params.repeat_share is not None:  # an address has a mass of its own, which no density bounds
                spread[squared == 0] = 1e30
            unknown = (children.highest + parents.highest)[:, _UNKNOWN] > 0
            in_space = np.maximum(spread, in_space * unknown)
        return np.where(possible, parents.strength * heights * in_space, 0)
