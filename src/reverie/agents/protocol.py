"""What the loops ask of an agent."""

import abc
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from reverie.agents.config import AgentConfig, DynaConfig, EnsembleConfig, MuesliConfig, OptimiserConfig, PlannerConfig
from reverie.errors import InputError
from reverie.nets.config import NetConfig
from reverie.replay.config import ReplayConfig
from reverie.replay.sampler import Sampler
from reverie.replay.stacks import Stacking
from reverie.spaces.data import Observation, Transition
from reverie.spaces.observations import Spaces

Metrics = Mapping[str, Float[Array, ""]]


class Mode(enum.Enum):
    TRAIN = enum.auto()
    EVALUATE = enum.auto()
    GREEDY = enum.auto()  # a loaded policy: the key must not matter


class Decision(NamedTuple):
    action: Int[Array, "batch *factors"]
    carry: Any = None
    extras: Any = None  # arrays [batch, ...] that come back in the transition


@dataclass(frozen=True)
class Blueprint:
    """All that an agent is built from."""

    spaces: Spaces
    agent: AgentConfig
    net: NetConfig
    optimiser: OptimiserConfig
    replay: ReplayConfig
    stacking: Stacking
    envs: int
    block_rows: int  # `observe` gets transitions shaped [block_rows, envs × its collectors]
    batch_size: int
    every: int
    warmup: int
    ensemble: EnsembleConfig = EnsembleConfig()
    muesli: MuesliConfig = MuesliConfig()
    dyna: DynaConfig = DynaConfig()
    planner: PlannerConfig = PlannerConfig()
    updates: int = 1  # for each `every` steps
    is_fit: bool = False  # it learns from a log alone
    log_rows: int = 0  # of a log that it keeps beside its replay
    log_share: float = 0.0  # of each batch, that comes from that log
    burst: int | None = None  # turns of updates in a row, if the settings say
    streams: int | None = None  # if they advance apart: `envs` is then 1, and each transition names its stream

    @property
    def has_log(self) -> bool:
        """Or a constraint that was learned from one."""
        return self.is_fit or self.log_rows > 0 or self.agent.behaviour_threshold > 0

    def sampler(self) -> Sampler:
        """The replay of n-step windows that the settings describe."""
        return Sampler(self.replay, self.stacking, self.agent.n_step, self.envs, self.block_rows, self.streams)


class Agent(eqx.Module):
    """Pure functions for one seed, built as `Class(blueprint, **agent.kwargs)`.

    An agent sees no environment, file or clock. Its state, replay and carry are trees of arrays, saved under
    their field names. Its own array fields are traced, so changing one needs no new compilation.
    """

    @property
    def collectors(self) -> int:
        """Groups of `blueprint.envs` environments that it plays. Only the first counts in steps and episodes."""
        return 1

    @property
    def acting_lag(self) -> int:
        """Cycles by which acting may trail the updates: 1 lets them overlap, and 0 acts on the newest weights."""
        return 1

    @property
    def factored(self) -> bool:
        """Whether its actions are `[batch, factors]`, a choice for each of `spaces.actions.sizes`."""
        return False

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray) -> Any:
        """The state before any learning."""

    @abc.abstractmethod
    def init_replay(self) -> Any:
        """The empty replay, with whatever views and extras this agent needs."""

    def init_carry(self, batch: int) -> Any:
        """Memory between steps. `act` restarts it where `observation.age` is 0; a lost life restarts it too."""
        return None

    def actor(self, state: Any) -> Any:
        """The part of the state that acting needs. A policy file holds this alone."""
        return state

    def with_actor(self, state: Any, actor: Any) -> Any:
        """A new state that starts from saved weights."""
        return actor

    @abc.abstractmethod
    def act(
        self,
        actor: Any,
        carry: Any,
        observation: Observation,
        key: PRNGKeyArray,
        step: Int[Array, ""],
        mode: Mode,
    ) -> Decision:
        """Chooses an allowed action for each observation of a batch."""

    @abc.abstractmethod
    def values(self, actor: Any, carry: Any, observation: Observation) -> Float[Array, "batch actions"]:
        """Each action's expected return, in the environment's units."""

    def policy(
        self, actor: Any, carry: Any, observation: Observation
    ) -> tuple[Float[Array, "batch actions"], Float[Array, " batch"]] | None:
        """For videos: each action's probability and the state's value, if the agent learns those."""
        return None

    def uncertainty(self, actor: Any, carry: Any, observation: Observation) -> Float[Array, "batch actions"]:
        """How unsure the agent is of each of `values`, in the same units."""
        raise InputError("This policy has one estimate of each value. Train one with ensemble.heads above 1.")

    @abc.abstractmethod
    def observe(self, state: Any, replay: Any, block: Transition, key: PRNGKeyArray) -> tuple[Any, Any]:
        """Takes in one cycle's transitions; returns the state and the replay."""

    @abc.abstractmethod
    def learn(self, state: Any, replay: Any, key: PRNGKeyArray, step: Int[Array, ""]) -> tuple[Any, Any, Metrics]:
        """One update; returns the state, the replay and what to log."""

    def concerns(self, metrics: Mapping[str, float]) -> dict[str, str]:
        """Warnings that the logged metrics call for, by topic. A run shows each topic once."""
        return {}

    def cut(self, replay: Any, which: Bool[Array, " envs"], final: Observation) -> Any:
        """The replay with these environments' open episodes truncated: a resume could not continue them."""
        return replay.cut(which, final)


def traced(value: Any, dtype: type = np.float32) -> Any:
    """A setting as an agent's array field."""
    return np.asarray(value, dtype)
