"""Any Optax optimiser, in each form in which it can be given."""

import functools

import jax
import numpy as np
import optax
import pytest
from tiny_agents import run_once

from reverie import plugins
from reverie.agents.config import OptimiserConfig
from reverie.agents.optimiser import Optimiser
from reverie.config.fields import Schedule
from reverie.errors import InputError, ReverieWarning

RATES = np.array([0.1, 0.05])


def optimiser_of(kind, rate_scale=1.0):
    if not isinstance(kind, str):
        plugins.hold(reference := plugins.object_reference("optimiser", str(id(kind))), kind)
        kind = reference
    return Optimiser(OptimiserConfig(kind=kind, learning_rate=Schedule(tuple(enumerate(RATES)))), rate_scale)


def after_two_steps(optimiser):
    """From the weight 1, with the gradient 2."""

    def run(weight):
        state = optimiser.init(weight)
        for step in range(2):
            weight, state, _ = optimiser.step(weight, jax.numpy.full(1, 2.0), state, np.int32(step))
        return weight[0]

    return run_once(run, np.ones(1, np.float32))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("optax:sgd", 1 - 2 * RATES.sum()),
        ("optax.sgd", 1 - 2 * RATES.sum()),
        (lambda lr: optax.sgd(lr / 2), 1 - RATES.sum()),
        (functools.partial(optax.adamw, weight_decay=2), (1 - 0.1 * 3) * (1 - 0.05 * 2) - 0.05),
    ],
    ids=["reference", "dotted", "lambda", "partial that needs the weights"],
)
def test_a_function_gets_the_scheduled_rate_once(kind, expected):
    optimiser = optimiser_of(kind)
    optimiser.optax_rule.check()
    assert after_two_steps(optimiser) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "kind",
    [
        optax.sgd(0.01),
        functools.partial(optax.sgd, 0.01),
        functools.partial(optax.sgd, learning_rate=0.01),
        lambda: optax.sgd(0.01),
        optax.MultiSteps(optax.sgd(0.01), 1),
    ],
    ids=["ready", "partial", "partial by name", "no parameter", "MultiSteps"],
)
def test_an_optimiser_with_its_own_rate_keeps_it_and_says_so(kind):
    with pytest.warns(ReverieWarning, match="optimiser.learning_rate is not used"):
        optimiser_of(kind).optax_rule.check()
    assert after_two_steps(optimiser_of(kind)) == pytest.approx(1 - 2 * 2 * 0.01)


@pytest.mark.parametrize(
    ("kind", "rates"), [("optax:sgd", RATES.sum()), (optax.sgd(0.01), 0.02)], ids=["made", "ready"]
)
def test_a_multiple_of_the_rate_applies_to_either_form(kind, rates):
    assert after_two_steps(optimiser_of(kind, rate_scale=1.5)) == pytest.approx(1 - 1.5 * 2 * rates)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("adamw", "unknown. Did you mean 'optax:adamw'"),
        ("rmspop", "unknown. Did you mean 'rmsprop'"),
        ("optax.adamw(1e-3)", "file.py:name for your own"),
        ("optax:adamww", "no object named 'adamww'. Did you mean 'adamw'"),
        ("optax:scale_by_adam", "up the gradient"),
        (optax.inject_hyperparams(optax.sgd), "do not follow a change"),
        ("optax:polyak_sgd", "needs only gradients and weights"),
        (functools.partial(optax.noisy_sgd, key=0), "keeps a random key"),
        (lambda learning_rate: None, "gives a NoneType"),
    ],
    ids=lambda own: own if isinstance(own, str) else "object",
)
def test_what_cannot_work_is_refused_with_the_reason(kind, message):
    with pytest.raises(InputError, match=message):
        optimiser = optimiser_of(kind)
        optimiser.optax_rule.check()
        after_two_steps(optimiser)
