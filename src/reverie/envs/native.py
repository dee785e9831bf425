"""Environments in pure JAX, which compile together with the agent."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Spaces


class NativeEnv(abc.ABC):
    """One copy of an environment as pure functions. Its state is any tree of arrays."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_steps: int | None = None
    action_names: tuple[str, ...] = ()  # for films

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

    def render(self, state: Any) -> UInt8[np.ndarray, "height width 3"] | None:
        """A picture for `reverie watch`. It is not compiled, so it may use NumPy."""
        return None


class WithStandardKeys(NativeEnv):
    """Gives a user's environment JAX's default keys, which some samplers need, and stores those that it keeps."""

    def __init__(self, env: NativeEnv) -> None:
        self._env, self._shapes = env, jax.eval_shape(env.reset, jax.random.key(0))

    def reset(self, key: PRNGKeyArray) -> Any:
        return self._stored(self._env.reset(self._standard(key)))

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        state, reward, terminated = self._env.step(self._live(state), action, self._standard(key))
        return self._stored(state), reward, terminated

    def observe(self, state: Any) -> Any:
        return self._env.observe(self._live(state))

    def action_mask(self, state: Any) -> Bool[Array, " actions"] | None:
        return self._env.action_mask(self._live(state))

    def _stored(self, state: Any) -> Any:
        return self._map_keys(jax.random.key_data, state)

    def _live(self, state: Any) -> Any:
        return self._map_keys(jax.random.wrap_key_data, state)

    def _map_keys(self, convert: Callable[[Array], Array], state: Any) -> Any:
        def converted(shape: Any, leaf: Array) -> Array:
            return convert(leaf) if jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key) else leaf

        return jax.tree.map(converted, self._shapes, state)

    @staticmethod
    def _standard(key: PRNGKeyArray) -> PRNGKeyArray:
        return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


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
