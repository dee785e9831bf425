"""What K heads' action values say together. A mask of None allows every action."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reverie.maths.policies import Mask, greedy

LEAST_INFORMATION = 1e-5

Values = Float[Array, "heads actions"]


def deviation(values: Float[Array, "heads *shape"]) -> Float[Array, "*shape"]:
    """σ, dividing by K (arXiv 1706.01502)."""
    return values.std(axis=0)


def upside(values: Float[Array, "heads *shape"]) -> Float[Array, "*shape"]:
    """ν: the mean excess over the mean, which counts only the optimistic heads."""
    return jnp.maximum(values - values.mean(axis=0), 0).mean(axis=0)


def votes(values: Values, mask: Mask) -> Float[Array, " actions"]:
    """How many heads find each action best."""
    return jax.nn.one_hot(jax.vmap(greedy, (0, None))(values, mask), values.shape[1], dtype=jnp.float32).sum(axis=0)


def information_ratio(
    values: Values, mask: Mask, weight: Float[Array, ""], noise: Float[Array, ""]
) -> Float[Array, " actions"]:
    """Squared regret over information gain, which IDS minimises (arXiv 1812.07544)."""
    mean, sigma = values.mean(axis=0), deviation(values)
    regret = jnp.max(mean + weight * sigma, where=mask, initial=-jnp.inf) - (mean - weight * sigma)
    return regret**2 / (jnp.log1p((sigma / noise) ** 2) + LEAST_INFORMATION)
