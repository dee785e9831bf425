"""What a job asks of a Ray cluster, and whether any node can give it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reverie.compiler.memory import in_words
from reverie.errors import warn
from reverie.experiments.jobs import Job
from reverie.settings.config import RunConfig

PROCESS_BYTES = 750_000_000  # Python, JAX and its compiler
CARD_PROCESS_BYTES = 3_000_000_000  # with CUDA's libraries
ENV_PROCESS_BYTES = 60_000_000  # Python and Gymnasium
JOIN_SECONDS = 600.0  # for a cluster that can grow to start a larger node


class Needs(NamedTuple):
    """Besides one core."""

    memory: int
    cards: int

    @staticmethod
    def of(job: Job) -> "Needs":
        """The state counts on a card too, since a save copies it to the host."""
        has_card = job.config.train.device == "gpu"
        own = (CARD_PROCESS_BYTES if has_card else PROCESS_BYTES) + job.state_bytes
        return Needs(own + ENV_PROCESS_BYTES * _subprocesses(job.config), int(has_card))

    def options(self) -> dict[str, Any]:
        """For `ray.remote`. Ray keeps workers with different variables apart, so none of them changes its kind."""
        # Ray repeats a task that it has killed for memory without end, unless the task has no retries at all.
        asked = {"num_cpus": 1, "num_gpus": self.cards, "memory": self.memory, "max_retries": 0}
        if self.cards:  # JAX keeps its card for as long as the process lives
            return asked | {"max_calls": 1}
        return asked | {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}}}

    def fit(self, resources: Mapping[str, float]) -> bool:
        asked = {"CPU": 1, "GPU": self.cards, "memory": self.memory}
        return all(resources.get(name, 0) >= amount for name, amount in asked.items())


class Patience:
    """Ray lets a task that fits no node wait for ever. This gives up on it once no node has joined for a while."""

    def __init__(self) -> None:
        self._nodes: dict[str, Mapping[str, float]] = {}
        self._since: float | None = None
        self._warned = set[str]()

    def see(self, nodes: Sequence[Mapping[str, Any]]) -> None:
        """As `ray.nodes` gives them."""
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        if alive.keys() != self._nodes.keys():
            self._since = None
        self._nodes = alive

    def refusal(self, needs: Needs) -> str:
        """Empty while a node fits, or one may still join."""
        if any(map(needs.fit, self._nodes.values())):
            return ""
        self._since = time.monotonic() if self._since is None else self._since
        lack = self._lack(needs)
        if time.monotonic() - self._since >= JOIN_SECONDS:
            return lack
        if lack not in self._warned:
            self._warned.add(lack)
            warn(f"{lack} Such runs fail unless a node joins within {JOIN_SECONDS / 60:g} minutes.")
        return ""

    def _lack(self, needs: Needs) -> str:
        kind = "a core and a GPU" if needs.cards else "a core"
        sizes = [int(own.get("memory", 0)) for own in self._nodes.values() if needs._replace(memory=0).fit(own)]
        if not sizes:
            return f"No node of the cluster has {kind}. Add one{', or set train.device to cpu' * needs.cards}."
        return (
            f"A run needs {in_words(needs.memory)} of memory, and no node with {kind} offers more than "
            f"{in_words(max(sizes))}. Lower replay.capacity, or add a larger node."
        )


def _subprocesses(config: RunConfig) -> int:
    env, evaluated = config.env, min(config.eval.episodes, config.env.num_envs) * (1 + len(config.variants))
    return config.train.seeds * env.num_envs + evaluated if env.subprocess or env.asynchronous else 0
