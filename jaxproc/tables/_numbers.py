"""Columns of text as numbers, with either decimal mark."""

import re

import numpy as np

from jaxproc._core.checks import require

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-"])

_SPACES = " \u202f'’"


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_TO_PLAIN = {".": str.maketrans("−", "-", "," + _SPACES), ",": str.maketrans("−,", "-.", "." + _SPACES)}


def is_blank(cells: np.ndarray) -> np.ndarray:
    return np.array([len(cell) < 5 and cell.lower() in MISSING for cell in cells], bool)


def looks_numeric(cells: np.ndarray) -> bool:
    filled = cells[~is_blank(cells)]
    return any(all(map(spelling.fullmatch, filled)) for spelling in _SPELLINGS.values())


def is_number(cell: str) -> bool:
    return any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())


def parse_numbers(cells: np.ndarray, name: str, decimal: str | None, separator: str) -> np.ndarray:
    blank = is_blank(cells)
    filled = cells[~blank]
    marks = [mark for mark in (decimal or ".,") if all(map(_SPELLINGS[mark].fullmatch, filled))]
    if not marks:
        fits = [blank | [bool(_SPELLINGS[mark].fullmatch(cell)) for cell in cells] for mark in decimal or ".,"]
        require(max(fits, key=np.sum), cells, name, "is not a number, or not written like the others")
    if len(marks) == 2:
        # 1.234 is taken as a fraction, but for files with semicolons: those come from where it is a thousand.
        doubtful = [cell for cell in filled if "," in cell or ("." in cell and separator == ";")]
        if doubtful:
            raise ValueError(
                f"in {name!r}, {doubtful[0]!r} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
    plain = [cell.translate(_TO_PLAIN[marks[0]]) for cell in filled]
    if not blank.any():
        try:
            return np.array(list(map(int, plain)), np.int64)
        except (ValueError, OverflowError):
            pass
    numbers = np.full(len(cells), np.nan)
    numbers[~blank] = list(map(float, plain))
    return numbers
