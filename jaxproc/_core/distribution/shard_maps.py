"""The ways to run one kernel on every shard of its data."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from jaxproc._core.distribution.shards import AXIS, BY_ROW, WHOLE, Shards, specs_of
from jaxproc._core.types import PyTree


def on_each_shard[Kernel: Callable[..., Any]](kernel: Kernel, results: PartitionSpec | None = None) -> Kernel:
    """The kernel, run on each shard of its arguments if they have any. It goes under `jax.jit`.

    `results` says how all its results are split. By default they are as `split_fields` declares.
    Inside, a gradient must be of the shard's own terms, and be summed afterwards. From outside, any derivative works.
    """

    @wraps(kernel)
    def call(*arguments: PyTree, **options: PyTree) -> PyTree:
        nodes = jax.tree.leaves((arguments, options), _is_shards)
        mesh = next((node.mesh for node in nodes if _is_shards(node) and node and not node.inside), None)
        if mesh is None:
            return kernel(*arguments, **options)
        if jax.sharding.get_abstract_mesh().manual_axes:
            raise ValueError("data made with mesh= is split already, so call its kernels outside your own shard_map")
        leaves, structure = jax.tree.flatten(_marked((arguments, options), inside=True))
        arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        every_spec = jax.tree.leaves(specs_of((arguments, options)))
        specs = {place: every_spec[place] for place in arrays}

        def run(arrays: dict[int, Array]) -> tuple[PyTree, PyTree]:
            arguments, options = jax.tree.unflatten(structure, (dict(enumerate(leaves)) | arrays).values())
            result = _marked(kernel(*arguments, **options), inside=False)
            result_specs = specs_of(result) if results is None else jax.tree.map(lambda _: results, result)
            return _only(WHOLE, result, result_specs), _only(BY_ROW, result, result_specs)

        mapped = jax.shard_map(run, mesh=mesh, in_specs=(specs,), out_specs=(WHOLE, BY_ROW), check_vma=False)
        parts = mapped(_laid_out(arrays, specs, mesh) if AXIS in mesh.explicit_axes else arrays)
        return jax.tree.map(lambda whole, split: split if whole is None else whole, *parts, is_leaf=lambda n: n is None)

    return cast(Kernel, call)


def rows_on_each_shard[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    """`on_each_shard`, for a kernel with a result for each row."""
    return on_each_shard(kernel, BY_ROW)


def by_batch(function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, batch: PyTree) -> PyTree:
    """`function(shared, batch)` for plain arrays, where it takes each item along the batch's first axis alone.

    XLA splits such work by itself along an automatic mesh axis. Along an explicit one, JAX must be told how.
    """
    sharding = jax.typeof(jax.tree.leaves(batch)[0]).sharding
    if sharding.spec[0] != AXIS:
        return function(shared, batch)
    specs = WHOLE, BY_ROW
    mapped = jax.shard_map(function, mesh=sharding.mesh, in_specs=specs, out_specs=BY_ROW, check_vma=False)
    return jax.jit(mapped)(*_laid_out((shared, batch), specs, sharding.mesh))


def left_to_xla(arrays: PyTree) -> bool:
    """Whether an array may be split along an automatic mesh axis. Which way is not known until it is compiled."""
    meshes = [jax.typeof(array).sharding.mesh for array in jax.tree.leaves(arrays)]
    return any(mesh.shape[axis] > 1 for mesh in meshes for axis in mesh.auto_axes)


def take_across(table: Array, rows: Array, shards: Shards) -> Array:
    """`table[rows]`, where both are split. If any row lies in another shard, the table's shards go round in turn."""
    if not shards:
        return table[rows]
    homes, places = jnp.divmod(rows, len(table))
    ring = [(shard, (shard + 1) % shards.count) for shard in range(shards.count)]

    def pass_on(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        visiting = jax.lax.ppermute(carry[0], AXIS, ring)
        return visiting, jnp.where((homes == (shards.index - turn) % shards.count)[:, None], visiting[places], carry[1])

    def go_round(found: Array) -> Array:
        return jax.lax.fori_loop(1, shards.count, pass_on, (table, found))[1]

    return jax.lax.cond(shards.max((homes != shards.index).any()), go_round, lambda found: found, table[places])


def _is_shards(node: object) -> bool:
    return isinstance(node, Shards)


def _marked[Tree](tree: Tree, inside: bool) -> Tree:
    return jax.tree.map(lambda n: replace(n, inside=inside) if _is_shards(n) and n else n, tree, is_leaf=_is_shards)


def _laid_out(arrays: PyTree, specs: PyTree, mesh: Mesh) -> PyTree:
    """Along an explicit axis, `shard_map` moves no array by itself."""
    return jax.sharding.reshard(arrays, jax.tree.map(lambda spec: jax.NamedSharding(mesh, spec), specs))


def _only(wanted: PartitionSpec, tree: PyTree, specs: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, spec: leaf if spec == wanted else None, tree, specs)
