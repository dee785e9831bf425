"""Sends a torso or an agent that is a Python object along with a pickled policy."""

import dataclasses
import io
import pickle
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle
import equinox as eqx

from reverie import plugins
from reverie.errors import InputError, describe
from reverie.settings.config import RunConfig
from reverie.settings.policy_code import agent_code


def pickled_objects(config: RunConfig) -> dict[str, bytes]:
    """By reference. Code that has a file or a module is imported again instead."""
    return {name: _pickled(key, name) for key, name in agent_code(config).items() if plugins.names_object(name)}


def hold_objects(pickled: Mapping[str, bytes]) -> None:
    for reference, content in pickled.items():
        if not plugins.is_held(reference):
            plugins.hold(reference, pickle.loads(content))


def _pickled(key: str, reference: str) -> bytes:
    content = io.BytesIO()
    try:
        _Pickler(content).dump(plugins.find(reference))
    except Exception as error:
        raise InputError(
            f"This policy's {key}, {reference}, cannot be pickled ({describe(error)}). "
            "Put it in a file of its own, and give it as file.py:name."
        ) from error
    return content.getvalue()


class _Pickler(cloudpickle.Pickler):
    """cloudpickle makes a class empty and then fills it. But Equinox reads a module's fields as the class is made."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not (isinstance(value, type) and issubclass(value, eqx.Module)):
            return reduced
        is_static = {field.name: field.metadata.get("static", False) for field in dataclasses.fields(value)}
        return _module_class, (value.__name__, value.__bases__, is_static, "__init__" in vars(value)), *reduced[2:]


def _module_class(name: str, bases: tuple[type, ...], is_static: Mapping[str, bool], has_init: bool) -> type:
    body: dict[str, Any] = {field: eqx.field(static=static) for field, static in is_static.items()}
    body["__annotations__"] = dict.fromkeys(is_static, Any)
    if has_init:  # the real one follows; without any, Equinox would write one for this class and its heirs
        body["__init__"] = lambda self: None
    return types.new_class(name, bases, exec_body=lambda namespace: namespace.update(body))
