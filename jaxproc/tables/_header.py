"""Finding a table's header, and its columns by name."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

_SEPARATORS = "\t;|,"
_LINES_BEFORE_HEADER = 50


def find_header(lines: list[str], names: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, the separator, and the header: the first full line, or the one with most `names`."""
    sample = dict(_records(lines[: 2 * _LINES_BEFORE_HEADER]))
    if not sample:
        raise ValueError(f"{path} is empty")
    wanted, readings = set(map(_folded, names)), []
    for separator in _SEPARATORS:
        rows = {number: _cells(line, separator) for number, line in sample.items()}
        width, agreeing = max(Counter(map(len, rows.values())).items(), key=lambda pair: pair[::-1])
        for (number, cells), *later in zip(*(list(rows.items())[first:] for first in range(3)), strict=False):
            if len(cells) == width - 1 and [row[0] for _, row in later] == ["1", "2"]:
                rows[number] = ["", *cells]  # R writes no cell above its row names
        # A written index has no name, so the first cell always counts.
        filled = {number: any(cells) + sum(map(bool, cells[1:width])) for number, cells in rows.items()}
        fullest = max(filled.values())
        for number, cells in rows.items():
            merit = len(wanted & set(map(_folded, cells))), agreeing * (width > 1), filled[number] >= 0.75 * fullest
            readings.append((merit, -number, separator, cells))
    _, number, separator, header = max(readings, key=lambda reading: reading[:2])
    # A single column has no separator, and its commas are decimal ones.
    return -number, separator if len(header) > 1 else "\t", header


def choose_columns(header: list[str], names: Sequence[str], rest: bool, path: Path) -> dict[str, int]:
    """Each name's place in the header. With `rest`, all columns in their order, and a blank one as "column 3"."""
    chosen = {name: _place(name, header, path) for name in names}
    if rest:
        named = [cell or f"column {place + 1}" for place, cell in enumerate(header)]
        if len(set(named)) < len(named):
            _place(Counter(named).most_common(1)[0][0], named, path)
        taken = set(chosen.values())
        chosen |= {name: place for place, name in enumerate(named) if place not in taken}
    return dict(sorted(chosen.items(), key=lambda pair: pair[1]))


def _records(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Lines with text, by their last line's number. A cell in quotes may run on for a line or two."""
    first = 0
    while first < len(lines):
        closed = (end for end in range(first + 1, first + 4) if "".join(lines[first:end]).count('"') % 2 == 0)
        end = next(closed, first + 1)
        if text := " ".join(line.strip("\n") for line in lines[first:end]).strip(" "):
            yield end, text
        first = end


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a cell past the reader's limit: a very wide line, split on the wrong separator
        return [""]


def _place(name: str, header: list[str], path: Path) -> int:
    places = [place for place, cell in enumerate(header) if cell == name]
    places = places or [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]
    if not places:
        shown = ", ".join(map(repr, [cell for cell in header if cell][:40])) + ", …" * (len(header) > 40)
        raise ValueError(f"{path} has no column {name!r}; its columns are {shown}")
    if len(places) > 1:
        raise ValueError(f"{path} has {len(places)} columns named {name!r}; rename all but one")
    return places[0]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
