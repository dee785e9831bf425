"""Rules, bonuses, losses and priors of the real agent, mostly on heads with known values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import block_of, one_hot_stacks, run_once, starting_from, tabular_heads, tiny_agent, training_inputs

from reverie.agents.protocol import Mode
from reverie.agents.value.bonuses import Bonus
from reverie.config.fields import Schedule
from reverie.errors import InputError
from reverie.replay.sampler import Batch
from reverie.replay.views import Window

KEY = jax.random.key(0)
HEADS = [(1.2, 0, 1.1), (1.2, 0, 1.1), (0.6, 3, 1.1)]
RAW_BONUS = {"bonus": "ucb", "normalise_immediate": False, "normalise_next": False}


def agent_of(heads=3, actions=3, agent=None, **ensemble):
    settings = {"epsilon": Schedule.constant(0.0), "gamma": 0.9} | (agent or {})
    return tiny_agent(ensemble={"heads": heads} | ensemble, actions=actions, **settings)


def batch_of(rewards, terminated=False, masks=None):
    """Action 0 leads from state 0 to state 1."""
    zeros = jnp.zeros(len(rewards), jnp.int32)
    ends = jnp.broadcast_to(jnp.asarray(terminated), zeros.shape)
    frames = one_hot_stacks(zeros), one_hot_stacks(zeros + 1)
    extras = {} if masks is None else {"head_mask": masks}
    window = Window(frames[0], zeros, jnp.float32(rewards)[:, None], zeros + 1, ends, frames[1], zeros == 0, extras)
    return Batch(window, jnp.ones(len(rewards)), zeros)


def targets_of(agent, online, target, terminated=False):
    def run(online, target):
        state = starting_from(agent, online)
        inputs = training_inputs(agent, state, batch_of([1] * np.size(terminated), terminated).window, KEY)
        return agent.targets(agent.distribution, online, target, state.memory, inputs, KEY)

    return run_once(run, tabular_heads(agent, *online), tabular_heads(agent, *target))


def decisions(agent, carry, ages, mode=Mode.TRAIN):
    def run(estimator):
        stacks = one_hot_stacks(np.zeros(len(ages), int))._replace(age=np.int32(ages))
        return agent.act(starting_from(agent, estimator).actor, carry, stacks, KEY, np.int32(0), mode)

    return run_once(run, tabular_heads(agent, HEADS))


@pytest.mark.parametrize(
    ("rule", "actions"), [("sample", [0, 0, 1]), ("vote", 0), ("mean", 2), ("ucb", 1), ("mcb", 1), ("ids", 1)]
)
def test_each_rule_takes_its_action_in_training_and_in_evaluation(rule, actions):
    other = "mean" if rule != "mean" else "vote"
    training = decisions(agent_of(rule=rule, eval_rule=other), np.int32([0, 1, 2]), [1, 1, 1])
    evaluating = decisions(agent_of(rule=other, eval_rule=rule), np.int32([0, 1, 2]), [1, 1, 1], Mode.EVALUATE)
    assert training.action.tolist() == evaluating.action.tolist() == np.broadcast_to(actions, 3).tolist()


@pytest.mark.parametrize(("rule", "scores"), [("ucb", (1.028284, 1.141421, 1.1)), ("mcb", (1.026667, 1.133333, 1.1))])
def test_optimistic_scores(rule, scores):
    found = agent_of(rule=rule).rules.scores(Mode.TRAIN, np.float32(HEADS), None, None)
    np.testing.assert_allclose(found, scores, atol=1e-5)


def test_each_environment_draws_its_own_head_when_an_episode_starts_and_keeps_it():
    ages = np.arange(3000) % 2
    heads = decisions(agent_of(), np.full(3000, 2, np.int32), ages).carry
    assert (heads[ages > 0] == 2).all()
    np.testing.assert_allclose(np.bincount(heads[ages == 0]) / 1500, 1 / 3, atol=0.04)


def test_a_bonus_is_divided_by_its_running_deviation_and_not_centred():
    bonus = Bonus(np.float32(1), "ucb", normalised=True)
    first, moments = bonus.weighted(bonus.start(), np.float32([[1], [2], [3]]), np.ones(3, bool))
    np.testing.assert_allclose(
        [*moments[:2], *first[:, 0]], [1.999933, 0.666811, 1.224612, 2.449224, 3.673837], atol=1e-5
    )
    second, moments = bonus.weighted(moments, np.float32([[4], [6], [99]]), np.array([True, True, False]))
    np.testing.assert_allclose([*moments[:2], *second[:2, 0]], [3.199936, 2.960166, 2.324888, 3.487332], atol=1e-5)


def test_one_step_targets_with_both_bonuses():
    agent = agent_of(immediate_weight=0.5, next_weight=0.1, **RAW_BONUS)
    zeros = np.zeros((3, 3))
    targets, _ = targets_of(agent, [HEADS, zeros], [zeros, HEADS], terminated=[False, True])
    np.testing.assert_allclose(targets.mean, [[2.246877, 2.246877, 3.968701], [1.141421] * 3], atol=1e-5)


def test_with_double_each_online_head_chooses_for_its_own_target_head():
    agent = agent_of(agent={"double": True}, immediate_weight=0.0, next_weight=1.0, **RAW_BONUS | {"bonus": "mcb"})
    targets, _ = targets_of(agent, [HEADS, np.eye(3)[::-1]], [HEADS, HEADS])
    np.testing.assert_allclose(targets.mean[0], 1 + 0.9 * np.array([1.1, 0 + 2 / 3, 0.6 + 0.4 / 3]), atol=1e-5)


def test_each_bonus_has_its_own_moments_without_terminal_rows_and_equal_heads_divide_by_no_zero():
    agent = agent_of(bonus="ucb", normalise_immediate=True, normalise_next=True)
    same = [(1, 2, 3)] * 3
    targets, memory = targets_of(agent, [same, same], [same, same], terminated=[False, True])
    assert (memory.immediate_bonus.samples, memory.next_bonus.samples) == (2, 3)
    np.testing.assert_allclose(targets.mean, [[3.7] * 3, [1] * 3], atol=1e-5)


@pytest.mark.parametrize(
    ("gradient", "masks", "expected"),
    [
        ("mean", None, 0.53125),
        ("mean-over-k", None, 0.265625),
        ("torso", None, 1.0625),
        ("mean", np.array([[True, False], [True, True]]), 0.15625),
    ],
)
def test_the_loss_scales_and_masks(gradient, masks, expected):
    agent = agent_of(heads=2, gradient=gradient)
    batch, errors = batch_of([1, 1], True, masks), np.float32([[0.5, -2], [1, 0]])
    batch = batch._replace(window=batch.window._replace(observation=one_hot_stacks([0, 1])))
    online = tabular_heads(agent, *np.repeat(1 + errors[..., None], 3, axis=-1))
    metrics = run_once(lambda own: agent.update(starting_from(agent, own), batch, KEY, np.int32(1))[2], online)
    assert metrics["loss"] == pytest.approx(expected)


def test_torso_scaling_keeps_the_torsos_gradient_and_doubles_those_of_two_heads():
    def first_moments(gradient):
        agent = agent_of(heads=2, gradient=gradient, agent={"net": {"hidden": (8, 8)}})
        return agent.update(agent.init(KEY), batch_of([1, 2]), KEY, np.int32(1))[0].optimiser.mu

    mean, torso = run_once(lambda: (first_moments("mean"), first_moments("torso")))
    assert mean.torso.layers[0].weight.any()
    np.testing.assert_allclose(torso.torso.layers[0].weight, mean.torso.layers[0].weight, rtol=1e-5)
    np.testing.assert_allclose(torso.head.output.weight, 2 * mean.head.output.weight, rtol=1e-5)


def test_masks_are_drawn_once_for_each_stored_transition():
    agent = agent_of(mask_probability=0.25, agent={"replay": {"capacity": 2000}, "loop": {"block_rows": 1000}})
    block = block_of(np.zeros((1000, 1), int), 0, True)
    masks = run_once(
        lambda: agent.observe(agent.init(KEY), agent.init_replay(), block, KEY)[1].ring.extras["head_mask"]
    )[:1000, 0]
    np.testing.assert_allclose(masks.mean(axis=0), 0.25, atol=0.05)
    assert masks.all(axis=1).mean() < 0.04


@pytest.mark.parametrize("shared_torso", [True, False])
def test_a_prior_is_in_every_value_and_is_never_trained(shared_torso):
    agent = agent_of(
        prior_scale=3.0, shared_torso=shared_torso, agent={"net": {"hidden": (8, 8)}, "loop": {"block_rows": 2}}
    )

    def run():
        state, stacks = agent.init(KEY), one_hot_stacks([0, 1])
        trained, prior = (
            net.outputs(net.features(stacks), None)[..., 0] for net in (state.target.network, state.actor.prior)
        )
        inputs = training_inputs(agent, state, batch_of([1]).window, KEY)
        taken = state.target.predict(agent.distribution, inputs).taken_values
        targets, _ = agent.targets(agent.distribution, state.target, state.target, state.memory, inputs, KEY)
        after = agent.update(state, batch_of([1]), KEY, np.int32(1))[0]
        read = [reader(agent.actor(state), None, stacks) for reader in (agent.values, agent.uncertainty)]
        return trained, prior, taken, targets.mean, read, state.actor, after.actor

    trained, prior, taken, targets, (values, uncertainty), before, after = run_once(run)
    total = trained + 3 * prior
    assert len(np.unique([trained[0, :, 0], prior[0, :, 0]])) == 6, "every head starts elsewhere"
    np.testing.assert_allclose([values, uncertainty], [total.mean(axis=1), total.std(axis=1)], atol=1e-5)
    np.testing.assert_allclose([taken[0], targets[0]], [total[0, :, 0], 1 + 0.9 * total[1].max(axis=1)], atol=1e-5)
    assert jax.tree.all(jax.tree.map(np.array_equal, before.prior, after.prior))
    assert not jax.tree.all(jax.tree.map(np.array_equal, before.online, after.online))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ensemble": {"bonus": "ucb"}}, "only one. Raise ensemble.heads"),
        ({"ensemble": {"rule": "ids"}}, "only one. Raise ensemble.heads"),
        ({"backward": True, "n_step": 3}, "agent.n_step 1"),
        ({"backward": True, "distribution": "qr"}, "agent.distribution scalar"),
        ({"backward": True, "munchausen": True}, "agent.munchausen false"),
        ({"backward": True, "replay": {"prioritized": True}}, "replay.prioritized false"),
    ],
)
def test_options_without_a_meaning_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        tiny_agent(**settings)
