"""Holds a trained model against the true DistShift. As a script, it draws what a planner's bottleneck picks."""

import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reverie.acting.player import Player, build_player
from reverie.agents.dyna.agent import DynaAgent, Imagined
from reverie.agents.dyna.forecasts import outcome_diagnostics
from reverie.agents.dyna.learning import ActorState
from reverie.agents.dyna.planner import PlanningAgent
from reverie.agents.metrics import COUNT, mean_where
from reverie.agents.protocol import Mode
from reverie.compiler import options
from reverie.config.layers import replace
from reverie.envs.native.pool import EnvStates, NativePool
from reverie.evaluation.native import first_states, play_natively
from reverie.evaluation.variants import open_variant
from reverie.replay.stacks import select
from reverie.replay.views import Window
from reverie.settings.plan import reopen
from reverie.settings.policy_file import read_policy
from reverie.storage.arrays import filled

MAPS, STEPS, RANDOM_SHARE = 500, 10, 0.3

Figures = dict[str, jax.Array]


class SignOfImagined(DynaAgent):
    """A known mistake of the published code: imagined rewards also become their sign."""

    def imagine(self, actor: ActorState, window: Window, key: jax.Array) -> Imagined:
        imagined = super().imagine(actor, window, key)
        return imagined._replace(reward=jnp.sign(imagined.reward))


def loaded(folder: Path, **changes: Any) -> tuple[Player, ActorState, NativePool, NativePool]:
    """With the training maps, and the transposed ones of the same difficulty."""
    saved = read_policy(folder)
    plan = reopen("", replace(saved.config, changes), None)
    player, pools = (
        build_player(plan.config, saved.spaces),
        (plan.source, open_variant(plan.config, plan.source, "ood-35")),
    )
    return (
        player,
        jax.tree.map(jnp.asarray, filled(player.actor_shapes(), saved.arrays)),
        *(own.native for own in pools),
    )


def one_step(player: Player, actor: ActorState, pool: NativePool, first: EnvStates) -> Figures:
    """The model's accuracy on fresh maps, along greedy play with some random actions. An ended map starts again."""
    agent, stacked = player.agent, player.stacking.start

    def step(envs: EnvStates, key: jax.Array) -> tuple[EnvStates, Figures]:
        greedy, luck = (
            agent.values(actor, None, stacked(pool.frames(envs))).argmax(axis=1),
            jax.random.uniform(key, (2, MAPS)),
        )
        action = jnp.where(luck[0] < RANDOM_SHARE, (luck[1] * pool.spaces.actions.count).astype(int), greedy)
        envs, true = pool.step(envs, action, key)
        seen, following = stacked(true.observation), stacked(true.next_observation)
        window = Window(seen, action, true.reward[:, None], None, true.terminated, following, None, None)
        forecast, _, figures = agent.forecast(actor, window, key)
        figures |= outcome_diagnostics(forecast.outcome, window, agent.rewards(actor), 1)
        return select(true.terminated, first, envs), figures

    return jax.lax.scan(step, first, jax.random.split(jax.random.key(0), STEPS))[1]


def along_plans(player: Player, actor: ActorState, pool: NativePool, envs: EnvStates) -> Figures:
    """Follows each first state's chosen path in both the model and the truth. Value errors are discounted."""
    agent, stacked = player.agent, player.stacking.start
    plan, values = agent.plan(actor, stacked(pool.frames(envs)), jax.random.key(0), Mode.GREEDY)
    oracle = jax.vmap(lambda state: pool.env.optimal_values(state, agent.value.targets.gamma))(envs.state)

    def step(carry: Any, depth: jax.Array) -> tuple[Any, Figures]:
        (envs, features, is_open), action = carry, jnp.maximum(plan.path[:, depth], 0)
        child, (envs, true) = agent.child(actor, features, action, None), pool.step(envs, action, jax.random.key(0))
        counts, real = is_open & (depth < plan.depth), agent.features(actor, stacked(true.next_observation))
        value_error = jnp.abs(child.values - agent.values_of(actor, real)).mean(axis=1) * agent.value.targets.gamma ** (
            depth + 1
        )
        return (envs, child.state, is_open & ~true.terminated), {
            **mean_where("path_reward_error", jnp.abs(child.reward - true.reward), counts),
            **mean_where(
                "path_feature_error", jnp.abs(child.state - real).mean(axis=(0, 1)), counts & ~true.terminated
            ),
            **mean_where("path_value_error", value_error, counts & ~true.terminated),
        }

    start = (envs, agent.features(actor, stacked(pool.frames(envs))), jnp.ones(MAPS, bool))
    is_best = oracle >= oracle.max(axis=1, keepdims=True) - 1e-6
    return jax.lax.scan(step, start, jnp.arange(agent.blueprint.planner.budget))[1] | {
        "action_quality": is_best[jnp.arange(MAPS), plan.path[:, 0]].mean(),
        "action_quality_without_search": is_best[jnp.arange(MAPS), values.argmax(axis=1)].mean(),
    }


