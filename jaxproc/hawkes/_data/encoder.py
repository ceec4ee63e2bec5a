"""Columns of a table, as marks.

The marks are a constant beside one block for each thing described. For categories and places, a row's weights
sum to 1 and each column is divided by the root of its mean. So sharing a rare value counts for more than sharing
a common one, and every event has the same expected number of children. TF-IDF already favours rare words, so
a block of text is only scaled as a whole, to the same mean inner product of 1.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, hstack
from sklearn.base import TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.validation import check_is_fitted

from jaxproc._core.inputs.checks import require
from jaxproc._core.inputs.frames import column, is_categorical, numbers
from jaxproc._core.inputs.labels import encode, find_among, is_missing, plain_labels
from jaxproc._core.model_files.schema import Fields, Schema, stored
from jaxproc._core.types import Frame, Label
from jaxproc._saving import Saveable

_GRIDS = 4, 16, 64

type Names = str | Sequence[str]
"""Of one column, or of several."""


def _vectorizer_from(fields: Fields) -> TfidfVectorizer:
    vectorizer = TfidfVectorizer(vocabulary=fields["words"])
    vectorizer.idf_ = fields["idf_"]
    return vectorizer


def _words_of(vectorizer: TfidfVectorizer) -> Fields:
    return {"words": vectorizer.get_feature_names_out().tolist()}


class MarkEncoder(TransformerMixin, Saveable):
    """Turns columns of a pandas or Polars frame, or of a dict, into sparse marks.

    A missing value, or one that `fit` never saw, is like no other.

    Args:
        marks: Columns of categories. A column of fractions, such as a topic's weight, is used as it is.
        text: Columns of free text, weighted by TF-IDF.
        coords: Two columns of coordinates on one scale, spread over grids 4, 16 and 64 cells across.

    Attributes:
        vector_columns_: The names of the columns of fractions.
        categories_: For each other column in `marks`, its sorted values.
        vectorizers_: For each column of text, its fitted `TfidfVectorizer`.
        corner_, extent_: With `coords`, the lowest corner of the square that the grids cover, and its side.
        scales_: The factor on each encoded column. One that no training row has gets 0, and is dropped.

    Examples:
        >>> from jaxproc import hawkes
        >>> encoder = hawkes.MarkEncoder("entry").fit({"entry": ["door", "door", "door", "roof"]})
        >>> encoder.transform({"entry": ["door", "roof"]}).toarray().round(2).tolist()
        [[1.0, 1.15, 0.0], [1.0, 0.0, 2.0]]
    """

    _saved = stored("vector_columns_ categories_ vectorizers_ corner_ extent_ scales_")
    _schemas = frozendict(Tfidf=Schema(TfidfVectorizer, stored("words idf_"), write=_words_of, build=_vectorizer_from))

    def __init__(self, marks: Names = (), text: Names = (), coords: Sequence[str] = ()) -> None:
        self.marks = marks
        self.text = text
        self.coords = coords

    def fit(self, frame: Frame, y: None = None) -> MarkEncoder:
        """Learn the categories, the words, the grids and their scales.

        Args:
            frame: The training rows.
            y: Ignored.

        Returns:
            The encoder itself.
        """
        if len(_listed(self.coords)) not in (0, 2):
            raise ValueError(f"coords must name two columns, not {self.coords!r}")
        if not self._names():
            raise ValueError("name at least one column as marks, text or coords")
        columns = {name: column(frame, name) for name in _listed(self.marks)}
        self.vector_columns_ = [name for name in columns if _has_fractions(frame, name)]
        self.categories_ = {
            name: encode(values[~is_missing(values)])[1].tolist()
            for name, values in columns.items()
            if name not in self.vector_columns_
        }
        self.vectorizers_ = {name: _vectorizer(frame, name) for name in _listed(self.text)}
        if _listed(self.coords):
            points = self._points(frame)
            self.corner_ = np.nanmin(points, 0)
            self.extent_ = (np.nanmax(points, 0) - self.corner_).max() or 1.0
        shares, texts = self._blocks(frame)
        sizes = [np.sqrt(block.mean(0)) for block in shares]
        sizes += [np.full(block.shape[1], np.linalg.norm(block.mean(0))) for block in texts]
        self.scales_ = 1 / np.where(np.concatenate(sizes) > 0, np.concatenate(sizes), np.inf)
        return self

    def transform(self, frame: Frame) -> csr_array:
        """Encode rows.

        Args:
            frame: Rows with the columns that `fit` read.

        Returns:
            Sparse marks, (rows, width), with no negative entry.
        """
        check_is_fitted(self)
        blocks = []
        if self.categories_ or self.vectorizers_ or _listed(self.coords):
            shares, texts = self._blocks(frame)
            blocks.append(hstack(shares + texts).multiply(self.scales_).tocsr()[:, self.scales_ > 0])
        blocks += [csr_array(self._weights(frame, name)[:, None]) for name in self.vector_columns_]
        return csr_array(hstack(blocks, format="csr"))

    def _converted_for_file(self) -> Fields:
        return {"categories_": {name: plain_labels(known) for name, known in self.categories_.items()}}

    def _blocks(self, frame: Frame) -> tuple[list[csr_array], list[csr_array]]:
        """The blocks whose rows sum to 1, and the blocks of text."""
        n_rows = len(column(frame, self._names()[0]))
        shares = [csr_array(np.ones((n_rows, 1)))]
        shares += [_one_hot(column(frame, name), known) for name, known in self.categories_.items()]
        if _listed(self.coords):
            points = (self._points(frame) - self.corner_) / self.extent_
            shares += [_bilinear(points, cells) for cells in _GRIDS]
        return shares, [csr_array(tfidf.transform(_texts(frame, name))) for name, tfidf in self.vectorizers_.items()]

    def _names(self) -> list[str]:
        return _listed(self.marks) + _listed(self.text) + _listed(self.coords)

    def _points(self, frame: Frame) -> np.ndarray:
        return np.column_stack([numbers(frame, name) for name in self.coords])

    @staticmethod
    def _weights(frame: Frame, name: str) -> np.ndarray:
        values = np.nan_to_num(numbers(frame, name))
        require(values >= 0, values, name, "is negative, and a mark cannot be; positions belong in coords")
        return values


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _has_fractions(frame: Frame, name: str) -> bool:
    values = column(frame, name)
    return values.dtype.kind == "f" and not is_categorical(frame, name) and bool((np.nan_to_num(values) % 1).any())


def _vectorizer(frame: Frame, name: str) -> TfidfVectorizer:
    texts = _texts(frame, name)
    try:
        return TfidfVectorizer().fit(texts)
    except ValueError:
        raise ValueError(f"the column {name!r} has no word of two letters or more; short codes are marks") from None


def _texts(frame: Frame, name: str) -> list[str]:
    values = column(frame, name)
    return ["" if missing else str(value) for value, missing in zip(values, is_missing(values), strict=True)]


def _one_hot(values: np.ndarray, known: list[Label]) -> csr_array:
    columns = find_among(values, known)
    rows = np.flatnonzero(columns >= 0)
    return csr_array((np.ones(len(rows)), (rows, columns[rows])), (len(values), len(known)))


def _bilinear(points: np.ndarray, cells: int) -> csr_array:
    """Each point of the unit square, shared between the four corners of its cell."""
    rows = np.flatnonzero(((points >= 0) & (points <= 1)).all(1))
    scaled = points[rows] * cells
    corner = np.minimum(scaled.astype(int), cells - 1)
    offsets = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = (1 - np.abs(scaled[:, None] - (corner[:, None] + offsets))).prod(-1)
    nodes = (corner[:, None] + offsets) @ [cells + 1, 1]
    return csr_array((weights.ravel(), (np.repeat(rows, 4), nodes.ravel())), (len(points), (cells + 1) ** 2))
