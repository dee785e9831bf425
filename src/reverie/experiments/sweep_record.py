"""What a sweep's folder remembers of its beginning: the presets, and the length that schedules were sized for."""

import json
from collections.abc import Mapping
from pathlib import Path

from reverie.config.files import read_toml
from reverie.config.layers import Layer, pin_schedules, unpin_schedules
from reverie.errors import InputError, describe
from reverie.presets import load_preset
from reverie.settings.config import RunConfig
from reverie.settings.stored import read_config
from reverie.settings.stored_presets import StoredPresets, read_stored, to_store
from reverie.storage.folder import RunFolder
from reverie.storage.formats import FORMAT, check_format

RUNS = "*/*/seed-*"


class SweepRecord:
    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out / "reverie-sweep.json"
        self._presets: StoredPresets = {}
        self._lengths: dict[str, int] = {}  # by the folder of a combination's seeds
        self.kept_lengths: set[int] = set()  # those that gave other schedules than the present length would
        if self._path.exists():
            self._read()
        else:
            self._infer_from_runs()
        if not any(out.glob(f"{RUNS}/summary.json")) and not any(out.glob(f"{RUNS}/checkpoints/step-*")):
            self._lengths = {}

    @property
    def layer(self) -> Layer:
        return Layer(str(self._path), {}, self._presets)

    def keep_preset(self, given: str) -> str:
        """Returns its proper name."""
        self._presets = to_store(given, [self.layer]) | self._presets
        return load_preset(given, [self.layer]).name

    def with_first_schedules(self, configs: Mapping[Path, RunConfig]) -> dict[Path, RunConfig]:
        """More steps extend every run alike. A new combination follows one that is now as long as it is."""
        by_name = {self._name(folder): config for folder, config in configs.items()}
        known = {name: self._lengths[name] for name in by_name if name in self._lengths}
        extended = {
            (by_name[name].train.steps, by_name[name].cycle): length
            for name, length in known.items()
            if length < by_name[name].train.steps
        }
        sized = {}
        for folder, config in configs.items():
            name, steps = self._name(folder), config.train.steps
            peers = (old for (new, cycle), old in extended.items() if abs(new - steps) < max(cycle, config.cycle))
            self._lengths[name] = min(known.get(name) or config.whole_cycles(next(peers, steps)), steps)
            sized[folder] = pin_schedules(unpin_schedules(config), self._lengths[name])
            if sized[folder] != config:
                self.kept_lengths.add(self._lengths[name])
        return sized

    def save(self) -> None:
        record = {"format": FORMAT, "schedule_steps": self._lengths, "presets": self._presets}
        RunFolder(self._out).write_text(self._path, json.dumps(record, indent=1, sort_keys=True) + "\n")

    def _name(self, folder: Path) -> str:
        return folder.relative_to(self._out).as_posix()

    def _read(self) -> None:
        try:
            record = json.loads(self._path.read_bytes())
            version, presets = record["format"], record["presets"]
            self._lengths = {name: int(steps) for name, steps in record["schedule_steps"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._path} is damaged ({describe(error)}). Restore it, or delete it to use today's presets."
            ) from None
        self._presets = read_stored(str(self._path), presets, check_format(str(self._path), version))

    def _infer_from_runs(self) -> None:
        """A sweep of format 1 kept no record."""
        for file in sorted(self._out.glob(f"{RUNS}/config.toml")):
            if read_toml(file).get("format") == 1:
                self._presets = read_stored(str(file), {}, 1)
            self._lengths.setdefault(self._name(file.parents[1]), read_config(RunFolder(file.parent))[1].train.steps)
