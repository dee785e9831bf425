"""The `check` command."""

import contextlib
import statistics
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from reverie.cli.commands import Number, Settings, app, layers_of

if TYPE_CHECKING:
    from reverie.envs.inspection import Sample


@app.command(sort_key=-1)
def check(env: str, /, *, steps: Number = "10k", config: Path | None = None, settings: Settings) -> None:
    """Say how an environment is read, play it at random, and report what would hurt learning. It trains nothing.

    Settings such as --env.kwargs size=20 go after ENV, as they do for `train`.

    Parameters
    ----------
    env
        A Gymnasium id, module:id, or path/to/file.py:factory.
    steps
        Random steps to play, unless 20 seconds are up first.
    config
        A TOML file of settings. Flags win over it.
    """
    from reverie.config.layers import read_value
    from reverie.settings.config import RunConfig
    from reverie.settings.plan import open_env
    from reverie.training.summaries import reading

    count = read_value(RunConfig, "train.steps", steps, "--steps")
    with contextlib.closing(open_env(env, layers_of(config, settings))) as source:
        from reverie.envs.inspection import inspect_env  # JAX is slow to import

        print(*reading(source, in_full=True), sep="\n  ", flush=True)
        inspection = inspect_env(source, count)
    print("Random play:", *_play_lines(inspection.sample, is_compiled=source.native is not None), sep="\n  ")
    print("What may hurt:" if inspection.findings else "Nothing that would hurt learning was found.")
    for finding in inspection.findings:
        print(textwrap.fill(finding, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False))


def _play_lines(sample: "Sample", is_compiled: bool) -> list[str]:
    from reverie.envs.inspection import seconds_per_step

    ended, cost = len(sample.returns), seconds_per_step(sample)
    lines = [
        f"steps: {len(sample.rewards):,}, with rewards from {min(sample.rewards):.6g} to {max(sample.rewards):.6g}"
    ]
    if ended:
        lines += [
            f"episodes: {sample.terminations:,} terminated and {ended - sample.terminations:,} truncated, "
            f"after {statistics.fmean(sample.lengths):,.1f} steps on average",
            f"returns: {statistics.fmean(sample.returns):.5g} on average, "
            f"from {min(sample.returns):.5g} to {max(sample.returns):.5g}",
        ]
    duration = f"{cost * 1e6:.0f} microseconds" if cost < 1e-3 else f"{cost * 1e3:,.1f} ms"
    return [*lines, f"cost of a step: {duration}{', but far less in training, which compiles it' * is_compiled}"]
