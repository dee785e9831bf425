"""The commands. Each imports what it needs when it runs, which keeps `--help` fast."""

import contextlib
import sys
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import reverie

Settings = Annotated[Mapping[str, Any], Parameter(parse=False)]
Number = Annotated[str | None, Parameter(allow_leading_hyphen=True)]

app = App(
    name="reverie",
    help="Fast deep reinforcement learning from replay, with discrete actions.",
    version=lambda: reverie.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)


@app.command(sort_key=0)
def train(
    preset: str,
    env: str,
    /,
    *,
    steps: Number = None,
    seed: Number = None,
    seeds: Number = None,
    out: Path | None = None,
    config: Path | None = None,
    stop_at_return: Number = None,
    init_from: str | None = None,
    ray: str | None = None,
    settings: Settings,
) -> None:
    """Train an agent.

    Any setting is also a flag, after PRESET and ENV: --agent.gamma 0.9 --net.hidden 64 64 --env.kwargs size=20.
    `reverie config PRESET ENV` lists them.

    Parameters
    ----------
    preset
        The algorithm. `auto` suits most tasks; `reverie presets` lists all.
    env
        A Gymnasium id, module:id, or path/to/file.py:factory.
    steps
        Steps of each seed, such as 50000, 100k or 1M.
    seed
        The first seed.
    seeds
        How many consecutive seeds to train.
    out
        The run folder. By default, a new one under runs/.
    config
        A TOML file of settings. Flags win over it.
    stop_at_return
        Stop once the last 20 episodes have this mean return.
    init_from
        Start from the last policy of this run folder.
    ray
        Step the environments on this Ray cluster, asynchronously: HOST:PORT, ray://HOST:PORT or auto.
    """
    from reverie.training.api import train_with

    layers = layers_of(
        config,
        settings,
        steps=steps,
        seed=seed,
        seeds=seeds,
        stop_at_return=stop_at_return,
        init_from=init_from,
    )
    train_with(preset, env, layers, out, ray=ray, progress=True)


@app.command(sort_key=1)
def resume(folder: Path, /, *, steps: Number = None, env: str | None = None, ray: str | None = None) -> None:
    """Continue a run from its last checkpoint.

    Parameters
    ----------
    folder
        The run folder.
    steps
        The new total, to extend the run.
    env
        The environment, if it has moved or the run could not record it.
    ray
        The Ray cluster for an asynchronous run's environments. Without it they step on this machine.
    """
    from reverie.training.api import resume_with

    resume_with(folder, steps, env, ray=ray, progress=True)


@app.command(sort_key=3)
def watch(
    folder: Path,
    /,
    *,
    out: Path,
    steps: Number = "3000",
    seed: int | None = None,
    which: Literal["last", "best"] = "last",
    env: str | None = None,
    replace: bool = False,
) -> None:
    """Record a video of one episode, with the step, the score and the action values.

    Parameters
    ----------
    folder
        The run folder.
    out
        A new file that ends in .mp4 or .gif.
    steps
        Stop recording after this many steps.
    seed
        Whose policy. By default, the first seed's.
    which
        The last policy, or the best evaluated.
    env
        The environment, if it has moved or the run could not record it.
    replace
        Overwrite the file if it exists.
    """
    from reverie.evaluation.watching import watch

    video = watch(folder, out, str(steps), seed, which, env, replace)
    ending = "" if video.is_whole else " The episode was not over; a larger --steps records more."
    print(f"Wrote {out}: {video.steps:,} steps, score {video.score:.6g}.{ending}")


@app.command(sort_key=4)
def presets() -> None:
    """List the presets."""
    from reverie.presets import COMMON, load_preset, preset_names

    for title, names in (
        ("Start here:", COMMON),
        ("\nThe others:", [own for own in preset_names() if own not in COMMON]),
    ):
        print(title, *(f"{name:<17}{load_preset(name).summary}" for name in names), sep="\n")


@app.command(sort_key=5)
def envs() -> None:
    """List the built-in environments with discrete actions."""
    from reverie.envs.names.catalogue import atari_games, catalogue

    for env_id, remark in catalogue():
        print(f"{env_id:<28}{remark}")
    print(f"\nAtari games: {textwrap.fill(', '.join(atari_games()) or 'none without the atari extra', 100)}")
    print("\nYour own: module:id, or path/to/file.py:factory")


@app.command(name="config", sort_key=6)
def show_config(
    preset: str,
    env: str,
    /,
    *,
    steps: Number = None,
    seed: Number = None,
    seeds: Number = None,
    config: Path | None = None,
    stop_at_return: Number = None,
    init_from: str | None = None,
    settings: Settings,
) -> None:
    """Print the settings that `train` would use with the same arguments, as TOML."""
    from reverie.settings.documents import to_toml
    from reverie.settings.plan import make_plan

    layers = layers_of(
        config,
        settings,
        steps=steps,
        seed=seed,
        seeds=seeds,
        stop_at_return=stop_at_return,
        init_from=init_from,
    )
    with contextlib.redirect_stdout(sys.stderr):
        plan = make_plan(preset, env, layers)
        plan.source.close()
        from reverie.acting.player import build_player  # JAX is slow to import

        build_player(plan.config, plan.source.spaces)  # it refuses options that do not go together
    print(to_toml(plan.preset, plan.config), end="")


def layers_of(config: Path | None, settings: Mapping[str, Any], **train_flags: str | None) -> list[Any]:
    from reverie.config.layers import Layer
    from reverie.settings.documents import file_layer

    layers = [file_layer(config)] if config is not None else []
    layers.append(Layer("command line", settings))
    given = {name: value for name, value in train_flags.items() if value is not None}
    return layers + [Layer(f"--{name.replace('_', '-')}", {f"train.{name}": value}) for name, value in given.items()]
