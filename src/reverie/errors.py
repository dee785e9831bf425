"""What can go wrong, sorted by whose move it is."""

import difflib
import importlib.util
import warnings
from collections.abc import Iterable

from reverie.wording import for_caller


class ReverieError(Exception):
    """An error whose message says all that the user needs."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class InputError(ReverieError, ValueError):
    """Bad input, found before any long work. Exit status 2."""


class RunError(ReverieError, RuntimeError):
    """A failure during a run. Exit status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, and it was saved. Exit status 130."""


class ReverieWarning(UserWarning):
    """Something that the user should know, which does not stop the run."""


def warn(message: str) -> None:
    warnings.warn(for_caller(message), ReverieWarning, stacklevel=2)


def nearest(given: str, known: Iterable[str]) -> str:
    """A sentence offering the closest known name, with a leading space; empty if none is close."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(given.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[matches[0]]}'?" if matches else ""


def missing_extra(subject: str, extra: str) -> InputError:
    return InputError(f'{subject} needs the {extra} extra. In your clone of reverie, run: pip install -e ".[{extra}]"')


def require(subject: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise missing_extra(subject, extra)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
