"""The `[env]` and `[atari]` settings."""

from dataclasses import dataclass
from typing import Any, Literal

from reverie.config.fields import setting, when
from reverie.config.needs import ENVIRONMENT

PIXELS = when("env.pixels")


@dataclass(frozen=True)
class EnvConfig:
    id: str = setting("", "The ENV argument, which always wins over this. Empty if it cannot be imported again.")
    search_path: str = setting("", "A folder in which to look for the module that `id` names.")
    kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment or its factory.", [ENVIRONMENT])
    native: bool = setting(True, "Use the compiled loop where the environment has a native form.")
    num_envs: int = setting(1, "Parallel environments for each seed.", [ENVIRONMENT], low=1, high=65_536)
    streams: int | None = setting(
        None, "The streams of a `reverie.Learner`, which sets this. They advance apart.", low=1, high=1_000_000
    )
    max_steps: int | None = setting(
        None, "Truncate episodes after this many steps.", [ENVIRONMENT], low=1, high=2_000_000_000
    )
    subprocess: bool = setting(False, "Step each hosted environment in a process of its own.", [ENVIRONMENT])
    asynchronous: bool = setting(
        False, "Each environment steps at its own pace, in a process that is replaced if it fails.", [ENVIRONMENT]
    )
    timeout: float = setting(
        120.0,
        "Seconds after which a start, a reset or a step counts as hung.",
        [ENVIRONMENT, when("env.asynchronous")],
        above=0,
        high=1_000_000,
    )
    frame_skip: int = setting(
        1, "Repeat each action this often, as one step of the hosted loop.", [ENVIRONMENT], low=1, high=1000
    )
    frame_stack: int = setting(1, "How many of the latest observations the agent sees.", low=1, high=256)
    stack_padding: Literal["zero", "repeat"] = setting("zero", "What fills a stack before the episode's start.")
    pixels: bool = setting(False, "Learn from rendered frames instead of the observation.", [ENVIRONMENT])
    pixel_size: tuple[int, ...] = setting(
        (72, 96),
        "Their height and width, after averaging by area. Empty keeps them as drawn.",
        [ENVIRONMENT, PIXELS],
        low=4,
        high=4096,
    )
    grey: bool = setting(False, "Turn rendered frames grey.", [ENVIRONMENT, PIXELS])
    action_plane: bool = setting(
        False, "Add to each rendered frame a plane that holds the action before it.", [ENVIRONMENT, PIXELS]
    )
    channels: Literal["auto", "first", "last"] = setting(
        "auto", "Where images have their channels. `auto` keeps a square whole, or else takes the shorter end."
    )
    action_mask: str = setting(
        "auto",
        "The key of `info` or of the observation, or the method, that gives the mask. `auto` knows the usual names; "
        "`off` reads no mask.",
    )
    action_bins: int | None = setting(
        None, "Divide each continuous action into this many values, from bound to bound.", low=2, high=4096
    )
    factored: Literal["auto", "on", "off"] = setting(
        "auto", "Learn a value for each choice of each factor of an action, not for each combination. `auto`: if many."
    )
    candidates: Literal["auto", "on", "off"] = setting(
        "auto", "Score the actions with one shared network, where the observation has a row for each."
    )
    mask_layout: Literal["auto", "combinations", "dimensions"] = setting(
        "auto", "What a mask has a flag for, where its shape fits both: each combination, or each dimension's choices."
    )

    @property
    def max_frames(self) -> int | None:
        """`max_steps`, as the environment itself counts."""
        return self.max_steps and self.max_steps * self.frame_skip


@dataclass(frozen=True)
class AtariConfig:
    size: int = setting(84, "The side of a frame, in pixels.", [ENVIRONMENT], low=16, high=160)
    crop: bool = setting(False, "Keep the screen's proportions, and cut off its top and bottom.", [ENVIRONMENT])
    sticky: float | None = setting(
        None,
        "The chance that a frame repeats the last action. `none` follows the id: 0.25 for v5, 0 for v4.",
        [ENVIRONMENT],
        low=0,
        high=1,
    )
    noops: int | None = setting(
        None,
        "A game starts with up to this many idle frames. `none` means 30, or 0 with sticky actions.",
        [ENVIRONMENT],
        low=0,
        high=1000,
    )
    life_loss: bool = setting(
        False, "A lost life ends the return that is learned. The game and its score go on.", [ENVIRONMENT]
    )
    fire_reset: bool = setting(False, "Press FIRE when a game starts, if it has that action.", [ENVIRONMENT])
    full_actions: bool = setting(False, "All 18 actions, not the game's minimal set.", [ENVIRONMENT])
    max_frames: int = setting(
        108_000, "Truncate a game after this many frames, four to a step.", [ENVIRONMENT], low=4, high=2_000_000_000
    )
