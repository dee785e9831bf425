"""Fits a user's native environment to the compiled loop."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError
from reverie.spaces.action_spaces import example_action
from reverie.spaces.describe import declared_space


class StandardEnv(NativeEnv):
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

    def has_timed_out(self, state: Any) -> Bool[Array, ""] | bool:
        return self._env.has_timed_out(self._live(state))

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


def _state_types(env: NativeEnv) -> Any:
    """Shapes and types that hold every state. A count that starts as 0 and then gains fractions is a float."""
    action = example_action(declared_space(env, "action_space"), jnp)

    def step(state: Any) -> Any:
        return env.step(state, action, jax.random.key(0))[0]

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
