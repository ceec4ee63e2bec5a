"""Updates of an ordered probit's cutpoints, given the scores. The log-likelihood is concave in them.

The first cutpoint stays at 0, so these are for three classes or more.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.indexing import EXACT, sum_by
from jaxproc.fm._model.probit import Cutpoints, TruncatedNormal
from jaxproc.fm._model.targets import Targets

# The proposal's degrees of freedom. Its heavy tails let a chain that starts far away jump to the mode.
_T_DEGREES = 8


class _Newton(NamedTuple):
    """Newton's step from some cutpoints, all but the first of which may move."""

    log_probabilities: Float[Array, " n"]
    target: Cutpoints
    cholesky: Float[Array, "classes-2 classes-2"]
    """Of minus the Hessian."""

    def log_density(self, cutpoints: Cutpoints) -> Array:
        """Of a Student's t proposal around the target."""
        distance = (jnp.matmul((cutpoints - self.target)[1:], self.cholesky, precision=EXACT) ** 2).sum()
        power = (_T_DEGREES + len(self.cholesky)) / 2
        return jnp.log(jnp.diag(self.cholesky)).sum() - power * jnp.log1p(distance / _T_DEGREES)


def improve_cutpoints(cutpoints: Cutpoints, scores: Array, rows: Targets) -> Cutpoints:
    """One Newton step, if it raises the likelihood."""
    here = _newton(cutpoints, scores, rows, 0)
    gains = TruncatedNormal.of(scores, rows.targets, here.target).log_probability() - here.log_probabilities
    return jnp.where(rows.total(gains) > 0, here.target, cutpoints)


def draw_cutpoints(key: Array, cutpoints: Cutpoints, scores: Array, rows: Targets, precision: ArrayLike) -> Cutpoints:
    """A Metropolis–Hastings step with the latent values integrated out, under a normal prior of this precision."""
    free, here = len(cutpoints) - 1, _newton(cutpoints, scores, rows, precision)
    normals = jax.random.normal(key, (free + _T_DEGREES + 1,), scores.dtype)
    normal, chi, coin = jnp.split(normals, [free, free + _T_DEGREES])
    jump = solve_triangular(here.cholesky.T, normal) / jnp.sqrt((chi**2).mean())
    proposal = here.target.at[1:].add(jump)
    there = _newton(proposal, scores, rows, precision)
    log_ratio = rows.total(there.log_probabilities - here.log_probabilities)
    log_ratio -= precision * (proposal**2 - cutpoints**2).sum() / 2
    log_ratio = log_ratio + there.log_density(cutpoints) - here.log_density(proposal)
    accepted = (jnp.diff(proposal) > 0).all() & (jax.scipy.special.ndtr(coin[0]) < jnp.exp(log_ratio))
    return jnp.where(accepted, proposal, cutpoints)


def _newton(cutpoints: Cutpoints, scores: Array, rows: Targets, precision: ArrayLike) -> _Newton:
    latent = TruncatedNormal.of(scores, rows.targets, cutpoints)
    assert latent.low is not None
    lower, upper = latent.densities()
    ends = jnp.stack([lower, lower * (lower - latent.low)]), jnp.stack([upper, upper * (upper + latent.high)])
    below, above = jnp.where(latent.sign < 0, ends[1], ends[0]), jnp.where(latent.sign < 0, ends[0], ends[1])
    terms = rows.masked_weights * jnp.vstack([below, above, lower * upper])
    by_class = rows.shards.sum(sum_by(terms.T, rows.targets, len(cutpoints) + 1))
    # Cutpoint c is the upper end of class c and the lower end of class c + 1.
    gradient = by_class[1:-1, 2] - by_class[2:, 0] - precision * cutpoints[1:]
    diagonal, between = by_class[1:-1, 3] + by_class[2:, 1] + precision + 1e-3, by_class[2:-1, 4]
    cholesky = jnp.linalg.cholesky(jnp.diag(diagonal) - jnp.diag(between, 1) - jnp.diag(between, -1))
    step = jnp.pad(cho_solve((cholesky, True), gradient), (1, 0))
    closing = (-jnp.diff(step) / jnp.diff(cutpoints)).max()  # no gap may lose more than half its width
    return _Newton(latent.log_probability(), cutpoints + step / jnp.maximum(2 * closing, 1), cholesky)
