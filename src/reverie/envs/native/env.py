"""Environments in pure JAX, which compile together with the agent."""

import abc
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from reverie.errors import InputError
from reverie.spaces.data import Observation, Transition
from reverie.spaces.describe import declared_space, describe_actions
from reverie.spaces.observations import Part, Spaces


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


def _state_types(env: NativeEnv) -> Any:
    """Shapes and types that hold every state. A count that starts as 0 and then gains fractions is a float."""
    actions = describe_actions(declared_space(env, "action_space"))

    def step(state: Any) -> Any:
        return env.step(state, actions.decode(jnp.int32(0), jnp), jax.random.key(0))[0]

    def widened(old: Any, new: Any) -> Any:
        if old.shape != new.shape:
            raise ValueError(f"the shape {old.shape} becomes {new.shape}")
        return old if _is_key(old) else jax.ShapeDtypeStruct(old.shape, jnp.result_type(old.dtype, new.dtype))

    types = jax.tree.map(_plain_type, jax.eval_shape(env.reset, jax.random.key(0)))
    while True:  # one array's wider type may widen another in the next step
        stepped = jax.eval_shape(step, types)
        try:
            wider = jax.tree.map(widened, types, stepped)
        except ValueError as error:
            raise InputError(
                f"The state that step() returns is not laid out like that of reset() ({error!s:.300}). "
                "Give both the same arrays, with shapes that never change."
            ) from None
        if jax.tree.leaves(wider) == jax.tree.leaves(types):
            return types
        types = wider


def _plain_type(array: Any) -> jax.ShapeDtypeStruct:
    """Without the weak type of a Python number, which would yield to any narrower one."""
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _is_key(array: Any) -> bool:
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


class WithStandardKeys(NativeEnv):
    """A user's environment. It gets JAX's default keys, which some samplers need, and its state keeps one type."""

    def __init__(self, env: NativeEnv) -> None:
        self._env, self._shapes = env, _state_types(env)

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
        def typed(shape: Any, leaf: Any) -> Array:
            return jax.random.key_data(leaf) if _is_key(shape) else jnp.asarray(leaf).astype(shape.dtype)

        return jax.tree.map(typed, self._shapes, state)

    def _live(self, state: Any) -> Any:
        return jax.tree.map(
            lambda own, leaf: jax.random.wrap_key_data(leaf) if _is_key(own) else leaf, self._shapes, state
        )

    @staticmethod
    def _standard(key: PRNGKeyArray) -> PRNGKeyArray:
        return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")


class EnvStates(NamedTuple):
    state: Any
    age: Int[Array, " copies"]


class NativePool(NamedTuple):
    """Many copies of a native environment, with a step limit."""

    env: NativeEnv
    spaces: Spaces
    max_steps: int | None

    def reset(self, key: PRNGKeyArray, count: int) -> EnvStates:
        states = jax.vmap(self.env.reset)(jax.random.split(key, count))
        # A loop's carry must keep its type, which a weakly typed Python number would not.
        return EnvStates(jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states), jnp.zeros(count, jnp.int32))

    def frames(self, copies: EnvStates) -> Observation:
        return _allowing_some(self._frames(copies))

    def step(self, copies: EnvStates, action: Int[Array, " copies"], key: PRNGKeyArray) -> tuple[EnvStates, Transition]:
        """Steps without restarting."""
        own_action = self.spaces.actions.decode(action, jnp)
        state, reward, terminated = jax.vmap(self.env.step)(
            copies.state, own_action, jax.random.split(key, len(action))
        )
        state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, copies.state)
        stepped, terminated = EnvStates(state, copies.age + 1), terminated.astype(bool)
        truncated = ~terminated & (self.max_steps is not None and stepped.age >= self.max_steps)
        frames, following, reward = self._frames(copies), self._frames(stepped), reward.astype(jnp.float32)
        if isinstance(self.env, WithStandardKeys):
            # Compiled code cannot raise. The run stops at a reward of NaN, before anything is saved.
            is_sound = self._fits(frames, False) & self._fits(following, terminated)
            is_sound &= True if frames.mask is None else frames.mask.any(axis=-1)
            reward = jnp.where(is_sound, reward, jnp.nan)
        frames, following = _allowing_some(frames), _allowing_some(following)
        return stepped, Transition(frames, action, reward, terminated, truncated, following)

    def _frames(self, copies: EnvStates) -> Observation:
        def frame(state: Any, age: Array) -> Observation:
            observation, actions, mask = self.env.observe(state), self.spaces.actions, None
            if actions.masked and not self.spaces.mask_is_observed:
                mask = actions.read_mask(self.env.action_mask(state), jnp)
            arrays = [_as_stored(part, part.find(observation)) for part in self.spaces.parts]
            return self.spaces.assemble(arrays, mask, age, (), jnp)

        return jax.vmap(frame)(*copies)

    def _fits(self, frames: Observation, is_terminal: Array | bool) -> Bool[Array, " copies"]:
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


def _allowing_some(frames: Observation) -> Observation:
    """A terminal state may allow nothing, and its value must stay finite."""
    if frames.mask is None:
        return frames
    return frames._replace(mask=frames.mask | ~frames.mask.any(axis=-1, keepdims=True))
