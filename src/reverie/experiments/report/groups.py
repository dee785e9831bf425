"""Sorts runs into methods and tasks. Only runs that differ in nothing but their seed are pooled."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any

from reverie.experiments.report.privacy import without_private
from reverie.experiments.report.runs import SeedRun
from reverie.experiments.report.versions import with_versions
from reverie.experiments.sweep_file import OF_THE_TASK, shown

INCIDENTAL = ("train.seed", "train.threads", "train.device", "env.search_path", "log.", "checkpoint.", "eval.")
RULES_OF_A_GAME = ("atari.sticky", "atari.noops", "atari.full_actions", "atari.max_frames")
TASK_SETTINGS = (*OF_THE_TASK[1:], *RULES_OF_A_GAME)
_RULE_IN_LABEL = re.compile(f" ({'|'.join(RULES_OF_A_GAME)})=[^ ]+")  # from a sweep's grid

Groups = dict[str, dict[str, list[SeedRun]]]  # by method, then by task


def grouped(runs: Sequence[SeedRun], notes: list[str], skipped: list[str]) -> Groups:
    """Its names and settings are fit to be published."""
    runs = without_private(with_versions(runs, notes))
    tasks = _task_names(runs)
    alike: dict[tuple[str, str], list[SeedRun]] = collections.defaultdict(list)
    for run, task in zip(runs, tasks, strict=True):
        alike[_RULE_IN_LABEL.sub("", run.name), task].append(run)
    # A preset may be tuned differently for each task, so only a difference within one task splits a method.
    splitting: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for (name, _), own in alike.items():
        splitting[name] |= dict.fromkeys(differing(own))
    groups: Groups = {}
    for (name, task), own in sorted(alike.items()):
        for run in sorted(own, key=lambda run: run.score is None):
            method = " ".join([name, *(f"{key}={shown(run.settings[key])}" for key in splitting[name])])
            while (seeds := groups.setdefault(method, {}).setdefault(task, [])) and differing([seeds[0], run]):
                method += "′"  # another name was split into this same one
            if earlier := next((other for other in seeds if other.seed == run.seed), None):
                skipped.append(f"Skipped seed {run.seed} of {run.folder}: it repeats that of {earlier.folder}.")
            else:
                seeds.append(run)
    return groups


def differing(runs: Sequence[SeedRun]) -> list[str]:
    """The settings that matter to learning, and are not the same in all of `runs`."""
    first = runs[0].settings
    keys = (key for key in first if not key.startswith((*INCIDENTAL, *TASK_SETTINGS, "env.kwargs", "env.id")))
    return [key for key in keys if any(run.settings[key] != first[key] for run in runs)]


def _task_names(runs: Sequence[SeedRun]) -> list[str]:
    """Each environment's id, with whatever arguments tell it from another of that id."""
    ids = {run.settings["env.id"] for run in runs}
    arguments = [run.settings["env.kwargs"] | {key: run.settings[key] for key in TASK_SETTINGS} for run in runs]
    varied = {
        env: _varied(own for own, run in zip(arguments, runs, strict=True) if run.settings["env.id"] == env)
        for env in ids
    }
    names = []
    for run, own in zip(runs, arguments, strict=True):
        env = run.settings["env.id"]
        words = (f"{key}={shown(own[key])}" for key in varied[env] if key in own)
        names.append(" ".join([env, *words]))
    return names


def _varied(tables: Iterable[dict[str, Any]]) -> list[str]:
    listed = list(tables)
    keys = sorted({key for table in listed for key in table})
    return [key for key in keys if any(table.get(key) != listed[0].get(key) for table in listed)]
