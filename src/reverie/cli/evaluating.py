"""The `eval` command."""

import contextlib
import json as json_module
import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from reverie.cli.commands import Number, Settings, app

if TYPE_CHECKING:
    from reverie.evaluation.evaluators import Returns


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
    from reverie.cli.display import human_note
    from reverie.envs.hosted.atari_scores import human_normalised
    from reverie.evaluation.scoring import score_run
    from reverie.settings.stored import read_config
    from reverie.storage.folder import RunFolder

    with contextlib.redirect_stdout(sys.stderr):  # an environment that prints must not spoil the JSON
        scores = score_run(folder, episodes, seed, which, env, variant, against or (), settings)
    config = read_config(RunFolder(folder))[1]
    env_id, share = env or config.env.id, config.agent.cvar
    seeds: list[dict[str, Any]] = [_of_seed(own, returns, share) for own, returns in scores.policies.items()]
    means, count = [entry["mean_return"] for entry in seeds], len(seeds[0]["returns"])
    overall: dict[str, Any] = {"mean_return": statistics.fmean(means), "median_return": statistics.median(means)}
    if (normalised := human_normalised(env_id, overall["mean_return"])) is not None:
        overall["human_normalised"] = normalised
    differences = {name: scores.difference(name) for name in scores.baselines}
    if json:
        for name, difference in differences.items():
            returns = {own: played.tolist() for own, played in scores.baselines[name].items()}
            shown = {"mean_return": scores.mean(name), "difference": difference._asdict(), "returns": returns}
            overall.setdefault("against", {})[name] = shown
        print(json_module.dumps(overall | {"episodes": count, "which": which, "seeds": seeds}))
        return
    for entry in seeds:
        line = "Seed {seed}: mean return {mean_return:.5g} ± {std_return:.3g}".format(**entry)
        tail = f"; {entry['cvar']:.5g} in the worst {100 * share:g}%" if "cvar" in entry else ""
        print(f"{line} over {count} episodes{tail}{human_note(env_id, entry['mean_return'])}")
    if len(seeds) > 1:
        print(f"Over seeds: mean {overall['mean_return']:.5g}, median {overall['median_return']:.5g}")
    for name, difference in differences.items():
        is_behind = difference.high is not None and difference.high < 0
        word = "is ahead" if difference.is_positive else "is behind" if is_behind else "cannot be told from it"
        print(
            f"Against {name}: mean return {scores.mean(name):.5g}; paired difference {difference}. The policy {word}."
        )


def _of_seed(seed: int, returns: "Returns", cvar_share: float) -> dict[str, Any]:
    from reverie.evaluation.evaluators import mean_of_worst

    entry = {"seed": seed, "mean_return": float(returns.mean()), "std_return": float(returns.std())}
    return (
        entry | {"returns": returns.tolist()} | ({"cvar": mean_of_worst(returns, cvar_share)} if cvar_share < 1 else {})
    )
