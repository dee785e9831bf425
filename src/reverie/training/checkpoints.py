"""Keeps a run's two newest checkpoints."""

import re
from pathlib import Path

from reverie.errors import InputError, warn
from reverie.training.archive import Archive, Damaged, read_archive, write_archive
from reverie.training.folder import RunFolder, writing

KEPT = 2


def save_checkpoint(folder: RunFolder, step: int, archive: Archive) -> None:
    path = folder.checkpoints / f"step-{step:010}.safetensors"
    folder.write(path, lambda partial: write_archive(partial, archive, trim=True))
    for old in _newest_first(folder)[KEPT:]:
        with writing(old):
            old.unlink()


def load_checkpoint(folder: RunFolder) -> Archive | None:
    """The newest sound checkpoint; None for a run that was killed before it saved anything."""
    damaged: dict[Path, str] = {}
    for path in _newest_first(folder):
        try:
            archive = read_archive(path)
        except Damaged as error:
            damaged[path] = f"{path.name} is damaged ({error})"
            continue
        for newer, fault in damaged.items():
            with writing(newer):
                newer.replace(newer.with_suffix(".damaged"))  # or it would count as one of those kept
            warn(f"The checkpoint {fault}, and now ends in .damaged. Falling back to {path.name}.")
        return archive
    if damaged or folder.policies.exists():
        raise InputError(
            f"{folder.checkpoints} holds no sound checkpoint{': ' if damaged else ''}{'; '.join(damaged.values())}. "
            "Restore one from a backup, or start a new run from this one's policy with --init-from."
        )
    return None


def _newest_first(folder: RunFolder) -> list[Path]:
    paths = folder.checkpoints.glob("step-*.safetensors")
    return sorted((path for path in paths if re.fullmatch(r"step-\d{10}", path.stem)), reverse=True)
