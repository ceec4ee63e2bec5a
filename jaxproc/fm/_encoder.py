"""`FrameEncoder`: a data frame as the sparse matrix that an FM learns best from."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.inputs.checks import require, require_length
from jaxproc._core.inputs.frames import column, column_names, zone_of
from jaxproc._core.inputs.labels import as_text, find_among
from jaxproc._core.inputs.zones import on_the_clock
from jaxproc._saving import Saveable
from jaxproc.fm._crosses import find_crosses
from jaxproc.fm._input import read_counts
from jaxproc.fm._variables import Categories, Scaled, encodings_of


class FrameEncoder(TransformerMixin, Saveable):
    """Encodes a pandas or Polars frame, or a dict of columns. Later frames are matched by column name.

    Text and categories become one-hot fields, with a feature for missing values and one for unseen ones. Numbers
    are standardised, and also put in quantile bins; whole numbers that repeat are categories too. Dates add their
    month, weekday and hour. A column of 0 and 1 stays as it is.

    Args:
        categorical: Columns of numbers that are only labels.
        crosses: Given a numeric y, add a field for up to three pairs of columns that interact strongly.

    Attributes:
        groups_: Each feature's prior group.
        sources_: (features, 2): the numbers of the columns that each was made from.
        crosses_: The names of the crossed pairs.
        zones_: The time zone of each column that had one.
    """

    def __init__(self, categorical: Sequence[str] = (), crosses: bool = True) -> None:
        self.categorical = categorical
        self.crosses = crosses

    def fit(self, frame: Any, y: Any = None, sample_weight: Any = None) -> Self:
        names, forced = (
            column_names(frame),
            [self.categorical] if isinstance(self.categorical, str) else self.categorical,
        )
        require(len(names) > 0, len(names), "the number of columns", "is too small")
        for name in forced:
            column(frame, name)
        n_rows = _length(frame, names)
        if y is not None:
            require_length(y, "y", n_rows)
            y = np.asarray(y, float) if np.asarray(y).dtype.kind in "biuf" else None
        weights = read_counts(sample_weight, n_rows)
        self.feature_names_in_ = np.array(names, object)
        self.zones_ = {name: zone for name in names if (zone := zone_of(frame, name))}
        self._encodings = [own for name in names for own in encodings_of(frame, name, name in forced, weights, y)]
        sources = [names.index(own.variable.column) for own in self._encodings]

        self._crosses: dict[tuple[int, int], list[int]] = {}
        fields = [number for number, own in enumerate(self._encodings) if not isinstance(own, Scaled)]
        if self.crosses and y is not None:
            codes, used = [own for own, _ in self._entries(frame)], weights > 0
            candidates = [codes[field][used] for field in fields], [sources[field] for field in fields]
            for first, second in find_crosses(*candidates, y[used], weights[used]):
                pair = fields[first], fields[second]
                self._crosses[pair] = np.unique(self._cells(pair, codes)[used]).tolist()
        self.crosses_ = [tuple(self._encodings[field].variable.name for field in pair) for pair in self._crosses]

        self._sizes = [len(own.levels) for own in self._encodings] + [len(own) + 1 for own in self._crosses.values()]
        self.groups_ = np.repeat([number if size > 1 else -1 for number, size in enumerate(self._sizes)], self._sizes)
        made_from = [(own, own) for own in sources] + [(sources[a], sources[b]) for a, b in self._crosses]
        self.sources_ = np.repeat(made_from, self._sizes, 0)
        return self

    def transform(self, frame: Any) -> csr_array:
        check_is_fitted(self)
        n_rows, entries = _length(frame, self.feature_names_in_), self._entries(frame)
        codes = [own for own, _ in entries]
        for pair, known in self._crosses.items():
            entries.append((find_among(self._cells(pair, codes), known) % (len(known) + 1), 1))
        indices = np.column_stack([own for own, _ in entries]) + np.cumsum([0, *self._sizes[:-1]])
        values = np.column_stack([np.broadcast_to(np.float64(own), n_rows) for _, own in entries])
        starts = len(entries) * np.arange(n_rows + 1)
        matrix = csr_array((values.ravel(), indices.ravel(), starts), (n_rows, sum(self._sizes)))
        matrix.eliminate_zeros()
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        labels = [
            [own.variable.name + ("" if isinstance(own, Scaled) else f"={as_text(level)}") for level in own.levels]
            for own in self._encodings
        ]
        for ((first, second), known), names in zip(self._crosses.items(), self.crosses_, strict=True):
            cells = (divmod(cell, len(labels[second])) for cell in known)
            labels.append(
                [f"{labels[first][a]} & {labels[second][b]}" for a, b in cells] + [" & ".join(names) + "=(other)"]
            )
        return np.array([label for own in labels for label in own], object)

    @property
    def column_kinds_(self) -> dict[str, str]:
        """What each column held in training: "numbers", "dates", "durations" or "labels"."""
        check_is_fitted(self)
        kinds = {}
        for own in self._encodings:
            kind = own.variable.reading
            if isinstance(own, Categories) and kind == "labels" and own.levels[:-2]:
                kind = "numbers" if all(type(level) in (int, float) for level in own.levels[:-2]) else kind
            kinds[own.variable.column] = kind  # a date's parts come before the date itself
        return kinds

    def places(self, name: str) -> dict[Any, int]:
        """The feature of each of a column's categories, or else of its bins."""
        check_is_fitted(self)
        for number, own in enumerate(self._encodings):
            if own.variable.name == name:
                levels = [name] if isinstance(own, Scaled) else own.levels
                return {level: place for place, level in enumerate(levels, sum(self._sizes[:number]))}
        known = dict.fromkeys(own.variable.name for own in self._encodings)
        raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, known))}")

    def _entries(self, frame: Any) -> list[tuple[np.ndarray, Any]]:
        def own_zone(name: str) -> Any:
            """Hours are those of the training zone, whichever zone the times come in."""
            if name not in self.zones_ or zone_of(frame, name) in (None, self.zones_[name]):
                return frame
            return {name: on_the_clock(column(frame, name), self.zones_[name])}

        values = {
            variable: variable.read(own_zone(variable.column))
            for variable in dict.fromkeys(own.variable for own in self._encodings)
        }
        return [own.encode(values[own.variable]) for own in self._encodings]

    def _cells(self, pair: tuple[int, int], codes: list[np.ndarray]) -> np.ndarray:
        return codes[pair[0]] * len(self._encodings[pair[1]].levels) + codes[pair[1]]


def _length(frame: Any, names: Any) -> int:
    n_rows = len(column(frame, names[0]))
    require(n_rows > 0, n_rows, "the number of rows", "is too small")
    if isinstance(frame, dict):
        for name in names:
            require_length(column(frame, name), f"the column {name!r}", n_rows)
    return n_rows
