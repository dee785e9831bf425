"""The `eval` command."""

import contextlib
import json as json_module
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from reverie.cli.commands import Number, Settings, app


@app.command(name="eval", sort_key=2)
def evaluate(
    folder: Path,
    /,
    *,
    episodes: Number = None,
    seed: int | None = None,
    which: Literal["last", "best"] = "last",
    env: str | None = None,
    variant: str | None = None,
    against: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    json: bool = False,
    settings: Settings,
) -> None:
    """Evaluate a run's policies in Gymnasium's own environment.

    --env.kwargs NAME=VALUE changes the environment's arguments, as for data that training never saw.

    Parameters
    ----------
    folder
        The run folder.
    episodes
        Episodes for each seed. By default, as many as the run used.
    seed
        Only this seed's policy.
    which
        The last policy, or the best evaluated.
    env
        The environment, if it has moved or the run could not record it.
    variant
        Play this one of the run's eval.variants instead.
    against
        Baselines to play on the same episodes: random, or your own rule as path/to/file.py:name.
    json
        Print one JSON object.
    """
    from reverie.evaluation.scoring import evaluate

    with contextlib.redirect_stdout(sys.stderr):  # an environment that prints must not spoil the JSON
        scores = evaluate(
            folder,
            episodes=episodes,
            seed=seed,
            which=which,
            env=env,
            variant=variant,
            against=against or (),
            overrides=settings,
        )
    print(json_module.dumps(scores.to_json() | {"which": which}) if json else scores)
