"""Writes settings.md from the config classes: `python docs/make_settings.py`."""

import dataclasses
import itertools
import json
import re
import types
import typing
from pathlib import Path
from typing import Any, Literal

from reverie.config import values
from reverie.config.fields import Bounds, Schedule, Share
from reverie.config.layers import settings_of
from reverie.config.needs import ACTION_VALUES, ENVIRONMENT
from reverie.settings.config import RunConfig

INTRODUCTION = """\
# Settings

<!-- Written by docs/make_settings.py. Edit that, or the config classes. -->

These are the defaults, before any preset. `reverie config PRESET ENV` prints what a run would use, and
[the command line](command-line.md#settings) shows how to change a setting.

A **schedule** is one number, or `step:value` knots such as `"0:1, 20k:0.05"`. It is linear between knots and
constant outside them. A step may be a share of the run (`50%`), which becomes absolute when the run starts.

A setting does nothing without what it **needs**, and changing it then gets a warning. Every built-in agent but Muesli
learns action values. A `reverie.Learner` refuses the settings that need an environment. The `atari`, `dyna`, `planner`
and `muesli` sections are refused for other environments and agents, as are the settings of rendered frames without
`env.pixels`.
"""
SHORT_NEEDS = {ACTION_VALUES: "action values", ENVIRONMENT: "an environment"}
KINDS = {
    bool: "true or false",
    int: "integer",
    float: "number",
    str: "text",
    Schedule: "schedule",
    dict[str, Any]: "table",
    tuple[int, ...]: "integers",
    tuple[float, ...]: "numbers",
    tuple[str, ...]: "names",
}


def allowed(kind: Any, bounds: Bounds) -> str:
    if typing.get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in typing.get_args(kind))
    if typing.get_origin(kind) is types.UnionType:
        return f"{allowed(typing.get_args(kind)[0], bounds)}; or `none`"
    return ", ".join(filter(None, (KINDS[kind], str(bounds))))


def default(field: dataclasses.Field[Any]) -> str:
    value = {} if field.default is dataclasses.MISSING else field.default
    if isinstance(value, Schedule) and len(value.knots) > 1:
        steps = (f"{step.fraction:.0%}" if isinstance(step, Share) else step for step, _ in value.knots)
        value = ", ".join(f"{step}:{level:g}" for step, (_, level) in zip(steps, value.knots, strict=True))
    return json.dumps(values.write(value))


def needs(field: dataclasses.Field[Any]) -> str:
    words = (SHORT_NEEDS.get(need, need.words) for need in field.metadata["needs"])
    return re.sub(r"\w+\.\w+", r"`\g<0>`", "; ".join(words))


def page() -> str:
    lines = [INTRODUCTION]
    for section, entries in itertools.groupby(settings_of(RunConfig).items(), lambda entry: entry[0].split(".")[0]):
        lines += [f"## {section}", "", "| key | default | values | meaning | needs |", "|---|---|---|---|---|"]
        for key, field in entries:
            choices, meaning = allowed(field.type, field.metadata["bounds"]), field.metadata["meaning"]
            lines.append(f"| `{key}` | `{default(field)}` | {choices} | {meaning} | {needs(field)} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
