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
        firsts, counts = _boxes(picture.shape[axis], config.pixel_size[axis])
        # The matrix is spelled as a comparison, because stored it could outweigh the network.
        places = jnp.arange(picture.shape[axis], dtype=jnp.float32)[:, None] - firsts
        boxes = ((places >= 0) & (places < counts)).astype(jnp.float32)
        sums = (jnp.moveaxis(picture, axis, -1) @ boxes).astype(jnp.int32)
        weights = np.floor(0.5 + RESIZE_ONE / counts.astype(float)).astype(np.int32)
        means = jax.lax.div(sums * weights + RESIZE_ONE // 2, np.int32(RESIZE_ONE))
        picture = jnp.moveaxis(means.astype(jnp.float32), -1, axis)
    return picture


def _boxes(before: int, after: int) -> tuple[Float[np.ndarray, " after"], Float[np.ndarray, " after"]]:
    """The first of the pixels that Pillow averages into each new one, and their number."""
    from PIL import Image

    weights = Image.fromarray(np.eye(before, dtype=np.float32)).resize((after, before), Image.Resampling.BOX)
    is_inside = np.asarray(weights) > 0
    return is_inside.argmax(axis=0).astype(np.float32), is_inside.sum(axis=0).astype(np.float32)
