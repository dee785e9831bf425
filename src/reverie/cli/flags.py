"""Takes `--section.key value...` flags out of a command line."""

import re
from collections.abc import Sequence

from reverie.config.values import Words

_SETTING = re.compile(r"--([\w-]+\.[\w.-]+)(?:=(.*))?", re.DOTALL)
_FLAG = re.compile(r"--?[A-Za-z].*", re.DOTALL)  # not a negative number


def split_settings(tokens: Sequence[str]) -> tuple[list[str], dict[str, Words]]:
    """The other tokens, and each setting's words. A repeated flag replaces its value, or adds to its table."""
    others: list[str] = []
    settings: dict[str, list[str]] = {}
    words = others
    for token in tokens:
        if match := _SETTING.fullmatch(token):
            key = match[1] if match[1].count(".") > 1 else match[1].replace("-", "_")
            words = settings[key] = settings.get(key, []) if key.endswith((".kwargs", ".variants")) else []
            if match[2] is not None:
                words.append(match[2])
        elif _FLAG.fullmatch(token):
            words = others
            name, equals, value = token.partition("=")
            others.append(name.replace("_", "-") + equals + value)
        else:
            words.append(token)
    return others, {key: Words(words) for key, words in settings.items()}
