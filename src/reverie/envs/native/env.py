"""Environments in pure JAX, which compile together with the agent."""

import abc
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8


class NativeEnv(abc.ABC):
    """One instance of an environment as pure functions. Its state is any tree of arrays."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    max_steps: int | None = None
    action_names: tuple[str, ...] = ()  # for videos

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

    def has_timed_out(self, state: Any) -> Bool[Array, ""] | bool:
        """Whether the episode is truncated in this state, beside `max_steps`."""
        return False

    def render(self, state: Any) -> UInt8[np.ndarray, "height width 3"] | None:
        """A picture for `reverie watch`. It is not compiled, so it may use NumPy."""
        return None
