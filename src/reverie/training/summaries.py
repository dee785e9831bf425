"""What a run says at its start and at its end."""

import statistics
from typing import TYPE_CHECKING

from reverie.envs.hosted.atari_scores import human_note
from reverie.settings.stored import read_config
from reverie.spaces.summary import reading_lines
from reverie.storage.folder import RunFolder
from reverie.training.run import Run
from reverie.wording import for_caller, readable

if TYPE_CHECKING:
    from reverie.envs.source import EnvSource

READING_LINES = 8
VERDICTS = 5  # that are printed in full


def reading(source: "EnvSource", in_full: bool = False) -> list[str]:
    *parts, actions, mask = reading_lines(source.spaces)
    if len(parts) > READING_LINES and not in_full:
        parts[READING_LINES - 1 :] = [f"and {len(parts) - READING_LINES + 1:,} more, which `reverie check` lists"]
    limit = f"{source.max_steps:,} steps" if source.max_steps else "none that is certain"
    lines = [f"limit: {limit}", *([f"batch: {source.batch_size:,} members"] if source.batch_size else [])]
    return [f"{source.resolved.name} is read as:", *parts, actions, mask, *lines]


def ending(run: Run) -> list[str]:
    lines = [f"Trained {run.steps:,} {'updates' if run.estimates else 'steps'} in all, in {run.wall_seconds:.1f} s."]
    folder = RunFolder(run.folder)
    summary, env_id = folder.read_summary(), read_config(folder)[1].env.id
    if uncounted := summary.get("environment_steps", run.steps) - run.steps:
        lines.append(f"The agent played another {uncounted:,} true steps to imagine from.")
    if run.status == "solved":
        lines.append(for_caller("Stopped early, at the return asked for. `reverie resume` with --steps trains on."))
    variants = {entry["seed"]: entry.get("variants", {}) for entry in summary["seeds"]}
    for seed, mean in run.eval_returns.items():
        others = "".join(f"; {name} {readable(own)}" for name, own in variants[seed].items())
        lines.append(f"Evaluation, seed {seed}: mean return {readable(mean, 5)}{human_note(env_id, mean)}{others}")
    if len(run.eval_returns) > 1:
        lines.append(f"Median over seeds: {readable(statistics.median(run.eval_returns.values()), 5)}")
    failed = [seed for seed, verdict in run.verdicts.items() if not verdict.learned or verdict.notes]
    shown = sorted([*failed, *(seed for seed in run.verdicts if seed not in failed)][:VERDICTS])
    lines += [f"Verdict, seed {seed}: {run.verdicts[seed]}" for seed in shown]
    if len(run.verdicts) > VERDICTS:
        learned = sum(bool(verdict.learned) for verdict in run.verdicts.values())
        lines.append(f"{learned} of {len(run.verdicts)} seeds beat random play. summary.json has each one's verdict.")
    lines += [f"Estimate, seed {seed}: {estimate}" for seed, estimate in run.estimates.items()]
    return [*lines, f"Run folder: {run.folder}"]
