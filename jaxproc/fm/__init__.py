"""Factorization machines: pure kernels, and a Flax layer on top of them.

>>> import numpy as np
>>> from jaxproc import fm
>>> V = np.array([[1.0, 0.0], [2.0, 1.0], [0.0, 3.0]])
>>> float(fm.interaction(V, np.array([1.0, 1.0, 0.0])))  # ⟨v₀,v₁⟩
2.0
"""

from typing import TYPE_CHECKING

from jaxproc._core.lazy import lazy_exports
from jaxproc.fm._interaction import interaction, interaction_sparse
from jaxproc.fm._predict import Params, predict
from jaxproc.fm._rows import Rows, as_rows

if TYPE_CHECKING:
    from jaxproc.fm._layer import FM
else:
    __getattr__ = lazy_exports(__name__, {"FM": "_layer"})

__all__ = ["FM", "Params", "Rows", "as_rows", "interaction", "interaction_sparse", "predict"]
