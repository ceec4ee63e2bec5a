"""A fitted estimator as one `.npz` file: a JSON header, and numbered arrays.

Each family's `_files.KINDS` lists the classes that its files hold. Their tags and their attributes' names are the
format. A change to any of them needs a new `FORMAT`, and a step in `load`, or in that kind's `build`, that
upgrades the older one.
"""

import json
import os
import zlib
from copy import copy
from importlib import import_module
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxproc import __version__
from jaxproc._core.atomic import replacing
from jaxproc._core.codec import decode, encode

FORMAT = 2

# Larger models are mostly random digits, which take long to compress and hardly shrink.
_MOST_BYTES_TO_COMPRESS = 1 << 25

_DAMAGE = BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError


class Saveable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, whole or not at all. `jaxproc.load` reads it."""
        check_is_fitted(self)
        modules = (cls.__module__.split(".") for cls in type(self).__mro__)
        family = next(parts[1] for parts in modules if parts[0] == "jaxproc")
        portable = copy(self)
        if hasattr(self, "mesh"):  # its devices are this machine's
            vars(portable)["mesh"] = None
        tree, arrays = encode(portable, _kinds(family))
        header = {"format": FORMAT, "jaxproc": __version__, "family": family, "model": tree}
        text = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
        write = np.savez if sum(array.nbytes for array in arrays) > _MOST_BYTES_TO_COMPRESS else np.savez_compressed
        with replacing(path) as file:
            write(file, *arrays, header=text, allow_pickle=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model of this class."""
        model = load(path)
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a model of the class {type(model).__name__}, not {cls.__name__}")
        return model


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote. The file holds no pickle, and runs no code."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] <= FORMAT:
                    arrays = [archive[f"arr_{number}"] for number in range(len(archive.files) - 1)]
                    return decode(header["model"], arrays, _kinds(header["family"]))
                newer = f"format {header['format']}, from jaxproc {header['jaxproc']}"
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a jaxproc model") from error
    raise ValueError(f"{path} has {newer}; this release reads up to format {FORMAT}, so upgrade jaxproc")


def _kinds(family: str) -> Any:
    if not family.isalpha():
        raise KeyError(family)
    try:
        return import_module(f"jaxproc.{family}._files").KINDS
    except ModuleNotFoundError:
        raise KeyError(family) from None
