"""Which pairs of events a sum need visit, after Barnes and Hut.

Events are sorted into a k-d tree in time and space, whose leaves are tiles. Each node is also a tile: a weighted sample
of its events, one from each of 64 compact parts. A tile of children meets a node's sample if all of the node can
add only a small share to any of their intensities, skips it if that share is negligible, and otherwise goes on to its
two halves. Sampling has no bias, so it serves types, marks and magnitudes alike.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxproc._core.arrays.padding import padded
from jaxproc._core.distribution.shards import ONE_DEVICE
from jaxproc.hawkes._model.events import Events, TilePairs
from jaxproc.hawkes._model.likelihood import intensities
from jaxproc.hawkes._model.marks import norms
from jaxproc.hawkes._model.pairs import TILE
from jaxproc.hawkes._model.space import AnyParams, align_in_space, is_spatial, productivities, squared_scales
from jaxproc.hawkes._model.triggering import mixture_of

# With so few events, every pair is visited.
FEW_EVENTS = 1024

# A node is sampled if a bound on its share of an intensity is below the first, and skipped if below that times the
# second. These are for 20,000 events. With more, errors average out further. The bounds are loose.
_POOLED, _SKIPPED = 0.3, 1e-5

# Bounds hold for lags and distances that are so many times longer, so that a fit can move without pruning again.
_SLACK = 1.3


class Reach(NamedTuple):
    """What bounds each event's effect as a parent, and what it is measured against as a child."""

    strengths: np.ndarray
    scales: np.ndarray
    sensitivities: np.ndarray
    """The length of each scored event's mark."""
    baselines: np.ndarray
    decays: np.ndarray
    heights: np.ndarray
    """With the decays, a mixture that is at least A·g."""


@jax.jit
def _reach(params: AnyParams, events: Events) -> Reach:
    params, events = align_in_space(params, events)
    lengths, (decays, weights) = norms(events.marks, len(events)), mixture_of(params.decay)
    sizes = events.present * (1 if events.sizes is None else events.sizes) * productivities(params, events.magnitudes)
    scales = squared_scales(params, events.magnitudes) * (0 * sizes + 1) if is_spatial(params) else sizes
    heights = decays * (1 if weights is None else weights) * params.adjacency.max((1, 2))
    baselines = params.baseline[events.types, 0 if events.cells is None else events.cells]
    return Reach(sizes * lengths, scales, events.mask * lengths, baselines, decays, heights)  # type: ignore[arg-type]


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
    if len(events) <= FEW_EVENTS:
        return events
    host = jax.device_get(replace(events, pairs=None))
    tree = _Tree(params, host, jax.device_get(_reach(jax.device_get(params), replace(host, shards=ONE_DEVICE))))
    pooled = _POOLED * min(len(tree.order) / 20_000, 10) ** 0.5

    def listed(rates: np.ndarray, pooled: float) -> Events:
        numbers, capacity = tree.meetings(rates, pooled), tree.n_leaves * min(tree.n_leaves, 256)
        size = max(capacity, 1 << len(numbers).bit_length()) if spare else max(len(numbers), 1)
        numbers, count = padded(numbers, size, tree.unused, np.int32), np.int32(len(numbers))
        pairs = TilePairs(tree.rows, tree.weights.astype(events.dtype), numbers, count if spare else None)  # type: ignore[arg-type]
        return replace(events, pairs=events.shards.replicate(pairs) if events.shards else jax.device_put(pairs))

    if rates is None:  # a rough list gives the rates that a close one needs
        rates = np.asarray(intensities(params, listed(tree.reach.baselines, 30 * pooled))) / tree.densities
    return listed(np.maximum(rates / 2, tree.reach.baselines), pooled)


