"""Muesli's policy update (arXiv 2104.06159). Actions are on the last axis; a mask of None allows them all."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

FORBIDDEN = -1e9  # a logit; finite, so that a mass of zero times its logarithm is zero

Policy = Float[Array, "*batch actions"]


def log_policy(logits: Policy, mask: Bool[Array, "*batch actions"] | None) -> Policy:
    return jax.nn.log_softmax(logits if mask is None else jnp.where(mask, logits, FORBIDDEN))


def cmpo(prior: Policy, advantages: Policy, clip: Float[Array, ""]) -> Policy:
    """The clipped MPO policy (eq. 7)."""
    weights = prior * jnp.exp(jnp.clip(advantages, -clip, clip))
    return weights / weights.sum(axis=-1, keepdims=True)


def kl_divergence(target: Policy, log_probabilities: Policy) -> Float[Array, "*batch"]:
    return (target * (jnp.log(jnp.where(target > 0, target, 1)) - log_probabilities)).sum(axis=-1)


def policy_gradient_loss(
    log_probability: Float[Array, "*batch"],
    behaviour: Float[Array, "*batch"],
    advantage: Float[Array, "*batch"],
    clips_gradient: bool,
) -> Float[Array, "*batch"]:
    """The importance ratio is clipped at one. With `clips_gradient`, a clipped ratio also gives no gradient."""
    ratio = jnp.exp(jnp.minimum(log_probability - jnp.log(behaviour), 0))
    return -advantage * (ratio if clips_gradient else jax.lax.stop_gradient(ratio) * log_probability)
