"""How a target weighs the next state's actions. Functions take one example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reverie.agents.value.distributions import Backup
from reverie.maths.policies import Mask, greedy, soft_policy


def greedy_backup(
    reward: Float[Array, ""],
    discount: Float[Array, ""],
    next_values: Float[Array, " actions"],
    next_mask: Mask,
) -> Backup:
    """Q-learning; double Q-learning (arXiv 1509.06461) if the online network gave `next_values`."""
    return Backup(reward, discount, jax.nn.one_hot(greedy(next_values, next_mask), len(next_values), dtype=jnp.float32))


class Munchausen(NamedTuple):
    """Munchausen RL (arXiv 2007.14430, eq. 7)."""

    temperature: Float[Array, ""]
    scale: Float[Array, ""]
    floor: Float[Array, ""]

    def reward_bonus(self, values: Float[Array, " actions"], mask: Mask, action: Int[Array, ""]) -> Float[Array, ""]:
        _, scaled_log_policy = soft_policy(values, mask, self.temperature)
        return self.scale * jnp.clip(scaled_log_policy[action], self.floor, 0)

    def backup(
        self,
        reward: Float[Array, ""],
        discount: Float[Array, ""],
        next_values: Float[Array, " actions"],
        next_mask: Mask,
    ) -> Backup:
        policy, scaled_log_policy = soft_policy(next_values, next_mask, self.temperature)
        return Backup(reward, discount, policy, -scaled_log_policy)
