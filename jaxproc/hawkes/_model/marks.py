"""Mark vectors, dense or sparse, and the measure on them that an intensity is a density for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxproc._core.arrays.chunks import scan_chunks
from jaxproc._core.arrays.indexing import EXACT, look_up, sum_by, take
from jaxproc._core.distribution.shards import Shards

_ENTRIES_AT_ONCE = 512

type MarkMeasure = Literal["empirical", "distinct", "vhawkes"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseMarks:
    """The non-zero entries of the marks, row by row. Padding has value 0."""

    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    values: Float[Array, " entries"]
    by_column: Int[Array, " entries"]
    """The order that lists the entries column by column, each column in time order."""
    shape: tuple[int, int] = field(metadata={"static": True})


type Marks = Float[Array, "n width"] | SparseMarks | None


def cosine_marks(embeddings: ArrayLike) -> Float[Array, "... width+1"]:
    """Marks from signed embeddings: m ↦ [1, m/‖m‖]/√2, whose inner product is (1 + cosine)/2.

    Args:
        embeddings: (..., width), of any sign.

    Returns:
        (..., width + 1) marks, no two of which have a negative inner product.
    """
    embeddings = jnp.asarray(embeddings)
    squared_norm = jnp.square(embeddings).sum(-1, keepdims=True)
    unit = embeddings / jnp.sqrt(jnp.where(squared_norm > 0, squared_norm, 1))
    return jnp.concatenate([jnp.ones_like(unit[..., :1]), unit], -1) * 0.5**0.5


def sum_by_type(marks: Marks, weights: Float[Array, " n"], types: Int[Array, " n"], n_types: int) -> Array:
    """Σ{j: sⱼ=v} weight[j]·mⱼ, as (types, width)."""
    if marks is None:
        return sum_by(weights, types, n_types)[:, None]
    if isinstance(marks, SparseMarks):
        width = marks.shape[1]
        bins = take(types, marks.rows) * width + marks.columns
        weighted = take(weights, marks.rows) * marks.values
        return sum_by(weighted, bins, n_types * width).reshape(n_types, width)

    def add(total: Array, chunk: tuple[Array, Array, Array], real: Array) -> tuple[Array, None]:
        marks, weights, types = chunk
        return total + sum_by((real * weights)[:, None] * marks, types, n_types), None

    zero = jnp.zeros((n_types, marks.shape[1]), marks.dtype)
    return scan_chunks(add, zero, (marks, weights, types), marks.shape[1])[0]


def project(marks: Marks, vectors: Float[Array, "k width"], n_events: int) -> Float[Array, "n k"]:
    """The inner product of each mark with each vector."""
    if marks is None:
        return jnp.broadcast_to(vectors[:, 0], (n_events, len(vectors)))
    if isinstance(marks, SparseMarks):
        products = marks.values[:, None] * take(vectors.T, marks.columns)
        return jax.ops.segment_sum(products, marks.rows, n_events, indices_are_sorted=True)
    return jnp.matmul(marks, vectors.T, precision=EXACT)


def project_on_type(marks: Marks, vectors: Float[Array, "types width"], types: Int[Array, " n"]) -> Array:
    """⟨vectors[sᵢ], mᵢ⟩ for each event."""
    if isinstance(marks, SparseMarks):
        products = marks.values * vectors[take(types, marks.rows), marks.columns]
        return jax.ops.segment_sum(products, marks.rows, len(types), indices_are_sorted=True)
    return (look_up(vectors, types) * (1 if marks is None else marks)).sum(-1)


def gram(marks: Marks) -> Float[Array, "n n"] | int:
    """⟨mᵢ,mⱼ⟩ for every pair."""
    if marks is None:
        return 1
    n_events, width = marks.shape
    if not isinstance(marks, SparseMarks):
        return project(marks, marks, n_events)

    def row_of_gram(row: Array) -> Array:
        dense = jax.ops.segment_sum(jnp.where(marks.rows == row, marks.values, 0), marks.columns, width)
        return project(marks, dense[None], n_events)[:, 0]

    return jax.lax.map(row_of_gram, jnp.arange(n_events))


def inner_products(marks: Marks, rows: Int[Array, " rows"]) -> Callable[[Array], Array | int]:
    """A function from other rows to ⟨m[row], m[other]⟩, as (rows, others)."""
    if marks is None:
        return lambda others: 1
    if not isinstance(marks, SparseMarks):
        return lambda others: jnp.matmul(marks[rows], marks[others].T, precision=EXACT)

    def fold_entries(chosen: Array, add: Callable[..., Array], total: Array) -> Array:
        firsts, stops = jnp.searchsorted(marks.rows, jnp.stack([chosen, chosen + 1]))
        ends = jnp.cumsum(stops - firsts)

        def add_some(count: Array, total: Array) -> Array:
            number = count * _ENTRIES_AT_ONCE + jnp.arange(_ENTRIES_AT_ONCE)
            owners = jnp.searchsorted(ends[:-1], number, "right", method="compare_all")
            index = jnp.where(number < ends[-1], number + (stops - ends)[owners], 0)
            return add(total, owners, marks.columns[index], jnp.where(number < ends[-1], marks.values[index], 0))

        return jax.lax.fori_loop(0, -(-ends[-1] // _ENTRIES_AT_ONCE), add_some, total)

    def scatter(total: Array, owners: Array, columns: Array, values: Array) -> Array:
        return total.at[columns, owners].add(values)

    def multiply(total: Array, owners: Array, columns: Array, values: Array) -> Array:
        return total.at[owners].add(values[:, None] * dense[columns])

    dense = fold_entries(rows, scatter, jnp.zeros((marks.shape[1], len(rows)), marks.values.dtype))
    return lambda others: fold_entries(others, multiply, jnp.zeros((len(others), len(rows)), dense.dtype)).T


def norms(marks: Marks, n_events: int) -> Float[Array, " n"]:
    if isinstance(marks, SparseMarks):
        return jnp.sqrt(jax.ops.segment_sum(marks.values**2, marks.rows, n_events, indices_are_sorted=True))
    return jnp.ones(n_events, int) if marks is None else jnp.linalg.norm(marks, axis=1)


def measure(
    kind: MarkMeasure, marks: Marks, types: Int[Array, " n"], counted: Float[Array, " n"], n_types: int, shards: Shards
) -> tuple[Float[Array, ""], Float[Array, "types width"]]:
    """The measure's total mass W, and its first moment b[u] for each type, from the events that count 1."""
    if kind not in (known := get_args(MarkMeasure.__value__)):
        raise ValueError(f"mark_measure is {kind!r}; it must be one of {known}")
    dtype = counted.dtype
    if kind != "empirical":
        distinct = _first_of_each_mark(marks, counted > 0, shards).astype(dtype)
        moment = sum_by_type(marks, distinct if kind == "distinct" else counted, types, n_types).sum(0)
        return shards.sum(distinct.sum()), jnp.tile(shards.sum(moment), (n_types, 1))
    if marks is None:
        return jnp.ones((), dtype), jnp.ones((n_types, 1), dtype)
    sums, counts = shards.sum([sum_by_type(summed, counted, types, n_types) for summed in (marks, None)])
    # A type with no events could still have been excited, so it takes the mean mark of all events.
    overall = sums.sum(0) / jnp.maximum(counts.sum(), 1)
    return jnp.ones((), dtype), jnp.where(counts > 0, sums / jnp.maximum(counts, 1), overall)


