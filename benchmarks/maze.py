"""Trains the presets on random mazes, and measures their paths against the shortest.

`reverie train` would compile anew for each layout. So this runs the compiled loop's own cycle with the walls as an
argument. Each layout has one seed, its own number.
"""

import copy
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from measuring import Row, bootstrapped, markdown, note, parser_for, read_rows, store_row

from reverie.acting.player import build_player
from reverie.compiler.runtime import compile_programs
from reverie.config.layers import Layer
from reverie.envs.tasks.maze import Maze
from reverie.evaluation.native import first_states, play_natively
from reverie.loops.compiled import CompiledState, collect
from reverie.loops.keys import BEFORE_START, Purpose, key_for
from reverie.loops.learning import MetricSums, metric_names, start_learner, store_and_update
from reverie.settings.plan import make_plan

PRESETS = ("dqn", "ebu", "bebu", "bebu-ucb", "bebu-ids", "ob2i")
BY_SLIP = {0.1: PRESETS, 0.0: ("dqn", "ebu")}
DENSITIES = (0.3, 0.4, 0.5)
CHECKS, EPISODES = 4, 20


def trainer(preset: str, slip: float) -> tuple[Callable[..., Any], int]:
    """From walls and a seed to the mean length of evaluation episodes at each check; and the steps between those."""
    plan = make_plan(preset, "Maze-v0", [Layer("benchmark", {"env.kwargs": {"slip": slip}})])
    config, player, native = plan.config, build_player(plan.config, plan.source.spaces), plan.source.native
    assert native is not None
    envs, cycles = config.env.num_envs, config.train.steps // config.cycle // CHECKS
    no_sums = MetricSums.start(len(metric_names(player.agent)))

    def train(walls: jax.Array, seed: jax.Array) -> jax.Array:
        pool = native._replace(env=copy.copy(native.env))
        pool.env.walls = walls

        def cycle(index: jax.Array, state: CompiledState) -> CompiledState:
            step = index * config.cycle
            state, block = collect(player, pool, state, config.cycle // envs, seed, step)
            return state._replace(
                learner=store_and_update(player, config, state.learner, no_sums, block, seed, step)[0]
            )

        def until_check(state: CompiledState, check: jax.Array) -> tuple[CompiledState, jax.Array]:
            state = jax.lax.fori_loop(check * cycles, (check + 1) * cycles, cycle, state)
            actor = player.agent.actor(state.learner.agent)
            played = play_natively(player, pool, actor, seed, first_states(pool, seed, EPISODES), Maze.max_steps)
            return state, played.lengths.mean()

        first = pool.reset(key_for(seed, Purpose.ENVIRONMENT, BEFORE_START), envs)
        state = CompiledState(start_learner(player.agent, seed), player.start(envs), first)
        return jax.lax.scan(until_check, state, jnp.arange(CHECKS))[1]

    return compile_programs([jax.jit(train).lower(Maze().walls, np.uint32(0))])[0], cycles * config.cycle


def measure(preset: str, slip: float, layouts: range, densities: list[float]) -> Iterator[Row]:
    train, period = trainer(preset, slip)
    for density in densities:
        began, mazes = time.process_time(), {seed: Maze(density, slip, seed) for seed in layouts}
        lengths = np.array([train(maze.walls, np.uint32(seed)) / maze.shortest_path for seed, maze in mazes.items()])
        by_step = {
            period * (1 + check): np.round(lengths[:, check].astype(float), 2).tolist() for check in range(CHECKS)
        }
        seconds = round(time.process_time() - began, 1)
        yield {
            "preset": preset,
            "slip": slip,
            "density": density,
            "layouts": list(layouts),
            "lengths": by_step,
            "cpu_seconds": seconds,
        }


def summary(lengths: list[float]) -> str:
    """The median over layouts, since the few on which a policy never arrives would decide a mean."""
    return "{:.2f} ({:.2f} to {:.2f})".format(*bootstrapped(lengths, np.median))


def paired_lines(rows: dict[str, Row]) -> Iterator[Row]:
    """ob2i's length less bebu's, on each layout of every density."""
    pairs = [[rows.get(f"{preset} 0.1 {density}") for preset in ("ob2i", "bebu")] for density in DENSITIES]
    for step in pairs[0][0]["lengths"] if all(map(all, pairs)) else ():
        gaps = np.concatenate([np.subtract(own["lengths"][step], other["lengths"][step]) for own, other in pairs])
        counts = {"shorter": (gaps < 0).sum(), "longer": (gaps > 0).sum()}
        yield {"steps": f"{int(step):,}", "ob2i less bebu": summary(gaps.tolist()), **counts}


def lines(rows: dict[str, Row], slip: float) -> Iterator[Row]:
    for check, preset in itertools.product((0, -1), BY_SLIP[slip]):
        if own := [row for row in rows.values() if (row["preset"], row["slip"]) == (preset, slip)]:
            cells = {f"density {row['density']}": summary(list(row["lengths"].values())[check]) for row in own}
            yield {"steps": f"{int(list(own[0]['lengths'])[check]):,}", f"slip {slip:g}": preset, **cells}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS, choices=PRESETS)
    parser.add_argument("--densities", nargs="+", type=float, default=DENSITIES, choices=DENSITIES)
    parser.add_argument("--seed", type=int, default=900, help="the first layout")
    parser.add_argument("--seeds", type=int, default=10, help="how many")
    options = parser.parse_args()
    file = options.results / "maze.json"
    layouts = range(options.seed, options.seed + options.seeds)
    for slip, presets in BY_SLIP.items():
        for preset in () if options.show else (name for name in presets if name in options.presets):
            for row in measure(preset, slip, layouts, options.densities):
                store_row(file, f"{preset} {slip} {row['density']}", row)
                note(f"{preset}, slip {slip}, density {row['density']}: {row['cpu_seconds']} CPU seconds")
        print(markdown(lines(read_rows(file), slip)))
    print(markdown(paired_lines(read_rows(file))))


if __name__ == "__main__":
    main()
