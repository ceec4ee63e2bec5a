"""The sparse text of libFM and LIBSVM: a target, and then `index:value` pairs in any order."""

import re
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from jaxproc.tables._table import Table
from jaxproc.tables._text import read_lines

_NUMBER = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d{1,3})?+"
_ROW = re.compile(rf"\s*+(?:({_NUMBER})(?!\S))?+\s*+(?:qid:\d++\s*+)?+((?:\d{{1,15}}:{_NUMBER}(?!\S)\s*+)*+)", re.ASCII)


def read_libsvm(path: str | Path, n_features: int | None = None) -> tuple[csr_array, Table]:
    """Read LIBSVM or libFM text. The target may be absent. Comments and `qid:` are passed over.

    Args:
        path: The file, which may be gzipped.
        n_features: The matrix's width. Indices from this up are left out. By default, the largest index and one.

    Returns:
        The matrix, whose column j is the file's index j, and a table with the column "target".
    """
    targets, pairs, lines = [], [], []
    for line, whole in enumerate(read_lines(Path(path)), 1):
        if not (text := whole.partition("#")[0]).strip():
            continue
        if (row := _ROW.fullmatch(text)) is None:
            raise ValueError(f"line {line} of {path} is not LIBSVM text, such as '1 4:1 17:0.5': {text.strip()[:60]!r}")
        targets.append(row[1] or "")
        pairs.append(row[2])
        lines.append(line)
    if not lines:
        raise ValueError(f"{path} is empty")
    indices, values = np.fromstring(" ".join(pairs).replace(":", " ").strip(), sep=" ").reshape(-1, 2).T
    starts, width = np.cumsum([0, *(row.count(":") for row in pairs)]), int(indices.max(initial=0)) + 1
    matrix = csr_array((values, indices.astype(np.int64), starts), (len(lines), width))
    matrix.resize(len(lines), n_features or width)
    return matrix, Table({"target": np.array(targets, object)}, lines, " ", ".")
