"""Columns that share no row can be updated at once, and the result is that of one after another.

This finds such batches in any matrix, on the host, and lays them out in a few tiers of equal shape.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.checks import require_memory
from jaxproc._core.padding import bucket_size, close_bucket_size
from jaxproc.fm._input import column_counts

# A batch in this part of the rows is cheaper to run over all of them than to look its own rows up.
_BROAD = 1 / 3

# So few broad batches are each compiled apart, which runs faster than a loop over them.
_UNROLLED = 3

# With so few, it also pays to group the rows in tiles that agree on one field, unless there are not many rows.
_TILE, _LEAST_TO_TILE = 4, 1 << 14


class Tier(NamedTuple):
    """Batches of one shape. A batch has a slot for each of its columns, and each entry names its slot."""

    columns: Int[Array, "batches slots"]
    """The number of features marks an unused slot. Unused entries point to one."""
    slots: Int[Array, "batches entries"] | None
    """None if each batch is one column. For a tiled field, only the first part of a pattern that repeats."""
    values: Float[Array, "batches entries"] | None
    """None if they are all 1."""
    rows: Int[Array, "batches entries"] | None
    """None if the entries are the rows themselves."""


class Layout(NamedTuple):
    tiers: tuple[Tier, ...]
    row_order: Int[Array, " places"] | None = None
    """The row in each of the tiers' places, or one past the last row. None if they are in order."""


def find_fields(X: Any) -> np.ndarray:
    """Each column's field, or −1. A field is a run of columns that share no row and together are broad."""
    if isinstance(X, np.ndarray):
        return np.where(X.any(0), np.arange(X.shape[1]), -1)
    to_the_left = np.roll(X.indices, 1)
    to_the_left[X.indptr[:-1][np.diff(X.indptr) > 0]] = -1
    nearest_clash = np.full(X.shape[1], -1, X.indices.dtype)
    np.maximum.at(nearest_clash, X.indices, to_the_left)
    run_ends = np.searchsorted(np.maximum.accumulate(nearest_clash), np.arange(X.shape[1])).tolist()
    starts = [0]
    while starts[-1] < X.shape[1]:
        starts.append(run_ends[starts[-1]])
    runs = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    broad = np.bincount(runs, column_counts(X)) >= _BROAD * X.shape[0]
    return np.where(broad[runs], runs, -1)


