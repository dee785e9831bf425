import dataclasses
from pathlib import Path

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from run_folders import assert_same_run, interrupt, rows, summary, train_tiny
from tiny_agents import block_of, run_once, tiny_agent

import reverie
from reverie.acting.player import build_player
from reverie.agents.config import DynaConfig
from reverie.agents.dyna.agent import DynaAgent
from reverie.agents.dyna.forecasts import Outcome, outcome_diagnostics
from reverie.agents.dyna.learning import objects_of
from reverie.agents.metrics import COUNT
from reverie.cli.main import run as run_command
from reverie.config.layers import Layer
from reverie.loops.learning import metric_names
from reverie.maths.two_hot import Codec
from reverie.presets import preset_names
from reverie.replay.views import Window
from reverie.settings.plan import make_plan
from reverie.settings.policy_file import read_policy
from reverie.storage.arrays import filled

KEY = jax.random.key(0)
TINY_SETS = {
    "env.kwargs": {"size": 3},
    "net.set_features": 8,
    "net.set_heads": 2,
    "net.set_layers": 0,
    "net.set_depth": 1,
    "net.set_width": 8,
    "dyna.depth": 1,
    "dyna.bottleneck": 2,
    "eval.variants": {"ood-25": False, "ood-45": False, "ood-55": False},
}
OWN_CODE = {
    "agent.loss_term": f"{Path(__file__).parents[3]}/examples/loss_term.py:conservative",
    "optimiser.kind": "optax:adamw",
}


class Corridor(gymnasium.Env):
    """A board of three cells. Action 1 moves on and pays 1 at the end; 0 stays; 2 would pay more, and is forbidden."""

    observation_space, action_space = gymnasium.spaces.MultiDiscrete([[2, 2, 2]]), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.step(0)[0], {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action != 2
        self.cell += action
        board = (np.arange(3) == self.cell).astype(np.int64)[None]
        return board, float(self.cell == 3), self.cell == 3, False, {"action_mask": [1, 1, 0]}


def tiny_dyna(dyna=None, **settings):
    return DynaAgent(dataclasses.replace(tiny_agent(**settings).blueprint, dyna=DynaConfig(width=4, **dyna or {})))


def agent_of(preset, env, settings):
    plan = make_plan(preset, env, [Layer("test", settings)])
    plan.source.close()
    return build_player(plan.config, plan.source.spaces).agent


def test_only_true_rewards_become_their_sign():
    settings = {"rewards": "sign", "loop": {"block_rows": 4}}
    block = block_of(np.zeros((4, 2), int), np.array([[0.25, 0.5]]), terminated=False)

    def rewards(agent):
        state, replay = agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)
        actor, real = agent.actor(state), agent.sampler.sample(replay.real, KEY, 1, jnp.int32(0))
        imagined = agent.as_imagined(actor, agent.walks.sample(replay.walked, KEY, 1, jnp.int32(0)), replay.imagined)
        return real.window.rewards[0, 0], agent.scaled(actor, real).window.rewards[0, 0], imagined.window.rewards[0, 0]

    learned, exact = tiny_dyna({"reward_support": (0, 1)}, **settings), tiny_dyna({"model": "exact"}, **settings)
    (raw, real, imagined), (_, _, walked) = run_once(lambda: (rewards(learned), rewards(exact)))
    assert (raw, real, walked) == (0.25, 1, 1) and 0.3 < imagined < 0.7  # an untrained model guesses the middle


def test_the_model_keeps_its_own_period_and_heeds_importance_weights():
    agent = tiny_dyna({"model_every": 2}, loop={"block_rows": 4})
    block = block_of(np.zeros((4, 2), int), 1, terminated=False)

    def run():
        state, replay = agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)
        after, _, metrics = jax.lax.map(
            lambda count: agent.learn(state._replace(updates=count), replay, KEY, 1), jnp.array([0, 1])
        )
        steps = agent.sampler.sample(replay.real, KEY, 2, jnp.int32(0))
        losses = jax.lax.map(
            lambda weight: agent.model_loss(
                (state.model, None), agent.actor(state), steps._replace(weight=weight), KEY
            )[0],
            jnp.array([[1, 1], [0.25, 0.25]]),
        )
        return (after.model.frame.layers[-1].bias != state.model.frame.layers[-1].bias).any(axis=1), metrics, losses

    has_moved, metrics, losses = run_once(run)
    assert has_moved.tolist() == [False, True] and metrics["model_loss:count"].tolist() == [0, 1]
    assert losses[1] == pytest.approx(losses[0] / 4)


