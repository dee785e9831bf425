"""Turns a command line into a command, and its end into an exit status."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from cyclopts import CycloptsError, MissingArgumentError, UnknownOptionError

from reverie.cli import exporting, studies  # noqa: F401  # they add their commands to the app
from reverie.cli.commands import app
from reverie.cli.flags import split_settings
from reverie.errors import InputError, Interrupted, ReverieError, ReverieWarning, describe


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # TOML and JSON are UTF-8 in any locale, and a path goes out as the bytes that came in.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    sys.exit(run(sys.argv[1:]))


def run(tokens: Sequence[str]) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            _dispatch(tokens)
        except KeyboardInterrupt as interruption:
            print(interruption if isinstance(interruption, Interrupted) else "Interrupted.", file=sys.stderr)
            return 130
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if os.environ.get("REVERIE_TRACEBACK"):
                raise
            is_expected = isinstance(error, ReverieError | CycloptsError)
            message = str(error) if is_expected else f"{describe(error)}. Set REVERIE_TRACEBACK=1 to see where."
            print(f"Error: {message}", file=sys.stderr)
            return 2 if isinstance(error, InputError | CycloptsError) else 1
    return 0


def _dispatch(tokens: Sequence[str]) -> None:
    others, settings = split_settings(tokens)
    try:
        command, bound, ignored = app.parse_args(others, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise InputError(f"{_explain(error, bool(settings))} See --help.") from None
    if "settings" in ignored:
        command(*bound.args, **bound.kwargs, settings=settings)
    elif settings and not {"--help", "-h"} & set(others):
        raise InputError(
            f"--{next(iter(settings))} is a setting, which only `train`, `tune` and `config` take. Leave it out."
        )
    else:
        command(*bound.args, **bound.kwargs)


def _explain(error: CycloptsError, has_settings: bool) -> str:
    if isinstance(error, MissingArgumentError) and has_settings:
        return f"{error} PRESET and ENV go before any --section.key flag."
    if isinstance(error, UnknownOptionError) and error.command_chain in (("train",), ("tune",), ("config",)):
        from reverie.config.layers import settings_of
        from reverie.training.config import RunConfig

        flag = (error.token.keyword or error.token.value).partition("=")[0]
        name = flag.lstrip("-").replace("-", "_")
        if meant := [f"--{key}" for key in settings_of(RunConfig) if key.endswith(f".{name}")]:
            return f"There is no flag {flag}: a setting starts with its section. Did you mean {' or '.join(meant)}?"
    return str(error)


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    print(f"{'Warning' if category is ReverieWarning else category.__name__}: {message}", file=sys.stderr)
