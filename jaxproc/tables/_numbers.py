"""Columns of text as numbers, with either decimal mark."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxproc._core.inputs.checks import require

MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "-"])

TRUTHS = {"true": "1", "false": "0"}

_SPACES = " \u202f'’"


def _spelling(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_TO_PLAIN = {".": str.maketrans("−", "-", "," + _SPACES), ",": str.maketrans("−,", "-.", "." + _SPACES)}


def is_blank(cells: np.ndarray) -> np.ndarray:
    return _each(cells, {cell: cell.lower() in MISSING for cell in set(cells.flat)}, bool)


def looks_numeric(cells: np.ndarray) -> bool:
    filled = _filled(cells).values()
    return any(all(map(spelling.fullmatch, filled)) for spelling in _SPELLINGS.values())


def share_of_numbers(cells: np.ndarray) -> float:
    """Among its different values."""
    filled = _filled(cells).values()
    return sum(map(is_number, filled)) / len(filled) if filled else 1


def is_number(cell: str) -> bool:
    return any(spelling.fullmatch(cell) for spelling in _SPELLINGS.values())


def parse_numbers(cells: np.ndarray, names: Sequence[str], decimal: str | None, separator: str) -> np.ndarray:
    """(rows, columns) cells, which share one decimal mark. Each different cell is read once."""
    distinct, filled = set(cells.flat), _filled(cells)
    marks = [mark for mark in (decimal or ".,") if all(map(_SPELLINGS[mark].fullmatch, filled.values()))]
    if not marks:
        spellings = [_SPELLINGS[mark] for mark in decimal or ".,"]
        fits = [
            _each(cells, {cell: bool(spelling.fullmatch(filled.get(cell, ""))) for cell in distinct}, bool)
            for spelling in spellings
        ]
        for name, column, valid in zip(names, cells.T, (max(fits, key=np.sum) | is_blank(cells)).T, strict=True):
            require(valid, column, name, "is not a number, or not written like the others")
    if len(marks) == 2:
        # 1.234 is taken as a fraction, but for files with semicolons: those come from where it is a thousand.
        doubtful = next((cell for cell in filled if "," in cell or ("." in cell and separator == ";")), None)
        if doubtful is not None:
            raise ValueError(
                f"in {names[(cells == doubtful).any(0).argmax()]!r}, {doubtful!r} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
    plain = {cell: bare.translate(_TO_PLAIN[marks[0]]) for cell, bare in filled.items()}
    if len(filled) == len(distinct):
        try:
            return _each(cells, {cell: int(text) for cell, text in plain.items()}, np.int64)
        except ValueError, OverflowError:
            pass
    return _each(cells, {cell: float(plain.get(cell, "nan")) for cell in distinct}, np.float64)


def _filled(cells: np.ndarray) -> dict[str, str]:
    """The different cells that are not missing, each without a sign of currency or percent that they all have."""
    filled = [cell for cell in dict.fromkeys(cells.flat) if cell.lower() not in MISSING]
    unit = next((sign for sign in "$€£¥%" if all(sign in cell for cell in filled)), "")
    return {cell: TRUTHS.get(cell.lower()) or cell.replace(unit, "", 1).strip() for cell in filled}


def _each(cells: np.ndarray, meanings: Mapping[str, object], dtype: type) -> np.ndarray:
    return np.fromiter(map(meanings.__getitem__, cells.flat), dtype, cells.size).reshape(cells.shape)
