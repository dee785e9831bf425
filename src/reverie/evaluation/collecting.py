"""Records episodes of a run's policy, or of a rule, as a log."""

import contextlib
import copy
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reverie.acting.player import build_acting_player
from reverie.agents.protocol import Mode
from reverie.compiler.options import jit
from reverie.config.layers import Layer, replace, stack
from reverie.data.writing import Recorded, write_table
from reverie.destinations import check_destination, drafted
from reverie.envs.hosted.checked import EnvFault
from reverie.envs.hosted.pool import episode_seed
from reverie.envs.hosted.randomness import restore_generators
from reverie.envs.source import EnvSource
from reverie.errors import InputError, require
from reverie.evaluation.baselines import RANDOM, Baseline, Choice, Rule, random_play
from reverie.evaluation.evaluators import step_limit
from reverie.evaluation.scoring import with_changes
from reverie.settings.config import RunConfig
from reverie.settings.plan import open_env, reopen
from reverie.settings.policy_file import SavedPolicy, read_policy
from reverie.settings.stored import read_config
from reverie.spaces.actions import Code
from reverie.spaces.batches import batch_frames
from reverie.spaces.data import Observation
from reverie.storage.arrays import filled
from reverie.storage.folder import RunFolder

TABLES = (".csv", ".parquet")
_DATASET = re.compile(r"[\w-]+-v\d+")


def record(
    player: str,
    out: Path,
    episodes: int | str,
    env: str | None = None,
    epsilon: float | str = 0.0,
    seed: int | None = None,
    which: str = "last",
    settings: Mapping[str, Any] | None = None,
    replace_file: bool = False,
) -> list[tuple[int, float]]:
    """`player` is a run folder, `random`, or a rule. Returns each episode's length and return."""
    require("Recording a log", "data", "pyarrow", "minari")
    if not (is_dataset := bool(_DATASET.fullmatch(out.name))) and out.suffix.lower() not in TABLES:
        raise InputError(f"{out} names no kind of log. End it in .csv or .parquet; or in -v0, for a Minari dataset.")
    check_destination(out, (out.suffix.lower(),), replace_file)
    given = [Layer("--episodes", {"eval.episodes": episodes}), Layer("--epsilon", {"agent.eval_epsilon": epsilon})]
    asked, results = stack(RunConfig, given), list[tuple[int, float]]()
    if not asked.eval.episodes:
        raise InputError("--episodes 0 leaves nothing to record. Give at least 1.")
    with contextlib.ExitStack() as scope:
        config, source, baseline = _opened(scope, player, env, seed, which, settings or {})
        [instance], limit = source.instances(1), step_limit(config, source)
        baseline = _with_noise(baseline, random_play(source.spaces.actions), asked.agent.eval_epsilon)

        def played() -> Iterator[Recorded]:
            for number in range(asked.eval.episodes):
                episode = _episode(instance, baseline, episode_seed("record", seed or 0, number), limit)
                results.append((len(episode.rewards), sum(episode.rewards)))
                yield episode

        with drafted(out) as draft:
            if is_dataset:
                from reverie.data.datasets import write_dataset

                made = instance.env  # type: ignore[attr-defined]
                write_dataset(draft, out.name, (made.observation_space, made.action_space), played())
            else:
                write_table(draft, source.spaces, played())
    return results


def _opened(
    scope: contextlib.ExitStack, player: str, env: str | None, seed: int | None, which: str, settings: Mapping[str, Any]
) -> tuple[RunConfig, EnvSource, Baseline]:
    in_process = {"env.subprocess": False}  # where its observations can be read
    if not Path(player).expanduser().is_dir() and (player.lower() == RANDOM or ":" in player):
        if env is None:
            raise InputError(f"{player} needs an environment to play. Add --env ENV.")
        rule, layers = None if player.lower() == RANDOM else Rule(player), [Layer("command line", settings)]
        source = scope.enter_context(contextlib.closing(open_env(env, [*layers, Layer("record", in_process)])))
        actions = source.spaces.actions
        return stack(RunConfig, layers), source, rule.baseline(actions) if rule else random_play(actions)
    (preset, config), policy = read_config(RunFolder(player)), read_policy(player, seed, which)
    plan = reopen(preset, replace(with_changes(config, settings), in_process), env, policy.spaces)
    scope.enter_context(contextlib.closing(plan.source))
    plan.require_spaces(policy.spaces, player)
    return plan.config, plan.source, _greedy(policy._replace(config=plan.config))


def _greedy(policy: SavedPolicy) -> Baseline:
    player = build_acting_player(policy.config, policy.spaces)
    actor = jax.device_put(filled(player.actor_shapes(), policy.arrays))
    act = jit(
        lambda actor, memory, frames: player.act(actor, memory, frames, jax.random.key(0), jnp.int32(0), Mode.GREEDY)
    )

    def begin(_: int) -> Choice:
        memory = player.start(1)

        def choose(frame: Observation, _: Any) -> Code:
            nonlocal memory
            decision, memory = act(actor, memory, batch_frames([frame]))
            return np.asarray(decision.action)[0].tolist()  # type: ignore[no-any-return]

        return choose

    return begin


def _with_noise(baseline: Baseline, random: Baseline, epsilon: float) -> Baseline:
    def begin(seed: int) -> Choice:
        choices, coins = (baseline(seed), random(seed)), np.random.default_rng([seed, 2])
        # Both choose at every step, so that one which remembers misses none.
        return lambda *seen: [choose(*seen) for choose in choices][coins.random() < epsilon]

    return begin if epsilon else baseline


def _episode(instance: Any, baseline: Baseline, seed: int, limit: int) -> Recorded:
    spaces, choose, episode, step = instance.spaces, baseline(seed), Recorded([], [], [], [], [], False), 0

    def note(frame: Observation) -> None:
        given = instance.given[0]
        episode.observations.append(episode.observations[-1] if given is None else copy.deepcopy(given))
        episode.masks.extend([frame.mask] if spaces.actions.masked and not spaces.mask_is_observed else [])

    try:
        note(frame := instance.reset(seed))
        for step in itertools.count(1):
            instance.send(code := choose(frame, instance.given))
            result = instance.receive()
            episode.actions.append(spaces.actions.decode(code))
            episode.choices.append(spaces.actions.choices(code))
            episode.rewards.append(result.reward)
            note(frame := result.frame)
            if result.terminated or result.truncated or step == limit:
                break
    except EnvFault as fault:
        raise fault.at(f"at step {step} of a recorded episode") from fault.__cause__
    finally:
        restore_generators()
    return episode._replace(terminated=result.terminated)
