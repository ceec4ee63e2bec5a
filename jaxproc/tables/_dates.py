"""Columns of text as dates. One order of day, month and year must fit every cell."""

import re

import duckdb
import numpy as np

from jaxproc._core.inputs.checks import require
from jaxproc.tables._numbers import is_blank, is_number

# No %z: with it, DuckDB reads 30 February as 1 March. Zones are read in ISO dates only.
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]

# After the separators of the date have all become dashes. Two-digit years come first, since %Y takes them too.
_SPELLINGS = {
    "dmy": ["%d-%m-%y", "%d-%m-%Y"],
    "mdy": ["%m-%d-%y", "%m-%d-%Y"],
    "ymd": ["%y-%m-%d"],
    "named": [f"{day}-{year}" for day in ("%d-%b", "%d-%B", "%b-%d", "%B-%d") for year in ("%y", "%Y")],
}
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_DASHED = rf"regexp_replace(cell, '^{_WEEKDAY}(\w+)[-./ ]+(\w+)[-./, ]+(\d+)\.?,?', '\1-\2-\3')"
_MONTH = (
    r"CASE WHEN regexp_matches(cell, '\d{4}') THEN "
    "try_strptime(regexp_replace(cell, '[./ ]+', '-'), ['%Y-%m', '%m-%Y', '%b-%Y', '%B-%Y']) END"
)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([T ]?([01]\d|2[0-3])(:?[0-5]\d){1,2})?")


def parse_dates(cells: np.ndarray, name: str, order: str | None) -> np.ndarray | None:
    """`datetime64` in UTC where a zone is given and NaT where missing, or None if the cells are numbers."""
    blank = is_blank(cells)
    filled = cells[~blank]
    compact = _is_compact(filled)
    if not compact and 2 * sum(map(is_number, filled[:100])) >= len(filled[:100]):
        return None
    if compact:
        digits = np.array(
            [re.sub("[T :]", "", cell).ljust(14, "0") * bool(_COMPACT.fullmatch(cell)) for cell in cells], object
        )
        readings = {"compact": _evaluate("try_strptime(cell, '%Y%m%d%H%M%S')", digits)}
    else:
        readings = {kind: _read(cells, kind) for kind in ([order] if order else ["dmy", "mdy"])}
    failures = {kind: np.isnat(dates) & ~blank for kind, dates in readings.items()}
    best = min(failures, key=lambda kind: failures[kind].sum())
    require(~failures[best], cells, name, "is not a date, or not written like the others")
    for kind, dates in readings.items():
        differs = (dates != readings[best]) & ~blank
        if not failures[kind].any() and differs.any():
            raise ValueError(
                f"in {name!r}, {cells[differs][0]!r} could have the day or the month first; "
                "say which with --date-order dmy or --date-order mdy"
            )
    return readings[best]


def looks_dated(cells: np.ndarray) -> bool:
    """Whether most of a sample of the cells are dates, in some order."""
    filled = cells[~is_blank(cells)]
    sample = filled[:: len(filled) // 100 + 1]
    if 2 * sum(bool(re.search(r"\d.*\W.*\d", cell)) and not is_number(cell) for cell in sample) <= len(sample):
        return _is_compact(sample)
    return any(np.isnat(_read(sample, order)).mean() < 0.5 for order in ("dmy", "mdy", "ymd"))


def is_named_for_dates(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])(?i:date|datum|when)|Date", name))


def counted_dates(numbers: np.ndarray, name: str) -> np.ndarray:
    """Unix times for 1973 to 2255, in seconds or down to nanoseconds, as dates. Other numbers stay.

    So are a spreadsheet's day counts for 1954 to 2119, in a column whose name says that it holds dates.
    """
    known = numbers[~np.isnan(numbers)]
    if is_named_for_dates(name) and len(known) and 20_000 <= known.min() <= known.max() < 80_000:
        return np.datetime64("1899-12-30", "us") + np.round(numbers * 86_400.0).astype("m8[s]")
    for per_second in (1, 10**3, 10**6, 10**9):
        if len(known) and 1e8 <= known.max() / per_second < 9e9 and known.min() / per_second > -9e9:
            whole = np.floor(np.nan_to_num(numbers)) if numbers.dtype.kind == "f" else numbers
            step = 10**9 // per_second
            fraction = np.nan_to_num(numbers - whole)
            nanoseconds = whole.astype(np.int64) * step + np.round(fraction * step).astype(np.int64)
            return np.where(np.isnan(numbers), np.datetime64("NaT", "ns"), nanoseconds.astype("datetime64[ns]"))
    return numbers


def _is_compact(filled: np.ndarray) -> bool:
    """Nearly all is enough, or one mistyped date would turn the rest into plain numbers."""
    return sum(map(bool, map(_COMPACT.fullmatch, filled))) > 0.9 * len(filled)


def _read(cells: np.ndarray, order: str) -> np.ndarray:
    """Dates that start with a four-digit year, or name their month, read the same in any order."""

    def spelled(dates: list[str]) -> str:
        return f"try_strptime({_DASHED}, {[date + clock for date in dates for clock in _CLOCKS]})::TIMESTAMP"

    iso = f"coalesce(try_cast({_DASHED} AS TIMESTAMPTZ)::TIMESTAMP, {spelled(['%Y-%m-%d'])}, {_MONTH})"
    other = f"coalesce({spelled(_SPELLINGS[order] + _SPELLINGS['named'])}, {_MONTH})"
    return _evaluate(rf"CASE WHEN regexp_matches(cell, '^\d{{4}}[-./]') THEN {iso} ELSE {other} END", cells)


def _evaluate(expression: str, cells: np.ndarray) -> np.ndarray:
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("cells", {"cell": np.array(list(places), object)})
        dates = database.execute(f"SELECT {expression} AS date FROM cells").fetchnumpy()["date"]
    return np.ma.filled(dates, np.datetime64("NaT", "us"))[list(map(places.__getitem__, cells))]
