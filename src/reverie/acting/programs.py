"""A trained agent's weights, and the compiled programs that read them. Copies of a policy share these."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from reverie.acting.player import PlayerState, build_player
from reverie.acting.sending import hold_objects, pickled_objects
from reverie.agents.protocol import Mode
from reverie.compiler import runtime
from reverie.compiler.options import jit
from reverie.settings.config import RunConfig
from reverie.settings.policy_code import for_acting
from reverie.spaces.data import Observation
from reverie.spaces.observations import Spaces
from reverie.storage.arrays import Arrays, filled, named


class Programs:
    """`act`, `values` and `uncertainty` take a `PlayerState` and a batch of frames."""

    def __init__(self, config: RunConfig, spaces: Spaces, arrays: Arrays) -> None:
        self.config, self.spaces = for_acting(config), spaces
        self.player = player = build_player(self.config, spaces)
        self._actor = jax.device_put(filled(player.actor_shapes(), arrays))
        leaves, structure = jax.tree.flatten(self._actor)

        def act(actor: Any, memory: PlayerState, frames: Observation) -> Any:
            decision, memory = player.act(actor, memory, frames, jax.random.key(0), jnp.int32(0), Mode.GREEDY)
            return decision.action, memory

        def compiled(read: Callable[..., Any]) -> Callable[[PlayerState, Observation], Any]:
            program = jit(lambda actor, memory, frames: read(jax.tree.unflatten(structure, actor), memory, frames))
            return lambda memory, frames: program(leaves, memory, frames)

        self.act, self.values, self.uncertainty = map(compiled, (act, player.values, player.uncertainty))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.config, self.spaces, named(self._actor), pickled_objects(self.config))


def _rebuilt(config: RunConfig, spaces: Spaces, arrays: Arrays, objects: Mapping[str, bytes]) -> Programs:
    runtime.configure()
    hold_objects(objects)
    return Programs(config, spaces, arrays)
