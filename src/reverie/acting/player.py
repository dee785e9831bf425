"""An agent that acts on single frames: it keeps their stack, and the agent's carry."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie import plugins
from reverie.acting.precision import in_32_bits
from reverie.agents.hooks import check_hooks
from reverie.agents.kinds import KINDS, reference_of
from reverie.agents.protocol import Agent, Blueprint, Decision, Mode
from reverie.errors import InputError, ReverieError, describe
from reverie.replay.stacks import Stacking, select
from reverie.settings.config import RunConfig
from reverie.settings.policy_code import for_acting
from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Spaces

MAX_LAYERS = 100  # each is compiled by itself, and the time grows faster than their number


class PlayerState(NamedTuple):
    stack: Observation | None  # None when a stack is one frame
    carry: Any


class Player(eqx.Module):
    agent: Agent
    spaces: Spaces = eqx.field(static=True)
    stacking: Stacking = eqx.field(static=True)

    def start(self, batch: int) -> PlayerState:
        stack = self.stacking.start(self.spaces.blank((batch,))) if self.stacking.depth > 1 else None
        return PlayerState(stack, self.agent.init_carry(batch))

    def act(
        self,
        actor: Any,
        memory: PlayerState,
        frames: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> tuple[Decision, PlayerState]:
        """Its action is a `Code`, as environments take it."""
        stack, actions = self._stack(memory, frames), self.spaces.actions
        decision = self.agent.act(actor, memory.carry, stack, key, step, mode)
        action = decision.action.astype(np.int32)
        if actions.factored:
            action += actions.firsts
        elif self.agent.factored:
            action = jnp.ravel_multi_index(tuple(action.T), actions.sizes, mode="clip").astype(np.int32)
        return decision._replace(action=action), PlayerState(memory.stack and stack, decision.carry)

    def for_agent(self, block: Transition) -> Transition:
        """With the actions in the form in which the agent chose them."""
        return block._replace(action=self.spaces.actions.digits(block.action, jnp)) if self.agent.factored else block

    def values(self, actor: Any, memory: PlayerState, frames: Observation) -> Float[Array, "batch actions"]:
        return self.agent.values(actor, memory.carry, self._stack(memory, frames))

    def policy(self, actor: Any, memory: PlayerState, frames: Observation) -> Any:
        return self.agent.policy(actor, memory.carry, self._stack(memory, frames))

    def uncertainty(self, actor: Any, memory: PlayerState, frames: Observation) -> Float[Array, "batch actions"]:
        return self.agent.uncertainty(actor, memory.carry, self._stack(memory, frames))

    def after_lost_lives(self, memory: PlayerState, lost: Bool[Array, " batch"]) -> PlayerState:
        """The carry starts again, as the return does. The stack goes on, as the game does."""
        return memory._replace(carry=select(lost, self.agent.init_carry(len(lost)), memory.carry))

    def actor_shapes(self) -> Any:
        return jax.eval_shape(lambda: self.agent.actor(self.agent.init(jax.random.key(0))))

    def split(self) -> tuple[list[Array], Callable[[list[Array]], "Player"]]:
        """This player's arrays, to pass into compiled code, and the function that rebuilds it there."""
        arrays, rest = eqx.partition(self, eqx.is_array)
        leaves, structure = jax.tree.flatten(arrays)
        return jax.device_put(leaves), lambda traced: eqx.combine(jax.tree.unflatten(structure, traced), rest)

    def _stack(self, memory: PlayerState, frames: Observation) -> Observation:
        return self.stacking.start(frames) if memory.stack is None else self.stacking.push(memory.stack, frames)


def build_player(config: RunConfig, spaces: Spaces) -> Player:
    if (layers := len(config.net.hidden)) > MAX_LAYERS:
        raise InputError(
            f"net.hidden has {layers:,} layers, which would take too long to compile. Use at most {MAX_LAYERS}."
        )
    stacking = Stacking(config.env.frame_stack, config.env.stack_padding == "repeat")
    blueprint = Blueprint(
        spaces=spaces,
        agent=config.agent,
        net=config.net,
        optimiser=config.optimiser,
        replay=config.replay,
        stacking=stacking,
        envs=config.columns,
        block_rows=config.cycle // config.columns,
        batch_size=config.train.batch_size,
        every=config.train.every,
        warmup=config.warmup,
        updates=config.train.updates,
        is_fit=config.data.fitted,
        log_rows=config.data.rows,
        log_share=config.data.keep,
        burst=config.train.burst,
        streams=config.streams,
        ensemble=config.ensemble,
        **{section: getattr(config, section) for kind in KINDS.values() for section in kind.sections},
    )
    kind = plugins.load(
        reference_of(
            config.agent.kind, bool(config.net.memory), config.agent.trace_decay is not None, blueprint.has_log
        )
    )
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise InputError(f"agent.kind = {config.agent.kind} is not an agent. Derive it from reverie.Agent.")
    try:
        player = Player(in_32_bits(lambda: kind(blueprint, **config.agent.kwargs)), spaces, stacking)  # type: ignore[call-arg]
        player.actor_shapes()
    except ReverieError:
        raise
    except Exception as error:
        raise InputError(
            f"Could not build the agent ({describe(error)}). Check agent.kind, agent.kwargs and net.torso."
        ) from error
    if spaces.actions.factored and not player.agent.factored:
        raise InputError(
            f"The actions are factored, and {kind.__name__} chooses among combinations. Use env.factored off, or a "
            "value preset such as dqn."
        )
    check_hooks(player.agent, blueprint)
    return player


def build_acting_player(config: RunConfig, spaces: Spaces) -> Player:
    """One that will not learn, and so needs no loss term or optimiser of the user's."""
    return build_player(for_acting(config), spaces)
