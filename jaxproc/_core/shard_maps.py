"""The ways to run one kernel on every shard of its data."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxproc._core.shards import AXIS, BY_ROW, WHOLE, Shards, specs_of

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def on_each_shard(kernel: Kernel, by_row: bool = False) -> Kernel:
    """The kernel, run on each shard of its arguments if they have any. It goes under `jax.jit`.

    Inside, a gradient must be of the shard's own terms, and be summed afterwards. From outside, any derivative works.
    """

    @wraps(kernel)
    def call(*arguments: Any, **options: Any) -> Any:
        nodes = jax.tree.leaves((arguments, options), lambda node: isinstance(node, Shards))
        mesh = next((node.mesh for node in nodes if isinstance(node, Shards) and node), None)
        if mesh is None or AXIS in jax.sharding.get_abstract_mesh().manual_axes:
            return kernel(*arguments, **options)
        leaves, structure = jax.tree.flatten((arguments, options))
        arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        specs = jax.tree.leaves(specs_of((arguments, options)))

        def run(arrays: dict[int, Array]) -> tuple[Any, Any]:
            arguments, options = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | arrays).values())
            result = kernel(*arguments, **options)
            return (None, result) if by_row else (_only(WHOLE, result), _only(BY_ROW, result))

        inputs = ({place: specs[place] for place in arrays},)
        parts = jax.shard_map(run, mesh=mesh, in_specs=inputs, out_specs=(WHOLE, BY_ROW), check_vma=False)(arrays)
        return jax.tree.map(lambda whole, split: split if whole is None else whole, *parts, is_leaf=lambda n: n is None)

    return cast(Kernel, call)


def rows_on_each_shard(kernel: Kernel) -> Kernel:
    """`on_each_shard`, for a kernel with a result for each row."""
    return on_each_shard(kernel, by_row=True)


def by_batch(function: Callable[[Any, Any], Any], shared: Any, batch: Any) -> Any:
    """`function(shared, batch)` for plain arrays, where it takes each item along the batch's first axis alone.

    If the batch lies on a mesh with a "data" axis, each device takes its own items.
    """
    first = jax.typeof(jax.tree.leaves(batch)[0])
    mesh, spec = first.sharding.mesh, first.sharding.spec
    # Under `jit`, only an explicit axis shows what it splits. Along any other, a batch that could be split is.
    explicit = AXIS in mesh.explicit_axes and spec[0] == AXIS
    if not (explicit or (AXIS in mesh.auto_axes and first.shape[0] % mesh.shape[AXIS] == 0)):
        return function(shared, batch)
    batch = jax.sharding.reshard(batch, jax.NamedSharding(mesh, BY_ROW)) if explicit else batch
    options: Any = {"in_specs": (WHOLE, BY_ROW), "out_specs": BY_ROW, "axis_names": {AXIS}, "check_vma": False}
    return jax.jit(jax.shard_map(function, mesh=mesh, **options))(shared, batch)


def take_across(table: Any, rows: Array, shards: Shards) -> Array:
    """`table[rows]`, where both are split. If any row lies in another shard, the table's shards go round in turn."""
    if not shards:
        return table[rows]
    (homes, places), ring = (
        jnp.divmod(rows, len(table)),
        [(own, (own + 1) % shards.count) for own in range(shards.count)],
    )

    def pass_on(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        visiting = jax.lax.ppermute(carry[0], AXIS, ring)
        return visiting, jnp.where((homes == (shards.index - turn) % shards.count)[:, None], visiting[places], carry[1])

    def go_round(own: Array) -> Array:
        return jax.lax.fori_loop(1, shards.count, pass_on, (table, own))[1]

    return jax.lax.cond(shards.max((homes != shards.index).any()), go_round, lambda own: own, table[places])


def _only(wanted: jax.sharding.PartitionSpec, tree: Any) -> Any:
    return jax.tree.map(lambda leaf, spec: leaf if spec == wanted else None, tree, specs_of(tree))
