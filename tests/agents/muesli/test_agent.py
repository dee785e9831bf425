import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_frames, one_hot_stacks, run_once, tiny_agent

from reverie.agents.muesli.model import min_max
from reverie.agents.muesli.targets import Unrolled
from reverie.agents.protocol import Mode
from reverie.config.fields import Schedule
from reverie.config.layers import Layer, stack
from reverie.errors import InputError
from reverie.settings.config import RunConfig
from reverie.spaces.data import Transition

KEY = jax.random.key(0)
# State 0 leads to 1 or 2, which then end the episode. State 2 allows only action 1.
REWARDS, ALLOWED = np.float32([[1, 0], [0, 1], [9, 4], [0, 0]]), np.array([[1, 1], [1, 1], [0, 1], [1, 1]], bool)


def muesli(muesli=None, **settings):
    return tiny_agent(
        muesli={"roots": 2, "unroll": 2, "width": 16} | (muesli or {}), **{"target_rate": 0.1, "atoms": 11} | settings
    )


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="lstm with Retrace"),
        pytest.param({"model": "dense", "returns": "monte-carlo", "horizon": 6, "sampling": "episodes"}, id="dense"),
    ],
)
def test_the_model_learns_the_true_one_step_values_and_the_policy_the_best_allowed_actions(options):
    envs, rate = 8, {"learning_rate": Schedule(((0, 5e-3), (1200, 2e-4)))}
    loop, net = {"envs": envs, "block_rows": 2, "batch_size": 16}, {"hidden": (16,)}
    agent = muesli(
        options | {"uniform_mix": 0.1},
        gamma=0.5,
        masked=True,
        optimiser=rate,
        loop=loop,
        net=net,
        replay={"capacity": 512},
    )

    def shown(frames, states):
        return frames(states)._replace(mask=jnp.asarray(ALLOWED)[states])

    def cycle(carry, step):
        # At random, so that the model also sees the actions which the policy drops.
        acting, learning = jax.random.split(jax.random.key(step))
        first, last = jax.random.randint(acting, (2, envs), 0, 2)
        states, actions = jnp.stack([0 * first, 1 + first]), jnp.stack([first, last | first])
        frames, rewards = shown(one_hot_frames, states), jnp.asarray(REWARDS)[states, actions]
        behaviour = frames.mask / frames.mask.sum(axis=-1, keepdims=True)
        block = Transition(frames, actions, rewards, states > 0, states < 0, frames, {"behaviour": behaviour})
        return agent.learn(*agent.observe(*carry, block, KEY), learning, step)[:2], None

    def run():
        (state, _), _ = jax.lax.scan(cycle, (agent.init(KEY), agent.init_replay()), jnp.arange(1200))
        stacks, untrained = shown(one_hot_stacks, np.arange(3)), agent.init(KEY).actor
        sampled = agent.act(untrained, None, shown(one_hot_stacks, np.tile([1, 2], 50)), KEY, np.int32(0), Mode.TRAIN)
        return sampled, agent.values(state.actor, None, stacks), agent.policy(state.actor, None, stacks)[0]

    sampled, values, policy = jax.device_get(jax.jit(run)())
    assert set(sampled.action[::2]) == {0, 1} and set(sampled.action[1::2]) == {1}
    assert sampled.extras["behaviour"][1].tolist() == [0, 1] and policy.argmax(axis=1).tolist() == [1, 1, 1]
    # A value is regressed on the returns of the actions taken, so that of state 1 is a half.
    np.testing.assert_allclose(values[ALLOWED[:3]], [1 + 0.5 * 0.5, 0.5 * 4, 0, 1, 4], atol=0.12)


@pytest.mark.parametrize(("weighting", "root", "later"), [("mean", 3 / 3, 1 / 3), ("paper", 3, 1 / 2)])
def test_the_loss_keeps_its_divisors_where_terms_are_masked(weighting, root, later):
    agent = muesli({"kl_weighting": weighting, "cmpo_weight": 3.0, "projections": True, "policy_weight": 2.0})
    sure, zeros = np.tile(np.float32([1, 0]), (3, 1, 2, 1)), np.zeros((3, 1, 2), np.float32)
    counts = np.array([[[True, False]], [[True, False]], [[False, False]]])
    targets = Unrolled(sure, None, zeros, zeros[1:], sure[1:], counts, counts, zeros[0] + 2, zeros[0] + 0.25)

    def run():
        even = jax.tree.map(jnp.zeros_like, agent.init(KEY).online)
        return jax.grad(agent.loss, has_aux=True)(even, one_hot_stacks([0, 1]), targets)

    gradients, found = run_once(run)
    parts = [2 * np.log(2), (root + later) * np.log(2), 2 / 3 * np.log(11), 1 / 2 * np.log(11)]
    names = ("policy_gradient_loss", "policy_model_loss", "value_loss", "reward_loss", "loss")
    np.testing.assert_allclose([found[name] for name in names], [*parts, np.dot(parts, [2, 2, 0.25, 1])], rtol=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients)), "all-zero vectors were rescaled"


def test_vectors_are_stretched_from_zero_to_one():
    assert min_max(np.float32([[2, 4, 3], [0, 0, 0]])).tolist() == [[0, 1, 0.5], [0, 0, 0]]


def test_a_time_out_can_be_stored_as_a_penalised_end_and_the_average_follows_each_update():
    agent = muesli({"timeout_reward": -100.0}, loop={"block_rows": 3}, net={"hidden": (16,)})

    def run():
        block = block_of([[0], [1], [2]], 1, False, [[False], [True], [False]])._replace(
            extras={"behaviour": jnp.full((3, 1, 2), 0.5)}
        )
        first, replay = agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)
        return replay.ring, first.online, agent.learn(first, replay, KEY, np.int32(1))[0]

    ring, first, state = run_once(run)
    assert ring.reward[:3, 0].tolist() == [1, -100, 1] and ring.ending[:3, 0].tolist() == [0, -1, 0]
    for old, new, average in zip(*map(jax.tree.leaves, (first, state.online, state.actor.model)), strict=True):
        assert (old != new).any()
        np.testing.assert_allclose(average, 0.9 * old + 0.1 * new, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"atoms": 10}, "Use 11"),
        ({"n_step": 3}, "agent.n_step is an option of the value agent"),
        ({"target_rate": None}, "Set agent.target_rate"),
    ],
)
def test_settings_without_a_meaning_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        muesli(**settings)


def test_a_model_that_is_never_unrolled_is_refused():
    with pytest.raises(InputError, match=r"muesli\.unroll = 0"):
        stack(RunConfig, [Layer("test", {"muesli.unroll": 0})])
