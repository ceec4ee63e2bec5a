"""The likelihood of a target given its score ŷ: the protocol that the loss and the solvers use, and its members."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

from jaxproc._core.arrays.indexing import sum_by
from jaxproc.fm._model.cutpoints import draw_cutpoints, improve_cutpoints
from jaxproc.fm._model.probit import Cutpoints, TruncatedNormal, class_probabilities
from jaxproc.fm._model.targets import Targets

type WorkingData = tuple[Float[Array, " n"], Float[Array, " n"] | None]
"""What a sweep fits by weighted least squares: residuals, and weights that multiply the rows' own. None means 1."""
type Draw[Extra] = tuple[Array, Extra, WorkingData]


class Likelihood[Y, Extra](ABC):
    """How a target y depends on its row's score ŷ. Give one to `as_rows`.

    Subclass it as a frozen dataclass, since JAX compiles once for likelihoods that are equal. SGD and `loss` need
    only `initial` and `deviance`. ALS and MCMC fit a normal model to its working residuals and weights, which by
    default are y − ŷ and 1. A likelihood's extra parameters, such as a probit's cutpoints, travel as the `cutpoints`
    of a solver's state, and are None if it has none.

    Attributes:
        n_classes: If y holds classes counted from 0, their number. None if it holds numbers.
        learns_noise: Whether MCMC draws the precision of the working residuals. Otherwise it is 1.
        deviance_per_loss: `loss` is the mean deviance over this, so that 2 gives the log loss.
        penalty_scale: Multiplies the default penalties.

    Examples:
        >>> import dataclasses
        >>> import jax.numpy as jnp
        >>> from jaxproc import fm
        >>> @dataclasses.dataclass(frozen=True)
        ... class Poisson(fm.Likelihood):
        ...     def initial(self, rows):
        ...         return jnp.log(rows.total(rows.targets) / rows.total_weight), None
        ...
        ...     def deviance(self, scores, y, cutpoints):
        ...         return 2 * (jnp.exp(scores) - y * scores)
        >>> rows = fm.as_rows([[1, 0], [1, 1]], [1, 3], likelihood=Poisson())
        >>> float(fm.loss(fm.Params(0.0, jnp.zeros(2), jnp.zeros((2, 1))), rows))
        1.0
    """

    n_classes: int | None = None
    learns_noise: bool = False
    deviance_per_loss: float = 2
    penalty_scale: float = 1

    @abstractmethod
    def initial(self, rows: Targets) -> tuple[Float[Array, ""], Extra]:
        """The best constant model, from which every solver starts.

        Args:
            rows: The training `Rows`.

        Returns:
            The intercept w₀, and the extra parameters.
        """

    @abstractmethod
    def deviance(self, scores: Array, y: Y, cutpoints: Extra) -> Float[Array, " n"]:
        """−2·log p(y | ŷ), up to a constant.

        Args:
            scores: (n,) ŷ, or (n, 2) for pairs.
            y: (n,) targets, or None for pairs.
            cutpoints: The extra parameters.

        Returns:
            (n,) deviances, not yet weighted.
        """

    def response(self, scores: Array, cutpoints: Extra, summarise: Callable[[Array], Array] = jnp.asarray) -> Array:
        """What a prediction averages over the draws: the mean of y, or each class's probability.

        Args:
            scores: (n,) ŷ, or (n, draws).
            cutpoints: The extra parameters, with the draws along a last axis if there are several.
            summarise: Applied to each class's part before they are joined, so that a mean over the draws need not
                store them all.

        Returns:
            (n, …), or (n, classes, …).
        """
        return summarise(scores)

    def working_data(self, scores: Array, rows: Targets, cutpoints: Extra) -> WorkingData:
        """What an ALS sweep fits by least squares: EM's E-step for a latent normal z, or the quadratic of IRLS.

        Args:
            scores: (n,) ŷ.
            rows: The training `Rows`.
            cutpoints: The extra parameters.

        Returns:
            (n,) residuals, such as E[z − ŷ | y]; and (n,) positive weights, or None if they are all 1.
            The deviance's slope in ŷ must be −2·weight·residual.
        """
        return rows.targets - scores, None

    def improve(self, scores: Array, rows: Targets, cutpoints: Extra) -> Extra:
        """ALS's and SGD's update of the extra parameters, once a step.

        Args:
            scores: (n,) ŷ.
            rows: The training `Rows`.
            cutpoints: The extra parameters.

        Returns:
            Extra parameters whose total deviance is no higher.
        """
        return cutpoints

    def draw(self, key: Array, scores: Array, rows: Targets, cutpoints: Extra, precision: ArrayLike) -> Draw[Extra]:
        """The Gibbs sampler's draw of the extra parameters and the latent values, given the scores.

        Args:
            key: A JAX random key.
            scores: (n,) ŷ.
            rows: The training `Rows`.
            cutpoints: The extra parameters.
            precision: Of the normal prior on the extra parameters.

        Returns:
            A key that is still unused, the new extra parameters, and working data: draws of z − ŷ, with their
            precisions.
        """
        return key, cutpoints, self.working_data(scores, rows, cutpoints)


