"""Colour classes as arrays for a sweep, in a few shape groups.

All shards have the groups and slots that one device would have, and each fills them with its own rows.
"""

from collections import defaultdict

import numpy as np
lazy from scipy.sparse import csc_array

from jaxproc._core.arrays.chunks import divisible_size
from jaxproc._core.arrays.padding import bucket_size, close_bucket_size, padded
from jaxproc._core.distribution.processes import Processes
from jaxproc._core.distribution.shards import Shards
from jaxproc._core.types import Matrix
from jaxproc.fm._data.colouring import BROAD, colour_classes
from jaxproc.fm._data.matrices import dense_columns
from jaxproc.fm._model.rows import Layout, ShapeGroup, Tiles

# A column's entries are summed in tiles of this many. XLA makes slower code for fewer.
_TILE = 16

# Times, in tiles: of a slot; of a class, however small; and what a group must save in a sweep to be worth compiling.
_SLOT_COST, _CLASS_COST, _GROUP_COST = 1.5, 64, 20_000

# In tiles. The products of a longer piece would not stay in the cache.
_LONGEST_PIECE = 2048

type Classes = list[np.ndarray]
"""The columns of each colour class."""


def lay_out(
    X: Matrix, fields: np.ndarray, weights: np.ndarray, squares: np.ndarray, size: int, shards: Shards
) -> list[Layout]:
    """For each shard, which is to be padded to `size` rows. Empty columns are left out."""
    processes, squares = shards.processes, np.append(squares, squares.dtype.type(0))
    sqrt_weights = [padded(np.sqrt(shard), divisible_size(size)) for shard in shards.cut(weights, size)]
    sparse = not isinstance(X, np.ndarray) and processes.sum(X.nnz) > 0
    matrices = [shard.tocsc() if sparse else shard for shard in shards.cut(X, size)]

    def singles(columns: np.ndarray) -> list[ShapeGroup]:
        return [_single_columns(columns, squares, *shard) for shard in zip(matrices, sqrt_weights, strict=True)]

    def group(classes: Classes, broad: bool) -> list[ShapeGroup]:
        chosen = [matrix[:, np.concatenate(classes)] for matrix in matrices]
        ones = broad and not processes.max(any((matrix.data != 1).any() for matrix in chosen))
        return [_shape_group(classes, squares, *shard, broad, ones) for shard in zip(chosen, sqrt_weights, strict=True)]

    if sparse:
        broad, single, narrow = _by_shape(matrices[0] if len(matrices) == 1 else csc_array(X), fields, processes)
        groups = [group(classes, True) for classes in broad] + ([singles(np.concatenate(single))] if single else [])
        groups += [group(classes, False) for classes in narrow]
    else:
        groups = [singles(np.flatnonzero(fields >= 0))]
    return list(map(Layout, zip(*groups, strict=True), sqrt_weights))


