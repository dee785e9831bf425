"""Turns a command line into a call of its command."""

from collections.abc import Sequence

from cyclopts import CycloptsError, MissingArgumentError, UnknownOptionError

from reverie.cli import checking, evaluating, exporting, logs, studies  # noqa: F401  # they add their commands to the app
from reverie.cli.commands import app
from reverie.cli.flags import split_settings
from reverie.errors import InputError

_TAKE_SETTINGS = ("train", "fit", "check", "eval", "record", "tune", "config")


def dispatch(tokens: Sequence[str]) -> None:
    others, settings = split_settings(tokens)
    try:
        command, bound, ignored = app.parse_args(others, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise InputError(f"{_explain(error, bool(settings))} See --help.") from None
    if "settings" in ignored:
        command(*bound.args, **bound.kwargs, settings=settings)
    elif settings and not {"--help", "-h"} & set(others):
        *earlier, last = (f"`{name}`" for name in _TAKE_SETTINGS)
        raise InputError(
            f"--{next(iter(settings))} is a setting, which only {', '.join(earlier)} and {last} take. Leave it out."
        )
    else:
        command(*bound.args, **bound.kwargs)


def _explain(error: CycloptsError, has_settings: bool) -> str:
    if isinstance(error, MissingArgumentError) and has_settings:
        return f"{error} PRESET and ENV go before any --section.key flag."
    if isinstance(error, UnknownOptionError) and " ".join(error.command_chain or ()) in _TAKE_SETTINGS:
        from reverie.config.layers import settings_of
        from reverie.settings.config import RunConfig

        flag = (error.token.keyword or error.token.value).partition("=")[0]
        name = flag.lstrip("-").replace("-", "_")
        if meant := [f"--{key}" for key in settings_of(RunConfig) if key.endswith(f".{name}")]:
            return f"There is no flag {flag}: a setting starts with its section. Did you mean {' or '.join(meant)}?"
    return str(error)
