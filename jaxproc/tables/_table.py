"""A file as named columns of text."""

import csv
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
lazy import duckdb

from jaxproc._core.inputs.checks import RowError, require_memory
from jaxproc._core.inputs.labels import as_text
from jaxproc._core.inputs.zones import on_the_clock, zone_with
from jaxproc._core.types import Label
from jaxproc.tables._dates import counted_dates, is_named_for_dates, looks_dated, parse_dates
from jaxproc.tables._header import choose_columns, find_header
from jaxproc.tables._numbers import MISSING, TRUTHS, is_blank, is_number, looks_numeric, parse_numbers, share_of_numbers
from jaxproc.tables._text import read_lines

_BYTES_PER_CELL = 80
_ZONE = re.compile(r"(\d:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")


@dataclass(frozen=True)
class Table:
    """Named columns of text, with spaces trimmed and empty rows left out.

    Attributes:
        columns: Each column's cells by its name.
        lines: The line of the file that each row starts on, or for Parquet its row.
        separator: Between cells. Empty for Parquet.
        decimal: The decimal mark, "." or ",", where the numbers themselves do not show it.
        date_order: "dmy", "mdy" or "ymd", where the dates themselves do not show it.
    """

    columns: dict[str, np.ndarray]
    lines: Sequence[int]
    separator: str
    decimal: str | None = None
    date_order: str | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @contextmanager
    def naming_lines(self, file: str = "") -> Iterator[None]:
        """Within this, an error about a row names its line in the file.

        Args:
            file: A name for the message, where there are several files.

        Returns:
            A context manager, which turns a `RowError` into a `ValueError`.
        """
        try:
            yield
        except RowError as error:
            where = f"{'on line' if self.separator else 'in row'} {self.lines[error.row]}{file and f' of {file}'}"
            raise ValueError(f"{error.what} {where} {error.problem}") from None

    def rows(self, chosen: np.ndarray) -> Self:
        """Select rows, which keep their lines.

        Args:
            chosen: Their numbers, or a mask.

        Returns:
            A table of those rows.
        """
        columns = {name: cells[chosen] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=np.asarray(self.lines)[chosen].tolist())

    def text(self, name: str) -> np.ndarray:
        """A column as it was written.

        Args:
            name: The column.

        Returns:
            An array of strings.
        """
        return self.columns[name]

    def labels(self, name: str, known: Collection[str] = ()) -> np.ndarray:
        """A column as categories.

        Args:
            name: The column.
            known: Words such as "NA" that are names here, and not marks of a missing value.

        Returns:
            The text, with None where it is missing.
        """
        cells = self.columns[name]
        missing = is_blank(cells)
        missing[missing] = [cell not in known for cell in cells[missing]]
        return np.where(missing, np.array(None), cells)

    def is_numeric(self, name: str) -> bool:
        """Look at how a column is written.

        Args:
            name: The column.

        Returns:
            Whether its cells look like numbers.
        """
        return looks_numeric(self.columns[name])

    def is_mostly_text(self, name: str) -> bool:
        """Look at a sample of a column.

        Args:
            name: The column.

        Returns:
            Whether it has words, and hardly a number.
        """
        sample = self.columns[name][:: len(self) // 200 + 1]
        return share_of_numbers(sample) < 0.5 and sum(map(is_number, sample)) <= 0.5 * len(sample[~is_blank(sample)])

    def is_boolean(self, name: str) -> bool:
        """Look at a column's different values.

        Args:
            name: The column.

        Returns:
            Whether each is true, false or missing.
        """
        return {cell.lower() for cell in set(self.columns[name])} - MISSING <= set(TRUTHS)

    def kind(self, name: str) -> str:
        """Find what a column holds. A few words among many numbers are taken for slips.

        Args:
            name: The column.

        Returns:
            "dates", "numbers" or "labels".
        """
        cells = self.columns[name]
        counted = is_named_for_dates(name) and looks_numeric(cells) and self.times(name, unix=True).dtype.kind == "M"
        return "dates" if counted or looks_dated(cells) else "numbers" if share_of_numbers(cells) >= 0.95 else "labels"

    def column(self, name: str, kind: str, zone: str | None = None, known: Collection[Label] = ()) -> np.ndarray:
        """A column as a model reads it.

        Args:
            name: The column.
            kind: "dates", "numbers" or "labels", as `kind` gives them.
            zone: Unix times, and dates that name a zone, come out as this zone's clocks show them. By default, in UTC.
            known: The labels that the model knows, which are never taken for missing values.

        Returns:
            What `times`, `numbers` or `labels` does.
        """
        if kind != "dates":
            return self.numbers(name) if kind == "numbers" else self.labels(name, set(map(as_text, known)))
        times = self.times(name, unix=True)
        is_unix = times.dtype == "M8[ns]"
        return on_the_clock(times, zone) if zone and (is_unix or self.without_zone(name)) else times

    def zone(self, name: str) -> str | None:
        """Find the clock that a column's times were written by.

        Args:
            name: The column.

        Returns:
            A zone whose clocks have the offsets that the times name. None if they name none, or no one zone has them.
        """
        bare = self.without_zone(name)
        return None if bare is None else zone_with(self.times(name), bare.times(name))

    def without_zone(self, name: str) -> Self | None:
        """Drop the time zones from a column.

        Args:
            name: The column.

        Returns:
            A table with the times as their clocks showed them, or None if they name no zone.
        """
        cells = self.columns[name]
        bare = {cell: _ZONE.sub(r"\1", cell) for cell in set(cells)}
        if all(cell == local for cell, local in bare.items()):
            return None
        return replace(self, columns=self.columns | {name: np.array(list(map(bare.get, cells)), object)})

    def numbers(self, name: str) -> np.ndarray:
        """A column as numbers. Any other cell is an error.

        Args:
            name: The column.

        Returns:
            float64 with NaN where missing, or int64 if every cell is a whole number.
        """
        return self.matrix([name])[:, 0]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        """Several columns as numbers, all with one decimal mark.

        Args:
            names: The columns.

        Returns:
            A (rows, names) array.
        """
        return parse_numbers(np.stack([self.columns[name] for name in names], 1), names, self.decimal, self.separator)

    def times(self, name: str, unix: bool = False) -> np.ndarray:
        """A column as times.

        Args:
            name: The column.
            unix: Read Unix times, and a spreadsheet's day counts, as dates.

        Returns:
            `datetime64` for dates, in UTC if they name a zone, and numbers for numbers.
        """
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
    """Read a Parquet file, or a CSV or TSV file, which may be gzipped.

    Args:
        path: The file.
        names: The columns to read, in any letter case. By default, all.
        decimal: The decimal mark, "." or ",", where the numbers themselves do not show it.
        date_order: "dmy", "mdy" or "ymd", where the dates themselves do not show it.
        rest: Read all the other columns too.

    Returns:
        The columns as text, which the table's methods convert.

    Examples:
        >>> import pathlib, tempfile
        >>> from jaxproc import tables
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "rain.csv").write_text("Day;Rain\\n31.01.2024;1,5\\n")
        ...     table = tables.read_table(pathlib.Path(folder, "rain.csv"), ["day", "rain"])
        >>> str(table.times("day")[0])[:10], table.numbers("rain").tolist()
        ('2024-01-31', [1.5])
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
