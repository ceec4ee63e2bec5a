"""Triggering kernels: how an event's effect is spread over the time that follows it.

Each is a mixture of exponentials, g(t) = Σₖ wₖ·βₖ·exp(−βₖt), so that one linear-time recurrence serves them all.
The one exception is in `histogram.py`.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.model_files.schema import Schema, Schemas, stored
from jaxproc.hawkes._model.histogram import FreeForm, Histogram, count_components
from jaxproc.hawkes._model.params import Params, require_few_types

# The power law's decays, times its scale, fall from e³ in steps of e^0.75.
_FASTEST, _SPACING, _TERMS = 3.0, 0.75, 28

# With p ≤ 1 the slowest terms carry the mass, so they must reach past any taper.
_TAPERED_TERMS = 36

type Scalar = float | Float[Array, ""]
type Coordinates = Sequence[Array] | Float[Array, " coordinates"]
type AnyKernel = TriggeringKernel | Histogram
type Decay = AnyKernel | FreeForm | Scalar | Sequence[Scalar | None] | np.ndarray | None
"""A triggering kernel, or short for `Exponentials`: one decay or several, with None for those to learn. A matrix
is short for `PerPair`."""


@runtime_checkable
class TriggeringKernel(Protocol):
    """A mixture of exponentials with a few positive parameters, each given or learned. Pass one as `decay`.

    Write it as a `NamedTuple`, or as a dataclass under `jax.tree_util.register_dataclass`, whose leaves are the
    parameters: a number to hold, or None to learn. The methods run under `jit` and `grad`.

    The fit moves in the logarithms of positive coordinates, one for each parameter and monotone in it. They may be
    the parameters themselves. Put a time scale first: its whole range is searched before BFGS moves them all.

    Events in space are taken pair by pair. There a closed form is quicker than the mixture, and a kernel may give one
    as a method `log_density(lags)`.

    Examples:
        >>> from typing import NamedTuple
        >>> import jax.numpy as jnp
        >>> from jaxproc import hawkes
        >>> class TwoSpeeds(NamedTuple):
        ...     decay: float | None = None
        ...     def coordinates(self): return self
        ...     def with_coordinates(self, coordinates): return TwoSpeeds(*coordinates)
        ...     def bounds(self, slowest, fastest): return [(slowest, fastest)]
        ...     def mixture(self, coordinates): return coordinates[0] * jnp.array([1, 0.1]), jnp.full(2, 0.5)
        >>> isinstance(TwoSpeeds(), hawkes.TriggeringKernel)
        True
    """

    def coordinates(self) -> Sequence[Scalar | None]:
        """The parameters, as the fit sees them.

        Returns:
            A positive number for each parameter that is given, and None for each that is to be learned.
        """

    def with_coordinates(self, coordinates: Coordinates) -> TriggeringKernel | Array:
        """Undo `coordinates`.

        Args:
            coordinates: A value for each.

        Returns:
            The kernel with those parameters, as `decay_` is to show it.
        """

    def bounds(self, slowest: Scalar, fastest: Scalar) -> Sequence[tuple[Scalar, Scalar]]:
        """Where to search.

        Args:
            slowest, fastest: The range of decays that the events can show, per unit time.

        Returns:
            The lowest and highest value of each coordinate, both positive.
        """

    def mixture(self, coordinates: Coordinates) -> tuple[Array, Array | None]:
        """The exponentials that make up the kernel.

        Args:
            coordinates: A value for each. Read these, and not the kernel's own parameters.

        Returns:
            The decays βₖ per unit time, and weights wₖ ≥ 0 that sum to 1, both (k,). With None for the weights,
            each exponential has an adjacency matrix of its own.
        """


class Exponentials(NamedTuple):
    """β·exp(−βt), or a sum of those with an adjacency matrix for each. Users give, and get back, the bare decays."""

    decays: tuple[Scalar | None, ...]

    def coordinates(self) -> Sequence[Scalar | None]:
        return self.decays

    def with_coordinates(self, coordinates: Coordinates) -> Array:
        return coordinates[0] if len(coordinates) == 1 else jnp.asarray(coordinates)

    def bounds(self, slowest: Scalar, fastest: Scalar) -> Sequence[tuple[Scalar, Scalar]]:
        return [(slowest, fastest)] * len(self.decays)

    def mixture(self, coordinates: Coordinates) -> tuple[Array, None]:
        return jnp.asarray(coordinates), None


class PerPair(NamedTuple):
    """A decay for each pair of types, β[target, source], for at most 20 types. A fit gives back the bare matrix.

    Attributes:
        decays: None learns them all. Or (types, types), as nested lists with None for those to learn.
    """

    decays: Any = None

    def coordinates(self) -> Sequence[Scalar | None]:
        """The parameters, as the fit sees them.

        Returns:
            The decays, row by row.
        """
        return [None] if self.decays is None else [decay for row in self.decays for decay in row]

    def with_coordinates(self, coordinates: Coordinates) -> Array:
        """Undo `coordinates`.

        Args:
            coordinates: The decays, row by row.

        Returns:
            (types, types).
        """
        return jnp.asarray(coordinates).reshape(math.isqrt(len(coordinates)), -1)

    def bounds(self, slowest: Scalar, fastest: Scalar) -> Sequence[tuple[Scalar, Scalar]]:
        """Where to search.

        Args:
            slowest, fastest: The range of decays that the events can show, per unit time.

        Returns:
            That range, for each pair.
        """
        return [(slowest, fastest)] * len(self.coordinates())

    def mixture(self, coordinates: Coordinates) -> tuple[Array, None]:
        """The exponentials, of which each pair has one.

        Args:
            coordinates: The decays, row by row.

        Returns:
            The same as an array, and no weights.
        """
        return jnp.asarray(coordinates), None


class PowerLaw(NamedTuple):
    """Omori's law, (p−1)/c · (1 + t/c)^−p, in place of β·exp(−βt). A fit learns the parameters that are None.

    Attributes:
        scale: c, a time.
        exponent: p, from 1.01 to 4.
    """

    scale: Scalar | None = None
    exponent: Scalar | None = None

    def coordinates(self) -> Sequence[Scalar | None]:
        """The parameters, as the fit sees them.

        Returns:
            1/c and p − 1, or None for one that is to be learned.
        """
        return None if self.scale is None else 1 / self.scale, None if self.exponent is None else self.exponent - 1

    def with_coordinates(self, coordinates: Coordinates) -> PowerLaw:
        """Undo `coordinates`.

        Args:
            coordinates: 1/c and p − 1.

        Returns:
            The law with that scale and exponent.
        """
        return PowerLaw(1 / coordinates[0], 1 + coordinates[1])

    def bounds(self, slowest: Scalar, fastest: Scalar) -> Sequence[tuple[Scalar, Scalar]]:
        """Where to search.

        Args:
            slowest, fastest: The range of decays that the events can show, per unit time.

        Returns:
            The ranges of 1/c and of p − 1.
        """
        return (slowest, fastest), (1.01 - 1, 4.0 - 1)

    def mixture(self, coordinates: Coordinates) -> tuple[Array, Array]:
        """Omori's law is β·exp(−βt) averaged over β·c ~ Gamma(p − 1). This is the trapezoid rule in log β.

        Args:
            coordinates: 1/c and p − 1.

        Returns:
            (29,) decays per unit time, and their weights.
        """
        points, weights = _gamma_quadrature(coordinates[1], _TERMS)
        return coordinates[0] * points, weights

    def log_density(self, lags: Array) -> Array:
        """The law in closed form. Its scale and exponent must both be given.

        Args:
            lags: Times since the parent.

        Returns:
            log g at each.
        """
        rate, order = jax.tree.leaves(self.coordinates())
        return jnp.log(rate * order) - (1 + order) * jnp.log(1 + rate * lags)

    def as_params(self, baseline: ArrayLike, adjacency: ArrayLike) -> Params:
        """The sum of exponentials that stands for this law, whose parameters must all be given.

        Args:
            baseline: μ, (types,) or (types, cells).
            adjacency: A[target, source], (types, types).

        Returns:
            Parameters that `log_likelihood`, `simulate` and the rest take.
        """
        return as_exponentials(Params(baseline, adjacency, jax.tree.map(jnp.asarray, self)))


class TaperedPowerLaw(NamedTuple):
    """Omori's law with a taper, (1 + t/c)^−p · exp(−t/τ) over its integral. The taper lets p be 1 or less.

    A `HawkesProcess` with a `PowerLaw` fits this where the data ask for it. It learns the parameters that are None.

    Attributes:
        scale: c, a time.
        exponent: p, from 0.2 to 4.
        taper: τ, a time.
    """

    scale: Scalar | None = None
    exponent: Scalar | None = None
    taper: Scalar | None = None

    def coordinates(self) -> Sequence[Scalar | None]:
        """The parameters, as the fit sees them.

        Returns:
            1/c, p and τ, or None for one that is to be learned.
        """
        return None if self.scale is None else 1 / self.scale, self.exponent, self.taper

    def with_coordinates(self, coordinates: Coordinates) -> TaperedPowerLaw:
        """Undo `coordinates`.

        Args:
            coordinates: 1/c, p and τ.

        Returns:
            The law with those parameters.
        """
        return TaperedPowerLaw(1 / coordinates[0], coordinates[1], coordinates[2])

    def bounds(self, slowest: Scalar, fastest: Scalar) -> Sequence[tuple[Scalar, Scalar]]:
        """Where to search.

        Args:
            slowest, fastest: The range of decays that the events can show, per unit time.

        Returns:
            The ranges of 1/c, p and τ.
        """
        return (slowest, fastest), (0.2, 4.0), (1 / fastest, 1 / slowest)

    def mixture(self, coordinates: Coordinates) -> tuple[Array, Array]:
        """(1 + t/c)^−p is exp(−βt) averaged over β·c ~ Gamma(p), and the taper adds 1/τ to each β.

        Args:
            coordinates: 1/c, p and τ.

        Returns:
            (37,) decays per unit time, and their weights.
        """
        points, heights = _gamma_quadrature(coordinates[1], _TAPERED_TERMS)
        points += 1 / (coordinates[0] * coordinates[2])
        return coordinates[0] * points, heights / points / (heights / points).sum()

    def log_density(self, lags: Array) -> Array:
        """The law in closed form. All its parameters must be given.

        Args:
            lags: Times since the parent.

        Returns:
            log g at each.
        """
        rate, exponent, taper = coordinates = jax.tree.leaves(self.coordinates())
        decays, weights = self.mixture(coordinates)
        return jnp.log((decays * weights).sum()) - exponent * jnp.log(1 + rate * lags) - lags * (1 / taper)

    def as_params(self, baseline: ArrayLike, adjacency: ArrayLike) -> Params:
        """As `PowerLaw.as_params`.

        Args:
            baseline, adjacency: μ and A.

        Returns:
            Parameters with this law as a sum of exponentials.
        """
        return PowerLaw.as_params(self, baseline, adjacency)  # type: ignore[arg-type]


def _gamma_quadrature(shape: Array, terms: int) -> tuple[Array, Array]:
    """Points and weights for Gamma(shape, 1), by the trapezoid rule in the logarithm."""
    logs = _FASTEST - _SPACING * jnp.arange(terms, dtype=jnp.result_type(shape, 1.0))
    points, weights = jnp.exp(logs), jnp.exp(shape * logs - jnp.exp(logs))
    # All smaller points form geometric series, and one last point has their mass and their mean.
    rest, rest_moment = 1 / jnp.expm1(shape * _SPACING), 1 / jnp.expm1((shape + 1) * _SPACING)
    points = jnp.append(points, points[-1] * rest_moment / rest)
    weights = jnp.append(weights, weights[-1] * rest)
    return points, weights / weights.sum()


KERNEL_SCHEMAS: Schemas = {
    "Exponentials": Schema(Exponentials, stored("decays")),
    "FreeForm": Schema(FreeForm, stored("support bins")),
    "Histogram": Schema(Histogram, stored("edges basis")),
    "PerPair": Schema(PerPair, stored("decays")),
    "PowerLaw": Schema(PowerLaw, stored("scale exponent")),
    "TaperedPowerLaw": Schema(TaperedPowerLaw, stored("scale exponent taper")),
}
"""The triggering kernels that a model file can hold."""


def as_kernel(decay: Any) -> Any:
    """From a `Decay`: a `TriggeringKernel`, or a `Histogram`."""
    if isinstance(decay, TriggeringKernel | Histogram):
        return decay
    if isinstance(decay, FreeForm):
        raise TypeError("only HawkesProcess chooses a FreeForm's bins; give this function Histogram(edges)")
    if hasattr(decay, "_fields"):  # its fields would pass for decays
        raise TypeError(f"{decay} lacks a method of TriggeringKernel: coordinates, with_coordinates, bounds or mixture")
    if is_matrix(decay):
        return PerPair(decay)
    return Exponentials(tuple(decay) if isinstance(decay, list | tuple) or np.ndim(decay) else (decay,))


def is_matrix(decay: Any) -> bool:
    if isinstance(decay, list | tuple):
        return not hasattr(decay, "_fields") and any(isinstance(row, list | tuple) or np.ndim(row) for row in decay)
    return getattr(decay, "ndim", 0) == 2


def for_types(kernel: PerPair, n_types: int) -> PerPair:
    """With an entry for each pair."""
    require_few_types(n_types)
    rows = [[None] * n_types] * n_types if kernel.decays is None else kernel.decays
    if not is_matrix(rows) or [len(row) for row in rows] != [n_types] * n_types:
        raise ValueError(f"a decay for each pair of {n_types} types must have shape ({n_types}, {n_types})")
    return PerPair(tuple(map(tuple, rows)))


def count_adjacencies(kernel: AnyKernel, n_coordinates: int) -> int:
    if isinstance(kernel, Histogram | PerPair):
        return count_components(kernel, n_coordinates) if isinstance(kernel, Histogram) else 1
    return _count_adjacencies(jax.tree.structure(jax.tree.map(lambda _: None, kernel)), n_coordinates)


@cache  # tracing would add a fifth to the time of a small fit
def _count_adjacencies(kernel: jax.tree_util.PyTreeDef, n_coordinates: int) -> int:
    decays, weights = jax.eval_shape(kernel.unflatten([]).mixture, np.zeros(n_coordinates, np.float32))
    return len(decays) if weights is None else 1


def mixture_of(decay: TriggeringKernel | ArrayLike) -> tuple[Array, Array | None]:
    """Of bare decays, or of a kernel whose parameters are all given. A histogram gives its bins and its basis."""
    if isinstance(decay, Histogram):
        return cast(Array, Histogram(jnp.asarray(decay.edges))), None if decay.basis is None else jnp.asarray(
            decay.basis
        )
    if isinstance(decay, TriggeringKernel):
        return decay.mixture(jax.tree.leaves(decay.coordinates()))
    return jnp.asarray(decay).ravel(), None


def as_exponentials(estimates: Params) -> Params:
    """Parameters whose decay may be a triggering kernel, with an adjacency matrix for each of its exponentials."""
    baseline, adjacency, kernel = estimates
    if not isinstance(kernel, TriggeringKernel):
        return estimates
    decays, weights = mixture_of(kernel)
    return Params(baseline, adjacency if weights is None else weights[:, None, None] * jnp.asarray(adjacency), decays)


def log_densities(decay: TriggeringKernel | ArrayLike, lags: Array) -> list[Array]:
    """log g at these lags, for each adjacency matrix."""
    if isinstance(decay, Histogram):
        raise ValueError("a free-form triggering kernel cannot be used with places")
    if hasattr(decay, "log_density"):
        return [decay.log_density(lags)]
    decays, weights = mixture_of(decay)
    logs = [jnp.log(rate) - rate * lags for rate in decays]
    return logs if weights is None else [jax.nn.logsumexp(jnp.stack(logs, -1), -1, weights)]


def named_parameters(kernel: object) -> list[tuple[str, Any]]:
    """The leaves of a triggering kernel, None included, each with its field's name. Bare decays are "decay"."""
    leaves = jax.tree.leaves_with_path(kernel, is_leaf=lambda node: node is None)
    return [(jax.tree_util.keystr(path, simple=True, separator=" ") or "decay", leaf) for path, leaf in leaves]
