"""Data split along the "data" axis of a mesh, a shard to a device.

`Shards` travels inside the data, so a kernel needs no other argument. Under `on_each_shard` it sees one shard, and
sums across them where it must. Without a mesh there is one shard, and none of this adds an operation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxproc._core.distribution.processes import ALONE, Processes, checksums
from jaxproc._core.types import PyTree

AXIS = "data"
WHOLE, BY_ROW = PartitionSpec(), PartitionSpec(AXIS)
_SPLIT_FIELDS: dict[type, tuple[tuple[str, ...], PartitionSpec]] = {}


@jax.tree_util.register_static
@dataclass(frozen=True)
class Shards:
    mesh: Mesh | None = None
    processes: Processes = ALONE
    inside: bool = False
    """Whether the arrays beside this are one shard, as under `on_each_shard`."""

    @classmethod
    def of(cls, mesh: Mesh | None) -> Self:
        """Each process's shards are side by side, in the order of the processes."""
        if mesh is None:
            return cls()
        if not isinstance(mesh, Mesh) or AXIS not in mesh.axis_names:
            raise ValueError(f"mesh must have an axis named 'data', as Mesh(jax.devices(), 'data') has; it is {mesh!r}")
        axis = mesh.axis_names.index(AXIS)
        owners = np.vectorize(lambda device: device.process_index)(np.moveaxis(mesh.devices, axis, 0))
        if (owners == jax.process_index()).all():
            return cls(mesh)
        owners = owners.reshape(len(owners), -1)
        if (owners[:, 0] != owners.T).any() or np.ptp(np.bincount(owners[:, 0], minlength=jax.process_count())):
            raise ValueError("a mesh must lie in this process, or give every process an equal part of its 'data' axis")
        in_order = mesh.devices.take(np.argsort(owners[:, 0], kind="stable"), axis)
        processes = Processes(jax.process_count(), jax.process_index())
        return cls(Mesh(in_order, mesh.axis_names, mesh.axis_types), processes)

    def __bool__(self) -> bool:
        """Whether there is a mesh."""
        return self.mesh is not None

    @property
    def count(self) -> int:
        return 1 if self.mesh is None else self.mesh.shape[AXIS]

    @property
    def own(self) -> range:
        """The numbers of this process's shards."""
        count = self.count // self.processes.count
        return range(count * self.processes.rank, count * (self.processes.rank + 1))

    # On the host.

    def length(self, n_rows: int) -> int:
        """The rows to a shard, if this process has so many. Its rows fill its shards in order, and padding follows."""
        return int(self.processes.max(max(-(-n_rows // len(self.own)), 1)))

    def places(self, length: int) -> list[slice]:
        """Which of this process's rows each of its shards has."""
        return [slice(number * length, (number + 1) * length) for number in range(len(self.own))]

    def cut(self, rows: Any, length: int) -> list[Any]:
        """An array or a sparse matrix as this process's shards."""
        return [None if rows is None else rows[place] for place in self.places(length)] if self else [rows]

    def join[Tree](self, parts: Sequence[Tree]) -> Tree:
        """Arrays on the devices, from a tree for each of this process's shards. Zeros fill out the smaller arrays."""
        if self.mesh is None:
            return jax.device_put(parts[0])
        specs, structure = jax.tree.flatten(specs_of(parts[0]))
        leaves = [list(map(np.asarray, each)) for each in zip(*map(jax.tree.leaves, parts), strict=True)]
        if self.processes.several:
            named = zip(jax.tree.leaves_with_path(parts[0]), specs, strict=True)
            whole = {jax.tree_util.keystr(path): leaf for (path, leaf), spec in named if spec == WHOLE}
            self.processes.require_same({f"the checksum of {name}": checksums(leaf) for name, leaf in whole.items()})
        shapes = self.processes.max([np.max([part.shape for part in each], 0).astype(int) for each in leaves])
        return jax.tree.unflatten(structure, map(partial(_joined, self.mesh), leaves, shapes, specs))

    def replicate[Tree](self, tree: Tree) -> Tree:
        """A copy on each device, of arrays that every process has."""
        return self.join([jax.device_get(tree)]) if self else tree

    def one_copy[Tree](self, tree: Tree) -> Tree:
        """Undo `replicate`. The arrays then serve this process alone."""
        return jax.device_put(jax.device_get(tree)) if self else tree

    def own_rows(self, array: Array) -> np.ndarray:
        """This process's part of an array that is split by row."""
        if not self.processes.several:
            return np.asarray(array)
        by_start = {shard.index[0].start: shard.data for shard in array.addressable_shards}
        return np.concatenate([by_start[start] for start in sorted(by_start)])

    def own_part[Tree](self, tree: Tree) -> Tree:
        """Likewise for a tree, with the whole of the arrays that are not split."""
        return jax.tree.map(lambda x, spec: np.asarray(x) if spec == WHOLE else self.own_rows(x), tree, specs_of(tree))

    # In a kernel, under `on_each_shard`.

    @property
    def index(self) -> Array | int:
        return jax.lax.axis_index(AXIS) if self else 0

    def sum[Tree](self, tree: Tree) -> Tree:
        """In one exchange, however many arrays there are."""
        if not self:
            return tree
        flat, unravel = ravel_pytree(tree)
        return unravel(jax.lax.psum(flat, AXIS))

    def max(self, value: Array) -> Array:
        return self.gather(value).max(0) if self else value

    def min(self, value: Array) -> Array:
        return self.gather(value).min(0) if self else value

    def first[Tree](self, tree: Tree) -> Tree:
        """The first shard's copy. A GPU's scatters round differently on each run, so copies could drift apart."""
        if not self:
            return tree
        return jax.tree.map(lambda leaf: self.sum(jnp.where(self.index == 0, leaf, 0)).astype(leaf.dtype), tree)

    def gather[Tree](self, tree: Tree) -> Tree:
        """Every shard's values, along a new first axis."""
        return jax.lax.all_gather(tree, AXIS)

    def concatenate[Tree](self, tree: Tree, axis: int = 0) -> Tree:
        return jax.lax.all_gather(tree, AXIS, axis=axis, tiled=True) if self else tree

    def own_share(self, whole: Array) -> Array:
        """This shard's part of an array that all have."""
        return jnp.asarray(whole).reshape(self.count, len(whole) // self.count, *whole.shape[1:])[self.index]

    def share_of_sum(self, values: Array) -> Array:
        """`own_share(sum(values))`, for half the traffic."""
        return jax.lax.psum_scatter(values, AXIS, tiled=True) if values.size else self.own_share(values)

    def own_key(self, key: Array) -> Array:
        return jax.random.fold_in(key, self.index) if self else key


ONE_DEVICE = Shards()


def split_fields[Tree](*names: str, axis: int = 0) -> Callable[[type[Tree]], type[Tree]]:
    """Declares which fields of a pytree class are split. Every device has the whole of any other array."""

    def register(cls: type[Tree]) -> type[Tree]:
        _SPLIT_FIELDS[cls] = names, PartitionSpec(*[None] * axis, AXIS)
        return cls

    return register


def specs_of(tree: PyTree) -> PyTree:
    """How each leaf is split."""
    names, split = _SPLIT_FIELDS.get(type(tree), ((), WHOLE))

    def of_child(path: jax.tree_util.KeyPath, child: PyTree) -> PyTree:
        return specs_of(child) if type(child) in _SPLIT_FIELDS else split if names and path[0].name in names else WHOLE

    return jax.tree.map_with_path(of_child, tree, is_leaf=lambda node: node is not tree and type(node) in _SPLIT_FIELDS)


def _joined(mesh: Mesh, parts: list[np.ndarray], shape: np.ndarray, spec: PartitionSpec) -> Array:
    """One array, from this process's parts of it, each of which is to have this shape."""
    sharding = NamedSharding(mesh, spec)
    if spec == WHOLE:
        return jax.make_array_from_callback(parts[0].shape, sharding, parts[0].__getitem__)
    axis, whole = len(spec) - 1, shape.tolist()
    whole[axis] *= mesh.shape[AXIS]

    def shard_at(index: Any) -> np.ndarray:
        part = parts[(index[axis].start or 0) // (shape[axis] or 1) % len(parts)]
        return part if part.shape == tuple(shape) else np.pad(part, np.c_[0 * shape, shape - part.shape])

    return jax.make_array_from_callback(tuple(whole), sharding, shard_at)