@dataclass(frozen=True)
class Normal(Likelihood[Array, None]):
    """y ~ N(ŷ, 1/α). The deviance and the loss are the squared error, and MCMC learns α."""

    learns_noise, deviance_per_loss = True, 1

    def initial(self, rows: Targets) -> tuple[Array, None]:
        return rows.total(rows.targets) / rows.total_weight, None

    def deviance(self, scores: Array, y: Array, cutpoints: None) -> Array:
        return (scores - y) ** 2


@dataclass(frozen=True)
class Probit(Likelihood[Array, Cutpoints]):
    """The ordered probit: y = c if a latent z ~ N(ŷ, 1) lies between cutpoints c − 1 and c.

    The first cutpoint is 0, so two classes give the plain probit, P(y = 1) = Φ(ŷ).

    Args:
        n_classes: y holds classes from 0 to `n_classes` − 1.
    """

    n_classes: int = 2

    def initial(self, rows: Targets) -> tuple[Array, Cutpoints]:
        counts = rows.shards.sum(sum_by(rows.masked_weights, rows.targets, self.n_classes)) + 1e-4 * rows.total_weight
        quantiles = ndtri(jnp.cumsum(counts)[:-1] / counts.sum())
        return -quantiles[0], quantiles - quantiles[0]

    def deviance(self, scores: Array, y: Array, cutpoints: Cutpoints) -> Array:
        return -2 * TruncatedNormal.of(scores, y, cutpoints).log_probability()

    def response(self, scores: Array, cutpoints: Cutpoints, summarise: Callable[[Array], Array] = jnp.asarray) -> Array:
        scores = scores + 0 * scores  # an infinite score must not pass for a probability of 0 or 1
        return jnp.stack([*map(summarise, class_probabilities(scores, cutpoints.reshape(-1, *scores.shape[1:])))], 1)

    def working_data(self, scores: Array, rows: Targets, cutpoints: Cutpoints) -> WorkingData:
        return TruncatedNormal.of(scores, rows.targets, cutpoints).mean(), None

    def improve(self, scores: Array, rows: Targets, cutpoints: Cutpoints) -> Cutpoints:
        return improve_cutpoints(cutpoints, scores, rows) if self.n_classes > 2 else cutpoints

    def draw(self, key: Array, scores: Array, rows: Targets, cutpoints: Cutpoints, precision: ArrayLike) -> Draw:
        key, for_cutpoints, for_latents = jax.random.split(key, 3)
        if self.n_classes > 2:
            cutpoints = draw_cutpoints(for_cutpoints, cutpoints, scores, rows, precision)
        latent, weights = TruncatedNormal.of(scores, rows.targets, cutpoints), rows.masked_weights
        draw, mean = latent.draw(rows.shards.own_key(for_latents)), latent.mean()
        # A row of weight w stands for the mean of w latent draws: exact for 1, and else in its mean and variance.
        return key, cutpoints, (mean + (draw - mean) * jax.lax.rsqrt(jnp.where(weights > 0, weights, 1)), None)


@dataclass(frozen=True)
class PairwiseRanking(Likelihood[None, None]):
    """Bayesian personalised ranking (Rendle et al. 2009): a pair's first row wins with probability σ(ŷ₁ − ŷ₂)."""

    penalty_scale = 0.4  # this loss is flatter, and the full penalty erases V

    def initial(self, rows: Targets) -> tuple[Array, None]:
        return jnp.zeros((), rows.weights.dtype), None

    def deviance(self, scores: Array, y: None, cutpoints: None) -> Array:
        return 2 * jax.nn.softplus(scores[:, 1] - scores[:, 0])
