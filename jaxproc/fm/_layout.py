"""Batches of columns as arrays for a sweep, in a few tiers of equal shape. Host side."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from jaxproc._core.padding import close_bucket_size
from jaxproc._core.slabs import divisible_size
from jaxproc.fm._batches import BROAD, find_batches

# A column's entries are summed in tiles of this many. XLA makes slower code for fewer.
_TILE = 16

# Times, in tiles: of a slot; of a batch, however small; and what a tier must save in a sweep to be worth compiling.
_SLOT_COST, _BATCH_COST, _TIER_COST = 1.5, 64, 20_000

# In tiles. The products of a longer piece would not stay in the cache.
_LONGEST_PIECE = 2048

Batches = list[np.ndarray]


class Tiles(NamedTuple):
    """A batch's entries, in tiles of one column each. Unused entries have values of 0."""

    slots: Any
    """(tiles,)."""
    rows: Any
    """(tiles, 16), or None if the entries are the rows themselves."""
    values: Any
    """Likewise, or None if the batch is broad and they are all 1."""
    scaled: Any
    """The values, times the roots of their rows' weights."""


class Tier(NamedTuple):
    """Batches of one shape, along a first axis. A batch has a slot for each of its columns."""

    columns: Any
    """(batches, slots). The number of features marks an unused slot."""
    squares: Any
    """Σ weight·x² of each column."""
    tiles: Tiles
    by_row: tuple[Any, Any] | None
    """For a broad batch of several columns, each row's slot and value. A row with no entry has an unused slot."""


class Layout(NamedTuple):
    tiers: tuple[Tier, ...]
    roots: Any
    """Of the rows' weights. The rows are padded to fill tiles and slabs."""


