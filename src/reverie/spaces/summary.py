"""Says in plain words how an environment is read."""

import math

from reverie.spaces.actions import Actions
from reverie.spaces.observations import Part, Spaces, name_of

_SCALINGS = {"pixels": "of pixels from 0 to 255", "running": "of numbers", "none": "of 0 and 1"}
_LAYOUTS = {"combinations": "", "dimensions": ", with a flag for each choice of each dimension"}


def reading_lines(spaces: Spaces) -> list[str]:
    """A line for each part of the observation, then one for the actions and one for the mask."""
    actions = spaces.actions
    mask = f"from {mask_source(actions)}{_LAYOUTS[actions.mask_layout]}"
    return [
        *(f"{part.name}: {_part(part)}{_offsets(part)}" for part in spaces.parts),
        *(f"{name_of(path)}: left out, as a text that does not change" for path in spaces.dropped),
        f"actions: {_actions(actions)}{_candidates(spaces)}",
        f"mask: {mask if actions.masked else 'none, so every action is allowed'}",
    ]


def mask_source(actions: Actions) -> str:
    kind, *path = actions.mask_from
    return name_of(tuple(path)) if kind == "observation" else f"info[{path[0]!r}]" if kind == "info" else f"{path[0]}()"


def _part(part: Part) -> str:
    count = math.prod(part.shape)
    if part.role == "vector":
        return _counted(count, "number")
    if part.words:
        return f"a text of up to {count} words, each a category"
    if part.scaling == "plane":
        return "the action before, as a further channel of the image"
    if part.role == "codes":
        most = f"{max(part.sizes):,} {'category' if max(part.sizes) == 1 else 'categories'}"
        return (
            f"one of {most}"
            if count == 1
            else f"{count:,} entries, each one of {'up to ' * (len(set(part.sizes)) > 1)}{most}"
        )
    height, width, channels = part.image_shape
    return f"an image of {height}x{width} with {_counted(channels, 'channel')} {_SCALINGS[part.scaling]}"


def _offsets(part: Part) -> str:
    large = [offset for offset in part.offsets if offset and part.role != "codes"]
    if len(large) > 1:
        return f"; {len(large):,} large ones are counted from their first values"
    return f"; {large[0]:,} is subtracted{' from one' * (len(part.offsets) > 1)}" if large else ""


def _actions(actions: Actions) -> str:
    sizes = actions.sizes
    bins = f"; each continuous one takes {actions.bins} values, from bound to bound" if actions.bins else ""
    if actions.factored:
        most = f"{'up to ' * (len(set(sizes)) > 1)}{max(sizes):,}"
        return f"{len(sizes):,} factors of {most} choices, with a value for each choice{bins}"
    if actions.labels and len(sizes) == 1:
        return f"{actions.count:,}, which are {', '.join(map(str, actions.labels[0])):.200}"
    if len(sizes) > 1:
        return f"{actions.count:,}, the combinations of {' x '.join(map(str, sizes))} choices{bins}"
    first, last = actions.bounds[0] if actions.bins else (actions.starts[0], actions.starts[0] + actions.count - 1)
    return (
        f"{actions.count:,}, from {first:g} to {last:g}"
        if actions.bins
        else f"{actions.count:,}, from {first} to {last}"
    )


def _candidates(spaces: Spaces) -> str:
    if (found := spaces.candidates) is None:
        return ""
    names = ", ".join(dict.fromkeys(spaces.parts[span.part].name for span in found.spans))
    what = (
        f"{' x '.join(f'{side:,}' for side in found.grid)} {'cells of the board' if found.is_board else 'candidates'}"
    )
    others = f", beside {_counted(found.others, 'further action')}" if found.others else ""
    return f"; one network scores each of the {what} in {names}{others} (env.candidates)"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
