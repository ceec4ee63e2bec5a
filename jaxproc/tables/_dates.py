"""Columns of text as dates. One order of day, month and year must fit every cell."""

import re

import duckdb
import numpy as np

from jaxproc._core.checks import require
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
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([T ]?([01]\d|2[0-3])(:?[0-5]\d){1,2})?")


def parse_dates(cells: np.ndarray, name: str, order: str | None) -> np.ndarray | None:
    """`datetime64` in UTC where a zone is given and NaT where missing, or None if the cells are numbers."""
    blank = is_blank(cells)
    filled = cells[~blank]
    # Nearly all is enough, or one mistyped date would turn the rest into plain numbers.
    compact = sum(map(bool, map(_COMPACT.fullmatch, filled))) > 0.9 * len(filled)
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


def unix_dates(numbers: np.ndarray) -> np.ndarray:
    """Numbers that reach Unix time for 1973 to 2255, in seconds or down to nanoseconds, as dates. Others stay."""
    known = numbers[~np.isnan(numbers)]
    for per_second in (1, 10**3, 10**6, 10**9):
        if len(known) and 1e8 <= known.max() / per_second < 9e9 and known.min() / per_second > -9e9:
            whole = np.floor(np.nan_to_num(numbers)) if numbers.dtype.kind == "f" else numbers
            step = 10**9 // per_second
            nanoseconds = whole.astype(np.int64) * step + np.round(np.nan_to_num(numbers - whole) * step).astype(
                np.int64
            )
            return np.where(np.isnan(numbers), np.datetime64("NaT", "ns"), nanoseconds.astype("datetime64[ns]"))
    return numbers


def _read(cells: np.ndarray, order: str) -> np.ndarray:
    """Dates that start with a four-digit year, or name their month, read the same in any order."""

    def spelled(dates: list[str]) -> str:
        return f"try_strptime({_DASHED}, {[date + clock for date in dates for clock in _CLOCKS]})::TIMESTAMP"

    iso = f"coalesce(try_cast({_DASHED} AS TIMESTAMPTZ)::TIMESTAMP, {spelled(['%Y-%m-%d'])})"
    other = spelled(_SPELLINGS[order] + _SPELLINGS["named"])
    return _evaluate(rf"CASE WHEN regexp_matches(cell, '^\d{{4}}[-./]') THEN {iso} ELSE {other} END", cells)


def _evaluate(expression: str, cells: np.ndarray) -> np.ndarray:
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("cells", {"cell": cells})
        dates = database.execute(f"SELECT {expression} AS date FROM cells").fetchnumpy()["date"]
    return np.ma.filled(dates, np.datetime64("NaT", "us"))
