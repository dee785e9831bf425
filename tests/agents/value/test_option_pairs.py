"""Every pair of options trains: 30 agents in which each two choices that go together meet at least once."""

import itertools
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import STATES, run_once, tiny_agent

from reverie.agents.protocol import Mode
from reverie.config.fields import Schedule
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Observation, Transition

ENVS, ACTIONS, CYCLES, WARMUP_CYCLES = 2, 3, 24, 4
SIDE = 5
CONSERVATIVE = f"{Path(__file__).parents[3]}/examples/loss_term.py:conservative"
BACKWARD_NEEDS = {"n_step": 1, "munchausen": False, "replay.prioritized": False}


def choices(name, *values):
    return [{name: value} for value in values]


def prioritized(stratified, scale, first, cap):
    names = "prioritized", "stratified", "importance_scale", "first_priority", "priority_cap"
    return dict(zip((f"replay.{name}" for name in names), (True, stratified, scale, first, cap), strict=True))


# The second and third axes have SIDE choices each. An option that only refines another shares its axis.
AXES = [
    [*choices("distribution", "scalar", "two-hot", "c51", "qr", "iqn"), {"backward": True}],
    choices("rewards", "scale", "normalise", "clip", "sign", "raw"),
    [
        {"replay.prioritized": False},
        prioritized(True, "batch", "seen", None),
        prioritized(True, "buffer", "stored", 2.0),
        prioritized(False, "batch", "stored", None),
        prioritized(False, "buffer", "seen", 2.0),
    ],
    [{"net.dueling": False}, *({"net.dueling": True, "net.shared_streams": shared} for shared in (False, True))],
    [{"net.noisy": False}, *({"net.noisy": True, "net.noise": kind} for kind in ("factorised", "independent"))],
    choices("net.init", "uniform", "orthogonal", "he"),
    [
        {"optimiser.kind": "adam"},
        *({"optimiser.kind": "rmsprop", "optimiser.epsilon_in_root": inside} for inside in (False, True)),
    ],
    choices("loop.stacking", Stacking(), Stacking(3), Stacking(3, repeat=True)),
    [
        {"ensemble.heads": 1},
        {"ensemble.heads": 3, "ensemble.bonus": "ucb", "ensemble.mask_probability": 0.8, "ensemble.gradient": "torso"},
        {"ensemble.heads": 2, "ensemble.shared_torso": False, "ensemble.prior_scale": 2.0, "ensemble.rule": "ids"},
    ],
    choices("loss", "squared", "huber"),
    choices("double", False, True),
    choices("munchausen", False, True),
    choices("n_step", 1, 3),
    choices("target_rate", None, 0.1),
    choices("support", (), (-5.0, 5.0)),
    choices("kl_priority", False, True),
    choices("squash", False, True),
    choices("backward_rest", "continue", "discard"),
    choices("loss_term", "", CONSERVATIVE),
    choices("normalise_observations", False, True),
    choices("masked", False, True),
    choices("net.layer_norm", False, True),
    choices("net.elapsed_steps", False, True),
    choices("optimiser.max_norm", None, 0.1),
]


def allowed(options):
    """With the options that the others would refuse turned off."""
    options = options | BACKWARD_NEEDS if options.get("backward") else options
    return options if options.get("distribution") == "two-hot" else options | {"squash": False}


def meets(one, other):
    return len(set(zip(one, other, strict=True))) == len(set(one)) * len(set(other))


def covering_rows():
    """A Latin rectangle for the first three axes; each later column is shuffled until it meets all before it."""
    shuffler, cells = random.Random(0), list(itertools.product(range(len(AXES[0])), range(SIDE)))
    columns = [[a for a, _ in cells], [b for _, b in cells], [(a + b) % SIDE for a, b in cells]]
    for axis in AXES[len(columns) :]:
        column = [index % len(axis) for index in range(len(cells))]
        # The last rows are the backward update's, which turns some options off.
        while not (meets(column, columns[0]) and all(meets(column[:-SIDE], old[:-SIDE]) for old in columns)):
            shuffler.shuffle(column)
        columns.append(column)
    return [
        allowed({name: value for axis, index in zip(AXES, row, strict=True) for name, value in axis[index].items()})
        for row in zip(*columns, strict=True)
    ]


