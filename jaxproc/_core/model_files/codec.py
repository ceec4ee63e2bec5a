"""Nested objects as JSON beside plain arrays. Only listed classes are written or built, so a file can run no code.

A value that JSON lacks is an object with one key, its tag: `{"tuple": [1, 2]}`, `{"array": 0}`, `{"Params": {…}}`.
"""

import datetime
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxproc._core.model_files.schema import Fields, Schema, Schemas, stored

type Json = Any


def _iso[Time: datetime.date](cls: type[Time]) -> Schema[Time]:
    return Schema(
        cls, stored("iso"), write=lambda time: {"iso": time.isoformat()}, build=lambda f: cls.fromisoformat(f["iso"])
    )


def _csr(fields: Fields) -> csr_array:
    matrix = csr_array((fields["data"], fields["indices"], fields["indptr"]), fields["shape"])
    matrix.check_format()
    return matrix


_COMMON: Schemas = {
    "datetime": _iso(datetime.datetime),
    "date": _iso(datetime.date),
    "timedelta": Schema(datetime.timedelta, stored("seconds"), write=lambda span: {"seconds": span.total_seconds()}),
    "dtype": Schema(np.dtype, stored("dtype"), write=lambda dtype: {"dtype": dtype.str}),
    "csr": Schema(csr_array, stored("data indices indptr shape"), build=_csr),
    # A live random generator is no part of a model, so its setting comes back empty.
    "Generator": Schema(np.random.Generator, stored(), build=lambda _: None),
    "RandomState": Schema(np.random.RandomState, stored(), build=lambda _: None),
}


def encode(root: object, schemas: Schemas) -> tuple[Json, list[np.ndarray]]:
    """The JSON tree, and the arrays that it refers to by number."""
    schemas, arrays = {**schemas, **_COMMON}, []
    tags = {schema.cls: tag for tag, schema in schemas.items()}

    def numbered(array: object) -> int:
        arrays.append(np.asarray(array))
        return len(arrays) - 1

    def node(value: object) -> Json:
        if isinstance(value, np.generic):
            return str(value) if isinstance(value, str) else {"scalar": numbered(value)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if tag := next((tags[cls] for cls in type(value).__mro__ if cls in tags), None):
            return {tag: {name: node(field) for name, field in schemas[tag].fields_of(value).items()}}
        if isinstance(value, Mapping):
            return {"dict": [[node(key), node(entry)] for key, entry in value.items()]}
        if isinstance(value, list | tuple | range | set):
            return {"tuple": list(map(node, value))} if isinstance(value, tuple) else list(map(node, value))
        if not hasattr(value, "__array__"):
            if " at 0x" not in str(value):  # a name such as an interval, which is matched by its text
                return str(value)
            raise TypeError(f"a model file cannot hold {value!r}; use text, numbers or dates as names")
        if (array := np.asarray(value)).dtype.kind == "O":
            return {"objects": [list(array.shape), list(map(node, array.ravel()))]}
        return {"device" if isinstance(value, jax.Array) else "array": numbered(array)}

    return node(root), arrays


def decode(tree: Json, arrays: Sequence[np.ndarray], schemas: Schemas) -> Any:
    schemas = {**schemas, **_COMMON}
    readers: dict[str, Callable[[Json], object]] = {
        "float": float,
        "scalar": lambda number: arrays[number][()],
        "array": lambda number: arrays[number],
        "device": lambda number: jax.device_put(arrays[number]),
        "objects": lambda parts: np.fromiter(value(parts[1]), object).reshape(parts[0]),
        "tuple": lambda parts: tuple(value(parts)),
        "dict": lambda pairs: dict(value(pairs)),
    }

    def value(node: Json) -> Any:
        if not isinstance(node, dict):
            return list(map(value, node)) if isinstance(node, list) else node
        ((tag, content),) = node.items()
        if tag in readers:
            return readers[tag](content)
        return schemas[tag].built_from({name: value(field) for name, field in content.items()})

    return value(tree)
