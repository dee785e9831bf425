"""Training and resuming, for Python and for the command line."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reverie.cluster.code import code_to_send
from reverie.cluster.joining import check_address, joined
from reverie.config.layers import Layer, read_value, replace
from reverie.destinations import in_notebook
from reverie.envs.names.resolving import Env, Factory
from reverie.errors import InputError, warn
from reverie.settings.config import RunConfig
from reverie.settings.factories import held_env
from reverie.settings.objects import with_code_again
from reverie.settings.plan import Plan, make_plan, reopen
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder
from reverie.training import summaries
from reverie.training.arguments import Destination, PathLike, checked_callbacks, user_layers
from reverie.training.display import displaying
from reverie.training.fitting import resume_fit
from reverie.training.progress import Callback
from reverie.training.run import Run


def train(
    preset: str,
    env: str | Factory,
    *,
    steps: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    ray: str | None = None,
    progress: bool | None = None,
) -> Run:
    """Trains `preset` on `env`, an id or a function that makes the environment.

    `config` is a TOML file of settings, and `overrides` maps dotted keys to values that win over it. An agent,
    a loss term, a torso or an optimiser may be an object there.
    Each callback gets a `Progress` every `log.every` steps, and stops the run by returning True.
    With `ray`, the address of a cluster, the environments step there, asynchronously.
    `progress` says whether to show the run as it goes; by default, it is shown in a terminal and in a notebook.
    """
    arguments = {"train.steps": steps, "train.seed": seed, "train.seeds": seeds}
    return train_with(preset, env, user_layers(config, overrides, arguments), out, callbacks, ray, progress)


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    env: str | Factory | None = None,
    code: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] = (),
    ray: str | None = None,
    progress: bool | None = None,
) -> Run:
    """Continues a run; `steps` is its new total.

    `env` and `code` are needed only for what the run could not record. `code` maps settings such as
    "agent.loss_term" to the objects that `train` was given. The rest is as for `train`.
    """
    return resume_with(run, steps, env, callbacks, code, ray, progress)


def train_with(
    preset: str,
    env: str | Factory,
    layers: Sequence[Layer],
    out: PathLike | None,
    callbacks: Sequence[Callback] = (),
    ray: str | None = None,
    progress: bool | None = None,
) -> Run:
    began, callbacks, destination = time.monotonic(), checked_callbacks(callbacks), Destination(out)
    if ray is not None:
        check_address(ray)
        layers = [Layer("--ray", {"env.asynchronous": True}), *layers]
    with displaying(progress) as display:
        plan = make_plan(preset, env, layers)
        with _collecting(plan, ray):
            from reverie.training.session import Observers  # JAX is slow to import
            from reverie.training.starting import start_run

            _warn_at_start(plan)
            name, reading = plan.source.resolved.name, summaries.reading(plan.source)
            run = start_run(plan, destination, name, Observers(began, callbacks, display), reading)
        return display.end(run)


def resume_with(
    run: PathLike,
    steps: int | str | None,
    env: Env | None,
    callbacks: Sequence[Callback] = (),
    code: Mapping[str, Any] | None = None,
    ray: str | None = None,
    progress: bool | None = False,
) -> Run:
    began, callbacks, folder = time.monotonic(), checked_callbacks(callbacks), RunFolder(run)
    read_config(folder)  # so that a folder with no run gets no lock file
    with folder.locked(), displaying(progress) as display:
        preset, config = read_config(folder)
        stored, env = with_code_again(config, code), held_env(folder) if env is None else env
        config = stored if steps is None else _extended(stored, steps)
        if ray is not None:
            _require_asynchronous(config)
            check_address(ray)
        if config.data.fitted:
            return display.end(resume_fit(folder, preset, config, env, (began, callbacks, display)))
        from reverie.storage.checkpoints import stored_spaces  # JAX is slow to import

        plan, is_longer = reopen(preset, config, env, stored_spaces(folder)), config.train.steps > stored.train.steps
        with _collecting(plan, ray):
            from reverie.training.session import Observers
            from reverie.training.starting import continue_run

            if is_longer:
                _warn_of_short_schedule(plan)
            ended = continue_run(plan, folder, Observers(began, callbacks, display), is_longer)
        return display.end(ended)


@contextlib.contextmanager
def _collecting(plan: Plan, address: str | None) -> Iterator[None]:
    """Puts the plan's collectors on the cluster, if there is one. Closes its source before leaving that."""
    with contextlib.ExitStack() as cluster, contextlib.closing(plan.source):
        if address is not None:
            _require_asynchronous(plan.config)
            cluster.enter_context(joined(address))
            from reverie.cluster.collectors import RayCollectors  # Ray is an extra

            code = code_to_send(plan.config, is_of_script=not plan.source.resolved.is_importable)
            plan.source.cluster = functools.partial(RayCollectors, code)
        yield


def _require_asynchronous(config: RunConfig) -> None:
    if not config.env.asynchronous:
        raise InputError(
            "--ray is for a run with env.asynchronous, and this one is without. Leave --ray out, or start a new run "
            "with --env.asynchronous true."
        )


def _warn_at_start(plan: Plan) -> None:
    if not (plan.source.resolved.is_importable or in_notebook()):  # in a notebook, that is how they are all made
        warn(
            "This environment cannot be imported again, so another process will not find it. There, give it again "
            "with --env; or put it in a file, and name it as path/to/file.py:NAME."
        )
    if plan.config.train.steps < plan.config.warmup:
        warn(
            f"The run's {plan.config.train.steps:,} steps end before its warm-up of {plan.config.warmup:,} does, "
            "so it will learn nothing. Raise --steps, or lower --train.warmup."
        )
    _warn_of_short_schedule(plan)


def _warn_of_short_schedule(plan: Plan) -> None:
    """A stored config has its schedules in steps, which a larger --steps does not stretch."""
    steps, (*earlier, (end, rate)) = plan.config.train.steps, plan.config.optimiser.learning_rate.knots
    has_decayed = any(level > rate for _, level in earlier) and plan.source.family != "atari"
    if has_decayed and isinstance(end, int) and steps > 4 * end:
        warn(
            f"optimiser.learning_rate falls to {rate:g} by step {end:,} of {steps:,}, so most of this run learns "
            "slowly. A new run with the preset's schedules, or with shares such as 0:1e-3 100%:5e-5, spans its steps."
        )


def _extended(config: RunConfig, steps: int | str) -> RunConfig:
    total = read_value(RunConfig, "train.steps", steps, "--steps")
    return replace(config, {"train.steps": config.whole_cycles(total)})
