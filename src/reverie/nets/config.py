"""The `[net]` settings."""

from dataclasses import dataclass
from typing import Literal

from reverie.config.fields import Need, setting, when
from reverie.config.needs import ACTION_VALUES

# A user's torso may read the same settings.
_SET_TORSO = Need("net.torso set", lambda config: config.net.torso == "set" or ":" in config.net.torso)
_VALUE_AGENT = when("agent.kind", "value")


@dataclass(frozen=True)
class NetConfig:
    hidden: tuple[int, ...] = setting(
        (64, 64), "Widths of the dense layers. The last is the head's; the others end the torso.", low=1
    )
    torso: str = setting(
        "auto",
        "`auto` follows the observation space. For images also `nature`, `small`, `der`, `minatar`, `impala`, "
        "`impala-narrow` or `impala-small`. For a grid or an image, `set`. "
        "Or your own, as `file.py:Class` or `module:Class`.",
    )
    padded: bool = setting(False, "Pad convolutions, so that only their strides shrink an image.")
    embedding: int | None = setting(
        None,
        "Look categories up as learned vectors of this width. `none` means one-hot, or 64 above 1,024 categories.",
        low=1,
    )
    centre_pixels: bool = setting(
        False, "Subtract the running mean image and divide by the pixels' deviation, rather than by 255."
    )
    whiten_colours: bool = setting(
        False,
        "Read RGB as brightness and two contrasts of colour, each divided by its own deviation.",
        [when("net.centre_pixels")],
    )
    layer_norm: bool = setting(False, "Normalise each dense hidden layer before its ReLU.")
    dueling: bool = setting(False, "Split the head into a value and an advantage stream.")
    shared_streams: bool = setting(
        False, "The dueling streams share one hidden layer.", [ACTION_VALUES, when("net.dueling")]
    )
    noisy: bool = setting(False, "The head's layers carry learned noise.")
    noise: Literal["factorised", "independent"] = setting(
        "factorised", "How the noise is drawn.", [ACTION_VALUES, when("net.noisy")]
    )
    noise_scale: float = setting(0.5, "σ₀ of factorised noise.", [ACTION_VALUES, when("net.noisy")], low=0)
    memory: int = setting(0, "The width of an LSTM after the torso. 0 is none.", [_VALUE_AGENT], low=0, high=8192)
    init: Literal["uniform", "orthogonal", "he", "glorot"] = setting("uniform", "How plain layers start.")
    elapsed_steps: bool = setting(False, "Show the network how many steps the episode has lasted.")
    extractor: Literal["auto", "bow", "linear", "mlp", "raw", "atari", "atari-full", "atari-muzero", "procgen"] = (
        setting(
            "auto",
            "How `set` makes objects. `auto` is `bow` for categories, else `linear`, `procgen` or `atari` by size.",
            [_SET_TORSO],
        )
    )
    freeze_extractor: bool = setting(False, "The extractor keeps its first weights.", [_SET_TORSO])
    set_features: int = setting(24, "F: an object's features.", [_SET_TORSO], low=1, high=4096)
    set_positions: int = setting(8, "P: the learned numbers of its position.", [_SET_TORSO], low=0, high=8)
    set_heads: int = setting(8, "Heads of attention. They divide F + P; 0 is one for each number.", [_SET_TORSO], low=0)
    set_layers: int = setting(3, "Transformer layers of `set`.", [_SET_TORSO], low=0, high=32)
    set_depth: int = setting(3, "Dense layers in each of those.", [_SET_TORSO], low=1, high=16)
    set_width: int = setting(64, "Their width, and that of the mean over objects.", [_SET_TORSO], low=1, high=2**16)
    set_norm: bool = setting(True, "Layer normalisation in `set`, and in a model of its objects.", [_SET_TORSO])
