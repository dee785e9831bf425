"""For every agent: the time of one update beside its arithmetic limit, and the time to the first step.

The limit is the update's multiplications and additions in products and convolutions, over this machine's rate at one
large matrix product. An update also samples, scales and runs Adam, which the limit leaves out.
"""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from measuring import Row, markdown, note, parser_for, read_rows, run_reverie, scratch, store_row

import reverie
from reverie.acting.player import build_player
from reverie.compiler import options, runtime
from reverie.compiler.backend import plain_operations
from reverie.compiler.devices import devices_for, product_flops
from reverie.compiler.runtime import usable_cores
from reverie.config.layers import Layer
from reverie.loops.keys import Purpose, key_for
from reverie.loops.learning import start_learner
from reverie.settings.plan import make_plan

ON_VECTORS = ("dqn", "double-dqn", "c51", "qr-dqn", "iqn", "m-dqn", "m-iqn", "rainbow", "bootstrapped", "ob2i", "dyna")
AGENTS = {preset: "CartPole-v1" for preset in (*ON_VECTORS, "muesli")}
AGENTS |= {preset: "DistShift-v0" for preset in ("set-dqn", "dyna-star", "cp", "up")}
TURNS, TURN_SECONDS, STORED_BLOCKS, SIDE = 5, 0.1, 200, 1024


class Updater:
    """Updates from a replay of random steps, in episodes of about 50."""

    def __init__(self, preset: str, env: Any) -> None:
        plan = make_plan(preset, env, [Layer("benchmark", {"replay.capacity": 4000})])
        plan.source.close()
        self._config, self._spaces = plan.config, plan.source.spaces
        self._player = build_player(plan.config, self._spaces)
        self._learner = options.jit(self._filled)()
        looped = jax.jit(lambda learner, count: jax.lax.fori_loop(0, count, self._update, learner), donate_argnums=0)
        traced = looped.trace(self._learner, np.int32(1))
        [device] = devices_for(traced.jaxpr.jaxpr, 1, usable_cores())
        with jax.default_device(device):
            [self._program] = runtime.compile_programs([traced.lower()])
            self._learner = jax.tree.map(lambda leaf: jnp.array(np.asarray(leaf)), self._learner)
        self._count = 1
        self.seconds()
        self._count = math.ceil(TURN_SECONDS / self.seconds())

    def seconds(self) -> float:
        """Of one update, over a short turn."""
        began = time.perf_counter()
        self._learner = jax.block_until_ready(self._program(self._learner, np.int32(self._count)))
        return (time.perf_counter() - began) / self._count

    def flops(self) -> int:
        with plain_operations():
            return flops_of(lambda learner: self._update(jnp.int32(0), learner), self._learner)

    def _filled(self) -> Any:
        agent, config, random = self._player.agent, self._config, np.random.default_rng(0)
        shape = (config.cycle // config.env.num_envs, config.env.num_envs * agent.collectors)
        blank = self._spaces.blank(shape)
        frames = jax.tree.map(lambda leaf: jnp.asarray(random.integers(2, size=leaf.shape), leaf.dtype), blank)
        learner, key = start_learner(agent, np.uint32(0)), key_for(np.uint32(0), Purpose.COLLECTING, 0)
        actor, memory = agent.actor(learner.agent), self._player.start(shape[1])
        decided, _ = jax.vmap(lambda row: self._player.act(actor, memory, row, key, jnp.int32(0), reverie.Mode.TRAIN))(
            frames
        )

        def store(index: jax.Array, learner: Any) -> Any:
            key = key_for(np.uint32(0), Purpose.COLLECTING, index)
            ends, cuts = jax.random.bernoulli(key, 0.02, shape), np.zeros(shape, bool)
            block = reverie.Transition(frames, decided.action, 1.0 * ends, ends, cuts, frames, extras=decided.extras)
            return agent.observe(*learner, self._player.for_agent(block), key)

        return jax.lax.fori_loop(0, STORED_BLOCKS, store, tuple(learner))

    def _update(self, index: jax.Array, learner: Any) -> Any:
        step = (index + 1) * self._config.train.every
        return self._player.agent.learn(*learner, key_for(np.uint32(0), Purpose.LEARNING, index), step)[:2]


def flops_of(function: Callable[..., Any], *arguments: Any) -> int:
    """In the products and convolutions that the results depend on. A loop of unknown length counts once."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return sum(product_flops(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]))


def product_rate() -> float:
    """FLOP/s, at best."""
    matrix, product, seconds = jnp.ones((SIDE, SIDE), jnp.float32), options.jit(jnp.matmul), []
    for _ in range(10):
        began = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * SIDE**3 / min(seconds)


def start_seconds(preset: str, env: str) -> Row:
    """The whole process of a run of one cycle, with an empty compilation cache and then again."""
    with scratch() as folder:
        words = ("train", preset, env, "--steps", 1, "--eval.episodes", 0, "--out")
        return {own: run_reverie(*words, folder / own, cache=folder / "cache").wall_seconds for own in ("cold", "warm")}


def line(preset: str, row: Row) -> Row:
    limit = row["flops"] / row["product_rate"]
    return {
        "preset": preset,
        "sizes for": row["env"],
        "MFLOP": f"{row['flops'] / 1e6:.1f}",
        "limit µs": f"{1e6 * limit:,.0f}",
        "update µs": f"{1e6 * row['seconds']:,.0f}",
        "ratio": f"{row['seconds'] / limit:.1f}×",
        "first start s": f"{row['start_seconds']['cold']:.1f}",
        "second s": f"{row['start_seconds']['warm']:.1f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=list(AGENTS), choices=AGENTS)
    options = parser.parse_args()
    file = options.results / "updates.json"
    for preset in () if options.show else options.presets:
        updater, env = Updater(preset, AGENTS[preset]), AGENTS[preset]
        row = {"env": env, "flops": updater.flops(), "product_rate": product_rate()}
        row["seconds"] = statistics.median(updater.seconds() for _ in range(TURNS))
        store_row(file, preset, row | {"start_seconds": start_seconds(preset, env)})
        note(preset)
    rows = read_rows(file)
    print(markdown(line(preset, rows[preset]) for preset in AGENTS if preset in rows))


if __name__ == "__main__":
    main()
