"""The real agent's streamed targets, on heads with known values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies
from naive_replay import PROPERTY
from tiny_agents import (
    STATES,
    block_of,
    one_hot_frames,
    run_once,
    starting_from,
    tabular_heads,
    tiny_agent,
    training_inputs,
)

from reverie.spaces.data import Transition

KEY = jax.random.key(0)
RAW_BONUS = {"bonus": "ucb", "normalise_immediate": False, "normalise_next": False}
NEXT = [np.zeros((2, 2)), [(0.2, 0.5), (0.6, 0.1)], [(0.4, 0.3), (0, 0.7)], [(1, 2), (3, 0)]]
NOW = [np.full((2, 2), [[-bonus], [bonus]]) for bonus in (0.1, 0.2, 0.3)]


def streamed(agent, online, target, replay, state, key):
    """One update's steps and targets, with the networks frozen."""
    (batch, is_end, is_ready), replay = agent.sampler.take(replay, key, agent.blueprint.batch_size)
    inputs = training_inputs(agent, state, batch.window, key, is_end)
    targets, memory = agent.targets(agent.distribution, online, target, state.memory, inputs, key)
    return (replay, state._replace(memory=memory)), (batch.slot, targets.mean, is_ready)


def stream_of_one_episode(diffusion, terminated, bonus=False, rest="continue"):
    weights = {"immediate_weight": 0.5, "next_weight": 0.5, **RAW_BONUS} if bonus else {}
    settings = {"backward": True, "diffusion": diffusion, "backward_rest": rest, "gamma": 0.9}
    agent = tiny_agent(ensemble={"heads": 2, **weights}, loop={"block_rows": 3, "batch_size": 2}, **settings)

    def run(online, target):
        last, states = np.array([[False], [False], [True]]), np.arange(3)[:, None]
        block = block_of(states, last, last & terminated, last & (not terminated))
        block = block._replace(action=np.int32([[0], [1], [0]]), next_observation=one_hot_frames(states + 1))
        state, replay = agent.observe(starting_from(agent, online), agent.init_replay(), block, KEY)
        step = functools.partial(streamed, agent, online, target)
        return jax.lax.scan(lambda carry, key: step(*carry, key), (replay, state), jax.random.split(KEY, 3))[1]

    return run_once(run, tabular_heads(agent, *NOW), tabular_heads(agent, *NEXT))[:2]


@pytest.mark.parametrize(
    ("diffusion", "terminated", "bonus", "expected"),
    [
        (0.0, True, False, [(0.45, 0.54), (0.36, 0.63), (1, 1)]),
        (0.5, True, False, [(0.5085, 0.54), (0.63, 0.63), (1, 1)]),
        (1.0, True, False, [(0.81, 0.81), (0.9, 0.9), (1, 1)]),
        (0.5, False, False, [(0.873, 0.79425), (1.44, 1.665), (2.8, 3.7)]),
        (0.5, True, True, [(0.633875, 0.68), (0.7975, 0.82), (1.15, 1.15)]),
        (1.0, True, True, [(1.0715, 1.2425), (1.135, 1.225), (1.15, 1.15)]),
        (0.5, False, True, [(1.0895, 1.14125), (1.81, 2.125), (3.4, 4.3)]),
    ],
)
def test_an_episode_of_three_steps_in_batches_of_two(diffusion, terminated, bonus, expected):
    steps, targets = stream_of_one_episode(diffusion, terminated, bonus)
    assert steps.tolist() == [[2, 1], [0, 2], [1, 0]]
    np.testing.assert_allclose(targets, np.array(expected)[steps], atol=1e-5)


def test_the_rest_of_an_episode_that_filled_a_batch_can_be_discarded():
    steps, targets = stream_of_one_episode(1.0, True, rest="discard")
    assert steps.tolist() == [[2, 1], [0, 2], [2, 1]]
    np.testing.assert_allclose(targets[..., 0], np.array([0.81, 0.9, 1])[steps], atol=1e-5)


ROWS, ENVS, HEADS, ACTIONS, GAMMA, BETA, WEIGHTS = 7, 2, 3, 3, 0.9, 0.7, (0.3, 0.2)


