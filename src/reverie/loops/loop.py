"""What training asks of a loop. Every list has an entry for each seed."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from reverie.acting.player import Player
from reverie.loops.learning import MetricSums
from reverie.storage.arrays import Arrays

STEPS_PER_CALL = 4096


class Rollout(NamedTuple):
    """What happened to one seed in some cycles."""

    rewards: Float[np.ndarray, "time envs"]
    ends: Bool[np.ndarray, "time envs"]
    actions: Int[np.ndarray, "time envs factors"]  # as codes
    infos: Float[np.ndarray, "time envs keys"] | None
    sums: MetricSums


class StreamEpisode(NamedTuple):
    step: int
    stream: int
    total_reward: float
    length: int
    info: tuple[float, ...]


class StreamRollout(NamedTuple):
    """What happened in streams that advance apart, up to `step`."""

    step: int
    episodes: list[StreamEpisode]
    actions: Int[np.ndarray, "steps *factors"]
    rewards: Float[np.ndarray, " steps"]
    sums: MetricSums
    lags: float | None = None  # with collectors: the updates by which each step's weights were behind, summed
    failures: int = 0  # of collectors, in the whole run


class Recordable(Protocol):
    """What a run's records ask of any loop."""

    player: Player
    metric_names: tuple[str, ...]
    collectors: int  # groups of environments; only the first is in a rollout

    def actors(self) -> list[Any]: ...

    def snapshot(self) -> list[Arrays]:
        """Views of the live state. Drop them before the next cycle, or it has to copy the replay."""


class Loop(Recordable, Protocol):
    """One that plays environments of its own."""

    max_cycles: int  # in one call of `advance`

    def start(self, actors: Sequence[Any] | None) -> None:
        """Begins at step 0, with these weights if given."""

    def restore(self, snapshots: Sequence[Arrays], step: int) -> list[Bool[np.ndarray, " envs"]]:
        """Continues from `snapshot`, whose large arrays may be on disk. Flags the open episodes that it truncates."""

    def advance(self, step: int, cycles: int) -> Sequence[Rollout | StreamRollout]:
        """Where environments step together, the results never depend on how a run is divided into calls."""
