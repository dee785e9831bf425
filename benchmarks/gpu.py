"""Compiles each family for an H100 that need not be present, and checks that no cycle involves the host.

It needs the cuda extra, and runs nothing. The status is 1 if a program has a transfer, an unexpected wait, or room
for a copy of a large replay, or if the check misses a fault in one of its controls.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"  # before JAX loads: its CUDA plugin then compiles without looking for a driver
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # such programs cannot be read back

import hlo
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from measuring import Row, markdown, note, parser_for, read_rows, store_row

from reverie.acting.player import build_player
from reverie.compiler.control import TURNS_PER_LOOK
from reverie.compiler.options import safe_options
from reverie.config.layers import Layer, replace
from reverie.evaluation.native import first_states, play_natively
from reverie.loops.compiled import CompiledLoop
from reverie.loops.hosted_programs import HostedPrograms
from reverie.loops.logged import LoggedLoop
from reverie.loops.memory import seed_bytes
from reverie.loops.queued import QueuedLoop
from reverie.settings.for_log import plan_for_log
from reverie.settings.plan import make_plan

CARD = """
device_description_str: "NVIDIA H100 80GB" platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 80000000000 memory_bandwidth: 3350000000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}
"""
CARTPOLE, BREAKOUT, PONG = "CartPole-v1", "MinAtar/Breakout-v1", "PongNoFrameskip-v4"
LOG, CONTROLS = "a log", "controls"
LARGE_REPLAY = 1e9  # bytes; beside a smaller one, an update's own arrays would hide a copy


class Case(NamedTuple):
    preset: str
    env: str
    seeds: int = 1
    settings: Row | None = None
    waits: int = 0  # that are known, and explained in docs/scaling.md
    has_streams: bool = False  # as in a Learner
    evaluates: bool = False  # in place of training


CASES = {
    "dqn": Case("dqn", CARTPOLE, 64),
    "rainbow": Case("rainbow", CARTPOLE, 8),
    "iqn": Case("iqn", CARTPOLE),
    "m-iqn": Case("m-iqn", CARTPOLE, 8),
    "bootstrapped": Case("bootstrapped", CARTPOLE, 8),
    "ob2i": Case("ob2i", CARTPOLE, 8),
    "dyna": Case("dyna", CARTPOLE, 8),
    "cp": Case("cp", "DistShift-v0", waits=1),
    "muesli": Case("muesli", CARTPOLE, 8),
    "auto": Case("auto", CARTPOLE, 8),
    "r2d2": Case("r2d2", CARTPOLE, 8),
    "dqn, MinAtar": Case("dqn", BREAKOUT, 64),
    "pqn, MinAtar": Case("pqn", BREAKOUT, 8),
    "rainbow, Pong": Case("rainbow", PONG),
    "dqn, Pong with impala": Case("dqn", PONG, settings={"net.torso": "impala"}),
    "rainbow, 16 streams": Case("rainbow", CARTPOLE, has_streams=True),
    "muesli, 16 streams": Case("muesli", CARTPOLE, has_streams=True),
    "ob2i, 16 streams": Case("ob2i", CARTPOLE, has_streams=True, waits=1),
    "dqn, an evaluation": Case("dqn", CARTPOLE, waits=1, evaluates=True),
    "cql": Case("cql", LOG),
}


def named_card() -> Any:
    try:
        return topologies.get_topology_desc("", "cuda", target_config=CARD, topology="1x1x1").devices[0]
    except NotImplementedError:
        sys.exit('JAX has no CUDA plugin. Install it with: pip install -e ".[cuda]"')


def lowered(case: Case, card: Any) -> tuple[dict[str, Any], Row]:
    """The programs that a run calls over and over, and its sizes. The agent itself is built on the CPU."""
    layers = [Layer("the benchmark", {"train.seeds": case.seeds} | (case.settings or {}))]
    if case.env == LOG:
        log_plan = plan_for_log(case.preset, made_up_log(), None, layers)
        loop = LoggedLoop(log_plan.config, build_player(log_plan.config, log_plan.spaces), log_plan.episodes.log)
        with jax.default_device(card):
            return {"cycle": loop.traced()[0].lower()}, {"steps": log_plan.config.cycle, "replay_bytes": 0}
    plan = make_plan(case.preset, case.env, layers)
    with contextlib.closing(plan.source):
        config = replace(plan.config, {"env.streams": 16, "env.native": False}) if case.has_streams else plan.config
        player, pool = build_player(config, plan.source.spaces), plan.source.native
        sizes = {"steps": config.cycle, "replay_bytes": case.seeds * seed_bytes(player.agent)[0]}
        if case.evaluates:
            play = jax.jit(lambda actor, seed, first, limit: play_natively(player, pool, actor, seed, first, limit))
            first = jax.eval_shape(lambda: first_states(pool, np.uint32(0), config.eval.episodes))
            with jax.default_device(card):
                program = play.lower(player.actor_shapes(), np.uint32(0), first, np.int32(0))
            return {"cycle": program}, {"steps": TURNS_PER_LOOK * config.eval.episodes, "replay_bytes": 0}
        if not config.env.native:
            hosted = HostedPrograms(config, player)
            with jax.default_device(card):
                return hosted.lowered(with_starter=False, may_ask_host=True), sizes
        queued = QueuedLoop(config, player, pool)
        with jax.default_device(card):
            return {name: own.lower() for name, own in queued.traced().items() if name != "starter"}, sizes


def made_up_log() -> dict[str, np.ndarray]:
    random, step = np.random.default_rng(0), np.arange(1000)
    columns = {"x": random.random(1000), "action": random.integers(3, size=1000), "reward": random.random(1000)}
    return columns | {"episode": step // 10, "terminated": step % 10 == 9}


def controls(card: Any) -> dict[str, tuple[Any, str]]:
    """Programs with a fault, and what the check must find in each."""
    plan, x = make_plan("dqn", CARTPOLE, []), jax.ShapeDtypeStruct((8,), jnp.float32)
    plan.source.close()
    loop = CompiledLoop(plan.config, build_player(plan.config, plan.source.spaces), plan.source.native)
    functions = {
        "a branch": (lambda x: jax.lax.cond(x[0] > 0, lambda: jnp.sort(x), lambda: jnp.cumsum(x)), "waits"),
        "a callback": (
            lambda own: jax.ffi.ffi_call("xla_ffi_python_gpu_callback", x)(own, index=np.uint64(0)),
            "transfers",
        ),
        "an array on the host": (lambda x: jax.device_put(2 * x, jax.memory.Space.Host), "transfers"),
    }
    with jax.default_device(card):
        programs = {name: (jax.jit(function).lower(x), fault) for name, (function, fault) in functions.items()}
        return programs | {"the CPU's loop": (loop._traced(loop._groups[0])[0].lower(), "waits")}


def checked(program: Any) -> Row:
    compiled = program.compile(safe_options())
    memory = compiled.memory_analysis()
    return hlo.inspect(compiled.as_text())._asdict() | {
        "held_bytes": memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes,
        "working_bytes": memory.temp_size_in_bytes,
    }


def faults(name: str, row: Row) -> Iterator[str]:
    for program, found in row["programs"].items():
        if found["transfers"] or len(found["waits"]) > CASES[name].waits:
            yield f"{name}, {program}: {'; '.join(found['transfers'] + found['waits'])}"
        if LARGE_REPLAY < row["replay_bytes"] < (found["held_bytes"] + found["working_bytes"]) / 1.5:
            yield f"{name}, {program}: it has room for a copy of the replay"


def line(name: str, row: Row) -> Row:
    case, cycle = CASES[name], row["programs"]["cycle"]
    return {
        "run": f"`{case.preset}`, {name.partition(', ')[2] or case.env}",
        "seeds": case.seeds,
        "transfers": max(len(own["transfers"]) for own in row["programs"].values()),
        "waits": max(len(own["waits"]) for own in row["programs"].values()),
        "steps a cycle": f"{row['steps']:,}",
        "kernels a cycle": f"{cycle['launches']:,}",
        "MB held": f"{cycle['held_bytes'] / 1e6:,.0f}",
        "MB to work in": f"{cycle['working_bytes'] / 1e6:,.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", nargs="*", default=[CONTROLS, *CASES], choices=[CONTROLS, *CASES])
    options = parser.parse_args()
    file = options.results / "gpu.json"
    for name in () if options.show else options.runs:
        if name == CONTROLS:
            found = {what: checked(program)[fault] for what, (program, fault) in controls(named_card()).items()}
            store_row(file, name, {"found": found})
        else:
            programs, sizes = lowered(CASES[name], named_card())
            store_row(file, name, sizes | {"programs": {what: checked(own) for what, own in programs.items()}})
        note(name)
    rows = read_rows(file)
    print(markdown(line(name, rows[name]) for name in CASES if name in rows))
    failures = [fault for name in CASES if name in rows for fault in faults(name, rows[name])]
    for what, found in rows.get(CONTROLS, {}).get("found", {}).items():
        print(f"In {what}, the check finds {len(found)}.")
        failures += [] if found else [f"The check has missed {what}."]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
