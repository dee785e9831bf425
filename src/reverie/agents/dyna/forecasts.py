"""What every model predicts of one step besides the next state: the reward, the ending and the allowed actions."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reverie.agents.metrics import mean_where
from reverie.agents.protocol import Blueprint
from reverie.compiler.columns import Pairs
from reverie.maths import categorical
from reverie.maths.two_hot import Codec
from reverie.nets.attention import Sizes
from reverie.nets.dense import Layers
from reverie.replay.views import Window


class Outcome(NamedTuple):
    """Logits."""

    reward: Float[Array, "batch atoms"]
    ending: Float[Array, "batch 2"]  # goes on, terminates
    mask: Float[Array, "batch actions"] | None

    @property
    def terminates(self) -> Array:
        return self.ending[:, 1] > self.ending[:, 0]

    @property
    def allowed(self) -> Array | None:
        """At least the likeliest action."""
        if self.mask is None:
            return None
        return (self.mask > 0) | (self.mask == self.mask.max(axis=-1, keepdims=True))


class Forecast(NamedTuple):
    state: Array  # the next features as `Columns`, or the numbers that a `FrameCodec` reads
    outcome: Outcome
    action: Float[Array, "batch actions"] | None = None  # logits of the action that must have been taken
    picks: Pairs | None = None  # what each slot of a bottleneck read


class OutcomeHeads(eqx.Module):
    reward: Layers
    ending: Layers
    mask: Layers | None

    def __init__(self, blueprint: Blueprint, width: int, sizes: Sizes, keys: Iterator[PRNGKeyArray]) -> None:
        actions = blueprint.spaces.actions
        self.reward, self.ending = sizes.dense(width, blueprint.dyna.reward_atoms, keys), sizes.dense(width, 2, keys)
        self.mask = sizes.dense(width, actions.count, keys) if actions.masked else None

    def __call__(self, x: Float[Array, "batch width"]) -> Outcome:
        return Outcome(self.reward(x), self.ending(x), None if self.mask is None else self.mask(x))


def outcome_losses(outcome: Outcome, step: Window, rewards: Codec) -> dict[str, Float[Array, " batch"]]:
    masses = rewards.encode(step.rewards[:, 0])
    losses = {
        "reward_loss": jax.vmap(categorical.cross_entropy)(masses, outcome.reward)
        - jax.vmap(categorical.entropy)(masses),
        "termination_loss": jax.vmap(categorical.cross_entropy)(jax.nn.one_hot(1 * step.terminated, 2), outcome.ending),
    }
    if outcome.mask is not None:
        mistakes = optax.sigmoid_binary_cross_entropy(outcome.mask, 1.0 * step.next_observation.mask).sum(axis=-1)
        losses["mask_loss"] = jnp.where(step.terminated, 0, mistakes)
    return losses


def outcome_diagnostics(outcome: Outcome, step: Window, rewards: Codec, unit: Float[Array, ""]) -> dict[str, Array]:
    is_right, is_rewarded = outcome.terminates == step.terminated, step.rewards[:, 0] > 0
    return {
        "reward_error": jnp.abs(rewards.decode(outcome.reward) - step.rewards[:, 0]).mean() * unit,
        "termination_accuracy": is_right.mean(),
        **mean_where("terminal_accuracy", is_right, step.terminated),
        # A model may learn the goal, which is one object, long before the hazards, which are many.
        **mean_where("rewarded_terminal_accuracy", is_right, step.terminated & is_rewarded),
        **mean_where("unrewarded_terminal_accuracy", is_right, step.terminated & ~is_rewarded),
        **mean_where("non_terminal_accuracy", is_right, ~step.terminated),
    }
