"""Reads and writes Minari datasets. Nothing is downloaded."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import Space

from reverie.data.raw import Choices, RawLog
from reverie.data.writing import Recorded
from reverie.errors import InputError, describe
from reverie.spaces.declared import leaves
from reverie.spaces.observations import entry_at

PREFIX = "minari:"
MASK = "action_mask"  # in an episode's infos


def as_dataset(source: Any) -> Any:
    """None unless `source` is a dataset, its folder, or `minari:ID` for one that is stored locally."""
    if not isinstance(source, str | os.PathLike):
        return source if "minari" in sys.modules and isinstance(source, sys.modules["minari"].MinariDataset) else None
    if not (str(source).startswith(PREFIX) or Path(source).expanduser().is_dir()):
        return None
    import minari
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

    name = str(source)
    folder = get_dataset_path(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else Path(name).expanduser()
    folder = folder / "data" if (folder / "data").is_dir() else folder
    try:
        # Without them Minari would make the environment, and so import whatever the dataset names.
        if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
            raise ValueError("it does not store its spaces; give the result of minari.load_dataset instead")
        return minari.MinariDataset(folder)
    except Exception as error:
        raise InputError(f"{name} is no Minari dataset that can be read ({describe(error)}). Check the path.") from None


def read_dataset(dataset: Any) -> RawLog:
    try:
        episodes = [episode for episode in dataset.iterate_episodes() if len(episode.rewards)]
    except Exception as error:
        raise InputError(f"Could not read the dataset {dataset.id} ({describe(error)}). Restore its files.") from None
    if not episodes:
        raise InputError(f"The dataset {dataset.id} has no steps. Give one with some episodes.")

    def joined(trees: list[Any], rows: slice = slice(None)) -> Any:
        return jax.tree.map(
            lambda *own: np.concatenate([one[rows] for one in own]), *trees, is_leaf=lambda node: isinstance(node, list)
        )

    now, later = slice(None, -1), slice(1, None)
    observations, actions = [own.observations for own in episodes], joined([own.actions for own in episodes])
    factors = [np.reshape(own := entry_at(actions, path), (len(own), -1)) for path, _ in leaves(dataset.action_space)]
    log = RawLog(
        dataset.id,
        joined(observations, now),
        [Choices.of("the action", column) for table in factors for column in table.T],
        joined([own.rewards for own in episodes]).astype(np.float32),
        joined([own.terminations for own in episodes]).astype(bool),
        episode=np.repeat(np.arange(len(episodes)), [len(own.rewards) for own in episodes]),
        next_observation=joined(observations, later),
        spaces=(dataset.observation_space, dataset.action_space),
    )
    masks = [(own.infos or {}).get(MASK) for own in episodes]
    if any(own is not None for own in masks):
        if not all(
            mask is not None and len(mask) == len(own.rewards) + 1 for mask, own in zip(masks, episodes, strict=True)
        ):
            raise InputError(f"The dataset {dataset.id} lacks an {MASK} for some observations. Store one for each.")
        log.mask, log.next_mask = (joined(masks, rows).reshape(len(log.reward), -1) > 0 for rows in (now, later))
    return log


def write_dataset(folder: Path, name: str, spaces: tuple[Space[Any], Space[Any]], episodes: Iterable[Recorded]) -> None:
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    def stacked(values: list[Any], space: Space[Any]) -> Any:
        if not isinstance(entries := getattr(space, "spaces", None), dict | tuple):
            return np.array(values, space.dtype)
        keys = entries if isinstance(entries, dict) else range(len(entries))
        parts = {key: stacked([own[key] for own in values], entries[key]) for key in keys}
        return parts if isinstance(entries, dict) else tuple(parts.values())

    folder.mkdir()
    storage = MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)  # JPEG would change the images
    storage.update_metadata({"dataset_id": name, "minari_version": minari.__version__})
    for own in episodes:
        is_last = np.arange(len(own.rewards)) == len(own.rewards) - 1
        buffer = EpisodeBuffer(
            observations=stacked(own.observations, spaces[0]),
            actions=stacked(own.actions, spaces[1]),
            rewards=own.rewards,
            terminations=list(is_last & own.terminated),
            truncations=list(is_last & (not own.terminated)),
            infos={MASK: np.array(own.masks)} if own.masks else {},
        )
        storage.update_episodes([buffer])
