"""Decides whether a folder may take a new run, or go on with its own, and hands it to a session."""

from collections.abc import Sequence

import jax

from reverie.compiler.devices import find_device
from reverie.config.layers import replace
from reverie.errors import InputError, warn
from reverie.settings.factories import hold
from reverie.settings.for_log import LogPlan
from reverie.settings.plan import Plan
from reverie.storage.checkpoints import load_checkpoint
from reverie.storage.folder import RunFolder
from reverie.training.arguments import Destination
from reverie.training.edits import refuse_fixed_edits, warn_of_edited_code
from reverie.training.first_weights import first_actors
from reverie.training.records import ended_run, spaces_of
from reverie.training.reruns import require_same_run
from reverie.training.run import ENDINGS, Run
from reverie.training.session import Observers, Session


def start_run(
    plan: Plan | LogPlan, destination: Destination, name: str, observers: Observers, reading: Sequence[str]
) -> Run:
    """`name` is for a default folder. `reading` is shown once nothing can refuse the run."""
    if (folder := destination.earlier_run) is not None:
        with folder.locked():
            require_same_run(plan, folder)
            observers.display.say([f"{folder.path} holds this same run, so it is not started again."])
            if folder.read_summary().get("status") not in ENDINGS:
                return continue_run(plan, folder, observers, is_longer=False)
        if plan.source:
            hold(plan.source.resolved)
        return Run.open(folder.path)
    with jax.default_device(find_device(plan.config.train.device)):
        session = Session(plan, plan.config, observers)
        actors = first_actors(plan.config, plan.first_policy, session.player)
        folder = destination.claim(plan.preset, name)
        with folder.locked():
            folder.require_unused()
            observers.display.say(["\n  ".join(reading)])
            return session.run(folder, None, actors)


def continue_run(plan: Plan | LogPlan, folder: RunFolder, observers: Observers, is_longer: bool) -> Run:
    """The caller holds the folder's lock."""
    if plan.config.env.streams:
        raise InputError(
            f"{folder.path} comes from a Learner. Go on with reverie.Learner.open(folder), or train on an "
            "environment from its policy with --init-from."
        )
    total = plan.config.whole_cycles(plan.config.train.steps)  # it may have been edited by hand
    with jax.default_device(find_device(plan.config.train.device)):
        # Before the checkpoint is read, so that the memory which it takes still counts as free.
        session = Session(plan, replace(plan.config, {"train.steps": total}), observers)
        checkpoint, config = load_checkpoint(folder), session.config
        if checkpoint is None:
            return session.run(folder, None, first_actors(config, plan.first_policy, session.player))
        step, train = checkpoint.header["step"], config.train
        if isinstance(plan, Plan):
            plan.require_spaces(spaces_of(checkpoint), folder.path)
        refuse_fixed_edits(folder, config, checkpoint.header, step)
        if step > train.steps:
            raise InputError(
                f"{folder.path} has already taken {step:,} steps, more than "
                f"{train.steps:,}. --steps is the new total, so give a larger one."
            )
        warn_of_edited_code(checkpoint.header, session.code)
        has_reached_goal = train.stop_at_return is not None and checkpoint.header["reached_goal"]
        if has_reached_goal and is_longer:
            warn(
                f"This run has reached its train.stop_at_return of {train.stop_at_return:g}. "
                f"That goal is now dropped, to train on to {train.steps:,} steps."
            )
            session.config = replace(config, {"train.stop_at_return": None})
        return ended_run(folder, session.config, checkpoint) or session.run(folder, checkpoint, None)
