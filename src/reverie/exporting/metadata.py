"""What an ONNX file says of itself, so that it can be used with nothing else at hand."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from reverie.envs.names.games import atari_spec
from reverie.errors import InputError
from reverie.exporting.step import NO_ACTION, Port, Step
from reverie.settings.policy_file import SavedPolicy
from reverie.spaces.actions import Actions
from reverie.spaces.words import SPARE_CODES

RESET = (
    "Give zeros as memory at an episode's first step, and the last next_memory at every other. Each row of a batch is "
    "an episode of its own: zero its row when it has terminated or been truncated."
)
NO_RESET = "There is no memory to reset. Each call stands alone."
REFUSAL = (
    "A row is refused if it holds NaN, infinity, a number above 1e18, a category out of range, or a mask that allows "
    "nothing."
)


def metadata(saved: SavedPolicy, step: Step) -> dict[str, str]:
    """All but `environment` and `reset` are JSON."""
    env, actions = saved.config.env, saved.spaces.actions
    numbers = _numbers(step.actions)
    entries: dict[str, Any] = {
        "inputs": {port.name: _input(port, saved) for port in step.inputs},
        "outputs": _outputs(step),
        "action_labels": actions.labels or ([actions.names] if actions.names else numbers),
        "action_numbers": numbers,
        "frame_skip": env.frame_skip,
    }
    entries |= {f"{port.name}/words": port.words for port in step.inputs if port.words}
    entries |= {"columns": saved.spaces.columns} if saved.spaces.columns else {}
    texts = {"reset": RESET if "next_memory" in step.outputs else NO_RESET}
    texts |= {"environment": env.id} if env.id and ":" not in env.id else {}  # any other names code or a path
    return {key: json.dumps(entry) for key, entry in entries.items()} | texts


def _numbers(actions: Actions) -> list[list[float]]:
    """For each factor, what `action` holds for each of its choices."""
    by_factor = dataclasses.replace(actions, factored=True, dtype="float32" if actions.bins else "int64")
    chosen = by_factor.choices(by_factor.padded_places.T).reshape(max(actions.sizes), -1)
    return [chosen[:size, factor].tolist() for factor, size in enumerate(actions.sizes)]


def _input(port: Port, saved: SavedPolicy) -> dict[str, Any]:
    entry = {"dtype": port.dtype, "shape": ["batch", *port.shape], "meaning": _meaning(port, saved)}
    if port.limits and not port.words:
        for key, limit in zip(("low", "high"), port.limits, strict=True):
            given = limit.astype(np.int64) + (0 if port.offset is None else port.offset)
            while given.ndim and (given == given[0]).all():  # such as a grid's, which are the same for each cell
                given = given[0]
            entry[key] = given.tolist()
    return entry


def _meaning(port: Port, saved: SavedPolicy) -> str:
    if port.name == "memory":
        return "What the policy remembers of the episode. The entry reset says what to give."
    if port.name == "action_mask":
        return f"True where allowed: a flag for {_each_action(saved.spaces.actions)}."
    if saved.config.env.pixels:
        return "The picture that the environment's render() returns: height, width, and red, green and blue."
    if port.shape == ((atari := saved.config.atari).size,) * 2 and _is_atari(saved.config.env.id):
        cropped = ", with its top and bottom cut off" if atari.crop else ""
        return (
            "One grey frame of the emulator, every fourth: the maximum of its last two screens, "
            f"resized by area{cropped}."
        )
    source = "The observation" if port.name == "observation" else f"The observation's {port.name.partition('.')[2]}"
    if port.words:
        return (
            f"{source}, a text, in lower case and split into words and punctuation marks. Number each by its place, "
            f"from 1, in the entry {port.name}/words, and pad with 0. A word that it lacks is 1 + len(words) + "
            f"crc32(word as UTF-8) % {SPARE_CODES}. Join words that do not fit to the last, with spaces."
        )
    if saved.spaces.columns:
        return "A row of the table: the numbers that the entry columns names, in that order, unscaled."
    kind = "1 where an action is allowed, else 0" if port.is_mask else "categories" if port.limits else "unscaled"
    return f"{source}, of one step, as the environment gives it: {kind}."


def _is_atari(env_id: str) -> bool:
    try:
        return ":" not in env_id and atari_spec(env_id) is not None
    except InputError:  # it is a game's id, and the emulator is not installed
        return True


def _outputs(step: Step) -> dict[str, str]:
    actions = step.actions
    order = f" Its numbers are those of {', '.join(_entries(actions))}, in turn." if actions.entries else ""
    meanings = {
        "action": (
            "The greedy action, to repeat frame_skip times. For each of its numbers, action_numbers lists what it can "
            f"be, and action_labels what those stand for.{order} It is {'NaN' if actions.bins else NO_ACTION} for a "
            f"refused row. {REFUSAL}"
        ),
        "values": f"The expected return of {_each_action(actions)}. NaN for a refused row.",
        "next_memory": "The memory for the episode's next step. Unchanged for a refused row.",
    }
    return {name: meanings[name] for name in step.outputs}


def _each_action(actions: Actions) -> str:
    if actions.factored:
        return "each choice in action_numbers, list after list"
    if len(actions.sizes) > 1:
        return "each combination of the choices in action_numbers, with the last list varying fastest"
    return "each action, in the order of action_numbers"


def _entries(actions: Actions, name: str = "action") -> Iterator[str]:
    if not actions.entries:
        yield name
    for key, entry in actions.entries:
        yield from _entries(entry, f"{name}[{key!r}]")
