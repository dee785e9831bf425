"""The settings of a run, and the sections that belong to training itself."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from reverie.agents.config import AgentConfig, DynaConfig, EnsembleConfig, MuesliConfig, OptimiserConfig, PlannerConfig
from reverie.config.fields import setting
from reverie.config.needs import ENVIRONMENT
from reverie.data.config import DataConfig
from reverie.envs.config import AtariConfig, EnvConfig
from reverie.nets.config import NetConfig
from reverie.replay.config import ReplayConfig

MAX_STEPS = 2_000_000_000  # counters are int32
RETURN_WINDOW = 20
SHORT_CYCLE = 20  # long enough to spread the cost of a call, and it divides round step counts


@dataclass(frozen=True)
class TrainConfig:
    steps: int = setting(
        100_000, "Steps of one seed, over all its environments; in a fit, updates.", low=1, high=MAX_STEPS
    )
    seed: int = setting(0, "The first seed.", low=0, high=2**31 - 1)
    seeds: int = setting(1, "How many consecutive seeds to train.", [ENVIRONMENT], low=1, high=4096)
    batch_size: int = setting(
        64, "Transitions in one update; for Muesli and with `net.memory`, sequences.", low=1, high=1_000_000
    )
    every: int = setting(4, "Steps between updates.", low=1, high=1_000_000)
    updates: int = setting(1, "Updates each time. With `every` at 1, several a step.", low=1, high=1000)
    burst: int | None = setting(
        None,
        f"Make this many turns of updates in a row. `none` fills a cycle of {SHORT_CYCLE} steps if it can.",
        low=1,
        high=10_000,
    )
    warmup: int = setting(1_000, "Steps before the first update.", low=0, high=MAX_STEPS)
    stop_at_return: float | None = setting(
        None,
        f"Stop once each seed's last {RETURN_WINDOW} episodes have this mean. Checked every `log.every` steps.",
        [ENVIRONMENT],
    )
    init_from: str = setting("", "A run folder whose last policy gives the first weights.")
    device: Literal["auto", "cpu", "gpu"] = setting("auto", "Where the networks and the replay live.")
    threads: int | None = setting(
        None, "Groups of seeds that the compiled loop runs at once on a CPU. `none` means one for each core.", low=1
    )


@dataclass(frozen=True)
class EvalConfig:
    episodes: int = setting(20, "Episodes in each evaluation. 0 turns evaluation off.", low=0, high=1_000_000)
    period: int = setting(20_000, "Steps between evaluations. There is always one at the end.", low=1)
    max_steps: int | None = setting(
        None,
        "Cut evaluation episodes here. `none` plays them out, and counts 10,000 steps of endless ones.",
        low=1,
        high=MAX_STEPS,
    )
    variants: dict[str, Any] = setting(
        {},
        "More environments to evaluate on: for each name, what differs from `env.kwargs`. `false` drops one.",
        [ENVIRONMENT],
    )


@dataclass(frozen=True)
class CheckpointConfig:
    seconds: float = setting(60.0, "Time between checkpoints.", low=0)


@dataclass(frozen=True)
class LogConfig:
    label: str = setting("", "The run's name in a report. Empty means the preset's.")
    every: int = setting(2_000, "Steps between logged metrics and calls to callbacks.", low=1)
    info_keys: tuple[str, ...] = setting(
        (), "Numbers in `info` to log, each with its last value in the episode.", [ENVIRONMENT]
    )
    images_every: int | None = setting(
        None, "Steps between annotated episodes in TensorBoard, the first at step 0.", [ENVIRONMENT], low=1
    )


@dataclass(frozen=True)
class RunConfig:
    env: EnvConfig = field(default_factory=EnvConfig)
    atari: AtariConfig = field(default_factory=AtariConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    ensemble: EnsembleConfig = field(default_factory=EnsembleConfig)
    dyna: DynaConfig = field(default_factory=DynaConfig)
    planner: PlannerConfig = field(default_factory=PlannerConfig)
    muesli: MuesliConfig = field(default_factory=MuesliConfig)
    net: NetConfig = field(default_factory=NetConfig)
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    log: LogConfig = field(default_factory=LogConfig)

    # What to tell a user who gives one of these.
    DROPPED: ClassVar[dict[str, str]] = {
        "dyna.diagnostics": "the model's accuracy is now always logged",
        "log.images_seen": "log.images_every now always logs the image that the agent sees",
    }

    @property
    def seeds(self) -> range:
        return range(self.train.seed, self.train.seed + self.train.seeds)

    @property
    def variants(self) -> dict[str, EnvConfig]:
        changes = {name: kwargs for name, kwargs in self.eval.variants.items() if kwargs is not False}
        return {name: replace(self.env, kwargs=self.env.kwargs | kwargs) for name, kwargs in changes.items()}

    @property
    def streams(self) -> int | None:
        """How many advance apart; None where the environments step together."""
        return self.env.num_envs if self.env.asynchronous else self.env.streams

    @property
    def columns(self) -> int:
        """Of a block and of the replay. Streams share one."""
        return 1 if self.streams else self.env.num_envs

    @property
    def cycle(self) -> int:
        """Steps in one round of collecting and then updating. A run is a whole number of them."""
        cycle = math.lcm(self.columns, self.train.every * (self.train.burst or 1))
        return SHORT_CYCLE if self.train.burst is None and SHORT_CYCLE % cycle == 0 else cycle

    @property
    def warmup(self) -> int:
        """`train.warmup`, or the time that the first window takes to complete, if that is longer."""
        return max(self.train.warmup, (self.agent.n_step + 1) * self.env.num_envs)

    def whole_cycles(self, steps: int) -> int:
        return -(-steps // self.cycle) * self.cycle
