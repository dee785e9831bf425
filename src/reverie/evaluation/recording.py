"""Plays a policy's first evaluation episode, and draws each moment. It needs the `video` extra."""

import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from reverie.acting.player import Player
from reverie.agents.protocol import Mode
from reverie.compiler import options
from reverie.envs.hosted.checked import EnvFault
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.hosted.rendering import RenderedEnv
from reverie.errors import missing_extra
from reverie.loops.keys import Purpose, key_for
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation

if TYPE_CHECKING:
    from reverie.video.overlay import Moment


def require_video(subject: str) -> None:
    if not all(map(importlib.util.find_spec, ("PIL", "imageio_ffmpeg"))):
        raise missing_extra(subject, "video")


class VideoRecorder:
    """Making it draws one picture, so that an environment which has none is refused at once."""

    def __init__(self, player: Player, rendered: RenderedEnv, limit: int) -> None:
        self._player, self.rendered, self._limit = player, rendered, limit
        rendered.picture(rendered.instance.reset(0))
        restore_generators()

        def decide(actor: Any, memory: Any, frames: Observation, seed: Array, step: Array) -> Any:
            key = key_for(seed, Purpose.EVALUATION, step)
            decision, following = player.act(actor, memory, frames, key, jnp.int32(0), Mode.EVALUATE)
            shown = (decision.action, player.values(actor, memory, frames), player.policy(actor, memory, frames))
            return jax.tree.map(lambda leaf: leaf[0], shown), following

        self._decide = options.jit(decide)

    def play(self, actor: Any, seed: int) -> Iterator[tuple["Moment", Observation]]:
        """The moment before each step, and the one after the last; each with its observation."""
        from reverie.video.overlay import Moment

        instance, actor, memory = self.rendered.instance, jax.device_put(actor), self._player.start(1)
        step, reward, score, is_over = 0, 0.0, 0.0, False
        try:
            frame = instance.reset(episode_seed("evaluate", seed, 0))
            while True:
                shown, memory = self._decide(actor, memory, batch_frames([frame]), np.uint32(seed), np.uint32(step))
                action, values, policy = jax.device_get(shown)
                chosen, picture = None if is_over else action.tolist(), self.rendered.picture(frame)
                yield Moment(picture, step, score, values, chosen, frame.mask, reward, *(policy or ())), frame
                if chosen is None or step == self._limit:
                    return
                instance.send(chosen)
                frame, reward, terminated, truncated, *_ = instance.receive()
                step, score, is_over = step + 1, score + reward, terminated or truncated
        except EnvFault as fault:
            raise fault.at(f"at step {step} of a recorded episode") from fault.__cause__
        finally:
            restore_generators()

    def pictures(self, actor: Any, seed: int) -> Iterator[dict[str, UInt8[np.ndarray, "h w 3"]]]:
        """For each moment, its pictures by name."""
        from reverie.video.overlay import annotated

        for moment, frame in self.play(actor, seed):
            seen = {"seen": self.rendered.seen(frame)} if frame.images else {}
            yield {"episode": np.asarray(annotated(moment, self.rendered.action_names))} | seen
