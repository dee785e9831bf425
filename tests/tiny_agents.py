"""Small value agents with every scaling off, and networks whose outputs are a given table."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.config import AgentConfig, EnsembleConfig, MuesliConfig, OptimiserConfig
from reverie.agents.muesli.agent import MuesliAgent
from reverie.agents.protocol import Blueprint
from reverie.agents.value.agent import ValueAgent
from reverie.agents.value.estimators import Estimator
from reverie.agents.value.recurrent import RecurrentAgent
from reverie.agents.value.traces import TraceAgent
from reverie.compiler.options import safe_options
from reverie.config.fields import Schedule
from reverie.nets.config import NetConfig
from reverie.nets.dense import Dense, Transposed
from reverie.replay.config import ReplayConfig
from reverie.replay.stacks import Stacking
from reverie.spaces.actions import Actions
from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Part, Spaces

STATES = 4
PLAIN = {
    "agent": {
        "distribution": "scalar",
        "loss": "huber",
        "kappa": 1.0,
        "n_step": 1,
        "double": False,
        "munchausen": False,
        "rewards": "raw",
        "normalise_observations": False,
        "target_rate": None,
        "unbiased_mean": False,
        "epsilon": Schedule(((0, 1.0), (20_000, 0.05))),
    },
    "net": {"hidden": (STATES,), "layer_norm": False, "dueling": False, "noisy": False, "init": "uniform"},
    "optimiser": {"kind": "adam", "learning_rate": Schedule.constant(0.01), "max_norm": None},
    "replay": {"capacity": 128, "prioritized": False},
}


def tiny_agent(
    *,
    net=None,
    optimiser=None,
    replay=None,
    loop=None,
    ensemble=None,
    muesli=None,
    actions=2,
    masked=False,
    spaces=None,
    **agent,
):
    """`loop` holds the blueprint's counts and its stacking; the remaining keywords are `[agent]` settings."""
    blueprint = Blueprint(
        spaces=spaces or Spaces((Part((), (STATES,), "vector"),), Actions((actions,), (0,), masked=masked)),
        agent=AgentConfig(**PLAIN["agent"] | agent),
        ensemble=EnsembleConfig(**ensemble or {}),
        muesli=MuesliConfig(**muesli or {}),
        net=NetConfig(**PLAIN["net"] | (net or {})),
        optimiser=OptimiserConfig(**PLAIN["optimiser"] | (optimiser or {})),
        replay=ReplayConfig(**PLAIN["replay"] | (replay or {})),
        **{"stacking": Stacking(), "envs": 1, "block_rows": 1, "batch_size": 8, "every": 1, "warmup": 0} | (loop or {}),
    )
    if blueprint.net.memory:
        return RecurrentAgent(blueprint)
    if blueprint.agent.trace_decay is not None:
        return TraceAgent(blueprint)
    return ValueAgent(blueprint) if muesli is None else MuesliAgent(blueprint)


def run_once(function, *arguments):
    """Compiles without optimising, which for these few steps is quicker overall."""
    program = jax.jit(function).lower(*arguments).compile(_quick_options())
    return jax.device_get(program(*arguments))


@functools.cache
def _quick_options():
    options = safe_options() | {"xla_backend_optimization_level": 0}
    # The older code generator is three times quicker, but not every version of XLA has it.
    with_older = options | {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative).lower(1.0).compile(with_older)
    except jax.errors.JaxRuntimeError:
        return options
    return with_older


def one_hot_frames(states, mask=None):
    states = jnp.asarray(states)
    mask = None if mask is None else jnp.broadcast_to(jnp.asarray(mask, bool), (*states.shape, len(mask)))
    return Observation(jax.nn.one_hot(states, STATES), None, (), mask, jnp.zeros(states.shape, jnp.int32))


def one_hot_stacks(states, mask=None):
    return Stacking().start(one_hot_frames(states, mask))


def block_of(states, rewards, terminated, truncated=False):
    """Transitions `[time, env]` that take action 0."""
    frames = one_hot_frames(states)
    rewards, terminated, truncated = (
        jnp.broadcast_to(jnp.asarray(values, dtype), frames.age.shape)
        for values, dtype in [(rewards, jnp.float32), (terminated, bool), (truncated, bool)]
    )
    return Transition(frames, jnp.zeros_like(frames.age), rewards, terminated, truncated, frames)


def tabular(agent, *rows):
    """An estimator whose outputs in state i are `rows[i]`, shaped `[actions]` or `[actions, atoms]`.

    With IQN a row is two numbers for each action: the output at fraction τ is first + second·(1 + cos πτ).
    State i must then be shown as `two_hot_stacks`.
    """
    network = jax.eval_shape(agent.init, jax.random.key(0)).target.network
    table = np.float32(rows)
    if network.embedding is not None:
        table = table.swapaxes(1, 2).reshape(2 * len(rows), -1)
        weight = np.zeros(network.embedding.weight.shape, np.float32)
        weight[0, 1::2] = 1
        network = eqx.tree_at(lambda net: net.embedding, network, Dense(weight, np.ones(STATES, np.float32)))
    table = np.pad(table.reshape(len(table), -1), [(0, STATES - len(table)), (0, 0)])
    layers = [Dense(weight, np.zeros_like(weight[0])) for weight in (np.eye(STATES, dtype=np.float32), table)]
    network = eqx.tree_at(lambda net: [net.head.hidden, net.head.output], network, layers)
    support = agent.blueprint.agent.support
    return Estimator(network, np.float32(support) if support else None)


def tabular_heads(agent, *rows):
    """An estimator whose values in state i are `rows[i]`, shaped `[heads, actions]`."""
    network, heads = jax.eval_shape(agent.init, jax.random.key(0)).target.network, len(rows[0])
    table = np.pad(np.float32(rows), [(0, STATES - len(rows)), (0, 0), (0, 0)]).swapaxes(0, 1)
    identities = np.tile(np.eye(STATES, dtype=np.float32), (heads, 1, 1))
    hidden = Dense(Transposed(identities), np.zeros_like(identities[:, 0]))
    layers = [hidden, Dense(table, np.zeros_like(table[:, 0]))]
    return Estimator(eqx.tree_at(lambda net: [net.head.hidden, net.head.output], network, layers), None)


def two_hot_stacks(states):
    stacks = one_hot_stacks(states)
    return stacks._replace(vector=jnp.repeat(stacks.vector[..., : STATES // 2], 2, axis=-1))


def training_inputs(agent, state, window, key, is_end=None):
    return agent.training_inputs(state.actor, window, key, key, np.int32(0), is_end)


def starting_from(agent, estimator):
    """The agent's first state, with `estimator` as both networks."""
    state = agent.init(jax.random.key(0))
    return agent.with_actor(state, agent.actor(state)._replace(online=estimator))
