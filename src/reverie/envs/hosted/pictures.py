"""Gets an environment's picture, and shrinks it to what an agent sees."""

import importlib.util
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import UInt8

from reverie.envs.config import EnvConfig
from reverie.envs.hosted.checked import ENV_ERRORS, failure
from reverie.errors import InputError, missing_extra

Picture = UInt8[np.ndarray, "height width 3"]


def drawn(env: gymnasium.Env[Any, Any]) -> Picture | None:
    """What `env` renders, if that is an image."""
    try:
        image: Any = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        return None
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this environment", "video") from error
    except ENV_ERRORS as error:
        raise InputError(f"render() {failure(error)}") from error
    if not (isinstance(image, np.ndarray) and image.ndim in (2, 3)):
        return None
    return as_picture(image.reshape(*image.shape[:2], -1)[..., :3])


def as_picture(image: np.ndarray) -> Picture:
    """Other than three channels become grey, and numbers up to 1 are fractions of white."""
    if image.shape[-1] != 3:
        image = image.max(axis=-1, keepdims=True).repeat(3, axis=-1)
    if image.dtype == np.uint8:
        return image
    return np.clip(image * 255.0 if image.max() <= 1 else image, 0, 255).astype(np.uint8)


def shrunk(picture: Picture, config: EnvConfig) -> UInt8[np.ndarray, "height width channels"]:
    """`picture` as the agent sees it."""
    if importlib.util.find_spec("PIL") is None:
        raise missing_extra("env.pixels", "video")
    from PIL import Image

    image = Image.fromarray(picture)
    image = image.convert("L") if config.grey else image
    if config.pixel_size:
        image = image.resize((config.pixel_size[1], config.pixel_size[0]), Image.Resampling.BOX)
    return np.asarray(image).reshape(image.height, image.width, -1)