def _first_of_each_mark(marks: Marks, mask: Bool[Array, " n"], shards: Shards) -> Bool[Array, " n"]:
    """True for one of the counted events that share each mark. Every shard sorts the hashes of all."""
    keys, mask = shards.concatenate(_hashes(marks, len(mask)), 1), shards.concatenate(mask)
    order = jnp.lexsort((*keys, ~mask))
    keys = keys[:, order]
    changed = jnp.concatenate([jnp.ones(1, bool), (keys[:, 1:] != keys[:, :-1]).any(0)])
    return shards.own_share(jnp.zeros_like(mask).at[order].set(changed) & mask)


def _hashes(marks: Marks, n_events: int) -> Int[Array, "2 n"]:
    """64 bits a mark, equal for equal marks. Sorting these is much cheaper than sorting wide rows."""
    if marks is None:
        return jnp.zeros((2, n_events), jnp.uint32)
    if isinstance(marks, SparseMarks):
        rows, columns, values = marks.rows, marks.columns, marks.values
    else:
        rows, columns = (index.ravel() for index in jnp.indices(marks.shape))
        values = marks.ravel()
    words = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), jnp.uint32).reshape(len(values), -1)

    def hash_entry(column: Array, words: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), column)
        for word in words:
            key = jax.random.fold_in(key, word)
        return jax.random.key_data(key)

    hashed = jnp.where(values[:, None] == 0, 0, jax.vmap(hash_entry)(columns, words))
    return jax.ops.segment_sum(hashed, rows, n_events).T