def _by_shape(X: csc_array, fields: np.ndarray, processes: Processes) -> tuple[list[Classes], Classes, list[Classes]]:
    """The groups of broad classes, the broad single columns, and the groups of narrow classes."""
    counts, n_rows = processes.sum((np.diff(X.indptr).astype(np.int64), X.shape[0]))
    kinds: dict[str, Classes] = defaultdict(list)
    for columns in colour_classes(X, fields, counts, processes):
        # A field of many short columns is best cut into pieces, as narrow classes are.
        many_short = len(columns) > _LONGEST_PIECE and counts[columns].mean() < _TILE
        narrow = many_short or counts[columns].sum() < BROAD * n_rows
        kinds["narrow" if narrow else "single" if len(columns) == 1 else "broad"].append(columns)
    pieces = _by_length(kinds["narrow"], -(-counts // _TILE)) if kinds["narrow"] else []
    return _by_width(kinds["broad"], bucket_size(int(n_rows))), kinds["single"], pieces


def _by_width(classes: Classes, size: int) -> list[Classes]:
    """Each group is compiled apart, so a class joins wider ones unless their unused slots would slow it much."""
    groups: list[Classes] = []
    for columns in sorted(classes, key=lambda columns: -close_bucket_size(len(columns) + 1)):
        if not groups or _SLOT_COST * (len(groups[-1][0]) - len(columns)) > 0.8 * max(size, 1 << 15) / _TILE:
            groups.append([])
        groups[-1].append(columns)
    return groups


def _by_length(classes: Classes, tiles: np.ndarray) -> list[Classes]:
    """Classes cut into pieces of one length, or of two if a few long columns would leave most pieces half empty."""
    longest, totals = np.array([(tiles[columns].max(), tiles[columns].sum()) for columns in classes]).T
    long = 1 << int(longest.max() - 1).bit_length()

    def cost(short: int) -> int:
        lengths = np.where(longest > short, long, short)
        return (-(-totals // lengths) * (lengths + _CLASS_COST)).sum() + _GROUP_COST * len(np.unique(lengths))

    short, groups = min((1 << bits for bits in range(2, _LONGEST_PIECE.bit_length())), key=cost), defaultdict(list)
    for columns, length in zip(classes, [long if most > short else short for most in longest], strict=True):
        while len(columns):
            ends: np.ndarray = tiles[columns[:length]].cumsum()
            count = ends.searchsorted(length, "right")
            groups[length].append(columns[:count])
            columns = columns[count:]
    return [groups[length] for length in sorted(groups)]


def _single_columns(chosen: np.ndarray, squares: np.ndarray, X: Matrix, sqrt_weights: np.ndarray) -> ShapeGroup:
    size = len(sqrt_weights)
    count = len(chosen) if size > 4096 and len(chosen) else close_bucket_size(len(chosen))
    columns, values = padded(chosen[:, None], count, X.shape[1], np.int32), np.zeros((count, size), X.dtype)
    values[: len(chosen), : X.shape[0]] = dense_columns(X, chosen).T
    in_tiles = (entries.reshape(count, -1, _TILE) for entries in (values, values * sqrt_weights))
    slots = np.zeros((count, size // _TILE), np.int32)
    return ShapeGroup(columns, squares[columns], Tiles(slots, None, *in_tiles), None)


def _shape_group(
    classes: Classes, squares: np.ndarray, X: csc_array, sqrt_weights: np.ndarray, broad: bool, ones: bool
) -> ShapeGroup:
    """X has the classes' columns, in their order. `ones` says that all its entries are 1."""
    widths, chosen, size = np.array(list(map(len, classes))), np.concatenate(classes), len(sqrt_weights)
    colour, slot = np.repeat(np.arange(len(classes)), widths), _count_within(widths).astype(np.int32)
    counts = np.diff(X.indptr)
    n_tiles = -(-counts // _TILE)
    lengths = np.bincount(colour, n_tiles).astype(int)
    count, width = len(classes) if broad else close_bucket_size(len(classes)), close_bucket_size(int(widths.max()) + 1)
    length = close_bucket_size(int(lengths.max()))
    if broad:  # in steps that depend little on the data, so that the folds of a cross-validation share code
        step, spare = -(-width // 3), max(int(lengths.max()) - X.shape[0] // _TILE, 1)
        length = divisible_size(size // _TILE + step * -(-spare // step))

    def scatter(values: np.ndarray, places: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
        result = np.full((count * length, *values.shape[1:]), fill, values.dtype)
        result[places] = values
        return result.reshape(count, length, *values.shape[1:])

    # Tiles go in the order of their first rows, so that the rows in use at any time are close together.
    owners, skipped = np.repeat(np.arange(len(chosen)), n_tiles), _TILE * _count_within(n_tiles)
    first_rows = X.indices[X.indptr[owners] + skipped]
    tile_places = np.empty(len(owners), int)
    tile_places[np.argsort(colour[owners] * size + first_rows)] = length * colour[owners] + _count_within(lengths)
    used = np.arange(_TILE) < (counts[owners] - skipped)[:, None]

    def in_tiles(entries: np.ndarray) -> np.ndarray:
        by_column = np.zeros(used.shape, entries.dtype)
        by_column[used] = entries
        return scatter(by_column, tile_places, length)

    by_row = None
    if broad:
        places = np.repeat(colour * size, counts) + X.indices
        slots = scatter(np.repeat(slot, counts), places, size, width - 1)
        by_row = slots, None if ones else scatter(X.data, places, size)
    tiles = Tiles(
        slots=scatter(slot[owners], tile_places, length, width - 1),
        rows=in_tiles(X.indices.astype(np.int32, copy=False)),
        values=None if ones else in_tiles(X.data),
        weighted=in_tiles(X.data * sqrt_weights[X.indices]),
    )
    columns = scatter(chosen.astype(np.int32), colour * width + slot, width, len(squares) - 1)
    return ShapeGroup(columns, squares[columns], tiles, by_row)


def _count_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, … for each run of the given lengths."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