def probe(folder: Path, seed: int) -> dict[str, dict[str, float]]:
    player, actor, *pools = loaded(folder, **{"planner.eval_budget": None, "planner.eval_search": "best-first"})
    is_planner, pool, results = isinstance(player.agent, PlanningAgent), pools[0], {}
    starts = [options.jit(lambda own=own: first_states(own, np.uint32(seed), MAPS))() for own in pools]

    @options.jit
    def measure(first: EnvStates) -> Figures:
        return one_step(player, actor, pool, first) | (along_plans(player, actor, pool, first) if is_planner else {})

    for name, first in zip(("training", "ood-35"), starts, strict=True):
        sums = {key: float(np.mean(values)) for key, values in measure(first).items()}
        counts = {key: sums.get(key + COUNT, 1) for key in sums if not key.endswith(COUNT)}
        results[name] = {key: round(sums[key] / count, 4) for key, count in counts.items() if count}
    return results


def success_otherwise(folder: Path, seed: int, ways: dict[str, dict[str, Any]]) -> dict[str, float]:
    """On the evaluation's transposed maps at 0.35, under each of these changes to how the policy acts."""
    rates = {}
    for name, changes in ways.items():
        player, actor, _, pool = loaded(folder, **changes)

        def play(player: Player = player, actor: ActorState = actor, pool: NativePool = pool) -> jax.Array:
            first = first_states(pool, np.uint32(seed), MAPS)
            return play_natively(player, pool, actor, np.uint32(seed), first, pool.max_steps).returns

        rates[name] = round(float(options.jit(play)().mean()), 4)
    return rates


def draw_picks(folder: Path, out: Path, maps: int = 4) -> None:
    """A row for each map, and a column for each action. A dot's area is the attention that its cell gets."""
    import matplotlib.pyplot as plt

    player, actor, _, pool = loaded(folder)
    if not isinstance(player.agent, PlanningAgent) or actor.model.bottleneck is None:
        sys.exit(f"{folder} has no planner with a bottleneck. Give a run of cp.")
    envs, names = first_states(pool, np.uint32(0), maps), pool.env.action_names
    features = player.agent.features(actor, player.stacking.start(pool.frames(envs)))
    places, (width, height) = actor.value.online.network.torso.objects.places, pool.env.maps.shape
    figure, panels = plt.subplots(maps, len(names), figsize=(1.5 * len(names), 1.5 * maps), layout="constrained")
    for action, name in enumerate(names):
        picks = actor.model(features, places, jnp.full(maps, action)).picks.mean(axis=(0, 2)).T
        panels[0, action].set_title(name)
        for index, panel in enumerate(panels[:, action]):
            state = jax.tree.map(lambda leaf, own=index: leaf[own], envs.state)
            panel.imshow(pool.env.render(state), extent=(-0.5, width - 0.5, height - 0.5, -0.5))
            panel.scatter(*np.indices((width, height)).reshape(2, -1), 500 * picks[index], "#0072b2", alpha=0.7)
            panel.set_axis_off()
    figure.savefig(out)


if __name__ == "__main__":
    draw_picks(Path(sys.argv[1]), Path(sys.argv[2]))
