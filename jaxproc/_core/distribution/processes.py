"""The processes that share one fit, and how they agree on the host about what each has seen of the data."""

import pickle
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
lazy from jax.experimental.multihost_utils import process_allgather
lazy from sklearn.base import BaseEstimator

from jaxproc._core.types import PyTree

_FREE_SETTINGS = "mesh", "progress", "random_state"
_TOLD = "The other processes have been told."


class _Failure(NamedTuple):
    message: str


@dataclass(frozen=True)
class Processes:
    """Every process must make the same calls, in the same order. One process alone exchanges nothing."""

    count: int = 1
    rank: int = 0

    @property
    def several(self) -> bool:
        return self.count > 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather[Value](self, value: Value) -> list[Value]:
        """Each process's value."""
        values = self._exchange(value)
        for rank, received in enumerate(values):
            if isinstance(received, _Failure):
                error = RuntimeError(f"process {rank} failed: {received.message}")
                error.add_note(_TOLD)
                raise error
        return values

    def from_leader[Value](self, value: Value) -> Value:
        """Processes may have different seeds, and must start alike."""
        return self.gather(value)[0]

    def reduce[Value](self, function: Callable[[PyTree, PyTree], PyTree], value: Value) -> Value:
        """Leaf by leaf."""
        return jax.tree.map(lambda *each: reduce(function, each), *self.gather(value)) if self.several else value

    def sum[Value](self, value: Value) -> Value:
        return self.reduce(np.add, value)

    def max[Value](self, value: Value) -> Value:
        return self.reduce(np.maximum, value)

    def mean(self, values: np.ndarray, weights: np.ndarray) -> float:
        """Over the rows of all the processes."""
        total, weight = self.sum(((values * weights).sum(), weights.sum()))
        return total / weight

    def require_same(self, facts: dict[str, object]) -> None:
        first, *others = self.gather(facts)
        for rank, theirs in enumerate(others, 1):
            for name in first | theirs:
                if (ours := first.get(name)) != (other := theirs.get(name)):
                    raise ValueError(f"processes 0 and {rank} differ in {name}: {ours!s:.200} and {other!s:.200}")

    def require_alone(self, what: str) -> None:
        if self.several:
            raise ValueError(f"this needs all the {what} in one process, and these are split between several")

    def require_own_parts(self, arrays: PyTree) -> None:
        """A whole data set in every process would count several times over. Empty parts have a checksum of 0."""
        parts = [part for part in self.gather(checksums(arrays)) if any(part)] if self.several else []
        if len(set(parts)) < len(parts):
            raise ValueError("two processes gave the same rows; each must give its own part of the data")

    @contextmanager
    def together(self, estimator: BaseEstimator | None = None) -> Iterator[None]:
        """An error in one process is raised in all, where the others would wait for it for ever.

        They would also wait if they differed in the steps to take, so the estimator's settings must be the same.
        """
        try:
            if self.several and estimator is not None:
                settings = estimator.get_params(deep=False).items()
                self.require_same({name: _as_text(value) for name, value in settings if name not in _FREE_SETTINGS})
            yield
        except Exception as error:
            if self.several and _TOLD not in getattr(error, "__notes__", ()):
                self._exchange(_Failure(f"{type(error).__name__}: {error}"))
                error.add_note(_TOLD)
            raise
        self.gather(None)

    def _exchange[Value](self, value: Value) -> list[Value]:
        """As bytes, since JAX would round float64. A power of two of them, since each length is compiled."""
        if not self.several:
            return [value]
        message = pickle.dumps(value)
        length = 1 << int(process_allgather(np.int32(max(len(message).bit_length(), 12))).max())
        return [pickle.loads(sent) for sent in process_allgather(np.frombuffer(message.ljust(length), np.uint8))]


ALONE = Processes()


def checksums(arrays: PyTree) -> tuple[int, ...]:
    return tuple(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(arrays))


def _as_text(setting: object) -> str:
    """In full, but for any function's address, which differs from one process to the next."""
    with np.printoptions(threshold=sys.maxsize):
        return re.sub(" at 0x[0-9a-f]+", "", repr(setting))
