"""The method of `HawkesProcess` that gives its triggering kernel at any lags, with a confidence band."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import ndtri

from jaxproc._core.arrays.indexing import EXACT
from jaxproc._core.inputs.checks import require, require_level, require_memory
from jaxproc._core.inputs.labels import as_text
from jaxproc._core.types import Label
from jaxproc.hawkes._data.times import as_duration
from jaxproc.hawkes._estimators.base import FittedProcess
from jaxproc.hawkes._model.events import Times
from jaxproc.hawkes._model.histogram import Histogram
from jaxproc.hawkes._model.triggering import PerPair, mixture_of
from jaxproc.hawkes._solvers.covariance import Covariance
from jaxproc.hawkes._solvers.search import SearchSpace, SparseSearch

_USUAL_LAGS, _SHARE_SHOWN = 200, 0.99


class KernelCurve(NamedTuple):
    """A fitted triggering kernel times its adjacency: what one event adds to an intensity, at each lag.

    Attributes:
        lags: (lags,) in the model's time unit.
        value: (lags, targets, sources), per unit time, without the axis of a type that was named.
        lower, upper: Its confidence limits at each lag alone, or NaN where the data do not identify it.
    """

    lags: np.ndarray
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class KernelCurves(FittedProcess):
    types_: np.ndarray

    def _uncertainty(self) -> Covariance:
        raise NotImplementedError

    def triggering_kernel(
        self, lags: Times | None = None, *, target: Label = None, source: Label = None, level: float = 0.95
    ) -> KernelCurve:
        """The fitted kernel A[target, source]·g(lag), with a band by the delta method.

        Its integral is the adjacency. With marks, sizes or magnitudes it is for a parent whose factors are all 1.

        Args:
            lags: Numbers in the model's time unit, or time differences. At 0 the kernel has its value just after.
                By default, the middles of a histogram's bins; or 200 lags, closer near 0, that cover 99% of the
                children within the window's length.
            target, source: The name of one type, or None for all.
            level: The band's coverage, between 0 and 1.

        Returns:
            The lags, and the kernel and its limits there.
        """
        labels = self._training().labels
        require_level(level)
        targets, sources = np.meshgrid(self._numbers(target, "target"), self._numbers(source, "source"), indexing="ij")
        uncertainty, pairs = self._uncertainty(), (targets.ravel(), sources.ravel())
        if lags is None:
            at = _usual_lags(uncertainty, pairs, float(labels.lengths.max()))
        else:
            at = np.atleast_1d(as_duration(lags, labels.time_unit)).astype(float)
            require(at.ndim == 1, str(at.shape), "the shape of lags", "must have one axis")
            require(np.isfinite(at), at, "lag", "is missing or not finite")
        require_memory(64 * len(at) * targets.size, "the kernels of so many pairs", "Name a target or a source.")
        value, error = np.asarray(_with_errors(uncertainty, at.astype(uncertainty.unit.dtype), pairs), float)
        shape = len(at), *(size for size, name in zip(targets.shape, (target, source), strict=True) if name is None)
        half_width = ndtri((1 + level) / 2) * error
        curves = value, np.maximum(value - half_width, 0), value + half_width
        return KernelCurve(at, *(curve.T.reshape(shape) for curve in curves))

    def _numbers(self, name: Label, role: str) -> np.ndarray:
        known = [as_text(each) for each in self.types_.tolist()]
        if name is not None and as_text(name) not in known:
            raise ValueError(f"{role} is {name!r}, which is not among the known types {self.types_.tolist()[:20]}")
        return np.arange(len(known)) if name is None else np.array([known.index(as_text(name))])


def _usual_lags(uncertainty: Covariance, pairs: tuple[np.ndarray, np.ndarray], longest: float) -> np.ndarray:
    space = uncertainty.space
    _, adjacency, decay, *_ = space.estimates(uncertainty.weights, uncertainty.position)
    if isinstance(decay, Histogram):
        edges = np.asarray(decay.edges, float)
        return (edges[:-1] + edges[1:]) / 2
    decays, weights = jax.device_get(mixture_of(decay))
    by_pair = np.asarray(adjacency, float).reshape(-1, *adjacency.shape[-2:])[:, *pairs]
    if isinstance(space.kernel, PerPair):
        decays, weights = decays.reshape(adjacency.shape)[pairs], by_pair[0]
    weights = (by_pair.sum(1) if weights is None else weights).astype(float) + 1e-300
    lags = np.geomspace(1e-15 * longest, longest, 2000)
    shares = -np.expm1(-np.outer(lags, decays)) @ weights
    first, last = lags[np.searchsorted(shares / shares[-1], [0.1, _SHARE_SHOWN])]
    return first * np.expm1(np.linspace(0, np.log1p(last / first), _USUAL_LAGS))


def _densities(space: SearchSpace, position: Array, lags: Array, pair: Array) -> Float[Array, "lags adjacencies"]:
    """g for each of one pair's adjacencies."""
    decays, weights = mixture_of(space.kernel_at(position))
    if isinstance(decays, Histogram):
        edges, lags = decays.edges, lags[:, None]
        terms = ((lags > edges[:-1]) | ((lags == 0) & (edges[:-1] == 0))) * (lags <= edges[1:]) * decays.heights()
    else:
        decays = decays[pair][None] if isinstance(space.kernel, PerPair) else decays
        terms = (lags[:, None] >= 0) * decays * jnp.exp(-decays * jnp.maximum(lags, 0)[:, None])
    return terms if weights is None else jnp.matmul(terms, jnp.atleast_2d(weights).T, precision=EXACT)


