"""Writes a video of a stored policy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from reverie.acting.player import build_acting_player
from reverie.config.layers import Layer, stack
from reverie.destinations import check_destination
from reverie.evaluation.recording import VideoRecorder, require_video
from reverie.settings.config import RunConfig
from reverie.settings.plan import reopen
from reverie.settings.policy_file import read_policy
from reverie.settings.stored import read_config
from reverie.storage.arrays import filled
from reverie.storage.folder import RunFolder

STEPS_PER_SECOND = 15  # where the environment names no rate


class Video(NamedTuple):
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
) -> Video:
    """Writes up to `steps` steps of the first evaluation episode to `out`."""
    require_video("reverie watch")
    from reverie.video.files import write_video
    from reverie.video.overlay import annotated

    limit = stack(RunConfig, [Layer("--steps", {"train.steps": steps})]).train.steps
    preset, config = read_config(RunFolder(run))
    policy, out, video = read_policy(run, seed, which), out.expanduser(), Video(0, 0.0, False)
    check_destination(out, (".mp4", ".gif"), replace)
    plan = reopen(preset, config, env, policy.spaces)
    plan.require_spaces(policy.spaces, run)
    player = build_acting_player(plan.config, policy.spaces)
    actor = filled(player.actor_shapes(), policy.arrays)

    def pictures() -> Iterator[Any]:
        nonlocal video
        for moment, _ in recorder.play(actor, config.train.seed if seed is None else seed):
            video = Video(moment.step, moment.score, moment.action is None)
            yield annotated(moment, recorder.rendered.action_names)

    with contextlib.closing(plan.source):
        recorder = VideoRecorder(player, plan.source.rendered(), limit)
        write_video(out, pictures(), recorder.rendered.steps_per_second or STEPS_PER_SECOND)
    return video
