"""A trained policy, for use without the environment."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from reverie.acting.episodes import Episodes, PerThread, Shared
from reverie.acting.given import read_frames
from reverie.acting.player import PlayerState
from reverie.acting.programs import Programs
from reverie.compiler import runtime
from reverie.errors import InputError
from reverie.settings.policy_file import SavedPolicy, open_policy
from reverie.spaces.actions import NOTHING, as_array
from reverie.spaces.data import Observation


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
    """Greedy and deterministic. It takes one observation or a batch, as the environment gives them.

    Each thread plays its own episodes. A copy or a pickle goes on from the open episode, independently.
    """

    def __init__(self, saved: SavedPolicy) -> None:
        self._bind(Programs(saved.config, saved.spaces, saved.arrays), PerThread(Episodes()))

    def stream(self) -> "Policy":
        """A policy with the same weights and compiled programs, and one new episode state, whichever thread calls."""
        return self._with(Shared(Episodes()))

    def reset(self, rows: Any = None) -> None:
        """Call between episodes: it clears frame stacks and recurrent state.

        `rows` has a bool for each member of the batch, such as `terminated | truncated`. Only those start again.
        """
        with self._episodes.turn:
            self._episodes.current = Episodes() if rows is None else self._restarted(self._episodes.current, rows)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """An action of the environment's own space. For a batch, each of its arrays has a leading axis.

        A policy that was trained with masks needs `action_mask`, unless the observation holds it. The word "all" adds
        no restriction.
        """
        spaces = self._programs.spaces
        if action_mask is None and spaces.actions.masked and not spaces.mask_is_observed:
            raise InputError(
                "This policy was trained with action masks, and could choose a forbidden action without one. "
                'Pass action_mask, or action_mask="all" where every action is allowed.'
            )
        with self._episodes.turn:
            memory, frames, is_batch = self._inputs(observation, action_mask)
            if not spaces.actions.allows_some(frames.mask).all():
                hint = " A vector environment shows episodes' last steps too, unless its autoreset_mode is SAME_STEP."
                raise InputError(
                    f"The policy was given an action_mask that {NOTHING[spaces.actions.factored]}. "
                    f"Allow at least one action.{hint * is_batch}"
                )
            chosen, memory = self._programs.act(memory, frames)
            chosen = np.asarray(chosen)
            self._episodes.current = Episodes(memory, frames.age + 1, chosen.reshape(len(chosen), -1)[:, 0])
        return spaces.actions.decode(chosen.astype(np.int64) if is_batch else chosen[0].tolist())

    def values(self, observation: Any) -> Float[np.ndarray, "*batch actions"]:
        """Each action's expected return, in the environment's units. This is not a step: stacks stay as they are."""
        return self._read(self._programs.values, observation)

    def uncertainty(self, observation: Any) -> Float[np.ndarray, "*batch actions"]:
        """The deviation of each of `values` among an ensemble's heads. This is not a step either."""
        return self._read(self._programs.uncertainty, observation)

    def __copy__(self) -> "Policy":
        return self._with(type(self._episodes)(self._episodes.for_copy()))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Policy":
        """What the copies share never changes."""
        return self.__copy__()

    def __getstate__(self) -> tuple[Any, ...]:
        memory, *rest = self._episodes.for_copy()
        # Only the carry's leaves, because the types of an agent's own may not be importable.
        memory = memory and memory._replace(carry=jax.tree.leaves(memory.carry))
        return self._programs, type(self._episodes), Episodes(memory, *rest)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        programs, keeper, (memory, ages, last_actions) = state
        if memory is not None:
            structure = jax.tree.structure(programs.player.agent.init_carry(len(ages)))
            memory = memory._replace(carry=jax.tree.unflatten(structure, memory.carry))
        self._bind(programs, keeper(Episodes(memory, ages, last_actions)))

    def _bind(self, programs: Programs, episodes: PerThread | Shared) -> None:
        self._programs, self._episodes = programs, episodes
        self.frame_skip = programs.config.env.frame_skip  # how often to repeat each action

    def _with(self, episodes: PerThread | Shared) -> "Policy":
        other = object.__new__(type(self))
        other._bind(self._programs, episodes)
        return other

    def _restarted(self, episodes: Episodes, rows: Any) -> Episodes:
        ended, batch = np.atleast_1d(as_array(rows)), len(episodes.ages)
        if ended.dtype != bool or ended.ndim != 1 or batch not in (0, len(ended)):  # 0 and 1 could be indices
            raise InputError(
                f"reset was given {rows!r:.60}. Give True or False for each observation of the last batch, "
                "such as terminated | truncated."
            )
        if not (batch and ended.any()):
            return episodes
        # That restarts the carry. A stack restarts by itself at age 0.
        memory = self._programs.player.after_lost_lives(episodes.memory, jnp.asarray(ended))
        return Episodes(memory, np.where(ended, 0, episodes.ages), np.where(ended, 0, episodes.last_actions))

    def _read(self, program: Callable[..., Any], observation: Any) -> Float[np.ndarray, "*batch actions"]:
        memory, frames, is_batch = self._inputs(observation, None)
        numbers = np.array(program(memory, frames))
        return numbers if is_batch else numbers[0]

    def _inputs(self, observation: Any, mask: Any) -> tuple[PlayerState, Observation, bool]:
        programs, episodes = self._programs, self._episodes.current
        frames, is_batch = read_frames(programs.spaces, programs.config.env, observation, mask, episodes.last_actions)
        if (count := len(frames.age)) != len(episodes.ages):  # a batch of another size cannot continue them
            episodes = Episodes(programs.player.start(count), np.zeros(count, np.int32))
        return episodes.memory, frames._replace(age=episodes.ages), is_batch
