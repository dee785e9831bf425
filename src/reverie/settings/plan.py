"""Resolves a preset, an environment and the user's layers into everything that a run needs."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reverie.compiler import runtime
from reverie.config.layers import Layer, Values, overridden, read_layers, replace, stack
from reverie.envs.hosted import atari
from reverie.envs.names.resolving import Env, ResolvedEnv, resolve_env
from reverie.errors import InputError
from reverie.presets import Preset, load_preset
from reverie.settings.config import RunConfig
from reverie.settings.settling import (
    about_logs,
    check_length,
    family_of,
    read_first_policy,
    reading_of,
    require_structure,
    settled,
    suited_to,
    traits_of,
    within_reach,
)
from reverie.settings.unused import refuse_for_other_envs
from reverie.wording import on_command_line

if TYPE_CHECKING:
    from reverie.envs.source import EnvSource
    from reverie.settings.policy_file import SavedPolicy
    from reverie.spaces.observations import Spaces


@dataclass(frozen=True)
class Plan:
    """Whoever holds a plan closes its source."""

    preset: str
    config: RunConfig
    source: "EnvSource"
    first_policy: "SavedPolicy | None" = None  # of `train.init_from`, where the run has yet to begin

    @property
    def spaces(self) -> "Spaces":
        return self.source.spaces

    def require_spaces(self, trained: "Spaces", run: object) -> None:
        if not trained.serves(self.source.spaces):
            advice = "Fit it with --env, which reads the log in their terms" if trained.columns else "Use the same one"
            raise InputError(f"The environment's spaces differ from those that {run} was trained on. {advice}.")


def make_plan(preset_name: str, env: Env, layers: Sequence[Layer], is_fit: bool = False) -> Plan:
    """Resolves the name, tries the environment once, and settles the config for what it showed."""
    preset = load_preset(preset_name, layers)
    resolved, given = _resolve(env, layers)
    first = read_first_policy(given.get("train.init_from", ""))
    given |= about_logs(first, given, is_fit)
    family, tuning_id = _preset_tables(preset, resolved, given)
    of_preset = stack(RunConfig, preset.layers(family, tuning_id))
    source = _open(overridden(of_preset, given), resolved, reading_of(first))
    try:
        # The spaces decide on these tables, which therefore never say how an environment is made.
        traits = traits_of(source.spaces, overridden(of_preset, given), first)
        of_preset = stack(RunConfig, preset.layers(family or family_of(source.spaces), tuning_id, traits))
        config = _for_source(overridden(suited_to(first, of_preset), given | _num_envs(source, given)), source)
        require_structure(config, source.spaces)
        return Plan(preset.name, settled(config, suited_to(first, of_preset)), source, first)
    except BaseException:
        source.close()
        raise


def reopen(preset: str, config: RunConfig, env: Env | None, stored: "Spaces | None" = None) -> Plan:
    """The plan of a stored run, on its recorded environment or on `env`. `stored` is how the run read it."""
    if env is None and config.env.streams:
        raise InputError(
            "This run comes from a Learner, and has no environment. To play its policy, give one with --env. "
            "To train on, use reverie.Learner.open(folder)."
        )
    if env is None and config.data.fitted and not config.env.id:
        raise InputError(
            "This run was fitted to a log, and has no environment. To play its policy, give one with --env."
        )
    if env is None and not config.env.id:
        raise InputError(
            "This run could not record how to import its environment. Give it again with --env path/to/file.py:factory."
            if on_command_line()
            else "This run could not record how to import its environment, and either another process defined it, or "
            "its code or a value that it uses has changed since. Give it again with --env."
        )
    check_length(config)
    resolved = resolve_env(config.env.id if env is None else env, config.env.search_path)
    located = replace(config, _location(resolved))
    first = read_first_policy(config.train.init_from) if stored is None else None
    source = _open(located, resolved, stored or reading_of(first))
    # An id is worth recording for next time. A factory may be a lambda, and would only erase the old one.
    return Plan(preset, located if isinstance(env, str) else config, source, first)


def open_env(env: Env, layers: Sequence[Layer]) -> "EnvSource":
    """The environment as `layers` alone set it, with no preset. The caller closes it."""
    resolved, given = _resolve(env, layers)
    config = replace(RunConfig(), given)
    refuse_for_other_envs(config, resolved)
    return _open(config, resolved, reading_of(read_first_policy(config.train.init_from)))


def _resolve(env: Env, layers: Sequence[Layer]) -> tuple[ResolvedEnv, Values]:
    """The environment, and the settings that win over a preset: those of its id, and over them the user's."""
    if isinstance(env, str) and env.lower().endswith((".csv", ".parquet")):
        call = f"reverie fit cql {shlex.quote(env)}" if on_command_line() else f'reverie.fit("cql", {env!r})'
        raise InputError(f"{env} is a log, not an environment. Learn from it with: {call}")
    given = read_layers(RunConfig, layers)
    resolved = resolve_env(env, given.get("env.search_path", ""))
    of_id = read_layers(RunConfig, [Layer(f"the id {resolved.id}", resolved.settings)])
    return resolved, of_id | given | _location(resolved)


