"""From a file's bytes to columns of text."""

import csv
import gzip
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import duckdb
import numpy as np

from jaxproc.tables._dates import parse_dates, unix_dates
from jaxproc.tables._numbers import looks_numeric, parse_numbers

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50


@dataclass(frozen=True)
class Table:
    """Named columns of text, with spaces trimmed and empty rows left out."""

    columns: dict[str, np.ndarray]
    separator: str
    decimal: str | None = None
    """The decimal mark, "." or ",", where the numbers themselves do not show it."""
    date_order: str | None = None
    """"dmy", "mdy" or "ymd", where the dates themselves do not show it."""

    def text(self, name: str) -> np.ndarray:
        return self.columns[name]

    def is_numeric(self, name: str) -> bool:
        return looks_numeric(self.columns[name])

    def numbers(self, name: str) -> np.ndarray:
        """float64 with NaN where missing, or int64 if every cell is a whole number."""
        return parse_numbers(self.columns[name], name, self.decimal, self.separator)

    def times(self, name: str, unix: bool = False) -> np.ndarray:
        """`datetime64` for dates, and numbers for numbers. With `unix`, Unix times count as dates."""
        dates = parse_dates(self.columns[name], name, self.date_order)
        if dates is not None:
            return dates
        return unix_dates(self.numbers(name)) if unix else self.numbers(name)


def read_table(
    path: str | Path, names: Sequence[str], decimal: str | None = None, date_order: str | None = None
) -> Table:
    """The named columns of a CSV or TSV file, which may be gzipped. Names match in any letter case."""
    path = Path(path)
    content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    decoded = charset_normalizer.from_bytes(content).best()
    if decoded is None:
        raise ValueError(f"{path} is not a text file; save it as CSV")
    lines = re.split(r"\r\n|\r|\n", str(decoded).lstrip("\ufeff").rstrip("\x1a"))
    header_line, separator, header = _find_header(lines, names, path)
    places = [_place(name, header, path) for name in names]
    cells = _read_cells(lines[header_line + 1 :], separator, len(header), places, path)
    if not len(cells[0]):
        raise ValueError(f"{path} has no rows below its header")
    return Table(dict(zip(names, cells, strict=True)), separator, decimal, date_order)


def _find_header(lines: list[str], names: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """The first line, and its separator, that holds the most of the names. Failing that, the widest."""
    wanted = set(map(_folded, names))
    readings = [
        (
            number,
            separator,
            [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))],
        )
        for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER))
        if line.strip() and len(line) < csv.field_size_limit()
        for separator in _SEPARATORS
    ]
    if not readings:
        raise ValueError(f"{path} is empty")

    def merit(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        cells = reading[2]
        return len(wanted & set(map(_folded, cells))), sum(bool(cell) and not cell[0].isdigit() for cell in cells)

    number, separator, header = max(readings, key=merit)
    # A single column has no separator, and its commas are decimal ones.
    return number, separator if len(header) > 1 else "\t", header


def _place(name: str, header: list[str], path: Path) -> int:
    places = [place for place, cell in enumerate(header) if cell == name]
    places = places or [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]
    if not places:
        raise ValueError(f"{path} has no column {name!r}; its columns are {', '.join(map(repr, filter(None, header)))}")
    if len(places) > 1:
        raise ValueError(f"{path} has {len(places)} columns named {name!r}; rename all but one")
    return places[0]


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _read_cells(lines: list[str], separator: str, width: int, places: list[int], path: Path) -> list[np.ndarray]:
    # One spare column lets rows end in a separator, and catches those that have a cell too many.
    columns = [f"c{place}" for place in range(width + 1)]
    trimmed = [f"coalesce(trim({column}, ' \t\u00a0'), '')" for column in columns]
    query = f"""
        SELECT {", ".join(f"{trimmed[place]} AS out{number}" for number, place in enumerate([*places, width]))}
        FROM read_csv($file, auto_detect = false, header = false, delim = $separator, quote = '"', escape = '"',
                      columns = $columns, null_padding = true, parallel = false)
        WHERE concat({", ".join(trimmed)}) <> ''
    """
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        file = Path(folder, "table.csv")
        file.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="")
        options = {"file": str(file), "separator": separator, "columns": dict.fromkeys(columns, "VARCHAR")}
        try:
            *cells, spare = database.execute(query, options).fetchnumpy().values()
        except duckdb.InvalidInputException as error:
            cause = "; ".join(line for line in str(error).split("\n\n")[0].splitlines()[1:3])
            raise ValueError(f"{path} is not a regular table with {width} columns. {cause}") from None
    for row in np.flatnonzero(spare != "")[:1]:
        raise ValueError(
            f"data row {row + 1} of {path} has more cells than the header's {width}, the next being {spare[row]!r}; "
            f"a value that holds {separator!r} must be in quotes"
        )
    return [np.asarray(column) for column in cells]
