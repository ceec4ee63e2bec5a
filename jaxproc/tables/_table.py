"""A file as named columns of text."""

import csv
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import numpy as np

from jaxproc._core.inputs.checks import RowError, require_memory
from jaxproc.tables._dates import counted_dates, is_named_for_dates, looks_dated, parse_dates
from jaxproc.tables._header import choose_columns, find_header
from jaxproc.tables._numbers import MISSING, TRUTHS, is_blank, is_number, looks_numeric, parse_numbers, share_of_numbers
from jaxproc.tables._text import read_lines

_BYTES_PER_CELL = 80
_ZONE = re.compile(r"(\d:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")


@dataclass(frozen=True)
class Table:
    """Named columns of text, with spaces trimmed and empty rows left out."""

    columns: dict[str, np.ndarray]
    lines: Sequence[int]
    """The line of the file that each row starts on, or for Parquet its row."""
    separator: str
    """Empty for Parquet."""
    decimal: str | None = None
    """The decimal mark, "." or ",", where the numbers themselves do not show it."""
    date_order: str | None = None
    """"dmy", "mdy" or "ymd", where the dates themselves do not show it."""

    def __len__(self) -> int:
        return len(self.lines)

    @contextmanager
    def naming_lines(self, file: str = "") -> Iterator[None]:
        """Within this, an error about a row names its line in the file."""
        try:
            yield
        except RowError as error:
            where = f"{'on line' if self.separator else 'in row'} {self.lines[error.row]}{file and f' of {file}'}"
            raise ValueError(f"{error.what} {where} {error.problem}") from None

    def rows(self, chosen: np.ndarray) -> "Table":
        columns = {name: cells[chosen] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=np.asarray(self.lines)[chosen].tolist())

    def text(self, name: str) -> np.ndarray:
        return self.columns[name]

    def labels(self, name: str, known: Collection[str] = ()) -> np.ndarray:
        """The text, with None where it is missing. A word such as "NA" stays if it is `known` to be a name."""
        cells = self.columns[name]
        missing = is_blank(cells)
        missing[missing] = [cell not in known for cell in cells[missing]]
        return np.where(missing, np.array(None), cells)

    def is_numeric(self, name: str) -> bool:
        return looks_numeric(self.columns[name])

    def is_mostly_text(self, name: str) -> bool:
        """Whether a sample of the column has words, and hardly a number."""
        sample = self.columns[name][:: len(self) // 200 + 1]
        return share_of_numbers(sample) < 0.5 and sum(map(is_number, sample)) <= 0.5 * len(sample[~is_blank(sample)])

    def is_boolean(self, name: str) -> bool:
        return {cell.lower() for cell in set(self.columns[name])} - MISSING <= set(TRUTHS)

    def kind(self, name: str) -> str:
        """One of "dates", "numbers" and "labels". A few words among many numbers are taken for slips."""
        cells = self.columns[name]
        counted = is_named_for_dates(name) and looks_numeric(cells) and self.times(name, unix=True).dtype.kind == "M"
        return "dates" if counted or looks_dated(cells) else "numbers" if share_of_numbers(cells) >= 0.95 else "labels"

    def without_zone(self, name: str) -> "Table | None":
        """With the column's times as their clocks showed them, or None if they name no zone."""
        cells = self.columns[name]
        bare = {cell: _ZONE.sub(r"\1", cell) for cell in set(cells)}
        if all(cell == own for cell, own in bare.items()):
            return None
        return replace(self, columns=self.columns | {name: np.array(list(map(bare.get, cells)), object)})

    def numbers(self, name: str) -> np.ndarray:
        """float64 with NaN where missing, or int64 if every cell is a whole number."""
        return self.matrix([name])[:, 0]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """(rows, names) numbers, all with one decimal mark."""
        return parse_numbers(np.stack([self.columns[name] for name in names], 1), names, self.decimal, self.separator)

    def times(self, name: str, unix: bool = False) -> np.ndarray:
        """`datetime64` for dates, and numbers for numbers. With `unix`, so are counts of time since an epoch."""
        dates = parse_dates(self.columns[name], name, self.date_order)
        if dates is not None:
            return dates
        return counted_dates(self.numbers(name), name) if unix else self.numbers(name)


def read_table(
    path: str | Path,
    names: Sequence[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
    *,
    rest: bool = False,
) -> Table:
    """The named columns of a Parquet file, or of a CSV or TSV file, which may be gzipped.

    Names match in any letter case. With `rest`, or with no names, all the other columns are read too.
    """
    path, rest = Path(path), rest or not names
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path, names, rest)
    lines = read_lines(path)
    above, separator, header = find_header(lines, names, path)
    places = choose_columns(header, names, rest, path)
    _require_room(len(lines), len(places), path)
    rows = dict(_rows(lines, above, separator, len(header), list(places.values()), path))
    if not rows:
        raise ValueError(f"{path} has no rows below its header")
    columns = zip(places.items(), np.array(list(rows.values()), object).T, strict=True)
    named = {name: cells for (name, place), cells in columns if header[place] or not _is_filler(cells)}
    return Table(named, list(rows), separator, decimal, date_order)


def _is_filler(cells: np.ndarray) -> bool:
    """Whether a column with no name is empty, or is the row numbers that a data frame wrote."""
    if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return not any(cells)
    counts = cells.astype(int)
    return bool(counts.min() < 1000 or (np.diff(counts) <= 0).any())  # years, for one, are kept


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
                cells += [""] * (width - len(cells))
                yield line, [cells[place].strip() for place in places]
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} of {path} has a quote that is not closed properly ({error})") from None


def _read_parquet(path: Path, names: Sequence[str], rest: bool) -> Table:
    """As text too, so that every format gives one result. Times with a zone are written in UTC."""
    try:
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'")
            stored = database.read_parquet(glob.escape(str(path.resolve(strict=True))))
            places, n_rows = choose_columns(stored.columns, names, rest, path), len(stored)
            _require_room(n_rows, len(places), path)
            texts = [f"trim(coalesce(#{place + 1}::VARCHAR, '')) AS c{n}" for n, place in enumerate(places.values())]
            columns = stored.project(", ".join(texts)).fetchnumpy().values()
    except duckdb.Error as error:
        raise ValueError(f"{path} cannot be read as Parquet ({str(error).splitlines()[0]})") from None
    if not n_rows:
        raise ValueError(f"{path} has no rows")
    return Table(dict(zip(places, map(np.asarray, columns), strict=True)), range(1, n_rows + 1), "", ".")


def _require_room(n_rows: int, n_columns: int, path: Path) -> None:
    job = f"Reading {n_rows:,} rows of {n_columns:,} columns from {path}"
    require_memory(_BYTES_PER_CELL * n_rows * n_columns, job, "Use fewer of either, or pass a frame in Python.")