def _location(resolved: ResolvedEnv) -> Values:
    return {"env.id": resolved.id, "env.search_path": resolved.search_path}


def _preset_tables(preset: Preset, resolved: ResolvedEnv, given: Values) -> tuple[str, str]:
    """Which of the preset's `family` and `tuned` tables apply. The family is empty where the spaces decide it."""
    pixels = (read_layers(RunConfig, preset.layers(resolved.family)) | given).get("env.pixels", False)
    # Settings tuned for an id suit neither a user's namesake nor its pictures.
    tuning_id = resolved.spec.id + " pixels" * pixels if resolved.spec and resolved.is_stock else ""
    return "pixels" if pixels else resolved.family, tuning_id


def _open(config: RunConfig, resolved: ResolvedEnv, reading: "Spaces | None") -> "EnvSource":
    runtime.configure()
    # Imported late, so that a mistyped setting is reported before JAX loads.
    from reverie.envs.source import EnvSource

    return EnvSource(within_reach(config), resolved, config.log.info_keys, config.atari, reading)


def _num_envs(source: "EnvSource", given: Values) -> Values:
    """A vector environment's size wins over the preset's, and must agree with the user's."""
    size = source.batch_size
    if source.config.asynchronous:
        if size is not None:
            raise InputError(
                "A vector environment's members step together, so it cannot collect asynchronously. Give the factory "
                "of a single environment, and their number as env.num_envs."
            )
        # A preset's number is for instances that cost nothing, and each of these is a process.
        return {"env.num_envs": given.get("env.num_envs", max(2, runtime.usable_cores()))}
    if size is None:
        return {}
    if given.get("env.num_envs", size) != size:
        raise InputError(
            f"env.num_envs = {given['env.num_envs']}, but the vector environment has {size} members. Leave "
            "env.num_envs out, and set the size where the factory makes it; env.kwargs go to the factory."
        )
    return read_layers(RunConfig, [Layer("the vector environment", {"env.num_envs": size})])


def _for_source(config: RunConfig, source: "EnvSource") -> RunConfig:
    """With what the environment and this machine decide."""
    resolved, train = source.resolved, config.train
    refuse_for_other_envs(config, resolved)
    _check_variants(config)
    is_apart = config.env.subprocess or config.env.asynchronous
    decided: Values = {
        "env.native": config.env.native and source.native is not None and not is_apart,
        "env.streams": None,
        "train.steps": config.whole_cycles(train.steps),
        "train.threads": min(train.threads or runtime.usable_cores(), train.seeds),
    }
    if resolved.family == "atari" and resolved.spec:
        decided["atari.sticky"], decided["atari.noops"] = atari.settled(config.atari, resolved.spec)
    return replace(config, decided)


def _check_variants(config: RunConfig) -> None:
    for name, kwargs in config.eval.variants.items():
        if not (kwargs is False or isinstance(kwargs, dict)):
            raise InputError(
                f"eval.variants.{name} = {kwargs!r} is not a table. Give the keyword arguments that differ, "
                f"as in --eval.variants '{name}={{size = 20}}'."
            )
