"""A trained policy, for use without the environment."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from reverie.acting.player import build_player
from reverie.agents.protocol import Mode
from reverie.compiler import runtime
from reverie.compiler.options import jit
from reverie.envs.hosted.pictures import as_picture, shrunk
from reverie.errors import InputError
from reverie.settings.policy_file import SavedPolicy, open_policy
from reverie.spaces.actions import NOTHING, Mismatch, as_array
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation
from reverie.spaces.given import allows_all, by_columns, refuse_reset_pair
from reverie.storage.arrays import filled


def load(
    run: str | os.PathLike[str],
    seed: int | None = None,
    which: str = "last",
    *,
    trust_code: bool = False,
    code_dir: str | os.PathLike[str] | None = None,
) -> "Policy":
    """The greedy policy of a run folder or a policy file.

    `seed` defaults to the run's first. `which` is "last", or "best" for the best evaluated.
    A torso or an agent that the policy names is imported only with `trust_code`, unless this process trained with it.
    `code_dir` is the folder that holds its file, for a policy that has left its run.
    """
    runtime.configure()
    return Policy(open_policy(run, seed, which, trust_code, code_dir))


class Policy:
    """Greedy and deterministic. It takes one observation or a batch, as the environment gives them."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._spaces, self._player = saved.spaces, build_player(saved.config, saved.spaces)
        self._actor, structure = jax.tree.flatten(jax.device_put(filled(self._player.actor_shapes(), saved.arrays)))

        def act(actor: Any, memory: Any, frames: Observation) -> Any:
            decision, memory = self._player.act(actor, memory, frames, jax.random.key(0), jnp.int32(0), Mode.GREEDY)
            return decision.action, memory

        def compiled(read: Callable[..., Any]) -> Callable[..., Any]:
            return jit(lambda actor, memory, frames: read(jax.tree.unflatten(structure, actor), memory, frames))

        self._act, self._values, self._uncertainty = map(compiled, (act, self._player.values, self._player.uncertainty))
        self._env = saved.config.env
        self.frame_skip = self._env.frame_skip  # how often to repeat each action
        self.reset()

    def reset(self, rows: Any = None) -> None:
        """Call between episodes: it clears frame stacks and recurrent state.

        `rows` has a bool for each member of the batch, such as `terminated | truncated`. Only those start again.
        """
        if rows is None:
            self._memory: Any = None
            self._ages, self._last_actions = np.zeros(0, np.int32), np.zeros(0, np.int32)
            return
        ended, batch = np.atleast_1d(as_array(rows)), len(self._ages)
        if ended.dtype != bool or ended.ndim != 1 or batch not in (0, len(ended)):  # 0 and 1 could be indices
            raise InputError(
                f"reset was given {rows!r:.60}. Give True or False for each observation of the last batch, "
                "such as terminated | truncated."
            )
        if batch and ended.any():
            # That restarts the carry. A stack restarts by itself at age 0.
            self._memory = self._player.after_lost_lives(self._memory, jnp.asarray(ended))
            self._ages, self._last_actions = (np.where(ended, 0, own) for own in (self._ages, self._last_actions))

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """An action of the environment's own space. For a batch, each of its arrays has a leading axis.

        A policy that was trained with masks needs `action_mask`, unless the observation holds it. The word "all" adds
        no restriction.
        """
        if action_mask is None and self._spaces.actions.masked and not self._spaces.mask_is_observed:
            raise InputError(
                "This policy was trained with action masks, and could choose a forbidden action without one. "
                'Pass action_mask, or action_mask="all" where every action is allowed.'
            )
        frames, is_batch = self._frames(observation, action_mask)
        if not self._spaces.actions.allows_some(frames.mask).all():
            hint = " A vector environment shows episodes' last steps too, unless its autoreset_mode is SAME_STEP."
            raise InputError(
                f"The policy was given an action_mask that {NOTHING[self._spaces.actions.factored]}. "
                f"Allow at least one action.{hint * is_batch}"
            )
        chosen, self._memory = self._act(self._actor, self._memory_for(frames), frames)
        codes = np.asarray(chosen, np.int64)
        self._ages, self._last_actions = frames.age + 1, np.asarray(chosen).reshape(len(codes), -1)[:, 0]
        return self._spaces.actions.decode(codes if is_batch else codes[0].tolist())

    def values(self, observation: Any) -> Float[np.ndarray, "*batch actions"]:
        """Each action's expected return, in the environment's units. This is not a step: stacks stay as they are."""
        return self._read(self._values, observation)

    def uncertainty(self, observation: Any) -> Float[np.ndarray, "*batch actions"]:
        """The deviation of each of `values` among an ensemble's heads. This is not a step either."""
        return self._read(self._uncertainty, observation)

    def _read(self, program: Callable[..., Any], observation: Any) -> Float[np.ndarray, "*batch actions"]:
        frames, is_batch = self._frames(observation, None)
        numbers = np.array(program(self._actor, self._memory_for(frames), frames))
        return numbers if is_batch else numbers[0]

    def _frames(self, observation: Any, mask: Any) -> tuple[Observation, bool]:
        try:
            frames, is_batch = self._encode(self._as_seen(observation) if self._env.pixels else observation)
            count = len(frames.age)
            given = self._masks(mask, count, is_batch)
            frames = frames._replace(mask=given if frames.mask is None else given & frames.mask)
        except Mismatch as error:
            raise InputError(f"The policy was given {error}.") from None
        return frames._replace(age=self._ages if count == len(self._ages) else np.zeros(count, np.int32)), is_batch

    def _memory_for(self, frames: Observation) -> Any:
        """A batch of another size cannot continue the same episodes."""
        return self._memory if len(frames.age) == len(self._ages) else self._player.start(len(frames.age))

    def _as_seen(self, pictures: Any) -> Any:
        """What the environment rendered, as it was shown in training."""
        array = as_array(pictures)
        has_channels = array.ndim > 2 and array.shape[-1] in (1, 3, 4)
        array = array if has_channels else array[..., None]
        if array.ndim not in (3, 4) or not array.size or array.dtype.kind not in "biuf":
            raise Mismatch(
                f"the shape {as_array(pictures).shape}, but it learned from pixels. Give what env.render() returns"
            )
        frames = np.array([shrunk(as_picture(one[..., :3]), self._env) for one in array.reshape(-1, *array.shape[-3:])])
        last = self._last_actions if len(frames) == len(self._ages) else np.zeros(len(frames), np.int32)
        frames, last = (frames, last) if array.ndim == 4 else (frames[0], last[0])
        return (frames, last) if self._env.action_plane else frames

    def _encode(self, observation: Any) -> tuple[Observation, bool]:
        spaces, first = self._spaces, self._spaces.parts[0]
        observation = by_columns(spaces, observation) if spaces.columns else observation
        refuse_reset_pair(spaces, observation)
        if first.path and isinstance(observation, list | np.ndarray) and len(observation):
            try:  # a list of dicts or tuples
                return batch_frames([spaces.encode(single, None, 0) for single in observation]), True
            except Mismatch:
                if isinstance(first.path[0], str):
                    raise
        shape = as_array(first.find(observation)).shape
        if len(shape) == len(first.given_shape) + 1 and shape[1:] == first.given_shape:
            if shape[0] == 0:
                raise Mismatch("an empty batch. Give at least one observation")
            return spaces.encode(observation, None, np.zeros(shape[0]), shape[:1]), True
        return batch_frames([spaces.encode(observation, None, 0)]), False

    def _masks(self, given: Any, count: int, is_batch: bool) -> np.ndarray:
        actions = self._spaces.actions
        if given is None or allows_all(given):
            return np.ones((count, actions.width), bool)
        if is_batch and isinstance(given, Mapping):
            given = _rows_of(given)
        elif is_batch and not np.iterable(given):
            given = [given]
        rows, everything = given if is_batch else [given], np.ones(actions.width, bool)
        masks = np.array([everything if allows_all(row) else actions.read_mask(row) for row in rows])
        if len(masks) != count:
            raise Mismatch(f"{len(masks)} action masks for {count} observations. Give one for each")
        return masks


def _rows_of(batch: Any) -> list[Any]:
    """A vector environment gives a batch of dicts as a dict of batches."""
    if not isinstance(batch, Mapping):
        return list(batch) if np.iterable(batch) else []
    return [dict(zip(batch, row, strict=True)) for row in zip(*map(_rows_of, batch.values()), strict=False)]
