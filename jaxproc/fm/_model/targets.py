"""Targets with their weights: all that a likelihood sees of the rows."""

from dataclasses import dataclass

from jaxtyping import Array, Bool, Float, Shaped

from jaxproc._core.arrays.indexing import total
from jaxproc._core.distribution.shards import Shards

NO_TARGETS = "these rows have no targets; give y to as_rows. Pairs are for SGD"


@dataclass(frozen=True)
class Targets:
    """The base of `Rows`, which describes these fields."""

    y: Shaped[Array, " n"] | None
    weights: Float[Array, " n"]
    mask: Bool[Array, " n"]
    shards: Shards

    @property
    def targets(self) -> Shaped[Array, " n"]:
        """`y`, which must have been given."""
        if self.y is None:
            raise ValueError(NO_TARGETS)
        return self.y

    @property
    def masked_weights(self) -> Float[Array, " n"]:
        """The weights, with 0 for padding."""
        return self.mask * self.weights

    @property
    def total_weight(self) -> Float[Array, ""]:
        """Σ weight over all the shards, inside a kernel."""
        return self.shards.sum(self.masked_weights.sum())

    def total(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        """Sum over the rows of all the shards, inside a kernel.

        Args:
            values: (n,), one for each row.

        Returns:
            Σ weight·value.
        """
        return self.shards.sum(total(self.masked_weights * values))
