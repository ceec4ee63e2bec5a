"""Batches of columns as arrays for a sweep, in a few tiers of equal shape. Host side.

All shards have the tiers and slots that one device would have, and each fills them with its own rows.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from jaxproc._core.arrays.chunks import divisible_size
from jaxproc._core.arrays.padding import bucket_size, close_bucket_size, padded
from jaxproc._core.distribution.processes import Processes
from jaxproc._core.distribution.shards import Shards, split_fields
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


@split_fields("tiles", "by_row", axis=1)
class Tier(NamedTuple):
    """Batches of one shape, along a first axis. A batch has a slot for each of its columns."""

    columns: Any
    """(batches, slots). The number of features marks an unused slot."""
    squares: Any
    """Σ weight·x² of each column, over all the shards."""
    tiles: Tiles
    by_row: tuple[Any, Any] | None
    """For a broad batch of several columns, each row's slot and value. A row with no entry has an unused slot."""


@split_fields("roots")
class Layout(NamedTuple):
    tiers: tuple[Tier, ...]
    roots: Any
    """Of the rows' weights. The rows are padded to fill tiles and chunks."""


def lay_out(X: Any, fields: np.ndarray, weights: np.ndarray, squares: Any, size: int, shards: Shards) -> list[Layout]:
    """For a dense or CSR matrix, in shards that are to be padded to `size` rows. Empty columns are in no tier."""
    processes, squares = shards.processes, np.append(squares, squares.dtype.type(0))
    roots = [padded(np.sqrt(own), divisible_size(size)) for own in shards.cut(weights, size)]
    sparse = not isinstance(X, np.ndarray) and processes.sum(X.nnz) > 0
    parts = [own.tocsc() if sparse else own for own in shards.cut(X, size)]

    def singles(chosen: np.ndarray) -> list[Tier]:
        return [_single_columns(chosen, squares, *own) for own in zip(parts, roots, strict=True)]

    def tier(batches: Batches, broad: bool) -> list[Tier]:
        chosen = [part[:, np.concatenate(batches)] for part in parts]
        ones = broad and not processes.max(any((own.data != 1).any() for own in chosen))
        return [_tier(batches, squares, *own, broad, ones) for own in zip(chosen, roots, strict=True)]

    if sparse:
        broad, single, narrow = _plan(parts[0] if len(parts) == 1 else X.tocsc(), fields, processes)
        tiers = [tier(own, True) for own in broad] + ([singles(np.concatenate(single))] if single else [])
        tiers += [tier(own, False) for own in narrow]
    else:
        tiers = [singles(np.flatnonzero(fields >= 0))]
    return list(map(Layout, zip(*tiers, strict=True), roots))


def _plan(X: Any, fields: np.ndarray, processes: Processes) -> tuple[list[Batches], Batches, list[Batches]]:
    """A CSC matrix's tiers of broad batches, its broad single columns, and its tiers of narrow batches."""
    counts, n_rows = processes.sum((np.diff(X.indptr).astype(np.int64), X.shape[0]))
    kinds: dict[str, Batches] = defaultdict(list)
    for columns in find_batches(X, fields, counts, processes):
        # A field of many short columns is best cut into pieces, as narrow batches are.
        many_short = len(columns) > _LONGEST_PIECE and counts[columns].mean() < _TILE
        narrow = many_short or counts[columns].sum() < BROAD * n_rows
        kinds["narrow" if narrow else "single" if len(columns) == 1 else "broad"].append(columns)
    pieces = _of_like_length(kinds["narrow"], -(-counts // _TILE)) if kinds["narrow"] else []
    return _of_like_width(kinds["broad"], bucket_size(int(n_rows))), kinds["single"], pieces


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


def _single_columns(chosen: np.ndarray, squares: np.ndarray, X: Any, roots: np.ndarray) -> Tier:
    count = len(chosen) if len(roots) > 4096 and len(chosen) else close_bucket_size(len(chosen))
    columns, values = np.full((count, 1), X.shape[1], np.int32), np.zeros((count, len(roots)), X.dtype)
    columns[: len(chosen), 0] = chosen
    values[: len(chosen), : X.shape[0]] = (X[:, chosen] if isinstance(X, np.ndarray) else X[:, chosen].toarray()).T
    in_tiles = (part.reshape(count, -1, _TILE) for part in (values, values * roots))
    slots = np.zeros((count, len(roots) // _TILE), np.int32)
    return Tier(columns, squares[columns], Tiles(slots, None, *in_tiles), None)


def _tier(batches: Batches, squares: np.ndarray, X: Any, roots: np.ndarray, broad: bool, ones: bool) -> Tier:
    """X has the batches' columns, in their order."""
    widths, chosen = np.array(list(map(len, batches))), np.concatenate(batches)
    batch, slot = np.repeat(np.arange(len(batches)), widths), _count_within(widths).astype(np.int32)
    counts, scaled = np.diff(X.indptr), X.data * roots[X.indices]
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
    columns = spread(chosen.astype(np.int32), batch * width + slot, width, len(squares) - 1)
    return Tier(
        columns=columns,
        squares=squares[columns],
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
