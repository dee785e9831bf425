"""Environments in pure JAX, which compile together with the agent."""

import abc
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Spaces


class NativeEnv(abc.ABC):
    """One copy of an environment as pure functions. Its state is any tree of arrays."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_steps: int | None = None

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """The first state of an episode."""

    @abc.abstractmethod
    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        """The next state, the reward, and whether the episode has terminated."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees, as `observation_space` describes it."""

    def action_mask(self, state: Any) -> Bool[Array, " actions"] | None:
        return None


class Copies(NamedTuple):
    state: Any
    age: Int[Array, " copies"]


class NativePool(NamedTuple):
    """Many copies of a native environment, with a step limit."""

    env: NativeEnv
    spaces: Spaces
    max_steps: int | None

    def reset(self, key: PRNGKeyArray, count: int) -> Copies:
        states = jax.vmap(self.env.reset)(jax.random.split(key, count))
        # A loop's carry must keep its type, which a weakly typed Python number would not.
        return Copies(jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states), jnp.zeros(count, jnp.int32))

    def frames(self, copies: Copies) -> Observation:
        def frame(state: Any, age: Array) -> Observation:
            observation, mask = self.env.observe(state), self.env.action_mask(state)
            arrays = [jnp.asarray(part.find(observation), part.dtype) for part in self.spaces.parts]
            if mask is not None:
                mask = jnp.asarray(mask, bool)
                mask |= ~mask.any()  # a terminal state may allow nothing, and its value must stay finite
            return self.spaces.assemble(arrays, mask, age, (), jnp)

        return jax.vmap(frame)(*copies)

    def step(self, copies: Copies, action: Int[Array, " copies"], key: PRNGKeyArray) -> tuple[Copies, Transition]:
        """Steps without restarting."""
        own_action = self.spaces.actions.decode(action, jnp)
        state, reward, terminated = jax.vmap(self.env.step)(
            copies.state, own_action, jax.random.split(key, len(action))
        )
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, copies.state)
        stepped, terminated = Copies(state, copies.age + 1), terminated.astype(bool)
        truncated = ~terminated & (self.max_steps is not None and stepped.age >= self.max_steps)
        frames, following = self.frames(copies), self.frames(stepped)
        return stepped, Transition(frames, action, reward.astype(jnp.float32), terminated, truncated, following)
