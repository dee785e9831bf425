"""Names the user's code by its content: a copy in another folder is the same, and an edit is another."""

import collections
from collections.abc import Sequence
from pathlib import PurePath

from reverie import plugins
from reverie.experiments.report.runs import SeedRun
from reverie.settings.provenance import CODE_KEYS

REFERENCES = ("env.id", *CODE_KEYS)


def with_versions(runs: Sequence[SeedRun], notes: list[str]) -> list[SeedRun]:
    named = {key: _names(runs, key, notes) for key in REFERENCES}
    named["env.id"] = [own or run.factory for own, run in zip(named["env.id"], runs, strict=True)]
    # With nothing to show that two are the same environment, each folder is a task of its own.
    unknown = list(dict.fromkeys(run.folder for own, run in zip(named["env.id"], runs, strict=True) if not own))
    if len(unknown) > 1:
        notes.append(
            "Some runs did not record which environment they were given, so each is shown as a task of its own. "
            "To compare those of one environment, give them the same env.id in their config.toml."
        )
    versioned = []
    for index, run in enumerate(runs):
        own = {key: names[index] for key, names in named.items()}
        own["env.id"] = own["env.id"] or f"unnamed environment {unknown.index(run.folder) + 1}"
        name = f"{run.name} (code edited during the run)" if run.is_code_edited else run.name
        versioned.append(run._replace(name=name, settings=run.settings | own))
    return versioned


def _names(runs: Sequence[SeedRun], key: str, notes: list[str]) -> list[str]:
    digests: dict[str, set[str]] = collections.defaultdict(set)
    for run in runs:
        digests[run.settings[key]] |= {run.code[key]} if key in run.code else set()
    first_places: dict[tuple[str, str], str] = {}
    names = []
    for run in runs:
        place, known = run.settings[key], digests[run.settings[key]]
        # A run of format 1 has no digest. It goes with the others of its file, if those agree.
        digest = run.code.get(key) or (min(known) if len(known) == 1 else "")
        if digest:
            place = first_places.setdefault(
                (PurePath(place).name if plugins.names_file(place) else place, digest), place
            )
        names.append((place, digest))
    versions = collections.Counter(place for place, _ in set(names))
    if any(count > 1 for count in versions.values()):
        notes.append(f"The code that {key} names was edited between runs, so each version is shown apart.")
    return [f"{place} (code {digest[:6] or 'unrecorded'})" if versions[place] > 1 else place for place, digest in names]
