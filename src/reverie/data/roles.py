"""What each column of a table is for, by its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reverie.data.config import DataConfig
from reverie.errors import InputError, nearest

USUAL = {
    "episode": ("episode", "episodes", "episode_id", "episode_index"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminations", "termination", "terminal", "terminals", "done", "dones"),
    "truncated": ("truncated", "truncations", "truncation", "timeout", "timeouts"),
}
NO_COLUMN = ("last", "never")  # values of data.terminated
IGNORED, LATER = "as data.ignore says", "since it comes after the action"
CLOCKS = ("step", "t", "timestep", "time_step", "step_id", "step_index")
_MASK = re.compile(r"(action_)?masks?([_\[.].*|\d+)?")
_FACTOR = re.compile(r"actions?([_\[.].+|\d+)")
_NEXT = re.compile(r"(.*_)?next(?:_|$|(?=\[))(.*)")
_ABOUT_ACTION = re.compile(r"actions?_(.*prob.*|logits?.*|logp|propensity|cost|value|name|label|time.*)")
_INDEX = re.compile(r"|index|unnamed:_\d+|__index_level_\d+__")


def plain(name: str) -> str:
    """A name as it is compared. A spreadsheet may keep the apostrophe that stops it from being a formula."""
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip().lstrip("'")).lower())


def is_heading(cells: Sequence[str], config: DataConfig) -> bool:
    names = set(map(plain, cells))
    return len(cells) > 1 and not names.isdisjoint([plain(config.reward)] if config.reward else USUAL["reward"])


@dataclass
class Roles:
    """Places in the heading."""

    single: dict[str, int]  # the episode, the reward and the flags
    action: list[int]
    mask: list[int]
    rest: list[int]  # which may be observations
    successors: dict[int, int]  # the column that holds each one's next value
    left_out: dict[int, str]  # with the reason
    clock: int | None


def roles_of(source: str, heading: Sequence[str], config: DataConfig) -> Roles:
    names = list(map(plain, heading))
    if repeated := next((name for place, name in enumerate(names) if name and name in names[:place]), None):
        raise InputError(f"{source} has two columns named '{repeated}'. Rename one.")

    def named(key: str, *given: str) -> list[int]:
        for name in given:
            if plain(name) not in names:
                raise InputError(f"data.{key} names '{name}', and {source} has no such column.{nearest(name, heading)}")
        return [names.index(plain(name)) for name in given]

    left_out = dict.fromkeys(named("ignore", *config.ignore), IGNORED)
    observed = named("observation", *config.observation)
    free = {name: place for place, name in enumerate(names) if place not in (*left_out, *observed)}
    single = {}
    for key in ("episode", "reward", "terminated", "truncated"):
        if (given := getattr(config, key)) and not (key == "terminated" and given in NO_COLUMN and given not in names):
            [single[key]] = named(key, given)
        elif not given and (found := [free[name] for name in USUAL[key] if name in free]):
            single[key] = found[0]
            left_out |= dict.fromkeys(found[1:], f"since {heading[found[0]]} is read in its place")
    free = {name: place for name, place in free.items() if place not in single.values() and not _NEXT.fullmatch(name)}
    mask = named("mask", *config.mask) or [place for name, place in free.items() if _MASK.fullmatch(name)]
    mask = mask if config.mask else sorted(mask, key=lambda place: list(map(int, re.findall(r"\d+", names[place]))))
    factors = [place for name, place in free.items() if _FACTOR.fullmatch(name) and place not in mask]
    action = named("action", *config.action) or [free[name] for name in USUAL["action"] if name in free][:1]
    action = action or [place for place in factors if not _ABOUT_ACTION.fullmatch(names[place])]
    for key, is_found in (("action", bool(action)), ("reward", "reward" in single)):
        if not is_found:
            raise InputError(
                f"{source} has no column '{key}' among {', '.join(heading):.300}. Name it with --data.{key}."
            )

    used, successors = {*single.values(), *action, *mask, *observed}, dict[int, int]()
    for place, name in enumerate(names):
        if place in used or place in left_out:
            continue
        if later := _NEXT.fullmatch(name):
            left_out[place] = LATER
            before, after = later[1] or "", later[2]
            successors |= {
                names.index(own): place for own in (before + after, before[:-1] + after) if own and own in names
            }
        elif place in factors or re.fullmatch(r"rewards?_.+|returns?(_to_go)?", name):
            left_out[place] = "since it gives the action or its outcome away"
        elif _INDEX.fullmatch(name):
            left_out[place] = "as a row index"
        elif observed:
            left_out[place] = "since data.observation does not name it"
    rest = observed or [place for place in range(len(names)) if place not in used and place not in left_out]
    clock = next((names.index(name) for name in CLOCKS if name in names), None)
    return Roles(single, action, mask, rest, successors, left_out, clock)
