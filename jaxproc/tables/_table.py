"""From a file's bytes to columns of text."""

import csv
import gzip
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer
import numpy as np

from jaxproc._core.checks import RowError
from jaxproc.tables._dates import parse_dates, unix_dates
from jaxproc.tables._numbers import is_blank, looks_numeric, parse_numbers

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50


@dataclass(frozen=True)
class Table:
    """Named columns of text, with spaces trimmed and empty rows left out."""

    columns: dict[str, np.ndarray]
    lines: list[int]
    """The line of the file that each row starts on."""
    separator: str
    decimal: str | None = None
    """The decimal mark, "." or ",", where the numbers themselves do not show it."""
    date_order: str | None = None
    """"dmy", "mdy" or "ymd", where the dates themselves do not show it."""

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Within this, an error about a row names its line in the file."""
        try:
            yield
        except RowError as error:
            raise ValueError(f"{error.what} on line {self.lines[error.row]} {error.problem}") from None

    def text(self, name: str) -> np.ndarray:
        return self.columns[name]

    def labels(self, name: str) -> np.ndarray:
        """The text, with None where it is missing."""
        return np.where(is_blank(self.columns[name]), np.array(None), self.columns[name])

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
    # Left to choose from every encoding, it takes many short UTF-8 and Windows files for something else.
    # Bytes are hardly ever valid UTF-8 by chance, so that reading beats one that looks tidier.
    readings = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0)
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if decoded is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV in UTF-8")
    lines = io.StringIO(str(decoded).strip("\ufeff\x1a").replace("\u00a0", " "), newline=None).readlines()
    above, separator, header = _find_header(lines, names, path)
    places = [_place(name, header, path) for name in names]
    rows = dict(_rows(lines, above, separator, len(header), places, path))
    if not rows:
        raise ValueError(f"{path} has no rows below its header")
    columns = dict(zip(names, np.array(list(rows.values()), object).T, strict=True))
    return Table(columns, list(rows), separator, decimal, date_order)


def _find_header(lines: list[str], names: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """The first line, and its separator, that holds the most of the names; failing that, the most words."""
    wanted = set(map(_folded, names))
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], 1)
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
    return number, separator if len(header) > 1 else "\t", [cell.strip() for cell in header]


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


def _rows(
    lines: list[str], above: int, separator: str, width: int, places: list[int], path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and chosen cells. The reader is strict, or a stray quote would swallow rows."""
    reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if "".join(cells[width:]).strip():
                raise ValueError(
                    f"line {line} of {path} has {len(cells)} cells, and the header has {width}; "
                    f"a value that holds {separator!r} must be in quotes"
                )
            if "".join(cells).strip():
                yield line, [cells[place].strip() if place < len(cells) else "" for place in places]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} of {path} has a quote that is not closed properly ({error})") from None
