"""Policy files with random weights, which spare compiling a training loop."""

import jax
import numpy as np
from run_folders import TINY

from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.settings.documents import to_toml
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import SavedPolicy, save_policy
from reverie.storage.arrays import named
from reverie.storage.folder import RunFolder


def untrained(folder, preset, env, settings):
    """The policy file of a new run folder."""
    plan, random = make_plan(preset, env, [Layer("test", TINY | settings)]), np.random.default_rng(0)
    plan.source.close()

    def drawn(path, shape):
        is_weight = shape.dtype.kind == "f" and not {"observations", "rewards", "support"} & set(
            jax.tree_util.keystr(path).split(".")
        )
        values = random.normal(size=shape.shape) / np.sqrt(max(shape.shape[-2:], default=1))
        return (values if is_weight else 1 + np.arange(shape.size).reshape(shape.shape) % 2).astype(shape.dtype)

    actor, run = (
        jax.tree.map_with_path(drawn, build_player(plan.config, plan.source.spaces).actor_shapes()),
        RunFolder(folder),
    )
    run.path.mkdir(exist_ok=True)
    run.write_text(run.config, to_toml(preset, plan.config))
    save_policy(run, 0, "last", preset, SavedPolicy(plan.config, plan.source.spaces, named(actor), 0))
    return run.policy(0, "last")
