import jax
import jax.numpy as jnp
import numpy as np
import pytest
from envs.stateful_tasks import Match, Shift
from envs.toy_tasks import Counter
from gymnasium.spaces import Box, Discrete

import reverie
from reverie.acting.player import build_player
from reverie.config.layers import Layer
from reverie.envs.hosted.pool import HostedPool
from reverie.evaluation import evaluators as evaluation
from reverie.evaluation.evaluators import Abandoned, HostedEvaluator, step_limit
from reverie.evaluation.native import NativeEvaluator
from reverie.settings.plan import make_plan

both_kinds = pytest.mark.parametrize("native", [True, False], ids=["compiled", "hosted"])


class Countdown(reverie.NativeEnv):
    """Pays 1 a step for a random number of steps from `shortest` to `shortest` + 2, whatever the agent does."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, shortest=1):
        self.shortest = shortest

    def reset(self, key):
        return self.shortest + jax.random.randint(key, (1,), 0, 3)

    def step(self, state, action, key):
        return state - 1, jnp.float32(1), state[0] == 1

    def observe(self, state):
        return state


class Lottery(Counter):
    def step(self, action):
        return np.zeros(2), self.np_random.random(), True, False, {}


def prepared(env, settings, native=False, must_stop=lambda: False):
    """A function from a seed to the returns of a policy whose weights are all zero; and the environment's source."""
    plan = make_plan("dqn", env, [Layer("test", {"net.hidden": [4], "env.num_envs": 1} | settings)])
    config, source = plan.config, plan.source
    player = build_player(config, source.spaces)
    actor = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), player.actor_shapes())
    if native:
        evaluator = NativeEvaluator(config, player, source.native, step_limit(config, source))
    else:
        evaluator = HostedEvaluator(config, player, source, must_stop)
    return lambda seed: evaluator(actor, seed).returns.tolist(), source


@both_kinds
def test_each_episode_counts_to_its_own_end_and_a_seed_meets_the_same_ones(native):
    evaluate, _ = prepared(Countdown, {"eval.episodes": 25, "env.num_envs": 4}, native)
    returns = evaluate(0)
    assert (len(returns), set(returns)) == (25, {1, 2, 3})
    assert evaluate(0) == returns != evaluate(1)


@both_kinds
def test_an_endless_episode_is_cut_with_a_warning(native, monkeypatch):
    monkeypatch.setattr(evaluation, "ENDLESS_LIMIT", 7)
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 100)  # which only some of the episodes outlast
    evaluate, _ = prepared(Countdown, {"eval.episodes": 9, "env.kwargs": {"shortest": 99}}, native)
    with pytest.warns(reverie.ReverieWarning, match=r"cut after 7 steps\. Set env\.max_steps"):
        assert evaluate(0) == [7] * 9


@both_kinds
@pytest.mark.filterwarnings("error::reverie.errors.ReverieWarning")
def test_long_episodes_are_played_to_their_ends(native, monkeypatch):
    settings = {"eval.episodes": 9, "env.num_envs": 4, "env.kwargs": {"shortest": 20}}
    whole = prepared(Countdown, settings, native)[0](0)
    monkeypatch.setattr(evaluation, "ENDLESS_LIMIT", 7)
    assert prepared(Countdown, settings, native)[0](0) == whole and min(whole) >= 20


@pytest.mark.filterwarnings("error::reverie.errors.ReverieWarning")
@pytest.mark.parametrize(("env", "score"), [(Match, -600), (lambda: Shift(length=17_520), 17_520)])
def test_an_episode_is_cut_by_no_limit_but_its_own(env, score):
    assert prepared(env, {"eval.episodes": 1})[0](0) == [score]


@pytest.mark.filterwarnings("error::reverie.errors.ReverieWarning")
@pytest.mark.parametrize("key", ["env.max_steps", "eval.max_steps"])
def test_a_chosen_limit_cuts_in_silence(key):
    evaluate, _ = prepared(Countdown, {"eval.episodes": 2, "env.kwargs": {"shortest": 99}, key: 4})
    assert evaluate(0) == [4, 4]


def test_episodes_depend_on_no_count_of_instances_and_are_not_those_of_training():
    evaluate, source = prepared(Lottery, {"eval.episodes": 5})
    assert evaluate(0) == prepared(Lottery, {"eval.episodes": 5, "env.num_envs": 3})[0](0)
    pool = HostedPool(source.instances(1), seed=0)
    pool.start()
    trained_on = [pool.step([0], step)[0].reward for step in range(5)]
    assert len({*trained_on, *evaluate(0)}) == 10


def test_a_fault_names_the_step_of_the_evaluation():
    evaluate, _ = prepared(lambda: Counter(lambda *_: 1 / 0, at=4), {"eval.episodes": 1})
    with pytest.raises(reverie.RunError, match=r"step\(\), at step 4 of an evaluation episode, raised Zero"):
        evaluate(0)


def test_a_stopping_run_abandons_its_evaluation():
    evaluate, _ = prepared(Counter, {"eval.episodes": 1}, must_stop=lambda: True)
    with pytest.raises(Abandoned):
        evaluate(0)