ROWS = covering_rows()


def agent_for(row):
    settings = {"atoms": 7, "quantiles": 3, "target_quantiles": 4, "policy_quantiles": 2, "cosines": 5}
    settings |= {"actions": ACTIONS, "target_period": 10, "epsilon": Schedule.constant(0.3)}
    settings |= {"net": {"hidden": (6, 8)}, "optimiser": {}, "ensemble": {}, "replay": {"capacity": 24}}
    settings |= {"loop": {"envs": ENVS, "every": ENVS}}
    for name, value in row.items():
        section, _, key = name.rpartition(".")
        (settings[section] if section else settings)[key] = value
    return tiny_agent(**settings)


def random_walks(masked):
    """Transitions `[cycle, env]` with sparse rewards and both kinds of ending. Actions do not affect them."""
    generator, shape = np.random.default_rng(0), (CYCLES + 1, ENVS)
    endings, age = generator.choice(3, shape, p=[0.7, 0.15, 0.15]), np.zeros(shape, np.int32)
    for row in range(CYCLES):
        age[row + 1] = np.where(endings[row] == 0, age[row] + 1, 0)
    mask = generator.random((*shape, ACTIONS)) < 0.5
    mask[..., -1] |= ~mask.any(axis=-1)
    frames = Observation(np.float32(generator.normal(1, 2, (*shape, STATES))), None, (), mask if masked else None, age)
    following = jax.tree.map(lambda leaf: np.roll(leaf, -1, axis=0), frames)._replace(age=age + 1)
    rewards = np.float32(generator.normal(0, 5, shape) * (generator.random(shape) < 0.5))
    steps = Transition(frames, np.zeros_like(age), rewards, endings == 1, endings == 2, following)
    return jax.tree.map(lambda leaf: leaf[:CYCLES], steps)


def test_the_rows_cover_every_pair_of_choices():
    for first, second in itertools.combinations(AXES, 2):
        for one, other in itertools.product(first, second):
            if (pair := one | other).items() <= allowed(pair).items():
                assert any(pair.items() <= row.items() for row in ROWS), pair


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.get('distribution', 'backward')}-{row['rewards']}")
def test_trains_with_finite_metrics_and_moves_every_weight_array(row):
    agent, stacking = agent_for(row), row["loop.stacking"]

    def cycle(carry, inputs):
        (state, replay, stacks), (index, transition, key) = carry, inputs
        stacks, step = stacking.push(stacks, transition.observation), index * ENVS
        action = agent.act(agent.actor(state), agent.init_carry(ENVS), stacks, key, step, Mode.TRAIN).action
        block = jax.tree.map(lambda leaf: leaf[None], transition._replace(action=action))
        state, replay = agent.observe(state, replay, block, key)

        def update(_, carry):
            state, replay, metrics = agent.learn(*carry[:2], jax.random.fold_in(key, 1), step + ENVS)
            return state, replay, metrics["loss"], jnp.isfinite(jnp.stack(list(metrics.values()))).all()

        turns = (index >= WARMUP_CYCLES).astype(jnp.int32)
        state, replay, loss, finite = jax.lax.fori_loop(0, turns, update, (state, replay, jnp.float32(0), True))
        return (state, replay, stacks), (action, loss, finite)

    def run(key, steps):
        first = agent.init(key)
        carry = first, agent.init_replay(), stacking.start(agent.blueprint.spaces.blank((ENVS,)))
        (last, _, _), records = jax.lax.scan(cycle, carry, (jnp.arange(CYCLES), steps, jax.random.split(key, CYCLES)))
        return first, last, records

    steps = random_walks(row["masked"])
    first, last, (actions, losses, finite) = run_once(run, jax.random.key(0), steps)
    assert finite.all()
    assert (losses[WARMUP_CYCLES:] > 0).all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(last))
    for network in (last.actor.online.network, last.target.network):
        assert jax.tree.all(jax.tree.map(lambda old, new: (old != new).any(), first.target.network, network))
    if row["masked"]:
        assert np.take_along_axis(steps.observation.mask, actions[..., None], axis=-1).all()