@jax.jit
def _with_errors(uncertainty: Covariance, lags: Array, pairs: tuple[Array, Array]) -> Float[Array, "2 pairs lags"]:
    """Each pair's curve needs few of the weights, so this costs far less than `Covariance.standard_error`."""
    space, position, weights = uncertainty.space, uncertainty.position, uncertainty.weights
    n_types, n_features = weights.shape
    adjacency = space.estimates(weights, position).adjacency.reshape(-1, n_types, n_types)
    first = n_features - space.width(n_types)

    def of_pair(pair: tuple[Array, Array]) -> Array:
        target, source = pair
        columns = source + n_types * jnp.arange(len(adjacency))
        learned = jnp.ones(len(columns), bool)
        if isinstance(space, SparseSearch):  # its other sources count as held
            slots = space.sources[target] == columns[:, None]
            columns, learned = slots.argmax(1), slots.any(1)
        columns += first

        def curve(position: Array) -> tuple[Array, Array]:
            densities = _densities(space, position, lags, target * n_types + source)
            return (densities * adjacency[:, target, source]).sum(1), densities

        value, densities = curve(position)
        by_share = densities * learned * uncertainty.unit[target, columns]
        by_position = jnp.matmul(by_share, uncertainty.sensitivity[target, columns], precision=EXACT)
        if space.learned:
            by_position += jax.jacfwd(lambda position: curve(position)[0])(position)
        # Scaled first, since the square of a rate in an odd time unit can underflow.
        size = jnp.maximum(jnp.abs(by_share).max(1), jnp.abs(by_position).max(1))
        by_share, by_position = (each / jnp.where(size > 0, size, 1)[:, None] for each in (by_share, by_position))
        block = uncertainty.blocks[target, columns[:, None], columns]
        variance = jnp.einsum("lf,fg,lg->l", by_share, block, by_share, precision=EXACT)
        variance += jnp.einsum("lp,pq,lq->l", by_position, uncertainty.of_kernel, by_position, precision=EXACT)
        variance += jnp.where(by_share == 0, 0, by_share**2 * uncertainty.extra_variance[target, columns]).sum(1)
        return jnp.stack([value, size * jnp.sqrt(jnp.maximum(variance, 0))])

    return jax.lax.map(of_pair, pairs).swapaxes(0, 1)
