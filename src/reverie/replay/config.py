"""The `[replay]` settings."""

from dataclasses import dataclass
from typing import Literal

from reverie.config.fields import Need, Schedule, setting, when
from reverie.config.needs import ACTION_VALUES, TRACES

_PRIORITIES = (ACTION_VALUES, when("replay.prioritized"))
_MEMORY = [Need("net.memory", lambda config: config.net.memory > 0)]


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int = setting(100_000, "Transitions kept, over all environments of one seed.", low=1)
    prioritized: bool = setting(False, "Sample by priority rather than uniformly.")
    priority_exponent: float = setting(0.5, "ω: sample in proportion to priority^ω.", _PRIORITIES, low=0, high=2)
    priority_offset: float = setting(1e-6, "Added to every error, so that no priority is zero.", _PRIORITIES, above=0)
    priority_cap: float | None = setting(None, "The largest priority.", _PRIORITIES, above=0)
    first_priority: Literal["seen", "stored", "actor"] = setting(
        "seen",
        "New transitions get the largest priority ever seen, the largest now stored, or their own TD error.",
        _PRIORITIES,
    )
    importance_exponent: Schedule = setting(
        Schedule.constant(1.0), "β: how far weights undo the bias of priorities.", _PRIORITIES, low=0, high=1
    )
    importance_scale: Literal["mean", "batch", "buffer"] = setting(
        "mean",
        "What has weight 1: the mean priority, or the lowest in the batch (which is biased) or in the whole replay.",
        _PRIORITIES,
    )
    stratified: bool = setting(True, "Draw once in each equal slice of the total priority.", _PRIORITIES)
    sequence_length: int = setting(
        64, "Steps of a sequence that are learned from. One begins every half of that.", _MEMORY, low=1, high=10_000
    )
    burn_in: int = setting(8, "Steps before those, which only refresh the stored memory.", _MEMORY, low=0, high=10_000)
    on_policy: bool = setting(False, "Learn each cycle from its own steps alone, in shuffled epochs.", [TRACES])
    rollout_length: int = setting(
        16,
        "Consecutive steps that are drawn together for λ-returns.",
        [TRACES, Need("replay.on_policy false", lambda config: not config.replay.on_policy)],
        low=1,
        high=10_000,
    )
