"""`envs.pictures.shrunk` in JAX, to the same bytes: Pillow's arithmetic is in fixed point."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reverie.envs.config import EnvConfig

LUMA, LUMA_ONE = (19595, 38470, 7471), 2**16
RESIZE_ONE = 2**22


def shrunk(picture: Float[Array, "height width 3"], config: EnvConfig) -> Float[Array, "height width channels"]:
    if config.grey:
        picture = jnp.floor(
            ((picture * np.array(LUMA, np.float32)).sum(axis=-1, keepdims=True) + LUMA_ONE / 2) / LUMA_ONE
        )
    for axis in (1, 0) if config.pixel_size else ():
        boxes = _boxes(picture.shape[axis], config.pixel_size[axis])
        sums = (jnp.moveaxis(picture, axis, -1) @ boxes).astype(jnp.int32)
        weights = np.floor(0.5 + RESIZE_ONE / boxes.sum(axis=0, dtype=float)).astype(np.int32)
        means = jax.lax.div(sums * weights + RESIZE_ONE // 2, np.int32(RESIZE_ONE))
        picture = jnp.moveaxis(means.astype(jnp.float32), -1, axis)
    return picture


def _boxes(before: int, after: int) -> Float[np.ndarray, "before after"]:
    """Which pixels Pillow averages into each new one."""
    from PIL import Image

    weights = Image.fromarray(np.eye(before, dtype=np.float32)).resize((after, before), Image.Resampling.BOX)
    return (np.asarray(weights) > 0).astype(np.float32)
