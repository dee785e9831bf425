"""Shows a gymnax environment as a native one, by its interface alone: gymnax caps JAX's version, so it is optional."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from reverie.compiler import options
from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError
from reverie.spaces.action_spaces import example_action

LIMIT = "max_steps_in_episode"


class State(NamedTuple):
    observation: Any
    inner: Any
    truncated: Bool[Array, ""]


class FromGymnax(NativeEnv):
    """`made` is an environment, or the pair that `gymnax.make` gives. A longer `max_steps` replaces its limit."""

    def __init__(self, made: Any, max_steps: int | None = None) -> None:
        env, params = made if isinstance(made, tuple) else (made, None)
        params = getattr(env, "default_params", None) if params is None else params
        limit = getattr(params, LIMIT, None)
        if max_steps and limit is not None and max_steps > limit:
            params, limit = _with_limit(params, max_steps), max_steps
        self._env, self._params = env, params
        self.observation_space = _as_gymnasium_space(env.observation_space(params))
        self.action_space = _as_gymnasium_space(env.action_space(params))
        # `step` spends a reset on every call. But a wrapper works there, and only passes `step_env` on.
        self._is_bare = hasattr(type(env), "step_env") and not any(_overrides(env, name) for name in ("step", "reset"))
        # Before 1.0, `is_terminal` included the time limit, and environments from then still run.
        inner = getattr(getattr(env, "is_truncated", None), "__self__", None)  # under any wrappers
        self._reports_limit_as_end = inner is None or _overrides(inner, "is_terminal")
        self.max_steps = int(limit) if limit is not None and self._obeys_limit() else None

    def reset(self, key: PRNGKeyArray) -> State:
        observation, inner = (self._env.reset_env if self._is_bare else self._env.reset)(key, self._params)
        return State(observation, inner, jnp.bool_(False))

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> tuple[State, Float[Array, ""], Bool[Array, ""]]:
        return self._step(key, state.inner, action, self._params)

    def observe(self, state: State) -> Any:
        return state.observation

    def has_timed_out(self, state: State) -> Bool[Array, ""]:
        return state.truncated

    def _step(self, key: PRNGKeyArray, inner: Any, action: Array, params: Any) -> tuple[State, Array, Array]:
        state, reward, terminated, final = self._call(key, inner, action, params)
        if self._reports_limit_as_end and (limit := getattr(params, LIMIT, None)) is not None:
            # An end is real if it also comes under a later limit. XLA computes what the two calls share only once.
            later, _, is_real, _ = self._call(key, inner, action, _with_limit(params, limit + 1))
            state = state._replace(truncated=state.truncated | (terminated & ~is_real))
            terminated, final = terminated & is_real, later.observation if final is None else final
        if not (self._is_bare or final is None):
            shown = jax.tree.map(lambda last, own: jnp.where(state.truncated, last, own), final, state.observation)
            state = state._replace(observation=shown)
        return state, reward, terminated

    def _call(self, key: PRNGKeyArray, inner: Any, action: Array, params: Any) -> tuple[State, Array, Array, Any]:
        """The last is the observation before any reset; None where `step` does not give it."""
        env = self._env
        if self._is_bare:
            observation, inner, reward, terminated, _ = env.step_env(key, inner, action, params)
            truncated, final = hasattr(env, "is_truncated") and env.is_truncated(inner, params), observation
        else:
            observation, inner, reward, terminated, *flags, info = env.step(key, inner, action, params)
            truncated, final = (flags[0], info["final_observation"]) if flags else (False, None)
        terminated, truncated = (jnp.asarray(flag, bool).reshape(()) for flag in (terminated, truncated))
        return State(observation, inner, truncated), jnp.asarray(reward, jnp.float32).reshape(()), terminated, final

    def _obeys_limit(self) -> bool:
        """All parameters inherit one, of a single step, whether the environment reads it or not."""
        action = example_action(self.action_space, jnp)

        def is_cut(key: PRNGKeyArray) -> Array:
            first = self.reset(key).inner
            return self._step(key, first, action, _with_limit(self._params, 1))[0].truncated

        return bool(options.jit(is_cut)(jax.random.key(0)))


def _overrides(env: Any, name: str) -> bool:
    return sum(name in vars(kind) for kind in type(env).__mro__) > 1


def _with_limit(params: Any, limit: Any) -> Any:
    if isinstance(params, tuple):
        return params._replace(**{LIMIT: limit})  # type: ignore[attr-defined]
    return dataclasses.replace(params, **{LIMIT: limit})


def _as_gymnasium_space(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, gymnasium.Space):
        return space
    if isinstance(entries := getattr(space, "spaces", None), Mapping):
        return gymnasium.spaces.Dict({key: _as_gymnasium_space(entry) for key, entry in entries.items()})
    if entries is not None:
        return gymnasium.spaces.Tuple([_as_gymnasium_space(entry) for entry in entries])
    if hasattr(space, "n"):
        return gymnasium.spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise InputError(f"The gymnax space {space!r:.60} is not supported. Use Box, Discrete, Dict or Tuple.")
    shape, dtype = tuple(map(int, np.atleast_1d(space.shape))), np.dtype(space.dtype)
    bounds = (np.broadcast_to(np.asarray(bound, float), shape) for bound in (space.low, space.high))
    low, high = (bound.astype(dtype) if np.isfinite(bound).all() or dtype.kind == "f" else bound for bound in bounds)
    return gymnasium.spaces.Box(low, high, shape, dtype.type)
