"""Parallel instances of a native environment, stepped as one batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from reverie.envs.native.env import NativeEnv
from reverie.envs.native.standard import StandardEnv
from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Part, Spaces


class EnvStates(NamedTuple):
    state: Any
    age: Int[Array, " envs"]


class NativePool(NamedTuple):
    """It adds the step limit, and reads observations as `spaces` says."""

    env: NativeEnv
    spaces: Spaces
    max_steps: int | None

    def reset(self, key: PRNGKeyArray, count: int) -> EnvStates:
        states = jax.vmap(self.env.reset)(jax.random.split(key, count))
        # A loop's carry must keep its type, which a weakly typed Python number would not.
        return EnvStates(jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states), jnp.zeros(count, jnp.int32))

    def frames(self, envs: EnvStates) -> Observation:
        return self._never_empty(self._frames(envs))

    def step(
        self, envs: EnvStates, action: Int[Array, "envs *factors"], key: PRNGKeyArray
    ) -> tuple[EnvStates, Transition]:
        """Steps without restarting."""
        own_action = self.spaces.actions.decode(action, jnp)
        state, reward, terminated = jax.vmap(self.env.step)(envs.state, own_action, jax.random.split(key, len(action)))
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, envs.state)
        stepped, terminated = EnvStates(state, envs.age + 1), terminated.astype(bool)
        is_at_limit = self.max_steps is not None and stepped.age >= self.max_steps
        truncated = ~terminated & (is_at_limit | jax.vmap(self.env.has_timed_out)(state))
        frames, following, reward = self._frames(envs), self._frames(stepped), reward.astype(jnp.float32)
        if isinstance(self.env, StandardEnv):
            # Compiled code cannot raise. The run stops at a reward of NaN, before anything is saved.
            is_sound = self._fits(frames, False) & self._fits(following, terminated)
            is_sound &= True if frames.mask is None else self.spaces.actions.allows_some(frames.mask, jnp)
            reward = jnp.where(is_sound, reward, jnp.nan)
        frames, following = self._never_empty(frames), self._never_empty(following)
        return stepped, Transition(frames, action, reward, terminated, truncated, following)

    def _frames(self, envs: EnvStates) -> Observation:
        def frame(state: Any, age: Array) -> Observation:
            observation, actions, mask = self.env.observe(state), self.spaces.actions, None
            if actions.masked and not self.spaces.mask_is_observed:
                mask = actions.read_mask(self.env.action_mask(state), jnp)
            arrays = [_as_stored(part, part.find(observation)) for part in self.spaces.parts]
            return self.spaces.assemble(arrays, mask, age, (), jnp)

        return jax.vmap(frame)(*envs)

    def _never_empty(self, frames: Observation) -> Observation:
        return (
            frames if frames.mask is None else frames._replace(mask=self.spaces.actions.never_empty(frames.mask, jnp))
        )

    def _fits(self, frames: Observation, is_terminal: Array | bool) -> Bool[Array, " envs"]:
        fits = jnp.ones(len(frames.age), bool)
        if frames.codes is not None:
            is_inside = (frames.codes >= 0) & (frames.codes < np.array(self.spaces.code_sizes))
            fits &= is_inside.all(axis=-1) | is_terminal
        for numbers in (frames.vector, *frames.images):
            if numbers is not None and numbers.dtype == jnp.float32:
                fits &= jnp.isfinite(numbers).reshape(len(fits), -1).all(axis=-1)
        return fits


def _as_stored(part: Part, value: Any) -> Array:
    """What `Part.check` does on the host."""
    array = jnp.asarray(value)
    if part.offsets:
        # An unsigned difference below zero wraps, and is right again as a signed one.
        array = array.reshape(part.shape) - part.offset.astype(array.dtype)
        array = array.astype(int) if array.dtype.kind == "u" else array
    if part.dtype == "uint8" and array.dtype not in (jnp.uint8, jnp.bool_):
        array = jnp.clip(array.astype(jnp.float32), 0, 255)
    return array.astype(part.dtype)
