"""The five MinAtar games (arXiv 1903.03176), from the `pgx` library, with the original's sticky actions."""

import dataclasses
import importlib
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from reverie.envs.native.env import NativeEnv
from reverie.errors import InputError

ACTIONS = ("wait", "left", "up", "right", "down", "fire")
CELL_PIXELS = 32
# Black, then a colour for each channel.
COLOURS = np.frombuffer(
    bytes.fromhex("000000 4e9be6 f2f2f2 6b7280 f28e2b 59c26a e15759 edc948 b07aa1 76d7d2 ff9da7"), "u1"
)


class MinAtar(NativeEnv):
    """The state is a dict of pgx's fields, so that a checkpoint holds them by name."""

    def __init__(self, game: str, minimal_actions: bool, sticky_action_prob: float = 0.1) -> None:
        if not (isinstance(sticky_action_prob, int | float) and 0 <= sticky_action_prob <= 1):
            raise InputError(f"sticky_action_prob = {sticky_action_prob!r} is no probability. Give 0 to 1.")
        module = importlib.import_module(f"pgx.minatar.{game}")
        kind = getattr(module, f"MinAtar{game.title().replace('_', '')}")
        self._game = kind(use_minimal_action_set=minimal_actions, sticky_action_prob=sticky_action_prob)
        self._state_type = module.State
        shapes = jax.eval_shape(self._game.init, jax.random.key(0))
        self.observation_space = gymnasium.spaces.Box(0, 1, shapes.observation.shape, np.bool_)
        self.action_space = gymnasium.spaces.Discrete(len(shapes.legal_action_mask))
        numbers = self._game.minimal_action_set.tolist() if minimal_actions else range(len(ACTIONS))
        self.action_names = tuple(ACTIONS[number] for number in numbers)

    def reset(self, key: PRNGKeyArray) -> dict[str, Array]:
        return _fields(self._game.init(key))

    def step(self, state: Any, action: Array, key: PRNGKeyArray) -> tuple[Any, Float[Array, ""], Bool[Array, ""]]:
        stepped = self._game.step(self._state_type(**state), action, key)
        return _fields(stepped), stepped.rewards[0], stepped.terminated

    def observe(self, state: Any) -> Bool[Array, "10 10 channels"]:
        return state["observation"]  # type: ignore[no-any-return]

    def render(self, state: Any) -> UInt8[np.ndarray, "height width 3"]:
        cells = np.asarray(state["observation"])
        topmost = (cells * np.arange(1, cells.shape[-1] + 1)).max(axis=-1)
        return COLOURS.reshape(-1, 3)[topmost].repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)


def _fields(state: Any) -> dict[str, Array]:
    return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
