"""Says in plain words how an environment is read."""

import math

from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces

_SCALINGS = {"pixels": "of pixels from 0 to 255", "running": "of numbers", "none": "of 0 and 1"}


def reading_lines(spaces: Spaces) -> list[str]:
    """A line for each part of the observation, then one for the actions and one for the mask."""
    parts = [f"{part.name}: {_part(part)}" for part in spaces.parts]
    return [*parts, f"actions: {_actions(spaces.actions)}", f"mask: {_mask(spaces.actions)}"]


def _part(part: Part) -> str:
    count = math.prod(part.shape)
    if part.role == "vector":
        return _counted(count, "number")
    if part.role == "codes":
        return f"one of {part.sizes[0]:,} categories" if count == 1 else f"{count:,} categories"
    height, width, channels = part.image_shape
    return f"an image of {height}x{width} with {_counted(channels, 'channel')} {_SCALINGS[part.scaling]}"


def _actions(actions: Actions) -> str:
    if len(actions.sizes) > 1:
        return f"{actions.count:,}, the combinations of {' x '.join(map(str, actions.sizes))} choices"
    return f"{actions.count:,}, from {actions.starts[0]} to {actions.starts[0] + actions.count - 1}"


def _mask(actions: Actions) -> str:
    return "from info['action_mask']" if actions.masked else "none, so every action is allowed"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
