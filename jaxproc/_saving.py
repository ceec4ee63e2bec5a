"""A fitted estimator as one `.npz` file: a JSON header, and numbered arrays.

The format is what the estimators and their schemas say they store. To change any of it, raise `FORMAT` and add a
migration in `jaxproc/_migrations/`.
"""

import json
import zlib
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar, Self
from zipfile import BadZipFile

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from jaxproc import __version__
from jaxproc._core.model_files.atomic import replacing
from jaxproc._core.model_files.codec import decode, encode
from jaxproc._core.model_files.schema import Fields, Schema, Schemas
from jaxproc._core.types import FilePath
from jaxproc._migrations import FORMAT, migrated

# Larger models are mostly random digits, which take long to compress and hardly shrink.
_MOST_BYTES_TO_COMPRESS = 1 << 25

_DAMAGE = BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError


class Saveable(BaseEstimator):
    """An estimator that states what its file holds: its settings, what is named here, and what a user adds."""

    _saved: ClassVar[Mapping[str, str]]
    """The fitted attributes, from `stored`."""
    _unsaved: ClassVar[tuple[str, ...]] = ()
    """Settings and caches that come back as None."""
    _schemas: ClassVar[Schemas]
    """For the objects that the settings and attributes hold."""

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, whole or not at all. `jaxproc.load` reads it.

        Args:
            path: The file, which is replaced if it exists.
        """
        check_is_fitted(self)
        cls = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("jaxproc."))  # not a user's subclass
        tree, arrays = encode(self, _schemas_of(cls))
        header = {"format": FORMAT, "jaxproc": __version__, "family": cls.__module__.split(".")[1], "model": tree}
        text = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
        write = np.savez if sum(array.nbytes for array in arrays) > _MOST_BYTES_TO_COMPRESS else np.savez_compressed
        with replacing(path) as file:
            write(file, *arrays, header=text, allow_pickle=False)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a model of this class.

        Args:
            path: A file that `save` wrote.

        Returns:
            The fitted model.
        """
        model = load(path)
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a model of the class {type(model).__name__}, not {cls.__name__}")
        return model

    def _converted_for_file(self) -> Fields:
        """By their names in the file, the fields that are not an attribute's plain value."""
        return {}

    @classmethod
    def _schema(cls) -> Schema[Saveable]:
        def build(attributes: Fields) -> Saveable:
            estimator = cls()  # so that a setting newer than the file has its default
            estimator.__dict__.update(attributes)
            return estimator

        def write(model: Saveable) -> Fields:
            added = sorted(vars(model).keys() - {*listed.values(), *cls._unsaved})
            return {f".{name}": vars(model)[name] for name in added if name[0] != "_"} | model._converted_for_file()

        listed = {name: name for name in cls._get_param_names() if name not in cls._unsaved} | dict(cls._saved)
        return Schema(cls, listed, cls._unsaved, write, build)


def load(path: FilePath) -> Any:
    """Read a saved estimator or encoder of any family. The file holds no pickle, and runs no code.

    Args:
        path: A file that `save` wrote, in this release or an earlier one.

    Returns:
        The fitted model, of the class that was saved.

    Raises:
        ValueError: If the file is damaged, or has a newer format.

    Examples:
        >>> import pathlib, tempfile
        >>> import jaxproc
        >>> from jaxproc import fm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fm.FrameEncoder().fit({"town": ["Ely", "Rye"]}).save(pathlib.Path(folder, "encoder.npz"))
        ...     jaxproc.load(pathlib.Path(folder, "encoder.npz"))
        FrameEncoder()
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] <= FORMAT:
                    tree = migrated(header["model"], header["family"], header["format"])
                    cls = getattr(import_module(f"jaxproc.{header['family']}"), next(iter(tree)))
                    arrays = [archive[f"arr_{number}"] for number in range(len(archive.files) - 1)]
                    return decode(tree, arrays, _schemas_of(cls))
                newer = f"format {header['format']}, from jaxproc {header['jaxproc']}"
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a jaxproc model") from error
    raise ValueError(f"{path} has {newer}; this release reads up to format {FORMAT}, so upgrade jaxproc")


def _schemas_of(cls: type[Saveable]) -> Schemas:
    return {**cls._schemas, cls.__name__: cls._schema()}