class _Tree:
    def __init__(self, params: AnyParams, events: Events, reach: Reach) -> None:
        self.reach, self.n_leaves, places = (
            reach,
            -(-len(events) // TILE),
            events.places if is_spatial(params) else None,
        )
        self.tail = float(params.tail) if places else None  # type: ignore[union-attr]
        self.densities = np.asarray(places.density) if places else np.ones(len(events))
        # Sequences lie end to end, further apart than any is long.
        times = np.add(events.clock.high, events.clock.low, dtype=float)
        self.longest = np.ptp(times)
        times += 3 * self.longest * (0 if events.clock.sequence is None else events.clock.sequence)
        known = np.ones(len(events), bool) if not places or places.known is None else np.asarray(places.known)
        points = np.where(known[:, None], places.points, np.nan) if places else np.zeros((len(events), 0))
        # An address has a mass of its own, which no density bounds.
        self.same_address = bool(places) and params.repeat_share is not None  # type: ignore[union-attr]
        lag, distance = self._typical_lag(), float(params.range) if places else 1.0  # type: ignore[union-attr]
        scaled = np.c_[times / lag, np.nan_to_num(points, nan=2 * np.nanmax(np.abs(points), initial=0)) / distance]
        self.order = _k_d_order(scaled, np.flatnonzero(events.present))

        def by_leaf(values: np.ndarray, fill: float) -> np.ndarray:
            return padded(values[self.order], self.n_leaves * TILE, fill, float).reshape(-1, TILE, *values.shape[1:])

        # Each node's least and greatest time, place and scale; its strength; and whether a place is unknown.
        leaves = by_leaf(np.c_[times, points, reach.scales], np.nan)
        nodes = [
            (
                np.fmin.reduce(leaves, 1),
                np.fmax.reduce(leaves, 1),
                by_leaf(reach.strengths, 0).sum(1),
                by_leaf(~known, 0).max(1),
            )
        ]
        while len(nodes[-1][0]) > 1:
            halves = np.arange(0, len(nodes[-1][0]), 2)
            nodes.append(
                tuple(
                    join.reduceat(part, halves)
                    for join, part in zip((np.fmin, np.fmax, np.add, np.maximum), nodes[-1], strict=True)
                )
            )  # type: ignore[arg-type]
        self.nodes, self.by_leaf = nodes, by_leaf
        self.firsts = np.cumsum([0, *(len(level[0]) for level in nodes)])
        self.rows, self.weights = _samples(self.order, reach.strengths.astype(float), self.n_leaves, len(nodes))
        self.unused = np.array([self.n_leaves - 1, len(self.rows) - 1])

    def _typical_lag(self) -> float:
        """The median of the lags that fit in the window."""
        lags = self.longest * np.geomspace(1e-9, 1, 60)
        masses = -np.expm1(-lags[:, None] * self.reach.decays) @ (self.reach.heights / self.reach.decays)
        return lags[np.searchsorted(masses, masses[-1] / 2)]

    def meetings(self, rates: np.ndarray, pooled: float) -> np.ndarray:
        """(pairs, 2) numbers of tiles, in the children's order."""
        per_rate = self.reach.sensitivities / np.maximum(rates, 1e-30)
        per_effect, per_intensity = (self.by_leaf(values, 0).max(1) for values in (per_rate, per_rate / self.densities))
        log_lags = np.log(self.longest) + np.linspace(-25, 0, 400)
        heights = np.exp(-np.exp(log_lags)[:, None] * self.reach.decays.astype(float) / _SLACK) @ self.reach.heights
        (child_low, child_high, _, child_unknown), found = self.nodes[0], []
        children = np.flatnonzero(per_effect > 0)
        parents = 0 * children
        for level in reversed(range(len(self.nodes))):
            low, high, strengths, unknown = (part[parents] for part in self.nodes[level])
            gaps = np.fmax(np.fmax(child_low[children] - high, low - child_high[children]), 0)
            possible = (low[:, 0] < child_high[children, 0]) & (gaps[:, 0] <= self.longest)
            shares = strengths * np.interp(np.log(gaps[:, 0] + 1e-300), log_lags, heights, self.reach.heights.sum())
            if self.tail is None:
                shares *= per_effect[children]
            else:
                squared = (gaps[:, 1:-1] ** 2).sum(1) / _SLACK**2
                scales = np.clip(self.tail * squared, low[:, -1], high[:, -1])
                spread = (
                    self.tail / (np.pi * scales) * (1 + squared / scales) ** -(1 + self.tail) * per_intensity[children]
                )
                spread[self.same_address & (squared == 0)] = 1e30
                shares *= np.maximum(spread, per_effect[children] * np.maximum(unknown, child_unknown[children]))
            wanted = possible & (shares > _SKIPPED * pooled)
            meets = wanted & ((shares < pooled) | (level == 0))
            found.append(np.c_[children[meets], self.firsts[level] + parents[meets]])
            halves = (2 * parents[wanted & ~meets, None] + np.arange(2)).ravel()
            exist = halves < len(self.nodes[level - 1][0])
            children, parents = np.repeat(children[wanted & ~meets], 2)[exist], halves[exist]
        numbers = np.concatenate(found)
        return numbers[np.argsort(numbers[:, 0], kind="stable")]


def _k_d_order(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each run of a power of two is sorted along its widest axis, from the whole down to runs of four."""
    for bits in range((len(rows) - 1).bit_length(), 1, -1):
        starts, run, at = np.arange(0, len(rows), 1 << bits), np.arange(len(rows)) >> bits, points[rows]
        axes = (np.maximum.reduceat(at, starts) - np.minimum.reduceat(at, starts)).argmax(1)
        keys = padded(at[np.arange(len(rows)), axes[run]], len(starts) << bits, np.inf).reshape(len(starts), -1)
        rows = rows[(np.argsort(keys, 1) + starts[:, None]).ravel()[: len(rows)]]
    return rows


def _samples(order: np.ndarray, strengths: np.ndarray, n_leaves: int, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Every node's tile, leaves first. Of two neighbours, one goes up a level, by its strength, and stands for both."""
    rng, rows = np.random.default_rng(0), padded(order, n_leaves * TILE)
    weights = (np.arange(len(rows)) < len(order)).astype(float)
    levels = [(rows, weights)]
    for _ in range(1, n_levels):
        rows, weights = (np.pad(part, (0, len(rows) % (2 * TILE))).reshape(-1, 2) for part in (rows, weights))
        masses = weights * strengths[rows]
        rows = np.where(rng.random(len(rows)) * masses.sum(1) < masses[:, 0], *rows.T)
        weights = masses.sum(1) / np.maximum(strengths[rows], 1e-300)
        levels.append((rows, weights))
    rows, weights = (np.pad(np.concatenate(part), (0, TILE)).reshape(-1, TILE) for part in zip(*levels, strict=True))
    return rows.astype(np.int32), weights
