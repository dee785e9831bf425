"""A job is one run folder. Once its config is written, resuming it is all that any worker has to do."""

import contextlib
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from reverie.config.layers import Layer, differences, replace, value_of
from reverie.envs.names.resolving import Env
from reverie.errors import InputError, ReverieError, ReverieWarning, describe
from reverie.experiments.definitions import Definitions
from reverie.settings.config import RunConfig
from reverie.settings.documents import to_toml
from reverie.settings.plan import make_plan
from reverie.settings.provenance import CODE_KEYS, code_digests, code_references
from reverie.settings.stored import read_config
from reverie.storage.folder import RunFolder
from reverie.training.api import resume_with
from reverie.training.progress import Callback
from reverie.wording import as_flags

ENDED = ("finished", "solved")


class Job(NamedTuple):
    folder: Path
    preset: str
    config: RunConfig
    seed_bytes: int  # of one seed's replay and networks
    definitions: Definitions | None = None

    @property
    def state_bytes(self) -> int:
        return self.config.train.seeds * self.seed_bytes

    def check_folder(self) -> None:
        """Whatever has been trained there must be the beginning of this same run."""
        folder = RunFolder(self.folder)
        if not folder.config.exists():
            return folder.require_unused()
        stored = read_config(folder)[1]
        saved = [int(path.stem.removeprefix("step-")) for path in folder.checkpoints.glob("step-*[0-9].safetensors")]
        if not (saved or folder.summary.exists()):
            return None
        if max(saved, default=0) > self.config.train.steps:
            raise InputError(f"{self.folder} has taken {max(saved):,} steps already. Give at least that many.")
        for key, (old, new) in differences(stored, self.config).items():
            if key not in ("train.steps", "checkpoint.seconds"):
                raise InputError(
                    f"{self.folder} holds a run with {key} = {old!r}, and it is now {new!r}. "
                    "Change that back, delete that folder, or choose another --out."
                )
        return self._check_code()

    def prepare(self) -> Path:
        folder, text = RunFolder(self.folder), to_toml(self.preset, self.config)
        if not folder.config.exists() or read_config(folder)[1] != self.config:
            with folder.locked():
                folder.write_text(folder.config, text)
        return self.folder

    def ending(self) -> "Result | None":
        """None unless the run is over."""
        with contextlib.suppress(LookupError, TypeError):
            summary = self._summary()
            has_ended = summary["status"] == "solved" or summary["steps"] == self.config.train.steps
            if has_ended and summary["status"] in ENDED:
                return Result("done", summary["seeds"][0]["eval_return"])
        return None

    def _summary(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return dict(json.loads(RunFolder(self.folder).summary.read_bytes()))
        return {}

    def _check_code(self) -> None:
        summary = self._summary()
        if summary.get("code_edited"):
            raise InputError(
                f"{self.folder} was resumed after an edit to its code, so it is like no other run. "
                "Delete that folder to train it again, or choose another --out."
            )
        edited = edited_code(summary.get("code") or {}, self.config)
        if self.definitions and summary.get("factory", "") != self.definitions.env_name:
            edited = "the environment, or to a value that it uses"
        if summary.get("steps") and edited:
            raise InputError(
                f"{self.folder} was trained before an edit to {edited}. "
                "Undo the edit, delete the folders of the old runs to train them again, or choose another --out."
            )


class Result(NamedTuple):
    status: Literal["done", "failed", "paused", "pruned"]
    score: float | None = None
    error: str = ""
    warnings: tuple[str, ...] = ()


class Checked(NamedTuple):
    preset: str  # its proper name
    config: RunConfig
    seed_bytes: int
    definitions: Definitions | None


def edited_code(digests: Mapping[str, str], config: RunConfig) -> str:
    """Names the code that no longer has its digest; empty if there is none."""
    keys = [key for key, now in code_digests(config).items() if digests.get(key, now) != now] if digests else []
    return " and ".join(f"{code_references(config)[key]} or a file that it imports" for key in keys)


def checked_config(preset: str, env: Env, layers: Sequence[Layer], is_local: bool = True) -> Checked:
    """After the checks that a run makes before it compiles."""
    plan = make_plan(preset, env, layers)
    with contextlib.closing(plan.source):
        from reverie.acting.player import build_player
        from reverie.compiler.devices import find_device  # JAX is slow to import
        from reverie.evaluation.variants import open_variant
        from reverie.loops.memory import check_memory, seed_bytes

        agent = build_player(plan.config, plan.source.spaces).agent
        if is_local:
            check_memory(plan.config, agent, find_device(plan.config.train.device))
        for name in plan.config.variants if plan.config.eval.episodes else ():
            open_variant(plan.config, plan.source, name)
    if plan.config.train.init_from:
        read_config(RunFolder(plan.config.train.init_from))
    definitions = Definitions.of(plan.source.resolved, (value_of(plan.config, key) for key in CODE_KEYS))
    return Checked(plan.preset, plan.config, sum(seed_bytes(agent)), definitions)


def for_seed(config: RunConfig, seed: int) -> RunConfig:
    return replace(config, {"train.seed": seed, "train.seeds": 1, "train.threads": 1})


@as_flags()
def train_folder(folder: Path, definitions: Definitions | None, callbacks: Sequence[Callback] = ()) -> Result:
    """Trains a prepared folder to its end. A failure is a result."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ReverieWarning)
        try:
            scores = resume_with(folder, None, definitions.unpack() if definitions else None, callbacks).eval_returns
            result = Result("done", next(iter(scores.values()), None))
        except KeyboardInterrupt:
            result = Result("paused")
        except (Exception, SystemExit) as error:
            result = Result("failed", error=str(error) if isinstance(error, ReverieError) else describe(error))
    said = (str(own.message) for own in caught if own.category is ReverieWarning)
    return result._replace(warnings=tuple(dict.fromkeys(said)))
