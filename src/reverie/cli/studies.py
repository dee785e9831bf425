"""The commands that work on many runs."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from reverie.cli.commands import Number, Settings, app, layers_of
from reverie.errors import InputError

Names = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Count = Annotated[int, Parameter(validator=validators.Number(gte=1))]


@app.command(sort_key=10)
def sweep(
    file: Path,
    /,
    *,
    out: Path | None = None,
    workers: Count | None = None,
    ray: str | None = None,
    dry_run: bool = False,
) -> None:
    """Train every combination that a TOML file lists. Run again, it continues.

    Parameters
    ----------
    file
        Lists presets, envs and seeds, with optional [settings], [grid] and [cases.NAME] tables.
    out
        The folder of all runs. By default, runs/ and the file's name.
    workers
        Runs at once on this machine. By default, one for each core, or for each GPU.
    ray
        Run on the Ray cluster at this address: HOST:PORT, ray://HOST:PORT or auto.
    dry_run
        Check the file, and list its runs.
    """
    from reverie.experiments.api import sweep

    folder = (out or Path("runs") / file.stem).expanduser()
    sweep(file, out=folder, workers=workers, ray=ray, dry_run=dry_run, progress=True)
    if not dry_run:
        print(f"Compare them with: reverie report {shlex.quote(str(folder))} --out report.html")


@app.command(sort_key=11)
def tune(
    preset: str,
    env: str,
    /,
    *,
    trials: Count = 30,
    steps: Number = None,
    seed: Number = None,
    seeds: Number = None,
    confirm: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=1000))] = 5,
    space: Path | None = None,
    out: Path | None = None,
    workers: Count | None = None,
    ray: str | None = None,
    storage: str | None = None,
    study: str = "reverie",
    config: Path | None = None,
    settings: Settings,
) -> None:
    """Search for better settings, check them on fresh seeds, and write them to best.toml. Run again, it continues.

    A setting that is given as a flag, such as --agent.gamma 0.99, is not searched.

    Parameters
    ----------
    preset
        The algorithm; see `reverie presets`.
    env
        A Gymnasium id, module:id, or path/to/file.py:factory.
    trials
        Trials in the whole study.
    steps
        Steps of each trial.
    seed
        The first seed that trials train on. By default, 1000.
    seeds
        Seeds in each trial.
    confirm
        Fresh seeds on which the winner meets the untuned settings.
    space
        A TOML file of what to search, in place of the agent's default.
    out
        The study's folder. By default, one under runs/ that is named for PRESET and ENV.
    workers
        Trials at once. By default, one for each core, or for each GPU.
    ray
        Run on the Ray cluster at this address: HOST:PORT, ray://HOST:PORT or auto.
    storage
        An Optuna storage URL. By default, study.db in the folder.
    study
        The study's name in that storage.
    config
        A TOML file of settings to start from.
    """
    from reverie.config.layers import Layer
    from reverie.experiments.api import tune_with

    layers, fixed = layers_of(config, settings, steps=steps, seed=seed, seeds=seeds), Layer("command line", settings)
    options = {"space": space, "workers": workers, "storage": storage, "name": study, "address": ray}
    print(tuning := tune_with(preset, env, layers, fixed, out, trials, confirm, True, **options))
    print(f"Train with it: {shlex.join(['reverie', 'train', preset, env, '--config', str(tuning.config)])}")


@app.command(sort_key=12)
def report(
    *folders: Path,
    out: Path,
    figures: Path | None = None,
    csv: Path | None = None,
    baseline: str | None = None,
    curves: Literal["training", "evaluation"] = "training",
    title: str = "",
    size: tuple[float, float] | None = None,
    order: Names = None,
    labels: Names = None,
    smoothing: float = 0.0,
    replace: bool = False,
) -> None:
    """Compare runs in one HTML file that works offline.

    Parameters
    ----------
    folders
        Run folders, or folders that hold some at any depth.
    out
        A new file that ends in .html.
    figures
        Also write each figure to this folder, as SVG and PDF.
    csv
        Also write the table of scores to this file.
    baseline
        The method that the others are measured against. By default, the best.
    curves
        Which returns the learning curves show.
    title
        The page's heading.
    size
        The width and the height of each figure, in inches.
    order
        Methods to show first, in this order.
    labels
        New names for methods, each as OLD=NEW.
    smoothing
        Average the curves over this share of each run, such as 0.1.
    replace
        Overwrite files that exist.
    """
    from reverie.experiments.report.api import report

    pairs = [label.rpartition("=") for label in labels or ()]
    if not all(old and new for old, _, new in pairs):
        raise InputError("--labels takes pairs such as dqn=Baseline. Write each as OLD=NEW.")
    report(
        folders,
        out,
        figures=figures,
        csv=csv,
        baseline=baseline,
        curves=curves,
        title=title,
        size=size,
        order=order or (),
        labels={old: new for old, _, new in pairs},
        smoothing=smoothing,
        replace=replace,
    )
    print(f"Wrote {out}.")
