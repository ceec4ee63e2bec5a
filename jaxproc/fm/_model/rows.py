"""`Rows`, the pytree that the FM kernels take. It holds a matrix by row and, for ALS and MCMC, also by column.

The host fills these pytrees with NumPy arrays, and a kernel sees JAX's. `Values` stands for either.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxproc._core.distribution.shards import split_fields
from jaxproc.fm._model.likelihoods import Likelihood
from jaxproc.fm._model.targets import NO_TARGETS, Targets


class LengthBucket(NamedTuple):
    """Rows of similar length, padded to one width with value 0. Pairs of rows have an axis of 2 in the middle."""

    indices: Int[Array, "m ... entries"] | None
    """None for dense rows, whose entries are the features themselves."""
    values: Float[Array, "m ... entries"]
    rows: Int[Array, " m"] | None
    """None if this bucket holds all the rows, in order. Padding has a number past the last row."""


class Tiles[Values](NamedTuple):
    """A colour class's entries, in tiles of 16 from one column. Unused entries have values of 0."""

    slots: Int[Values, "*classes tiles"]
    rows: Int[Values, "*classes tiles 16"] | None
    """None if the entries are the rows themselves."""
    values: Float[Values, "*classes tiles 16"] | None
    """None if the class is broad and they are all 1."""
    weighted: Float[Values, "*classes tiles 16"]
    """√weight·x."""


@split_fields("tiles", "by_row", axis=1)
class ShapeGroup[Values](NamedTuple):
    """Colour classes padded to one shape, so that one compiled loop serves them all.

    A colour class is a set of columns that share no row, and has a slot for each. It is broad if it has entries in
    a third of the rows, and otherwise narrow.
    """

    columns: Int[Values, "*classes slots"]
    """The number of features marks an unused slot."""
    squares: Float[Values, "*classes slots"]
    """Σ weight·x² of each column, over all the shards."""
    tiles: Tiles[Values]
    by_row: tuple[Int[Values, "*classes padded"], Float[Values, "*classes padded"] | None] | None
    """For a broad class of several columns, each row's slot and value. A row with no entry has an unused slot."""


@split_fields("sqrt_weights")
class Layout[Values](NamedTuple):
    """The matrix by column, in the order of a sweep. Its rows are padded to fill tiles and chunks."""

    shape_groups: tuple[ShapeGroup[Values], ...]
    sqrt_weights: Float[Values, " padded"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    """What the solvers need to know of a matrix's columns.

    Attributes:
        counts: (features,): the total weight of the rows that have each column.
        squares: (features,): Σ weight·x².
        row_length: The mean over the rows of Σⱼ min(xⱼ², 1). For one-hot fields, it is their number.
        groups: (features,): each column's prior group.
        layout: The entries by column, for ALS and MCMC. None with `sweeps=False`, and for pairs.
        n_groups: The number of prior groups, with padding.
    """

    counts: Float[Array, " features"]
    squares: Float[Array, " features"]
    row_length: Float[Array, ""]
    groups: Int[Array, " features"]
    layout: Layout | None
    n_groups: int = field(metadata={"static": True})

    @property
    def scales(self) -> Float[Array, " features"]:
        """The root mean square of each column's entries, or 1 if that is more."""
        return (self.squares / (self.counts + (self.counts == 0))).clip(1) ** 0.5

    @property
    def sweep_order(self) -> np.ndarray:
        """The columns that are not empty, in the order in which a sweep updates them. Host side."""
        order = np.concatenate([np.ravel(group.columns) for group in self.sweep_layout.shape_groups])
        return order[order < len(self.counts)]

    @property
    def sweep_layout(self) -> Layout[Array]:
        """`layout`, which must have been made."""
        if self.layout is None:
            raise ValueError("ALS and MCMC need rows from as_rows(X, y) with sweeps=True")
        return self.layout


@split_fields("buckets", "y", "weights", "mask")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows(Targets):
    """A design matrix with its targets. Make one with `as_rows` or `as_pairs`. Its length n includes any padding.

    Attributes:
        buckets: The entries by row, grouped by the rows' lengths.
        y: (n,) targets, or None.
        weights: (n,): what each row's loss is multiplied by.
        mask: (n,): False for padding.
        columns: The `Columns` that the solvers need. None for rows that are only to be predicted.
        n_features: The number of columns.
        likelihood: The `Likelihood` of y given the scores.
        shards: How the rows are split across a mesh.
    """

    buckets: tuple[LengthBucket, ...]
    columns: Columns | None
    n_features: int = field(metadata={"static": True})
    likelihood: Likelihood = field(metadata={"static": True})

    def __len__(self) -> int:
        return self.mask.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        """The float type of the entries, which the solvers' states follow."""
        return self.weights.dtype

    def for_training(self) -> Columns:
        """Require that these rows can be fitted.

        Returns:
            `columns`, which is then not None.
        """
        if self.columns is None:
            raise ValueError(NO_TARGETS)
        return self.columns
