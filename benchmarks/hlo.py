"""Reads a program that XLA has optimised for a card, and finds where the host would take part."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

TRANSFERS = ("infeed", "outfeed", "send", "recv")
# Any other custom call counts as a call of the host, so that a kind which is new here fails the check.
LIBRARIES = re.compile(r"__cublas|__cudnn|__cub|xla\.gpu\.ext\.cub_|__gpu\$|cu_threefry|AllocateBuffer")
HOST_MEMORY = "S(5)"
NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "conditional", "call")

_HEADING = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = .*? ([a-z][\w-]*)\(")
_CALLED = re.compile(
    r"(?:body|to_apply|calls|true_computation|false_computation|branch_computations)=(\{.*?\}|%[\w.-]+)"
)


class Findings(NamedTuple):
    transfers: list[str]  # callbacks, and arrays in the host's memory
    waits: list[str]  # loops and branches whose decision the host reads back
    launches: int  # of kernels in one call; a loop of unknown length counts once, as does each branch


def inspect(text: str) -> Findings:
    transfers, waits, launches = [], [], 0
    for kind, line, times in _executed(_computations(text), "ENTRY", 1):
        target = _field(line, "custom_call_target")
        if kind in TRANSFERS or HOST_MEMORY in line or (kind == "custom-call" and not LIBRARIES.match(target)):
            transfers.append(f"{target or kind} at {_field(line, 'op_name')}")
        if kind == "conditional" or (kind == "while" and _turns(line) is None):
            waits.append(f"{kind} at {_field(line, 'op_name')}")
        launches += times * (kind not in NO_KERNEL)
    if not launches:
        raise ValueError("No kernel was found in this program. XLA may have changed its text format.")
    return Findings(transfers, waits, launches)


def _computations(text: str) -> dict[str, list[tuple[str, str]]]:
    found, name = collections.defaultdict(list), ""
    for line in text.splitlines():
        if heading := _HEADING.match(line):
            name = "ENTRY" if heading[1] else heading[2]
        elif instruction := _INSTRUCTION.match(line):
            found[name].append((instruction[1], line))
    return dict(found)


def _executed(computations: dict[str, list[tuple[str, str]]], name: str, times: int) -> Iterator[tuple[str, str, int]]:
    """Each instruction's kind and text, and how often it runs. What a fusion holds is one kernel."""
    for kind, line in computations[name]:
        yield kind, line, times
        if kind in ("while", "conditional", "call", "async-start"):
            called = _CALLED.findall(line)
            if kind == "while" and _turns(line) is None:
                called += re.findall(r"condition=(%[\w.-]+)", line)
            for inner in re.findall(r"%([\w.-]+)", " ".join(called)):
                yield from _executed(computations, inner, times * (_turns(line) or 1))


def _turns(line: str) -> int | None:
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
    return int(known[1]) if known else None


def _field(line: str, name: str) -> str:
    found = re.search(rf'{name}="(.*?)"', line)
    return found[1] if found else ""
