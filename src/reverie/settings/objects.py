"""Turns the Python objects that a user gives as code into references, which a config can hold."""

import dataclasses
import functools
import os
import re
import secrets
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reverie import plugins
from reverie.config.layers import Layer, read_layers, replace, value_of
from reverie.errors import InputError, warn
from reverie.settings.config import RunConfig
from reverie.settings.fingerprints import fingerprint
from reverie.settings.provenance import CODE_KEYS, is_users


def with_references(layers: Sequence[Layer]) -> list[Layer]:
    """The user's layers, with a reference in place of each agent, loss term, torso or optimiser that is an object."""
    return [dataclasses.replace(layer, entries=_referenced(layer.entries, "")) for layer in layers]


def with_code_again(config: RunConfig, code: Mapping[str, Any] | None = None) -> RunConfig:
    """A stored run's config, ready to train in this process. `code` holds objects that the user gives again."""
    own = [key for key in CODE_KEYS if ":" in value_of(config, key)]
    if not isinstance(code or {}, Mapping) or not set(code or ()) <= set(own):
        raise InputError(
            f"code = {code!r:.60} does not fit this run. Give a dict whose keys are settings for which it was given "
            f"code ({', '.join(own) or 'there are none'}). Change any other setting in its config.toml."
        )
    given = read_layers(RunConfig, with_references([Layer("code", code or {})]))
    for key, reference in given.items():
        if plugins.names_object(reference) and reference != value_of(config, key):
            warn(f"The {key} given differs from the one that this run was trained with. Further steps use the new one.")
    config = replace(config, {key: plugins.anchored(reference) for key, reference in given.items()})
    call = "reverie.Learner.open" if config.env.streams else "reverie.resume"
    for key in own:
        if not find_again(value_of(config, key)):
            raise InputError(
                f"This run's {key} was the Python object {value_of(config, key)}, which this process does not have. "
                f'Give it again, with {call}(folder, code={{"{key}": ...}}), or put it in a file, and set '
                f"{key} in the run's config.toml to file.py:name."
            )
    return config


def find_again(reference: str) -> bool:
    """False for an object that this process was not given, unless its script or notebook defines the same again."""
    if not plugins.names_object(reference) or plugins.is_held(reference):
        return True
    namesake = vars(sys.modules["__main__"]).get(reference.rpartition(":")[2])
    if namesake is None or _object_reference(namesake) != reference:
        return False
    plugins.hold(reference, namesake)
    return True


def _referenced(entries: Mapping[str, Any], section: str) -> dict[str, Any]:
    converted = {}
    for name, value in entries.items():
        key = f"{section}{str(name).strip()}".replace("-", "_").lower()
        if key in CODE_KEYS:
            value = _reference(key, value)
        elif isinstance(value, Mapping) and "." not in key:
            value = _referenced(value, f"{key}.")
        converted[name] = value
    return converted


def _reference(key: str, value: Any) -> Any:
    if value is None and key == "agent.loss_term":
        return ""
    if isinstance(value, str | os.PathLike) and plugins.names_file(os.fspath(value)):
        plugins.release(plugins.anchored(os.fspath(value)))  # the file as it is now, not an object once taken from it
    if not (callable(value) or (key == "optimiser.kind" and hasattr(value, "init"))):
        return value
    if not (reference := _import_reference(value)):
        reference = _object_reference(value)
        warn(
            f"{key} is an object that cannot be imported again, so the command line will not find it, and another "
            "process must be given it anew. To avoid that, put it in a file of its own, and give file.py:name."
        )
    plugins.hold(reference, value)
    return reference


def _import_reference(value: Any) -> str:
    """Empty for what a script, a notebook or a function defines: importing a script again would run it again."""
    module, name = str(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or not file or vars(sys.modules[module]).get(name) is not value:
        return ""
    path = Path(file).resolve()
    if not is_users(module, path):  # by its public name, as in optax:adamw
        packages = (module.rsplit(".", depth)[0] for depth in range(module.count("."), -1, -1))
        return next(f"{own}:{name}" for own in packages if getattr(sys.modules.get(own), name, None) is value)
    return f"{module}:{name}" if sys.modules[module].__package__ else f"{path}:{name}"


def _object_reference(value: Any) -> str:
    named = value.func if isinstance(value, functools.partial) else value
    name = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
    return plugins.object_reference(name, fingerprint(value).digest or secrets.token_hex(4))
