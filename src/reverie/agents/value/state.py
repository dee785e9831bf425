"""What the value agent learns. A checkpoint names its arrays by these fields."""

from typing import Any, NamedTuple

from jaxtyping import Array, Int

from reverie.agents.rewards import RewardStatistics
from reverie.agents.value.estimators import Estimator
from reverie.agents.value.network import ValueNetwork
from reverie.agents.value.targets import TargetMemory
from reverie.nets.rows import RowMoments
from reverie.nets.scaler import ObservationMoments
from reverie.spaces.data import Log


class ActorState(NamedTuple):
    online: Estimator
    observations: ObservationMoments
    rewards: RewardStatistics
    prior: ValueNetwork | None = None  # never trained, and the same for the target
    rows: RowMoments = None  # of the candidates
    behaviour: ValueNetwork | None = None  # BCQ's model of the policy that made the data


class State(NamedTuple):
    actor: ActorState
    target: Estimator
    optimiser: Any
    memory: TargetMemory
    updates: Int[Array, ""]
    behaviour_optimiser: Any = None
    log: Log | None = None  # that it keeps as demonstrations
