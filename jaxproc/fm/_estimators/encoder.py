"""`FrameEncoder`: a data frame as the sparse matrix that an FM learns best from."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.inputs.checks import require, require_length
from jaxproc._core.inputs.frames import column, column_names, zone_of
from jaxproc._core.inputs.labels import find_among
from jaxproc._core.inputs.zones import on_the_clock
from jaxproc._core.model_files.schema import stored
from jaxproc._core.types import ArrayLike, Frame, Label
from jaxproc._saving import Saveable
from jaxproc.fm._data.crosses import find_crosses
from jaxproc.fm._data.encodings import Categories, Entries, Standardised, encodings_of, feature_names
from jaxproc.fm._data.matrices import read_counts
from jaxproc.fm._estimators.schemas import SCHEMAS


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
        feature_names_in_: The columns' names.
        column_kinds_: What each column held in training: "numbers", "dates", "durations" or "labels".

    Examples:
        >>> from jaxproc import fm
        >>> encoder = fm.FrameEncoder().fit({"town": ["Ely", "Rye"]})
        >>> encoder.get_feature_names_out().tolist()
        ['town=Ely', 'town=Rye', 'town=(missing)', 'town=(other)']
        >>> encoder.transform({"town": ["Rye", "Hull"]}).toarray().tolist()
        [[0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0]]
    """

    _saved = stored("groups_ sources_ crosses_ zones_ feature_names_in_", encodings="_encodings", cells="_cells")
    _schemas = SCHEMAS

    def __init__(self, categorical: Sequence[Label] = (), crosses: bool = True) -> None:
        self.categorical = categorical
        self.crosses = crosses

    def fit(self, frame: Frame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn each column's categories, bins and scale.

        Args:
            frame: A pandas or Polars frame, or a dict of columns.
            y: (rows,) targets. If they are numbers, they choose the crosses and help to tell ids from quantities.
            sample_weight: (rows,). A row with a weight of k counts as k rows.

        Returns:
            The encoder.
        """
        names = column_names(frame)
        declared = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        require(len(names) > 0, len(names), "the number of columns", "is too small")
        for name in declared:
            column(frame, name)
        n_rows, targets = _length(frame, names), None
        if y is not None:
            require_length(y, "y", n_rows)
            targets = np.asarray(y, float) if np.asarray(y).dtype.kind in "biuf" else None
        weights = read_counts(sample_weight, n_rows)
        self.feature_names_in_ = np.array(names, object)
        self.zones_ = {name: zone for name in names if (zone := zone_of(frame, name))}
        by_column = (encodings_of(frame, name, name in declared, weights, targets) for name in names)
        self._encodings = [encoding for encodings in by_column for encoding in encodings]
        sources = [names.index(encoding.variable.column) for encoding in self._encodings]

        self._cells: dict[tuple[int, int], list[int]] = {}  # those seen in training, of each crossed pair of fields
        fields = [number for number, encoding in enumerate(self._encodings) if not isinstance(encoding, Standardised)]
        if self.crosses and targets is not None:
            codes = [levels[weights > 0] for levels, _ in self._entries(frame)]
            candidates = [codes[field] for field in fields], [sources[field] for field in fields]
            for first, second in find_crosses(*candidates, targets[weights > 0], weights[weights > 0]):
                pair = fields[first], fields[second]
                self._cells[pair] = np.unique(self._crossed(pair, codes)).tolist()
        self.crosses_ = [tuple(self._encodings[field].variable.name for field in pair) for pair in self._cells]

        self.groups_ = np.repeat([number if size > 1 else -1 for number, size in enumerate(self._sizes)], self._sizes)
        made_from = [(source, source) for source in sources] + [(sources[a], sources[b]) for a, b in self._cells]
        self.sources_ = np.repeat(made_from, self._sizes, 0)
        return self

    def transform(self, frame: Frame) -> csr_array:
        """Encode rows.

        Args:
            frame: It must have the training columns, in any order.

        Returns:
            A sparse (rows, features) matrix.
        """
        check_is_fitted(self)
        n_rows, entries = _length(frame, self.feature_names_in_.tolist()), self._entries(frame)
        codes = [levels for levels, _ in entries]
        for pair, known in self._cells.items():
            entries.append((find_among(self._crossed(pair, codes), known) % (len(known) + 1), 1))
        indices = np.column_stack([levels for levels, _ in entries]) + np.cumsum([0, *self._sizes[:-1]])
        values = np.column_stack([np.full(n_rows, value, float) for _, value in entries])
        starts = len(entries) * np.arange(n_rows + 1)
        matrix = csr_array((values.ravel(), indices.ravel(), starts), (n_rows, sum(self._sizes)))
        matrix.eliminate_zeros()
        return matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the features.

        Args:
            input_features: Ignored; scikit-learn passes it.

        Returns:
            (features,) names, such as "origin=JFK".
        """
        check_is_fitted(self)
        labels = [feature_names(encoding) for encoding in self._encodings]
        for ((first, second), known), names in zip(self._cells.items(), self.crosses_, strict=True):
            cells = (divmod(cell, len(labels[second])) for cell in known)
            seen = [f"{labels[first][a]} & {labels[second][b]}" for a, b in cells]
            labels.append([*seen, " & ".join(names) + "=(other)"])
        return np.array([label for field in labels for label in field], object)

    @property
    def column_kinds_(self) -> dict[str, str]:
        """What each column held in training: "numbers", "dates", "durations" or "labels"."""
        check_is_fitted(self)
        kinds = {}
        for encoding in self._encodings:
            kind = encoding.variable.reading
            if isinstance(encoding, Categories) and kind == "labels" and encoding.levels[:-2]:
                kind = "numbers" if all(type(level) in (int, float) for level in encoding.levels[:-2]) else kind
            kinds[encoding.variable.column] = kind  # a date's cycles come before the date itself
        return kinds

    def places(self, name: str) -> dict[Label, int]:
        """Find a column's features.

        Args:
            name: The column, or a cycle of its dates such as "day.weekday".

        Returns:
            The number of the feature for each of its categories, or else for each of its bins.
        """
        check_is_fitted(self)
        for number, encoding in enumerate(self._encodings):
            if encoding.variable.name == name:
                levels = [name] if isinstance(encoding, Standardised) else encoding.levels
                return {level: place for place, level in enumerate(levels, sum(self._sizes[:number]))}
        known = dict.fromkeys(encoding.variable.name for encoding in self._encodings)
        raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, known))}")

    @property
    def _sizes(self) -> list[int]:
        """The number of features of each encoding, and then of each cross."""
        return [len(each.levels) for each in self._encodings] + [len(known) + 1 for known in self._cells.values()]

    def _entries(self, frame: Frame) -> list[Entries]:
        def in_training_zone(name: str) -> Frame:
            if name not in self.zones_ or zone_of(frame, name) in (None, self.zones_[name]):
                return frame
            return {name: on_the_clock(column(frame, name), self.zones_[name])}

        variables = dict.fromkeys(encoding.variable for encoding in self._encodings)
        values = {variable: variable.read(in_training_zone(variable.column)) for variable in variables}
        return [encoding.encode(values[encoding.variable]) for encoding in self._encodings]

    def _crossed(self, pair: tuple[int, int], codes: list[np.ndarray]) -> np.ndarray:
        """Each row's cell in the cross of two fields."""
        return codes[pair[0]] * len(self._encodings[pair[1]].levels) + codes[pair[1]]


def _length(frame: Frame, names: Sequence[Label]) -> int:
    n_rows = len(column(frame, names[0]))
    require(n_rows > 0, n_rows, "the number of rows", "is too small")
    if isinstance(frame, dict):
        for name in names:
            require_length(column(frame, name), f"the column {name!r}", n_rows)
    return n_rows
