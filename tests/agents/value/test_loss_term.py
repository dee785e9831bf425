"""The added loss term, on networks whose values are a known table."""

import dataclasses
import math
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_agents import one_hot_stacks, run_once, starting_from, tabular, tabular_heads, tiny_agent

from reverie import plugins
from reverie.agents.config import DynaConfig
from reverie.agents.dyna.agent import DynaAgent
from reverie.errors import InputError
from reverie.replay.sampler import Batch
from reverie.replay.views import Window

KEY = jax.random.key(0)
EXAMPLE = Path(__file__).parents[3] / "examples" / "loss_term.py"
CONSERVATIVE = f"{EXAMPLE}:conservative"
WEIGHT = runpy.run_path(str(EXAMPLE))["WEIGHT"]


def named(term):
    plugins.hold(reference := plugins.object_reference("term", str(id(term))), term)
    return reference


def margin(prediction, batch):
    margins = 0.8 * (jnp.arange(prediction.values.shape[1]) != batch.action[:, None])
    return jnp.max(prediction.values + margins, axis=1, where=batch.mask, initial=-jnp.inf) - prediction.taken


def updated(agent, online, weights=(1.0,), mask=None, extras=None):
    """One update on steps that take action 1 in state 0, and end with the reward 2."""
    ones = jnp.ones(len(weights), jnp.int32)
    stacks = one_hot_stacks(ones - 1, mask)
    window = Window(stacks, ones, 2.0 * ones[:, None], ones, ones > 0, stacks, ones > 0, extras or {})
    batch = Batch(window, jnp.float32(weights), ones)
    return run_once(lambda own: agent.update(starting_from(agent, own), batch, KEY, np.int32(1)), online)


def test_the_example_is_cql_and_its_gradient_reaches_every_action():
    agent = tiny_agent(actions=3, loss_term=CONSERVATIVE)
    state, priorities, metrics = updated(agent, tabular(agent, [1, 2, 3]))
    assert metrics["loss_term"] == metrics["loss"] == pytest.approx(WEIGHT * 1.40761, abs=1e-6)
    gradient = state.optimiser.mu.head.output.bias / 0.1  # Adam's first moment
    np.testing.assert_allclose(gradient, WEIGHT * np.array([0.09003, -0.75527, 0.66524]), atol=1e-6)
    assert priorities.tolist() == [0]


@pytest.mark.parametrize(
    ("term", "mask", "expected"),
    [
        (CONSERVATIVE, [1, 1, 0], WEIGHT * math.log1p(math.exp(-1))),
        (CONSERVATIVE, [0, 0, 0], 0),
        (named(margin), None, 1.8),
        (named(margin), [1, 1, 0], 0),
    ],
    ids=["cql", "unwritten row", "margin", "masked margin"],
)
def test_forbidden_actions_can_be_left_out(term, mask, expected):
    agent = tiny_agent(actions=3, loss_term=term, masked=mask is not None)
    assert updated(agent, tabular(agent, [1, 2, 3]), mask=mask)[2]["loss_term"] == pytest.approx(expected, abs=1e-6)


def test_a_histogram_gives_its_means_and_its_logits():
    term = named(lambda prediction, batch: prediction.values[:, 0] + 10 * prediction.outputs[:, 0, 1] + batch.target)
    agent = tiny_agent(distribution="c51", atoms=2, support=(0.0, 4.0), loss_term=term)
    metrics = updated(agent, tabular(agent, [[0, math.log(3)], [0, 0]]))[2]
    assert metrics["loss_term"] == pytest.approx(3 + 10 * math.log(3) + 2)


def test_each_head_has_its_own_term_which_is_weighted_and_masked_like_its_loss():
    term = named(lambda prediction, batch: prediction.values[:, 0] + jax.lax.pmax(batch.target, "heads"))
    agent = tiny_agent(ensemble={"heads": 2, "gradient": "mean"}, loss_term=term)
    extras = {"head_mask": np.array([[True, False], [True, True]])}
    metrics = updated(agent, tabular_heads(agent, [[1, 2], [8, 2]]), (1, 0.5), extras=extras)[2]
    assert metrics["loss_term"] == pytest.approx((3 + 0.5 * (3 + 10)) / 4)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda prediction, batch: prediction.taken.mean(), r"shape \(\). Return one number for each example"),
        (lambda values: values, r"TypeError.*function of \(prediction, batch\)"),
    ],
)
def test_a_faulty_term_is_named(term, message):
    agent = tiny_agent(loss_term=named(term))
    with pytest.raises(InputError, match=f"agent.loss_term .*{message}"):
        updated(agent, tabular(agent, [1, 2]))


def test_it_is_refused_where_no_values_are_trained():
    with pytest.raises(InputError, match="Muesli trains a policy"):
        tiny_agent(muesli={}, target_rate=0.1, loss_term=CONSERVATIVE)
    blueprint = dataclasses.replace(tiny_agent(loss_term=CONSERVATIVE).blueprint, dyna=DynaConfig(value_every=0))
    with pytest.raises(InputError, match="never trains them"):
        DynaAgent(blueprint)
