"""Nested objects as JSON beside plain arrays. Only listed classes are written or built, so a file can run no code.

A value that JSON lacks is an object with one key, its tag: `{"tuple": [1, 2]}`, `{"array": 0}`, `{"Params": {…}}`.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.sparse import csr_array

Fields = dict[str, Any]


class Kind(NamedTuple):
    """How a class is stored. By default, as its attributes."""

    cls: type
    fields: Callable[[Any], Fields] | None = None
    build: Callable[[Fields], Any] | None = None


def fields_of(value: Any) -> Fields:
    return value._asdict() if hasattr(value, "_asdict") else dict(vars(value))


def built(cls: type, fields: Fields) -> Any:
    """An estimator starts from its defaults, so that a setting newer than the file has its default."""
    if not hasattr(cls, "get_params"):
        return cls(**fields)
    estimator = cls()
    vars(estimator).update(fields)
    return estimator


def _iso(cls: Any) -> Kind:
    return Kind(cls, lambda time: {"iso": time.isoformat()}, lambda fields: cls.fromisoformat(fields["iso"]))


def _csr(fields: Fields) -> csr_array:
    matrix = csr_array((fields["data"], fields["indices"], fields["indptr"]), fields["shape"])
    matrix.check_format()
    return matrix


def _generator(fields: Fields) -> None:
    """A live random generator is no part of a model, so its setting comes back empty."""


_COMMON = {
    "datetime": _iso(datetime.datetime),
    "date": _iso(datetime.date),
    "timedelta": Kind(datetime.timedelta, lambda span: {"seconds": span.total_seconds()}),
    "dtype": Kind(np.dtype, lambda dtype: {"dtype": dtype.str}),
    "csr": Kind(csr_array, lambda m: {name: getattr(m, name) for name in ("data", "indices", "indptr", "shape")}, _csr),
    "Generator": Kind(np.random.Generator, lambda _: {}, _generator),
    "RandomState": Kind(np.random.RandomState, lambda _: {}, _generator),
}


def encode(root: Any, kinds: Mapping[str, Kind]) -> tuple[Any, list[np.ndarray]]:
    """The JSON tree, and the arrays that it refers to by number."""
    kinds, arrays = {**kinds, **_COMMON}, []
    tags = {kind.cls: tag for tag, kind in kinds.items()}

    def stored(array: Any) -> int:
        arrays.append(np.asarray(array))
        return len(arrays) - 1

    def node(value: Any) -> Any:
        if isinstance(value, np.generic):
            return str(value) if isinstance(value, str) else {"scalar": stored(value)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if tag := next((tags[cls] for cls in type(value).__mro__ if cls in tags), None):
            return {tag: {name: node(part) for name, part in (kinds[tag].fields or fields_of)(value).items()}}
        if isinstance(value, Mapping):
            return {"dict": [[node(key), node(part)] for key, part in value.items()]}
        if isinstance(value, list | tuple | range | set):
            return {"tuple": list(map(node, value))} if isinstance(value, tuple) else list(map(node, value))
        if not hasattr(value, "__array__"):
            if " at 0x" not in str(value):  # a name such as an interval, which is matched by its text
                return str(value)
            raise TypeError(f"a model file cannot hold {value!r}; use text, numbers or dates as names")
        if (array := np.asarray(value)).dtype.kind == "O":
            return {"objects": [list(array.shape), list(map(node, array.ravel()))]}
        return {"device" if isinstance(value, jax.Array) else "array": stored(array)}

    return node(root), arrays


def decode(tree: Any, arrays: Sequence[np.ndarray], kinds: Mapping[str, Kind]) -> Any:
    kinds = {**kinds, **_COMMON}
    readers: dict[str, Callable[[Any], Any]] = {
        "float": float,
        "scalar": lambda number: arrays[number][()],
        "array": lambda number: arrays[number],
        "device": lambda number: jax.device_put(arrays[number]),
        "objects": lambda parts: np.fromiter(value(parts[1]), object).reshape(parts[0]),
        "tuple": lambda parts: tuple(value(parts)),
        "dict": lambda pairs: dict(value(pairs)),
    }

    def value(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(value, node)) if isinstance(node, list) else node
        ((tag, content),) = node.items()
        if tag in readers:
            return readers[tag](content)
        kind, fields = kinds[tag], {name: value(part) for name, part in content.items()}
        return kind.build(fields) if kind.build else built(kind.cls, fields)

    return value(tree)
