"""A notebook's cell may be run twice. It then finds its own run in `out`, and goes on with that."""

import numpy as np

from reverie.config.layers import differences
from reverie.errors import InputError
from reverie.settings.factories import name_in_script
from reverie.settings.for_log import LogPlan, load_episodes
from reverie.settings.plan import Plan
from reverie.settings.provenance import code_digests
from reverie.settings.stored import read_config
from reverie.storage.arrays import named
from reverie.storage.folder import RunFolder


def require_same_run(plan: Plan | LogPlan, folder: RunFolder) -> None:
    if difference := _difference(plan, folder):
        raise InputError(
            f"{folder.path} already holds a run, {difference}. Choose another --out, or leave it out for a new "
            "folder. `reverie resume` trains that run further."
        )


def _difference(plan: Plan | LogPlan, folder: RunFolder) -> str:
    for key, (before, now) in differences(read_config(folder)[1], plan.config).items():
        return f"with {key} = {before!r:.60} where this call has {now!r:.60}"
    if isinstance(plan, LogPlan):
        before, now = named(load_episodes(folder)[0]), named(plan.episodes)
        if before.keys() != now.keys() or not all(np.array_equal(before[key], now[key], True) for key in now):
            return "of another log"
    if not (summary := folder.read_summary()):  # it never began
        return ""
    if summary.get("code_edited") or summary.get("code", {}) != code_digests(plan.config):
        return "from before an edit to your code"
    if plan.source and not plan.source.resolved.is_importable:
        name = name_in_script(plan.source.resolved)
        return "" if name and name == summary.get("factory") else "whose environment was defined differently"
    return ""
