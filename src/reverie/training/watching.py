"""Writes a film of a stored policy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reverie.config.layers import Layer, stack
from reverie.destinations import check_destination
from reverie.training.api import reopen
from reverie.training.arrays import filled
from reverie.training.config import RunConfig
from reverie.training.filming import Camera, require_video
from reverie.training.folder import RunFolder
from reverie.training.player import build_player
from reverie.training.policy_file import read_policy

STEPS_PER_SECOND = 15  # where the environment names no rate


class Film(NamedTuple):
    steps: int
    score: float
    is_whole: bool


def watch(
    run: str | os.PathLike[str],
    out: Path,
    steps: int | str,
    seed: int | None,
    which: str,
    env: str | None,
    replace: bool = False,
) -> Film:
    """Writes up to `steps` steps of the first evaluation episode to `out`."""
    require_video("reverie watch")
    from reverie.video.files import write_video
    from reverie.video.overlay import annotated

    limit = stack(RunConfig, [Layer("--steps", {"train.steps": steps})]).train.steps
    preset, config = RunFolder(run).read_config()
    policy, out, film = read_policy(run, seed, which), out.expanduser(), Film(0, 0.0, False)
    check_destination(out, (".mp4", ".gif"), replace)
    plan = reopen(preset, config, env, policy.spaces)
    plan.require_spaces(policy.spaces, run)
    player = build_player(plan.config, policy.spaces)
    actor = filled(player.actor_shapes(), policy.arrays)

    def pictures() -> Iterator[Any]:
        nonlocal film
        for moment, _ in camera.play(actor, config.train.seed if seed is None else seed):
            film = Film(moment.step, moment.score, moment.action is None)
            yield annotated(moment, camera.stage.action_names)

    with contextlib.closing(plan.source):
        camera = Camera(player, plan.source.rendered(), limit)
        write_video(out, pictures(), camera.stage.steps_per_second or STEPS_PER_SECOND)
    return film
