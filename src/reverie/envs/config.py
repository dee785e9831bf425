"""The `[env]` settings."""

from dataclasses import dataclass
from typing import Any, Literal

from reverie.config.fields import setting


@dataclass(frozen=True)
class EnvConfig:
    id: str = setting("", "The ENV argument, which always wins over this. Empty if it cannot be imported again.")
    search_path: str = setting("", "A folder in which to look for the module that `id` names.")
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment or its factory.")
    native: bool = setting(True, "Use the compiled loop where the environment has a native form.")
    num_envs: int = setting(1, "Copies of the environment for each seed.", low=1, high=65_536)
    max_steps: int | None = setting(None, "Truncate episodes after this many steps.", low=1, high=2_000_000_000)
    subprocess: bool = setting(False, "Step each hosted copy in a process of its own.")
    frame_stack: int = setting(1, "How many of the latest observations the agent sees.", low=1, high=256)
    stack_padding: Literal["zero", "repeat"] = setting("zero", "What fills a stack before the episode's start.")
    channels: Literal["auto", "first", "last"] = setting(
        "auto", "Where images have their channels. `auto` takes the shorter end."
    )
