"""Human-normalised Atari scores."""

import csv
import functools
import re
from importlib import resources


def human_normalised(env_id: str, score: float) -> float | None:
    """0 for a random policy and 1 for the human tester; None unless the id is one of the 57 games."""
    match = re.fullmatch(r"ALE/(\w+)-v5|(\w+?)(?:NoFrameskip)?-v[04]", env_id)
    if match is None or (anchors := _anchors().get((match[1] or match[2]).lower())) is None:
        return None
    random, human = anchors
    return (score - random) / (human - random)


@functools.cache
def _anchors() -> dict[str, tuple[float, float]]:
    text = (resources.files(__package__) / "atari_human_random.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(line for line in text.splitlines() if not line.startswith("#"))
    return {row["game"].replace("_", ""): (float(row["random"]), float(row["human"])) for row in rows}


def human_note(env_id: str, score: float) -> str:
    normalised = human_normalised(env_id, score)
    return "" if normalised is None else f" ({normalised:.1%} human-normalised)"