def test_the_model_trains_the_shared_positions_and_the_target_keeps_its_own():
    settings = TINY_SETS | {"dyna.value_every": 0, "env.num_envs": 1, "train.burst": 1, "replay.capacity": 16}
    agent = agent_of("dyna", "DistShift-v0", settings | {"train.batch_size": 2, "dyna.capacity": 16})
    frames = agent.blueprint.spaces.blank((8, 2))
    block = block_of(np.zeros((8, 2), int), 0, terminated=False)._replace(observation=frames, next_observation=frames)

    # Two programs, because one might make the first weights twice, and round them differently.
    state, replay = run_once(lambda: agent.observe(agent.init(KEY), agent.init_replay(), block, KEY))
    after = run_once(lambda *learner: agent.learn(*learner, KEY, jnp.int32(8))[0].value, state, replay)
    before, online, target = objects_of(state.value.actor), objects_of(after.actor), after.target.network.torso.objects
    assert (online.positions != before.positions).any() and (target.positions == before.positions).all()
    assert eqx.tree_equal(online.extractor, before.extractor)


def test_a_planner_s_model_can_leave_the_extractor_alone_and_weighs_its_error_in_features():
    settings = TINY_SETS | {"env.num_envs": 1, "train.burst": 1, "replay.capacity": 16, "dyna.bottleneck": "none"}
    settings |= {"dyna.terminal_frames": False, "net.freeze_extractor": False}
    agents = [
        agent_of("cp", "DistShift-v0", settings | {"planner.train_extractor": own, "planner.dynamics_weight": weight})
        for own, weight in ((False, 3), (True, 1))
    ]
    frames = agents[0].blueprint.spaces.blank((8, 1))
    block = block_of(np.zeros((8, 1), int), 0, terminated=False)
    block = block._replace(observation=frames, next_observation=frames, extras={})

    def run():
        state, sampler = agents[0].init(KEY), agents[0].sampler
        steps = sampler.sample(sampler.add(agents[0].init_replay(), block), KEY, 2, jnp.int32(0))
        weights, actor = (state.model, objects_of(state.value.actor)), agents[0].actor(state)
        results = [jax.grad(agent.model_loss, has_aux=True)(weights, actor, steps, KEY) for agent in agents]
        return [(slopes[1].extractor.table, metrics["dynamics_loss"]) for slopes, metrics in results]

    (left_alone, tripled), (trained, plain) = run_once(run)
    assert not left_alone.any() and trained.any() and tripled == pytest.approx(3 * plain) and plain > 0


@pytest.mark.parametrize(
    ("preset", "env", "settings", "metric"),
    [
        *(
            (name, "DistShift-v0", {"replay.capacity": 1000}, "feature_similarity")
            for name in preset_names()
            if name.endswith("-large") and name.startswith(("dyna", "up"))
        ),
        ("cp", "DistShift-v0", {"planner.noise": True, "env.frame_stack": 2, "net.noisy": True}, "feature_error"),
        ("cp", "DistShift-v0", {"dyna.attention": "semihard"}, "changed_picked"),
        ("dyna", "DistShift-v0", {"dyna.bottleneck": "none", "agent.n_step": 3}, "changed_accuracy"),
        ("dyna", "MinAtar/Breakout-v1", {"ensemble.heads": 2, "ensemble.mask_probability": 0.5}, "changed_accuracy"),
        ("cp", "DistShift-v0", TINY_SETS | OWN_CODE, "loss_term"),
        ("dyna", "Blackjack-v1", OWN_CODE, "loss_term"),
        ("dyna", "Blackjack-v1", {"agent.distribution": "iqn", "env.frame_stack": 2}, "changed_accuracy"),
    ],
)
def test_other_forms_trace_and_report_their_diagnostics(preset, env, settings, metric):
    assert metric in metric_names(agent_of(preset, env, settings))


@pytest.mark.parametrize(
    ("preset", "env", "settings", "message"),
    [
        ("dyna", "CartPole-v1", {"dyna.model": "convolution"}, "one grid"),
        ("dyna", "CartPole-v1", {"agent.backward": True}, "single steps"),
        ("dyna", "CartPole-v1", {"dyna.reward_support": [1, 0]}, "not a range"),
        ("dyna", "CartPole-v1", {"planner.budget": 3}, r"\[planner\] settings do nothing"),
        ("dyna", "CartPole-v1", {"env.pixels": True}, "latent model"),
        ("dqn", "CartPole-v1", {"dyna.width": 3}, r"\[dyna\] settings do nothing"),
        ("cp", "CartPole-v1", {}, "reads one grid"),
        ("cp", "CartPole-v1", {"net.torso": "auto"}, "set torso"),
    ],
)
def test_what_has_no_meaning_is_refused(preset, env, settings, message):
    with pytest.raises(reverie.InputError, match=message):
        agent_of(preset, env, settings)


def test_endings_with_and_without_a_reward_are_counted_apart():
    ends, predicted = np.array([1, 1, 1, 1, 1, 0], bool), np.array([1, 0, 1, 0, 0, 0])
    step = Window(None, None, np.float32([[1], [1], [0], [0], [-1], [1]]), None, ends, None, None, None)
    outcome = Outcome(np.zeros((6, 2)), np.eye(2)[predicted], None)
    sums = outcome_diagnostics(outcome, step, Codec(2, np.float32([0, 1]), False), 1)
    for name, share in {"rewarded": 1 / 2, "unrewarded": 1 / 3, "non": 1}.items():
        key = f"{name}_terminal_accuracy"
        assert sums[key] / sums[key + COUNT] == pytest.approx(share)


