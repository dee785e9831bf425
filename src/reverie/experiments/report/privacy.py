"""A report gets passed on, so it shows no absolute path and nothing that looks like a secret."""

import re
from collections.abc import Sequence
from typing import Any

from reverie.experiments.report.runs import SeedRun

ARGUMENTS = ("env.kwargs", "agent.kwargs", "eval.variants")

_SECRET_NAME = re.compile(
    r"key(?!board|word)|token|secret|pass(w|phrase|$)|pwd|auth|credential|cookie|session|dsn", re.I
)
_SECRET_NUMBER_NAME = re.compile(r"secret|passw|pwd|api_?key|(^|_)pin$", re.I)  # num_keys and max_tokens are none
# A URL with a user or a query, a header, a connection string, or a long run of letters and digits.
_SECRET_TEXT = re.compile(
    r"://[^/\s]*@|://\S*\?|\b(bearer|basic) \S{8}|(key|token|secret|password|pwd)[=:]"
    r"|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20}",
    re.I,
)
_ROOT = r"(?:~?/+|[A-Za-z]:[\\/]|\\\\)"
_WHOLE_PATH = re.compile(rf"{_ROOT}[^\\/\s].*")
_PATH_IN_TEXT = re.compile(rf"(?<![^\s=:,\"'(\[])(?<!http:)(?<!https:){_ROOT}[^\\/\s\"',][^\s\"',]*")


def without_private(runs: Sequence[SeedRun]) -> list[SeedRun]:
    """What differed still differs."""
    masks = _Masks()
    for _ in range(2):  # the first pass meets every path, and the second knows which have the same name
        public = []
        for run in runs:
            masks.hidden_in_run.clear()
            settings = {key: masks.value(own, "" if key in ARGUMENTS else None) for key, own in run.settings.items()}
            public.append(run._replace(settings=settings, name=masks.label(run.name)))
    return public


class _Masks:
    def __init__(self) -> None:
        self.hidden_in_run: dict[str, str] = {}
        self._secrets: dict[str, int] = {}  # numbered, because a hash of a password can be guessed
        self._paths: dict[str, list[str]] = {}  # by their last part

    def value(self, value: Any, name: str | None) -> Any:
        """`name` is the argument's, with those of the tables that it lies in; None for what is no argument."""
        if isinstance(value, dict):
            return {
                self._text(key): self.value(own, None if name is None else f"{name}_{key}")
                for key, own in value.items()
            }
        if isinstance(value, list):
            return [self.value(own, name) for own in value]
        if isinstance(value, str) and _WHOLE_PATH.fullmatch(value) and not _SECRET_NAME.search(name or ""):
            return self.hidden_in_run.setdefault(value, self._path(value))
        if name is not None and _is_secret(name, value):
            number = self._secrets.setdefault(str(value), len(self._secrets) + 1)
            return self.hidden_in_run.setdefault(str(value), f"<hidden {number}>")
        return self._text(value) if isinstance(value, str) else value

    def label(self, label: str) -> str:
        """A sweep writes its grid's values into the label."""
        for private in sorted(self.hidden_in_run, key=len, reverse=True):
            label = self.hidden_in_run[private].join(re.split(rf"(?<![\w.]){re.escape(private)}(?![\w.])", label))
        return self._text(label)

    def _text(self, text: str) -> str:
        return _PATH_IN_TEXT.sub(lambda found: self._path(found[0]), text)

    def _path(self, path: str) -> str:
        """Its last part; or if that is not enough to tell it from others, its last two, or a number."""
        parts = _parts(path)
        namesakes = self._paths.setdefault(parts[-1], [])
        namesakes += [] if path in namesakes else [path]
        if len(namesakes) == 1:
            return parts[-1]
        if len({tuple(_parts(own)[-2:]) for own in namesakes}) == len(namesakes):
            return "/".join(parts[-2:])
        return f"{parts[-1]} #{namesakes.index(path) + 1}"


def _parts(path: str) -> list[str]:
    return re.findall(r"[^\\/]+", path)


def _is_secret(name: str, value: Any) -> bool:
    if isinstance(value, str):
        return value not in ("", "None") and bool(_SECRET_NAME.search(name) or _SECRET_TEXT.search(value))
    return type(value) is int and bool(_SECRET_NUMBER_NAME.search(name))
