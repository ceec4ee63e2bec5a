"""Where results go: standard output, and the folder of `--out`."""

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from jaxproc.tables import as_csv, plain_values, replacing

_INPUTS = "file", "model", "stations", "edges", "covariates", "region", "observed"


class Folder:
    """Each file is written whole or not at all, and never over one of the command's inputs."""

    def __init__(self, options: argparse.Namespace, *tables: str) -> None:
        """Fails before the work is done if the folder cannot take the `tables`."""
        self.path = Path(options.out)
        inputs = [Path(path) for name in _INPUTS if (path := getattr(options, name, None))]
        for table in (self.path / name for name in tables):
            if table.exists() and any(table.samefile(path) for path in inputs):
                raise ValueError(f"the results would replace the input {table}; choose another folder for --out")
        self.path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=self.path).close()
        self.written: list[str] = []

    def model(self, model: Any, name: str = "model.npz") -> None:
        model.save(self._new(name))

    def table(self, name: str, columns: Mapping[str, Any]) -> None:
        text = as_csv(columns)
        # Without a byte-order mark, Excel would garble accents.
        self._write(name, text.encode("utf-8" if text.isascii() else "utf-8-sig"))

    def text(self, name: str, text: str) -> None:
        self._write(name, f"{text}\n".encode())

    def plot(self, draw: Callable[..., object], *arguments: object, **options: object) -> None:
        figure = Figure((7.5, 5), layout="constrained")
        draw(*arguments, **options, ax=figure.add_subplot())
        with replacing(self._new(f"{draw.__name__}.png")) as file:
            figure.savefig(file, format="png", dpi=130)

    def close(self) -> None:
        say(f"Wrote {', '.join(self.written)} in {self.path}")

    def _write(self, name: str, content: bytes) -> None:
        with replacing(self._new(name)) as file:
            file.write(content)

    def _new(self, name: str) -> Path:
        self.written.append(name)
        return self.path / name


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def report(options: argparse.Namespace, text: str, facts: Mapping[str, object]) -> None:
    print(json.dumps(_plain(facts), allow_nan=False) if options.json else text, flush=True)


def deliver(options: argparse.Namespace, folder: Folder | None, name: str, columns: Mapping[str, ArrayLike]) -> None:
    """A result table: to the folder, as JSON columns, or else as CSV on standard output."""
    if folder is not None:
        folder.table(name, columns)
    if options.json or folder is None:
        report(options, "" if options.json else as_csv(columns).replace("\r\n", "\n").removesuffix("\n"), columns)


def _plain(value: Any) -> object:
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        return {str(name): _plain(entry) for name, entry in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else plain_values(value)
