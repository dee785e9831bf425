import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import STATES, one_hot_frames, run_once, tiny_agent

from reverie.agents.config import AgentConfig
from reverie.agents.protocol import Mode
from reverie.agents.value.distributions import Backup, distribution_for
from reverie.maths.two_hot import squash, unsquash
from reverie.replay.overlapping import sequence_priorities
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Transition

KEY = jax.random.key(0)
LENGTH, BURN_IN, GAMMA, N = 4, 1, 0.9, 2
EPISODES = [(7, "truncated"), (3, "terminated"), (2, "open")]


def test_the_worked_examples_of_the_transform_and_the_priority():
    assert squash(jnp.float32(8)) == pytest.approx(2.008) and abs(unsquash(jnp.float32(1e-9))) < 1e-6
    distribution = distribution_for(AgentConfig(squash=True))
    target = distribution.target(Backup(1.0, 0.9, jnp.ones(1)), jnp.float32([[2.008]]), None, None)
    assert (target.atoms[0], target.mean) == pytest.approx((2.04135, 8.2), rel=1e-5)
    assert distribution.loss(jnp.float32([2.008]), target, None) == pytest.approx(0.5 * 0.03335**2, rel=1e-3)
    assert distribution.priority(0.0, 0.2, target) == pytest.approx(0.03335, rel=1e-3)
    errors, counts = np.float32([[0.2], [1], [0.3], [50]]), np.array([[True], [True], [True], [False]])
    assert sequence_priorities(errors, counts)[0] == pytest.approx(0.95)


@pytest.fixture(scope="module", params=[None, 1])
def played(request):
    """The agent's replay after it has played EPISODES, and each episode's values as it saw them, step by step."""
    replay = {"sequence_length": LENGTH, "burn_in": BURN_IN}
    agent = tiny_agent(
        net={"memory": 5}, replay=replay, loop={"streams": request.param}, gamma=GAMMA, n_step=N, loss="squared"
    )
    state, replay, carry, random = (
        jax.jit(lambda: agent.init(KEY))(),
        agent.init_replay(),
        agent.init_carry(1),
        np.random.default_rng(0),
    )

    @jax.jit
    def act(carry, frame, key):
        stack = Stacking().start(frame)
        return agent.act(state.actor, carry, stack, key, 0, Mode.TRAIN), agent.values(state.actor, carry, stack)[0]

    add, episodes = jax.jit(lambda *own: agent.sampler.add(*own)), []
    for length, ending in EPISODES:
        frames = [
            one_hot_frames(random.integers(STATES, size=1))._replace(age=np.int32([age])) for age in range(length + 1)
        ]
        rewards, actions, values = random.normal(size=length).astype(np.float32), [], []
        for age, frame in enumerate(frames):
            decision, own = act(carry, frame, jax.random.key(random.integers(1000)))
            values.append(np.array(own))
            if age < length:
                ends = [np.array([age == length - 1 and ending == kind]) for kind in ("terminated", "truncated")]
                step = Transition(
                    frame, decision.action, rewards[age, None], *ends, frames[age + 1], decision.extras, np.int32([0])
                )
                replay, carry = add(replay, jax.tree.map(lambda leaf: leaf[None], step)), decision.carry
                actions.append(int(decision.action[0]))
        episodes.append((rewards, actions, values, ending))
    return agent, state, replay, episodes


def test_a_sequence_begins_every_half_length_of_each_episode(played):
    assert np.flatnonzero(played[2].priorities.sums[-1]).tolist() == [0, 2, 4, 6, 7, 9, 10]


def test_errors_are_those_of_acting_step_by_step_and_only_real_steps_after_the_burn_in_count(played):
    agent, state, replay, episodes = played

    def update(state, replay):
        batch = agent.sampler.sample(replay, KEY, 28, 0)
        return batch.slot, *agent.update_on_sequences(state, batch, KEY, 0)[1:3]

    slots, errors, counts = run_once(update, state, replay)
    assert len(set(slots)) == 7
    for slot, own, counted in zip(slots, errors.T, counts.T, strict=True):
        index = int(slot >= 7) + int(slot >= 10)
        first, (rewards, actions, values, ending) = slot - (0, 7, 10)[index], episodes[index]
        # Without streams, the newest step's successor is not stored yet.
        last = min(first + LENGTH + BURN_IN, len(rewards) - (ending == "open" and agent.blueprint.streams is None))
        steps = range(first + (BURN_IN if first else 0), last)
        assert (first + np.flatnonzero(counted)).tolist() == list(steps)
        for step in steps:
            end = min(step + N, last)
            later = 0 if ending == "terminated" and end == len(rewards) else values[end].max()
            target = np.polyval([later, *rewards[step:end][::-1]], GAMMA)
            assert own[step - first] == pytest.approx(abs(target - values[step][actions[step]]), abs=1e-5)


def test_a_sequence_that_is_still_growing_keeps_a_usual_priority(played):
    agent, _, replay, _ = played

    def without_errors(replay):
        batch = agent.sampler.sample(replay, KEY, 28, 0)
        sampler = tiny_agent(net={"memory": 5}, replay={"prioritized": True}).sampler
        return (
            sampler.reprioritise(replay, batch, jnp.zeros((5, 28)), jnp.ones((5, 28), bool)).priorities.sums[-1].ravel()
        )

    masses = run_once(without_errors, replay)
    assert masses[10] == 1 and 0 < masses[:10].max() < 0.01
