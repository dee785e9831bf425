"""The user's code that a stored policy names: where it is, and whether it may be imported."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from reverie import plugins
from reverie.agents.kinds import KINDS, OPTIMISERS
from reverie.config.layers import replace
from reverie.errors import InputError
from reverie.settings.config import RunConfig
from reverie.settings.objects import find_again

_PACKAGED_AGENT = re.compile(r"reverie\.agents\.[\w.]+(?<!\.py):\w+")

_trained: list[str] = []  # the code that this process has trained with, latest first


def agent_code(config: RunConfig) -> dict[str, str]:
    """What building the agent would import, apart from reverie's own agents, by setting."""
    kind, torso = config.agent.kind, config.net.torso
    names = {} if kind in KINDS or _PACKAGED_AGENT.fullmatch(kind) else {"agent.kind": kind}
    return names | ({"net.torso": torso} if ":" in torso else {})


def for_acting(config: RunConfig) -> RunConfig:
    """Without the code that only training runs, so that a policy neither needs nor imports it."""
    kind = config.optimiser.kind
    return replace(config, {"agent.loss_term": "", "optimiser.kind": kind if kind in OPTIMISERS else OPTIMISERS[0]})


def env_code(config: RunConfig) -> dict[str, str]:
    """What making the environment would import, by setting."""
    return {"env.id": config.env.id} if ":" in config.env.id else {}


def without_folder(name: str) -> str:
    if not plugins.names_file(name):
        return name
    path, _, attribute = name.rpartition(":")
    return f"{PureWindowsPath(path).name}:{attribute}"  # which splits at either kind of slash


def note_trained(config: RunConfig) -> None:
    _trained[:] = dict.fromkeys([*agent_code(config).values(), *env_code(config).values(), *_trained])


def with_trusted_code(
    config: RunConfig,
    run: str | os.PathLike[str],
    trust_code: bool,
    code_dir: str | os.PathLike[str] | None,
    makes_env: bool = False,
) -> RunConfig:
    """`config` with its code located. Code that the caller has neither trusted nor trained with is refused."""
    if not isinstance(trust_code, bool):
        raise InputError(f"trust_code = {trust_code!r:.60} is not True or False. A folder of code goes in code_dir.")
    folder = None if code_dir is None else Path(code_dir).expanduser().resolve()
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds the policy's torso or agent.")
    names = {key: _located(name, Path(run).expanduser(), folder) for key, name in agent_code(config).items()}
    imported = names | (env_code(config) if makes_env else {})
    if not trust_code and (foreign := {key: name for key, name in imported.items() if name not in _trained}):
        raise InputError(
            f"{run} names code that would be imported and run: {_listed(foreign)}. If you trust it, add --trust-code."
        )
    if missing := {key: name for key, name in names.items() if plugins.names_file(name) and not _exists(name)}:
        raise InputError(
            f"{run} needs {_listed(missing)}, but there is no such file. Give the folder that holds it as --code-dir."
        )
    if absent := {key: name for key, name in names.items() if not find_again(name)}:
        raise InputError(
            f"{run} needs {_listed(absent)}, a Python object of the process that trained it. Define the same again "
            "in this script or notebook, or put it in a file, and name it as file.py:name in the run's config.toml."
        )
    for name in names.values():
        if folder and not (plugins.names_file(name) or plugins.names_object(name)):
            plugins.import_module(name.rpartition(":")[0], str(folder))
    return replace(for_acting(config), names)


def _located(name: str, run: Path, folder: Path | None) -> str:
    """In `folder` if there is one. Otherwise where it was, beside the policy, or where this process found it."""
    if not plugins.names_file(name):
        return name
    short = without_folder(name)
    if folder:
        return str(folder / short)
    beside = str((run.parent if run.is_file() else run).absolute() / short)
    places = [beside, *(own for own in _trained if without_folder(own) == short)] if name == short else [name, beside]
    return next((plugins.anchored(place) for place in places if _exists(place)), places[0])


def _exists(name: str) -> bool:
    return Path(name.rpartition(":")[0]).is_file()


def _listed(names: Mapping[str, str]) -> str:
    return " and ".join(f"{key} = {name!r}" for key, name in names.items())
