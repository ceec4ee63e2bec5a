"""Updates of an ordered probit's cutpoints, given the scores. The log-likelihood is concave in them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from jaxproc._core.arrays.indexing import EXACT, sum_by
from jaxproc.fm._probit import Interval
from jaxproc.fm._rows import Rows

Cutpoints = Float[Array, " classes-1"]

# The degrees of freedom of the proposal. Its heavy tails let a chain that starts far away jump to the mode.
_FREEDOM = 8


class _Newton(NamedTuple):
    """Newton's step from some cutpoints, all but the first of which may move."""

    log_probabilities: Float[Array, " n"]
    target: Cutpoints
    root: Float[Array, "classes-2 classes-2"]
    """The Cholesky factor of minus the Hessian."""

    def log_density(self, cutpoints: Cutpoints) -> Array:
        """Of a Student's t proposal around the target."""
        distance = (jnp.matmul((cutpoints - self.target)[1:], self.root, precision=EXACT) ** 2).sum()
        return jnp.log(jnp.diag(self.root)).sum() - (_FREEDOM + len(self.root)) / 2 * jnp.log1p(distance / _FREEDOM)


def improve_cutpoints(cutpoints: Cutpoints | None, scores: Array, rows: Rows) -> Cutpoints | None:
    """One Newton step, if it raises the likelihood."""
    if cutpoints is None or len(cutpoints) == 1:
        return cutpoints
    here = _newton(cutpoints, scores, rows, 0)
    gains = Interval.of(scores, rows.targets, here.target).log_probability() - here.log_probabilities
    return jnp.where(rows.total(gains) > 0, here.target, cutpoints)


def draw_cutpoints(key: Array, cutpoints: Cutpoints, scores: Array, rows: Rows, precision: Any) -> Cutpoints:
    """A Metropolis–Hastings step with the latent values integrated out, under a normal prior of this precision."""
    free = len(cutpoints) - 1
    if not free:
        return cutpoints
    here = _newton(cutpoints, scores, rows, precision)
    normal, chi, coin = jnp.split(jax.random.normal(key, (free + _FREEDOM + 1,), scores.dtype), [free, free + _FREEDOM])
    jump = solve_triangular(here.root.T, normal) / jnp.sqrt((chi**2).mean())
    proposal = here.target.at[1:].add(jump)
    there = _newton(proposal, scores, rows, precision)
    log_ratio = (
        rows.total(there.log_probabilities - here.log_probabilities)
        - precision * (proposal**2 - cutpoints**2).sum() / 2
        + there.log_density(cutpoints)
        - here.log_density(proposal)
    )
    accepted = (jnp.diff(proposal) > 0).all() & (jax.scipy.special.ndtr(coin[0]) < jnp.exp(log_ratio))
    return jnp.where(accepted, proposal, cutpoints)


def _newton(cutpoints: Cutpoints, scores: Array, rows: Rows, precision: Any) -> _Newton:
    interval = Interval.of(scores, rows.targets, cutpoints)
    assert interval.low is not None
    lower, upper = interval.densities()
    ends = jnp.stack([lower, lower * (lower - interval.low)]), jnp.stack([upper, upper * (upper + interval.high)])
    below, above = jnp.where(interval.sign < 0, ends[1], ends[0]), jnp.where(interval.sign < 0, ends[0], ends[1])
    terms = rows.masked_weights * jnp.vstack([below, above, lower * upper])
    by_class = rows.shards.sum(sum_by(terms.T, rows.targets, len(cutpoints) + 1))
    # Cutpoint c is the upper end of class c and the lower end of class c + 1.
    gradient = by_class[1:-1, 2] - by_class[2:, 0] - precision * cutpoints[1:]
    diagonal, between = by_class[1:-1, 3] + by_class[2:, 1] + precision + 1e-3, by_class[2:-1, 4]
    root = jnp.linalg.cholesky(jnp.diag(diagonal) - jnp.diag(between, 1) - jnp.diag(between, -1))
    step = jnp.pad(cho_solve((root, True), gradient), (1, 0))
    closing = (-jnp.diff(step) / jnp.diff(cutpoints)).max()  # no gap may lose more than half its width
    return _Newton(interval.log_probability(), cutpoints + step / jnp.maximum(2 * closing, 1), root)
