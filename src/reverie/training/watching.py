"""Films a stored policy at play."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from reverie.agents.protocol import Mode
from reverie.config.layers import Layer, stack
from reverie.envs.checked import EnvFault
from reverie.envs.pool import batch_frames, episode_seed
from reverie.envs.rendering import RenderedEnv
from reverie.errors import InputError, missing_extra
from reverie.spaces.data import Observation
from reverie.training.api import reopen
from reverie.training.arrays import filled
from reverie.training.config import RunConfig
from reverie.training.folder import RunFolder
from reverie.training.keys import Purpose, key_for
from reverie.training.player import Player, build_player
from reverie.training.policy_file import read_policy

if TYPE_CHECKING:
    from reverie.video.overlay import Moment

STEPS_PER_SECOND = 15  # where the environment names no rate


class Film(NamedTuple):
    steps: int
    score: float
    is_whole: bool


def watch(
    run: str | os.PathLike[str], out: Path, steps: int | str, seed: int | None, which: str, env: str | None
) -> Film:
    """Writes up to `steps` steps of the first evaluation episode to `out`."""
    if not all(map(importlib.util.find_spec, ("PIL", "imageio_ffmpeg"))):
        raise missing_extra("reverie watch", "video")
    from reverie.video.files import check_destination, write_video
    from reverie.video.overlay import annotated

    limit = stack(RunConfig, [Layer("--steps", {"train.steps": steps})]).train.steps
    preset, config = RunFolder(run).read_config()
    policy, out = read_policy(run, seed, which), out.expanduser()
    check_destination(out)
    plan = reopen(preset, config, env)
    plan.source.close()  # before the next copy is made, for simulators that allow only one
    if policy.spaces != plan.source.spaces:
        raise InputError(f"The environment's spaces differ from those that {run} was trained on. Use the same one.")
    player, stage = build_player(plan.config, policy.spaces), RenderedEnv(plan.config.env, config.atari, policy.spaces)
    actor, film = filled(player.actor_shapes(), policy.arrays), Film(0, 0.0, False)

    def pictures() -> Iterator[Any]:
        nonlocal film
        for moment in play(player, actor, stage, config.train.seed if seed is None else seed, limit):
            film = Film(moment.step, moment.score, moment.action is None)
            yield annotated(moment, stage.action_names)

    with contextlib.closing(stage.copy):
        write_video(out, pictures(), stage.steps_per_second or STEPS_PER_SECOND)
    return film


def play(player: Player, actor: Any, stage: RenderedEnv, seed: int, limit: int) -> Iterator["Moment"]:
    """The moment before each step of an episode, and the one after its last."""
    from reverie.video.overlay import Moment

    @jax.jit
    def decide(actor: Any, memory: Any, frames: Observation, step: Array) -> Any:
        key = key_for(jnp.uint32(seed), Purpose.EVALUATION, step)
        decision, following = player.act(actor, memory, frames, key, jnp.int32(0), Mode.EVALUATE)
        return decision.action[0], player.values(actor, memory, frames)[0], following

    actor, memory, score, step, is_over = jax.device_put(actor), player.start(1), 0.0, 0, False
    try:
        frame = stage.copy.reset(episode_seed("evaluate", seed, 0))
        while True:
            action, values, memory = decide(actor, memory, batch_frames([frame]), np.uint32(step))
            chosen = None if is_over else int(action)
            yield Moment(stage.picture(frame), step, score, np.asarray(values), chosen, frame.mask)
            if chosen is None or step == limit:
                return
            stage.copy.send(chosen)
            frame, reward, terminated, truncated, *_ = stage.copy.receive()
            step, score, is_over = step + 1, score + reward, terminated or truncated
    except EnvFault as fault:
        raise fault.at(f"at step {step} of the episode") from fault.__cause__
