"""An environment in pure JAX. It compiles into one program with the agent, and seeds run side by side.

reverie train dqn examples/native_env.py:Catch --steps 20k --seeds 4
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

import reverie

SIDE = 5


class State(NamedTuple):
    height: Int[Array, ""]
    ball: Int[Array, ""]
    paddle: Int[Array, ""]


class Catch(reverie.NativeEnv):
    """Move a paddle under a falling ball: 1 for a catch, -1 for a miss. Methods handle one instance."""

    observation_space = Box(0, SIDE - 1, (3,))
    action_space = Discrete(3, start=-1)

    def reset(self, key: PRNGKeyArray) -> State:
        return State(jnp.int32(SIDE - 1), jax.random.randint(key, (), 0, SIDE), jnp.int32(SIDE // 2))

    def step(
        self, state: State, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[State, Float[Array, ""], Bool[Array, ""]]:
        state = State(state.height - 1, state.ball, jnp.clip(state.paddle + action, 0, SIDE - 1))
        landed = state.height == 0
        return state, landed * jnp.where(state.paddle == state.ball, 1.0, -1.0), landed

    def observe(self, state: State) -> Float[Array, "3"]:
        return jnp.array(state, jnp.float32)