@functools.cache
def cycle_of(double):
    ensemble = {"heads": HEADS, "immediate_weight": WEIGHTS[0], "next_weight": WEIGHTS[1], **RAW_BONUS}
    settings = {
        "backward": True,
        "diffusion": BETA,
        "gamma": GAMMA,
        "double": double,
        "masked": True,
        "actions": ACTIONS,
    }
    agent = tiny_agent(
        ensemble=ensemble, replay={"capacity": ROWS * ENVS}, loop={"envs": ENVS, "batch_size": 3}, **settings
    )

    def cycle(online, target, replay, state, block, step):
        state, replay = agent.observe(state, replay, jax.tree.map(lambda leaf: leaf[None], block), KEY)
        return streamed(agent, online, target, replay, state, jax.random.key(step))

    return agent, jax.jit(lambda: (agent.init_replay(), agent.init(KEY)))(), jax.jit(cycle)


def naive_target(steps, time, head, online, target, double):
    """The whole-episode recursion. A step is (state, action, reward, ending, next state, allowed next actions)."""
    state, action, reward, ending, following, allowed = steps[time]
    result = reward + WEIGHTS[0] * online[state, :, action].std()
    if ending == "T":
        return result
    values = target[following, head].copy()
    scores = np.where(allowed, online[following, head] if double else values, -np.inf)
    bonus = WEIGHTS[1] * target[following, :, scores.argmax()].std()
    if ending == ".":
        taken, later = steps[time + 1][1], naive_target(steps, time + 1, head, online, target, double)
        bonus *= scores.argmax() != taken
        for row in (values, scores):
            row[taken] = BETA * later + (1 - BETA) * row[taken]
    return result + GAMMA * (values[scores.argmax()] + bonus)


@pytest.mark.parametrize("double", [False, True])
@PROPERTY
@given(
    endings=strategies.lists(strategies.text("......TX", min_size=ENVS, max_size=ENVS), min_size=24, max_size=24),
    seed=strategies.integers(0, 99),
)
def test_streamed_targets_equal_the_whole_episode_recursion_while_the_ring_wraps(double, endings, seed):
    random, (agent, carry, cycle) = np.random.default_rng(seed), cycle_of(double)
    online, target = random.normal(size=(2, STATES, HEADS, ACTIONS))
    estimators, history = [tabular_heads(agent, *table) for table in (online, target)], [[] for _ in range(ENVS)]
    masks = (
        (random.random((STATES, ACTIONS)) < 0.6)
        | np.eye(STATES, ACTIONS, dtype=bool)
        | (np.arange(STATES) == 3)[:, None]
    )

    def frames(states):
        return one_hot_frames(states)._replace(mask=masks[states])

    states = random.integers(STATES, size=ENVS)
    for row, marks in enumerate(endings):
        marks, following = np.array(list(marks)), random.integers(STATES, size=ENVS)
        actions, rewards = (
            np.int32((random.random((ENVS, ACTIONS)) * masks[states]).argmax(axis=1)),
            random.normal(size=ENVS),
        )
        for steps, *step in zip(history, states, actions, rewards, marks, following, masks[following], strict=True):
            steps.append(step)
        block = Transition(frames(states), actions, np.float32(rewards), marks == "T", marks == "X", frames(following))
        states = np.where(marks == ".", following, random.integers(STATES, size=ENVS))
        carry, (slots, found, is_ready) = cycle(*estimators, *carry, block, row)
        assert is_ready == any(set(recent) != {"."} for recent in endings[max(0, row + 1 - ROWS) : row + 1])
        for slot, targets in zip(np.array(slots), np.array(found), strict=True) if is_ready else ():
            time, steps = row - (row - slot // ENVS) % ROWS, history[slot % ENVS]
            expected = [naive_target(steps, time, head, online, target, double) for head in range(HEADS)]
            np.testing.assert_allclose(targets, expected, atol=1e-4)


def test_nothing_changes_until_an_episode_has_ended():
    agent = tiny_agent(backward=True, ensemble={"heads": 2, "bonus": "ucb"}, loop={"block_rows": 4})

    def run(terminated):
        block = block_of(np.zeros((4, 1), int), 1, terminated & (jnp.arange(4) == 3)[:, None])
        state, replay = agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)
        after, _, metrics = agent.learn(state, replay, KEY, np.int32(1))
        return jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, state, after))).all(), metrics["skipped_updates"]

    unchanged, skipped = run_once(jax.vmap(run), np.array([False, True]))
    assert unchanged.tolist() == [True, False] and skipped.tolist() == [1, 0]
