"""A subclass that replaces a part of a built-in agent trains with that part, or is refused."""

import dataclasses

import jax
import numpy as np
import pytest
from tiny_agents import block_of, run_once, tiny_agent

from reverie.agents.dyna.agent import DynaAgent
from reverie.agents.muesli.agent import MuesliAgent
from reverie.agents.value.agent import ValueAgent
from reverie.errors import InputError

KEY = jax.random.key(0)


def replacing(base, blueprint, /, **parts):
    class Changed(base):
        def __init__(self, blueprint):
            super().__init__(blueprint)
            for name, part in parts.items():
                setattr(self, name, part)

    return Changed(blueprint)


def test_a_replaced_distribution_trains_as_if_the_settings_had_named_it():
    def trained(agent):
        block = block_of(np.arange(8)[:, None] % 4, 3, np.arange(8)[:, None] == 5)
        return agent.learn(*agent.observe(agent.init(KEY), agent.init_replay(), block, KEY), KEY, np.int32(1))[::2]

    named = tiny_agent(distribution="c51", atoms=5, loop={"block_rows": 8})
    replaced = replacing(ValueAgent, tiny_agent(loop={"block_rows": 8}).blueprint, distribution=named.distribution)
    assert jax.tree.all(jax.tree.map(np.array_equal, *run_once(lambda: (trained(replaced), trained(named)))))


def test_a_replaced_distribution_is_checked_against_the_other_options():
    with pytest.raises(InputError, match="backward update mixes one number"):
        replacing(
            ValueAgent, tiny_agent(backward=True).blueprint, distribution=tiny_agent(distribution="qr").distribution
        )


@pytest.mark.parametrize("base", [ValueAgent, DynaAgent, MuesliAgent])
def test_the_blueprint_cannot_be_replaced_once_the_parts_are_made(base):
    blueprint = tiny_agent(target_rate=0.1).blueprint
    with pytest.raises(InputError, match="Pass the changed blueprint"):
        replacing(base, blueprint, blueprint=dataclasses.replace(blueprint, batch_size=1))


@pytest.mark.parametrize("name", ["distribution", "optimiser", "sampler"])
def test_dyna_has_no_second_copy_of_a_part_of_its_value_agent(name):
    value = tiny_agent()
    with pytest.raises(AttributeError, match=name):
        replacing(DynaAgent, value.blueprint, **{name: getattr(value, name)})
