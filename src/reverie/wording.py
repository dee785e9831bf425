"""How messages put things: numbers for people, and the names that the caller uses.

Messages are written with the command line's flags. In Python they name Python's arguments instead.
"""

import contextlib
import re
from collections.abc import Iterator

_ARGUMENTS = "against|out|steps|seeds?|trials|storage|study|workers|episodes|env|ray|"
_ARGUMENTS += "baseline|order|labels|size|smoothing|code-dir"
_SECTIONS = "env|atari|agent|ensemble|dyna|planner|muesli|net|optimiser|replay|data|train|eval|checkpoint|log"
_START = r"(?<![^\s`(])"
_COMMANDS = (
    (r"`reverie eval DIR( --env ENV)? --against random`", 'reverie.evaluate(run, against="random")'),
    (r"`reverie eval`", "reverie.evaluate"),
    (r"`reverie (train|fit|resume)`", r"reverie.\1"),
    (r"`reverie fit (\w+) DATA`", r'reverie.fit("\1", data)'),
    (r"The same command", "The same call"),
)
_FLAGS = (
    (r"--init-from\b", "--train.init_from"),
    (r"--which best\b", 'which="best"'),
    (r"--replace\b", "replace=True"),
    (r"--trust-code\b", "trust_code=True"),
    (rf"--({_ARGUMENTS}) (\d+|ADDRESS|ENV)\b", r"\1=\2"),
    (rf"--({_ARGUMENTS})(?![\w-]|\.\w)", lambda found: f"`{found[1].replace('-', '_')}`"),
)
_SETTING = re.compile(rf"{_START}--(?=({_SECTIONS})\.\w)")
_ADVICE = " Settings go in `overrides`."

_keeps_flags = False


@contextlib.contextmanager
def as_flags() -> Iterator[None]:
    """For the command line, and for a worker whose messages another process will show."""
    global _keeps_flags
    before, _keeps_flags = _keeps_flags, True
    try:
        yield
    finally:
        _keeps_flags = before


def on_command_line() -> bool:
    return _keeps_flags


def for_caller(message: str) -> str:
    if _keeps_flags:
        return message
    for pattern, replacement in (*_COMMANDS, *((_START + flag, python) for flag, python in _FLAGS)):
        message = re.sub(pattern, replacement, message)  # type: ignore[call-overload]
    message, settings = _SETTING.subn("", message)
    return message + _ADVICE * (settings > 0 and _ADVICE not in message)


def readable(number: float, digits: int = 4) -> str:
    """With that many significant digits, but a large number in full, and not with an exponent."""
    return f"{number:,.0f}" if 10**digits - 0.5 <= abs(number) < 1e15 else f"{number:.{digits}g}"