def lay_out(X: Any, fields: np.ndarray, size: int) -> Layout:
    """For a dense or CSR matrix that is to be padded to `size` rows. Empty columns are in no tier."""
    if isinstance(X, np.ndarray) or not X.nnz:
        return Layout((_single_columns(np.flatnonzero(fields >= 0), X, size),))
    X = X.tocsc()
    counts = np.diff(X.indptr)
    batch = np.where(counts > 0, fields, -1)
    loose = np.flatnonzero((counts > 0) & (fields < 0))
    loose = loose[np.argsort(-counts[loose], kind="stable")]
    batch[loose] = X.shape[1] + _colours(X, loose)
    used = np.flatnonzero(batch >= 0)
    used = used[np.argsort(batch[used], kind="stable")]
    batches = np.split(used, np.flatnonzero(np.diff(batch[used])) + 1)

    not_ones = np.diff(np.r_[0, np.cumsum(X.data != 1)][X.indptr])
    entries = [int(counts[columns].sum()) for columns in batches]
    broad = np.array(entries) >= _BROAD * X.shape[0]
    unrolled = sum(len(columns) > 1 for columns, is_broad in zip(batches, broad, strict=True) if is_broad) <= _UNROLLED
    alike: dict[tuple[Any, ...], list[np.ndarray]] = {}
    for number, columns in enumerate(batches):
        if not broad[number]:
            kind: tuple[Any, ...] = "narrow", entries[number].bit_length() // 2
        elif len(columns) == 1:
            kind = ("single",)
        else:
            width = (32 * len(columns) // size).bit_length() // 2
            kind = "broad", number if unrolled else width, not_ones[columns].any()
        alike.setdefault(kind, []).append(columns)

    complete = [
        own for own, count in zip(batches, entries, strict=True) if count == X.shape[0] and not not_ones[own].any()
    ]
    tiled = min((own for own in complete if len(own) > 1), key=len, default=None)
    row_order: Any = None
    if unrolled and tiled is not None and X.shape[0] >= max(_LEAST_TO_TILE, 4 * _TILE * len(tiled)):
        row_order = _tiles(X[:, tiled], size)
        X.resize(size + 1, X.shape[1])
        X, size = X.tocsr()[row_order].tocsc(), len(row_order)

    def tier_of(name: str, members: list[np.ndarray]) -> Tier:
        if name == "single":
            return _single_columns(np.concatenate(members), X, size)
        tier: Any = _tier(members, X, size if name == "broad" else None)
        return (
            tier._replace(slots=tier.slots[:, : size // _TILE])
            if row_order is not None and members[0] is tiled
            else tier
        )

    return Layout(tuple(tier_of(kind[0], members) for kind, members in alike.items()), row_order)


def _tiles(field: Any, size: int) -> np.ndarray:
    """An order of the rows whose parts all have the same pattern in this field. The tiles themselves are scrambled."""
    counts = np.diff(field.indptr)
    lengths = -(-counts // _TILE) * _TILE
    order = np.full(bucket_size(int(lengths.sum())), size, np.int32)
    order[np.repeat(np.cumsum(lengths) - lengths, counts) + _count_within(counts)] = field.indices
    return np.random.default_rng(0).permutation(order.reshape(-1, _TILE)).T.ravel()


def _colours(X: Any, columns: np.ndarray) -> np.ndarray:
    """Give each column in turn the first colour that none of its rows has. A row's colours are a set of bits."""
    colours, taken = np.zeros(len(columns), int), np.zeros((X.shape[0], 1), "<u8")
    for place, (start, end) in enumerate(zip(X.indptr[columns].tolist(), X.indptr[columns + 1].tolist(), strict=True)):
        rows = X.indices[start:end]
        bits = int.from_bytes(np.bitwise_or.reduce(taken[rows]).tobytes(), "little")
        colours[place] = colour = (~bits & (bits + 1)).bit_length() - 1
        if colour == 64 * taken.shape[1]:
            require_memory(3 * taken.nbytes, f"ordering over {colour:,} columns that share rows", "Use SGD.")
            taken = np.hstack([taken, np.zeros_like(taken)])
        taken[rows, colour // 64] |= np.uint64(1 << colour % 64)
    return colours


def _single_columns(chosen: np.ndarray, X: Any, size: int) -> Tier:
    count = len(chosen) if size > 4096 and len(chosen) else close_bucket_size(len(chosen))
    columns: Any = np.full((count, 1), X.shape[1], np.int32)
    values: Any = np.zeros((count, size), X.dtype)
    columns[: len(chosen), 0] = chosen
    values[: len(chosen), : X.shape[0]] = (X[:, chosen] if isinstance(X, np.ndarray) else X[:, chosen].toarray()).T
    return Tier(columns, None, values, None)


def _tier(batches: list[np.ndarray], X: Any, size: int | None) -> Tier:
    """With a `size`, an entry's place is its row."""
    widths, chosen = np.array(list(map(len, batches))), np.concatenate(batches)
    n_features, X = X.shape[1], X[:, chosen]
    batch, slot = np.repeat(np.arange(len(batches)), widths), _count_within(widths)
    counts = np.diff(X.indptr)
    lengths = np.bincount(batch, counts).astype(int)
    count = len(batches) if size else close_bucket_size(len(batches))
    shape, width = (count, size or close_bucket_size(int(lengths.max()))), close_bucket_size(int(widths.max()) + 1)
    places = np.repeat(batch * shape[1], counts) + (X.indices if size else _count_within(lengths))

    def spread(parts: np.ndarray, fill: int, dtype: Any) -> Any:
        result = np.full(shape, fill, dtype)
        result.ravel()[places] = parts
        return result

    columns: Any = np.full((count, width), n_features, np.int32)
    columns[batch, slot] = chosen
    return Tier(
        columns=columns,
        slots=spread(np.repeat(slot, counts), width - 1, np.int32),
        values=None if (X.data == 1).all() else spread(X.data, 0, X.dtype),
        rows=None if size else spread(X.indices, 0, np.int32),
    )


def _count_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, … for each run of the given lengths."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
