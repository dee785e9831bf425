"""The run folder: its layout, its lock, and writes that a kill cannot tear."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from reverie.destinations import as_path, remedy
from reverie.errors import InputError, RunError
from reverie.storage.locking import acquire, is_lost


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failure to write as what it means for the run."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Could not write {path} ({error.strerror or error}). The last good checkpoint is untouched. "
            f"{remedy(error)}, then resume."
        ) from error


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, "a Run or the path of its folder").absolute()
        self.config = self.path / "config.toml"
        self.episodes = self.path / "episodes.csv"
        self.evals = self.path / "evals.csv"
        self.variants = self.path / "variants.csv"
        self.summary = self.path / "summary.json"
        self.baselines = self.path / "baselines.json"
        self.log = self.path / "log.safetensors"
        self.checkpoints = self.path / "checkpoints"
        self.policies = self.path / "policies"
        self.tensorboard = self.path / "tensorboard"
        self._scratch = self.path / ".partial"
        self.origin = self.path / ".origin"
        self._lock: BaseFileLock | None = None

    @classmethod
    def fresh(cls, stem: Path) -> "RunFolder":
        """Makes `stem`, or else `stem-2` and so on: runs that start in the same second each get their own."""
        numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
        path = stem
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
            while True:
                with contextlib.suppress(FileExistsError):
                    path.mkdir()
                    return cls(path)
                path = next(numbered)
        except OSError as error:
            raise InputError(f"Cannot make {path}: {error.strerror}. Choose a folder with --out.") from None

    def policy(self, seed: int, which: str) -> Path:
        return self.policies / f"seed-{seed}-{which}.safetensors"

    def require_unused(self) -> None:
        if self.config.exists():
            raise InputError(
                f"{self.path} already holds a run. Choose another --out, or continue it with `reverie resume`."
            )
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a new folder.")
        for path in (
            self.episodes,
            self.evals,
            self.variants,
            self.summary,
            self.baselines,
            self.log,
            self.checkpoints,
            self.policies,
            self.tensorboard,
        ):
            if path.exists():
                raise InputError(
                    f"{self.path} already holds {path.name}, which a run would overwrite. Choose another --out."
                )

    def read_summary(self) -> dict[str, Any]:
        """Empty if it is missing or damaged: the next save writes it again."""
        try:
            return dict(json.loads(self.summary.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def read_baselines(self) -> dict[str, float]:
        """The mean return of each that has been played. Empty if the file is missing or damaged."""
        try:
            return {name: float(mean) for name, mean in json.loads(self.baselines.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = acquire(self.path)
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from None
        if lock is None:
            raise InputError(
                f"Another process is writing to {self.path}, or a Learner has it open. End that, or wait for it."
            )
        self._lock = lock
        try:
            yield
        finally:
            self._lock = None
            shutil.rmtree(self._scratch, ignore_errors=True)
            lock.release()

    def write(self, path: Path, writer: Callable[[Path], object]) -> None:
        """`path` ends up whole, or as it was."""
        if is_lost(self._lock):
            raise RunError(f"Another process took over {self.path} while this one was suspended. Let that one go on.")
        with writing(path):
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir()
            path.parent.mkdir(exist_ok=True)
            partial = self._scratch / "file"
            writer(partial)
            with contextlib.suppress(OSError):  # some shared drives have no modes
                partial.chmod(self._scratch.stat().st_mode & 0o666)  # safetensors ignores the umask
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)

    def write_text(self, path: Path, text: str) -> None:
        self.write(path, lambda partial: partial.write_text(text, encoding="utf-8"))