@pytest.mark.parametrize(("source", "reads_places"), [("slots", True), ("features", False)])
def test_an_outcome_from_features_knows_positions_only_through_the_predicted_features(source, reads_places):
    agent = agent_of("cp", "DistShift-v0", TINY_SETS | {"dyna.outcome_from": source})

    def endings():
        model = agent.init(KEY).model
        model = eqx.tree_at(lambda own: own.output, model, jax.tree.map(jnp.zeros_like, model.output))
        features, places = jax.random.normal(KEY, (8, 9, 1)), jax.random.normal(jax.random.key(1), (2, 8, 9, 1))
        return [model(features, own, jnp.zeros(1, int)).outcome.ending for own in places]

    assert np.allclose(*run_once(endings)) != reads_places


def test_the_large_presets_match_a_loss_that_is_summed_over_the_batch():
    for preset, summed in {"cp-large": 64, "dyna-star-large": 128, "dyna-large": 1}.items():
        agent = agent_of(preset, "DistShift-v0", {"replay.capacity": 1000})
        values, model = agent.value.optimiser.config, agent.model_optimiser.config
        assert (values.epsilon * summed, values.max_value * summed) == pytest.approx((1.5e-4, 1))
        assert agent.blueprint.dyna.model == "exact" or (model.epsilon, model.max_value) == (1.5e-4, 1)


def test_dyna_learns_a_corridor_and_its_model_in_the_hosted_loop_and_resumes_exactly(tmp_path):
    settings = {
        "agent.gamma": 0.5,
        "agent.epsilon": 1.0,  # the values of both actions are checked
        "optimiser.learning_rate": "0:1e-2, 100%:1e-4",
        "env.max_steps": 8,
        "dyna.width": 8,
        "dyna.depth": 1,
    }
    settings |= {"replay.prioritized": True, "replay.first_priority": "actor", "train.every": 2}
    log, arguments = [], (settings, "dyna", Corridor, 1200)
    whole = train_tiny(tmp_path / "whole", *arguments, callbacks=[log.append])
    interrupt(lambda callbacks: train_tiny(tmp_path / "parts", *arguments, callbacks=callbacks), 500)
    assert_same_run(reverie.resume(tmp_path / "parts", env=Corridor), whole)
    values = reverie.load(whole).values(np.eye(3, dtype=int)[:, None])[:, :2]
    assert values == pytest.approx(np.array([[0.125, 0.25], [0.25, 0.5], [0.5, 1]]), abs=0.08)
    for name in ("changed_accuracy", "terminal_accuracy", "non_terminal_accuracy"):
        assert log[-1].metrics[name] == 1
    assert summary(whole)["environment_steps"] == log[-1].metrics["environment_steps"] == 2400
    assert 1192 < sum(int(row["length"]) for row in rows(whole, "episodes.csv")) <= 1200


def test_dyna_star_resumes_exactly_in_the_compiled_loop_and_reports_its_true_steps(tmp_path, capsys):
    arguments = ({"env.num_envs": 2}, "dyna-star", "CartPole-v1")
    whole = train_tiny(tmp_path / "whole", *arguments)
    interrupt(lambda callbacks: train_tiny(tmp_path / "parts", *arguments, callbacks=callbacks), 200)
    assert run_command(["resume", str(tmp_path / "parts")]) == 0
    assert "another 400 true steps" in capsys.readouterr().out
    assert_same_run(tmp_path / "parts", whole)
    assert 300 < sum(int(row["length"]) for row in rows(whole, "episodes.csv")) <= 400


@pytest.mark.shipped_compiler
def test_a_planner_learns_a_model_in_which_it_finds_the_whole_way_and_resumes_exactly(tmp_path):
    settings = {key: value for key, value in TINY_SETS.items() if key.startswith(("net", "dyna"))}
    settings |= {"agent.gamma": 0.7, "optimiser.learning_rate": "0:1e-2, 1500:1e-3", "env.max_steps": 8}
    settings |= {"planner.predict_action": False, "train.every": 1, "dyna.bottleneck": "none"}
    arguments = (settings, "up", Corridor, 1500)
    whole = train_tiny(tmp_path / "whole", *arguments)
    interrupt(lambda callbacks: train_tiny(tmp_path / "parts", *arguments, callbacks=callbacks), 500)
    assert_same_run(reverie.resume(tmp_path / "parts", env=Corridor), whole)

    saved = read_policy(whole)
    player, start = (
        build_player(saved.config, saved.spaces),
        saved.spaces.encode([[[1, 0, 0]]], np.array([[1, 1, 0]]) > 0, np.zeros(1), (1,)),
    )
    actor = filled(player.actor_shapes(), saved.arrays)
    plan, _ = run_once(
        lambda own: player.agent.plan(own, player.stacking.start(start), KEY, reverie.Mode.GREEDY), actor
    )
    assert plan.path[0].tolist() == [1, 1, 1, -1, -1, -1] and plan.score[0] == pytest.approx(0.49, abs=0.03)
    assert run_command(["export", str(whole.folder), "--out", str(tmp_path / "policy.onnx")]) == 2
