"""The `fit` and `record` commands."""

import statistics
from pathlib import Path
from typing import Literal

from reverie.cli.commands import Number, Settings, app, layers_of


@app.command(sort_key=0.5)
def fit(
    preset: str,
    data: str,
    /,
    *,
    steps: Number = None,
    seed: Number = None,
    seeds: Number = None,
    out: Path | None = None,
    env: str | None = None,
    config: Path | None = None,
    init_from: str | None = None,
    settings: Settings,
) -> None:
    """Learn from a log of past decisions, with no simulator, and estimate what the policy would earn.

    A table has a row for each step, with the columns episode, action, reward and terminated. Flags such as
    --data.action choice name others. The remaining columns of numbers are the observation.

    Parameters
    ----------
    preset
        cql to do better than the log, bcq to stay closer to it, or bc to imitate it.
    data
        A CSV or Parquet file, or a Minari dataset's folder.
    steps
        Updates of each seed, such as 20k.
    seed
        The first seed.
    seeds
        How many consecutive seeds to fit.
    out
        The run folder. By default, a new one under runs/.
    env
        An environment that gives the spaces, and is evaluated on.
    config
        A TOML file of settings. Flags win over it.
    init_from
        Start from the last policy of this run folder.
    """
    from reverie.training.fitting import fit_with

    layers = layers_of(config, settings, steps=steps, seed=seed, seeds=seeds, init_from=init_from)
    fit_with(preset, data, env, layers, out, progress=True)


@app.command(sort_key=3.5)
def record(
    player: str,
    /,
    *,
    out: Path,
    episodes: Number = "100",
    env: str | None = None,
    epsilon: Number = "0",
    seed: int | None = None,
    which: Literal["last", "best"] = "last",
    replace: bool = False,
    settings: Settings,
) -> None:
    """Record episodes of a run's policy, or of your own rule, as a log that `fit` reads.

    Parameters
    ----------
    player
        A run folder; or, with --env, a rule as path/to/file.py:name, or random.
    out
        A new .csv or .parquet file; or a folder that ends in -v0, for a Minari dataset.
    episodes
        How many to play.
    env
        The environment. A run has its own.
    epsilon
        The chance of a random action at each step.
    seed
        Chooses the episodes, and whose policy plays them.
    which
        The last policy, or the best evaluated.
    replace
        Overwrite the file if it exists.
    """
    from reverie.evaluation import collecting

    played = collecting.record(player, out, str(episodes), env, str(epsilon), seed, which, settings, replace)
    steps, mean = sum(length for length, _ in played), statistics.fmean(total for _, total in played)
    print(f"Wrote {out}: {steps:,} steps in {len(played):,} episodes, with a mean return of {mean:.5g}.")
