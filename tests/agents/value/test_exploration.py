import jax
import jax.numpy as jnp
import numpy as np
from tiny_agents import one_hot_stacks, starting_from, tabular, tiny_agent

from reverie.agents.protocol import Mode
from reverie.agents.value.exploration import Exploring, Held, held_epsilon_greedy
from reverie.config.fields import Schedule

KEY = jax.random.key(0)


def test_epsilon_stays_the_share_of_random_steps():
    scores, zeros = jnp.tile(jnp.array([1.0, 0, 0, 0]), (500, 1)), jnp.zeros(500, jnp.int32)

    def step(held, key):
        held = held_epsilon_greedy(scores, None, held, 0.2, 10, key)
        return held, held.action

    actions = jax.lax.scan(step, Held(zeros, zeros), jax.random.split(KEY, 400))[1][50:]
    np.testing.assert_allclose(np.bincount(actions.ravel()) / actions.size, [0.85, 0.05, 0.05, 0.05], atol=0.005)


def test_an_action_lasts_k_steps_or_more_with_chance_one_in_k():
    zeros = jnp.zeros(100_000, jnp.int32)
    durations = held_epsilon_greedy(jnp.zeros((100_000, 2)), None, Held(zeros, zeros), 1.0, 5, KEY).steps + 1
    np.testing.assert_allclose([(durations >= k).mean() for k in range(1, 7)], [*(1 / np.arange(1, 6)), 0], atol=0.005)


def test_a_held_action_gives_way_to_the_mask_a_new_episode_and_evaluation():
    agent = tiny_agent(epsilon_hold=9, epsilon=Schedule.constant(0.0), masked=True)
    actor = starting_from(agent, tabular(agent, [1, 0])).actor
    seen = one_hot_stacks([0, 0, 0])._replace(age=jnp.int32([1, 1, 0]), mask=jnp.bool([[1, 1], [1, 0], [1, 1]]))
    carry = Exploring(None, Held(jnp.ones(3, jnp.int32), jnp.full(3, 5)))
    decision = agent.act(actor, carry, seen, KEY, jnp.int32(1), Mode.TRAIN)
    assert decision.action.tolist() == [1, 0, 0] and decision.carry.held.steps.tolist() == [4, 0, 0]
    assert not agent.act(actor, carry, seen, KEY, jnp.int32(1), Mode.EVALUATE).action.any()
