"""Fitting a policy to a log, for Python and for the command line."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie.config.layers import Layer
from reverie.envs.names.resolving import Env, Factory
from reverie.settings.config import RunConfig
from reverie.settings.plan import reopen
from reverie.storage.folder import RunFolder
from reverie.training.arguments import Destination, PathLike, checked_callbacks, user_layers
from reverie.training.display import Display, displaying
from reverie.training.progress import Callback
from reverie.training.run import Run


def fit(
    preset: str,
    data: Any,
    *,
    env: str | Factory | None = None,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool | None = None,
) -> Run:
    """Learns from `data` alone: a CSV or Parquet file, a Minari dataset, a data frame or a dict of arrays.

    `steps` counts updates. `env`, if there is one, gives the spaces and is evaluated on. The rest is as for `train`.
    """
    arguments = {"train.steps": steps, "train.seed": seed, "train.seeds": seeds}
    return fit_with(preset, data, env, user_layers(config, overrides, arguments), out, callbacks, progress)


def fit_with(
    preset: str,
    data: Any,
    env: str | Factory | None,
    layers: Sequence[Layer],
    out: PathLike | None,
    callbacks: Sequence[Callback] = (),
    progress: bool | None = None,
) -> Run:
    began, callbacks, destination = time.monotonic(), checked_callbacks(callbacks), Destination(out)
    from reverie.compiler import runtime

    runtime.configure()
    from reverie.settings.for_log import plan_for_log  # JAX is slow to import
    from reverie.training.session import Observers
    from reverie.training.starting import start_run

    with displaying(progress) as display:
        plan, name = plan_for_log(preset, data, env, layers), Path(data).stem if isinstance(data, str | Path) else "log"
        with contextlib.closing(plan.source) if plan.source else contextlib.nullcontext():
            run = start_run(plan, destination, name, Observers(began, callbacks, display), plan.reading)
        return display.end(run)


def resume_fit(
    folder: RunFolder,
    preset: str,
    config: RunConfig,
    env: Env | None,
    observed: tuple[float, Sequence[Callback], Display],
) -> Run:
    """From the run's own copy of the log. The caller holds the folder's lock."""
    from reverie.compiler import runtime

    runtime.configure()
    from reverie.settings.for_log import LogPlan, load_episodes
    from reverie.settings.settling import read_first_policy
    from reverie.storage.checkpoints import stored_spaces
    from reverie.training.session import Observers
    from reverie.training.starting import continue_run

    (episodes, spaces), source = load_episodes(folder), None
    first = None if stored_spaces(folder) else read_first_policy(config.train.init_from)
    with contextlib.ExitStack() as scope:
        if env is not None or config.env.id:
            plan = reopen(preset, config, env, spaces)
            config, source = plan.config, scope.enter_context(contextlib.closing(plan.source))
            plan.require_spaces(spaces, folder.path)
        return continue_run(
            LogPlan(preset, config, spaces, source, first, episodes), folder, Observers(*observed), False
        )