def lay_out(X: Any, fields: np.ndarray, weights: np.ndarray, size: int) -> Layout:
    """For a dense or CSR matrix that is to be padded to `size` rows. Empty columns are in no tier."""
    roots = np.pad(np.sqrt(weights), (0, divisible_size(size) - len(weights)))
    if isinstance(X, np.ndarray) or not X.nnz:
        return Layout((_single_columns(np.flatnonzero(fields >= 0), X, roots),), roots)
    X = X.tocsc()
    counts = np.diff(X.indptr)
    kinds: dict[str, Batches] = defaultdict(list)
    for columns in find_batches(X, fields):
        # A field of many short columns is best cut into pieces, as narrow batches are.
        many_short = len(columns) > _LONGEST_PIECE and counts[columns].mean() < _TILE
        narrow = many_short or counts[columns].sum() < BROAD * X.shape[0]
        kinds["narrow" if narrow else "single" if len(columns) == 1 else "broad"].append(columns)
    tiers = [_tier(own, X, roots, True) for own in _of_like_width(kinds["broad"], size)]
    tiers += [_single_columns(np.concatenate(kinds["single"]), X, roots)] if kinds["single"] else []
    if kinds["narrow"]:
        tiers += [_tier(own, X, roots, False) for own in _of_like_length(kinds["narrow"], -(-counts // _TILE))]
    return Layout(tuple(tiers), roots)


def _of_like_width(batches: Batches, size: int) -> list[Batches]:
    """Each tier is compiled apart, so a batch joins wider ones unless their unused slots would slow it much."""
    tiers: list[Batches] = []
    for columns in sorted(batches, key=lambda own: -close_bucket_size(len(own) + 1)):
        if not tiers or _SLOT_COST * (len(tiers[-1][0]) - len(columns)) > 0.8 * max(size, 1 << 15) / _TILE:
            tiers.append([])
        tiers[-1].append(columns)
    return tiers


def _of_like_length(batches: Batches, tiles: np.ndarray) -> list[Batches]:
    """Batches cut into pieces of one length, or of two if a few long columns would leave most pieces half empty."""
    longest, totals = np.array([(tiles[own].max(), tiles[own].sum()) for own in batches]).T
    long = 1 << int(longest.max() - 1).bit_length()
    lengths = 1 << np.arange(2, _LONGEST_PIECE.bit_length())

    def cost(length: int) -> int:
        own = np.where(longest > length, long, length)
        return (-(-totals // own) * (own + _BATCH_COST)).sum() + _TIER_COST * len(np.unique(own))

    short, tiers = min(lengths, key=cost), defaultdict(list)
    for columns, own in zip(batches, longest, strict=True):
        length = long if own > short else short
        while len(columns):
            count = np.searchsorted(np.cumsum(tiles[columns[:length]]), length, "right")
            tiers[length].append(columns[:count])
            columns = columns[count:]
    return [tiers[length] for length in sorted(tiers)]


def _single_columns(chosen: np.ndarray, X: Any, roots: np.ndarray) -> Tier:
    count = len(chosen) if len(roots) > 4096 and len(chosen) else close_bucket_size(len(chosen))
    columns, values = np.full((count, 1), X.shape[1], np.int32), np.zeros((count, len(roots)), X.dtype)
    columns[: len(chosen), 0] = chosen
    values[: len(chosen), : X.shape[0]] = (X[:, chosen] if isinstance(X, np.ndarray) else X[:, chosen].toarray()).T
    scaled = values * roots
    in_tiles = (part.reshape(count, -1, _TILE) for part in (values, scaled))
    slots = np.zeros((count, len(roots) // _TILE), np.int32)
    return Tier(columns, np.square(scaled).sum(1, keepdims=True), Tiles(slots, None, *in_tiles), None)


def _tier(batches: Batches, X: Any, roots: np.ndarray, broad: bool) -> Tier:
    widths, chosen = np.array(list(map(len, batches))), np.concatenate(batches)
    n_features, X = X.shape[1], X[:, chosen]
    batch, slot = np.repeat(np.arange(len(batches)), widths), _count_within(widths).astype(np.int32)
    counts, ones, scaled = np.diff(X.indptr), broad and (X.data == 1).all(), X.data * roots[X.indices]
    tiles = -(-counts // _TILE)
    lengths = np.bincount(batch, tiles).astype(int)
    count, width = len(batches) if broad else close_bucket_size(len(batches)), close_bucket_size(int(widths.max()) + 1)
    length = close_bucket_size(int(lengths.max()))
    if broad:  # in steps that depend little on the data, so that the folds of a cross-validation share code
        step, spare = -(-width // 3), max(int(lengths.max()) - X.shape[0] // _TILE, 1)
        length = divisible_size(len(roots) // _TILE + step * -(-spare // step))

    def spread(parts: np.ndarray, places: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
        result = np.full((count * length, *parts.shape[1:]), fill, parts.dtype)
        result[places] = parts
        return result.reshape(count, length, *parts.shape[1:])

    # Tiles go in the order of their first rows, so that the rows in use at any time are close together.
    owners = np.repeat(np.arange(len(chosen)), tiles)
    first_rows = X.indices[X.indptr[owners] + _TILE * _count_within(tiles)]
    tile_places = np.empty(len(owners), int)
    tile_places[np.argsort(batch[owners] * len(roots) + first_rows)] = length * batch[owners] + _count_within(lengths)
    used = np.arange(_TILE) < (counts[owners] - _TILE * _count_within(tiles))[:, None]

    def in_tiles(parts: np.ndarray) -> np.ndarray:
        by_column = np.zeros(used.shape, parts.dtype)
        by_column[used] = parts
        return spread(by_column, tile_places, length)

    by_row = None
    if broad:
        places = np.repeat(batch * len(roots), counts) + X.indices
        slots = spread(np.repeat(slot, counts), places, len(roots), width - 1)
        by_row = slots, None if ones else spread(X.data, places, len(roots))
    return Tier(
        columns=spread(chosen.astype(np.int32), batch * width + slot, width, n_features),
        squares=spread(np.add.reduceat(scaled**2, X.indptr[:-1]), batch * width + slot, width),
        tiles=Tiles(
            slots=spread(slot[owners], tile_places, length, width - 1),
            rows=in_tiles(X.indices.astype(np.int32, copy=False)),
            values=None if ones else in_tiles(X.data),
            scaled=in_tiles(scaled),
        ),
        by_row=by_row,
    )


def _count_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, … for each run of the given lengths."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
