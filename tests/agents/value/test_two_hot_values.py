import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_stacks, run_once, starting_from, tabular, tiny_agent

from reverie.config.fields import Schedule
from reverie.errors import InputError
from reverie.replay.sampler import Batch
from reverie.replay.views import Window

TWO_HOT = {"distribution": "two-hot", "atoms": 4, "support": (0, 1), "double": True, "gamma": 0.99, "actions": 3}
BY_ACTOR = {
    "prioritized": True,
    "first_priority": "actor",
    "priority_exponent": 0.6,
    "priority_offset": 1e-4,
    "importance_exponent": Schedule.constant(0.4),
    "importance_scale": "buffer",
}


def logits_with_means(*values):
    return np.log([[1 - value, 1e-30, 1e-30, value] for value in values])


def test_the_worked_target_loss_and_errors():
    agent, now = tiny_agent(**TWO_HOT), np.log([[0.1, 0.2, 0.3, 0.4]] * 3)
    online = tabular(agent, now, logits_with_means(0.2, 0.7, 0.4))
    target = tabular(agent, now, logits_with_means(0.9, 0.5, 0.1))

    def run(online, target):
        zero, one = jnp.zeros(1, int), jnp.ones(1, int)
        window = Window(one_hot_stacks([0]), zero, jnp.zeros((1, 1)), one, one < 0, one_hot_stacks([1]), one > 0, {})
        state = starting_from(agent, online)._replace(target=target)
        _, priorities, metrics = agent.update(state, Batch(window, jnp.ones(1), zero), jax.random.key(0), one[0])
        return metrics["loss"], metrics["mean_q"], priorities[0], agent.first_errors(state.actor, window)[0]

    assert run_once(run, online, target) == pytest.approx((0.720090, 0.666667, 0.171667, 0.026333), abs=1e-5)


def test_the_actor_sets_the_worked_priorities():
    agent = tiny_agent(replay=BY_ACTOR, loop={"block_rows": 5})
    block = block_of(np.zeros((5, 1), int), np.array([[0.1], [0.4], [0], [0.9], [7]]), terminated=True)

    def run(estimator, key):
        _, replay = agent.observe(starting_from(agent, estimator), agent.init_replay(), block, key)
        return replay.priorities.sums[-1].ravel(), agent.sampler.sample(replay, key, 2000, jnp.int32(0))

    masses, batch = run_once(run, tabular(agent, [0, 0]), jax.random.key(0))
    assert masses[:4] / masses.sum() == pytest.approx([0.141896, 0.325845, 0.002248, 0.530011], abs=1e-5)
    weights = dict(zip(batch.slot.tolist(), batch.weight.tolist(), strict=True))
    assert weights == pytest.approx({0: 0.190500, 1: 0.136609, 2: 1, 3: 0.112453}, abs=1e-5)


def test_the_actor_cannot_set_priorities_that_are_losses():
    with pytest.raises(InputError, match="prioritized by its loss"):
        tiny_agent(distribution="qr", replay=BY_ACTOR)
