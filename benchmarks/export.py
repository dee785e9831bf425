"""An exported policy beside the loaded one: the time of an action, the size of the file, and whether they agree.

Every policy is trained briefly, and then shown the observations of 1,000 steps of random play, in order.
`--parts agreement` compares each kind of network, and takes a few minutes.
"""

import importlib.metadata
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import jax
import numpy as np
import onnxruntime
from measuring import HERE, Row, markdown, note, parser_for, read_rows, scratch, store_row

import reverie
from reverie.acting.player import build_player
from reverie.compiler.pruning import used_inputs
from reverie.exporting.api import export
from reverie.exporting.onnx_file import inputs_of
from reverie.settings.plan import reopen
from reverie.settings.policy_file import SavedPolicy, read_policy

OBSERVATIONS, TURNS, STEPS = 1000, 15, 3000
LANDER, APPLIED = "LunarLander-v3", HERE / "applied_tasks.py"
PIXELS = {"env.pixels": True, "env.grey": False, "net.centre_pixels": True, "net.whiten_colours": True}
BRIEF = {"train.warmup": 500, "replay.capacity": 2000}


class Kind(NamedTuple):
    preset: str
    env: str
    settings: dict[str, Any] | None = None
    steps: int = STEPS


TIMED = Kind("rainbow", LANDER)
KINDS = {
    "plain": Kind("dqn", LANDER),
    "dueling, noisy C51": TIMED,
    "QR": Kind("qr-dqn", LANDER),
    "IQN": Kind("iqn", LANDER),
    "ensemble with priors": Kind("bootstrapped", LANDER, {"ensemble.prior_scale": 1}),
    "convolutions, 4 frames": Kind("dqn", "MinAtar/Breakout-v1", {"env.frame_stack": 4, "train.warmup": 1000}),
    "candidates": Kind("dqn", f"{APPLIED}:Packing"),
    "factors": Kind("dqn", f"{APPLIED}:Batteries"),
    "LSTM": Kind("r2d2", f"{APPLIED}:Cue"),
    "set torso": Kind("set-dqn", "DistShift-v0", {"train.warmup": 1000}, 4000),
    "Muesli": Kind("muesli", LANDER, steps=30_000),
    "pixels, whitened colours": Kind("dqn", "CartPole-v1", PIXELS | BRIEF, 1500),
}


class Moment(NamedTuple):
    observation: Any
    mask: np.ndarray | None
    is_first: bool


def trained(kind: Kind, folder: Path) -> tuple[reverie.Run, Path]:
    overrides = {"eval.episodes": 0} | (kind.settings or {})
    run = reverie.train(kind.preset, kind.env, steps=kind.steps, out=folder / "run", overrides=overrides)
    return run, export(run, folder / "policy.onnx")


def on_one_thread(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def random_play(saved: SavedPolicy) -> Iterator[Moment]:
    """What the environment shows, or for a policy that learned from pixels what it renders."""
    source, random = reopen("", saved.config, None, saved.spaces).source, np.random.default_rng(1)
    env, actions = source.rendered().instance.env, saved.spaces.actions
    (observation, info), is_first = env.reset(seed=1), True
    for _ in range(OBSERVATIONS):
        mask = actions.read_mask(info["action_mask"]) if actions.masked else None
        yield Moment(env.render() if saved.config.env.pixels else observation, mask, is_first)
        observation, _, terminated, truncated, info = env.step(actions.decode(actions.pick(mask, random)))
        if is_first := terminated or truncated:
            observation, info = env.reset()
    source.close()


def needed_bytes(saved: SavedPolicy) -> int:
    """Of the saved arrays on which the greedy action or the values depend."""
    player = build_player(saved.config, saved.spaces)
    memory, frames, shapes = player.start(1), saved.spaces.blank((1,)), player.actor_shapes()

    def step(actor: Any) -> Any:
        decision, _ = player.act(actor, memory, frames, jax.random.key(0), np.int32(0), reverie.Mode.GREEDY)
        return decision.action, player.values(actor, memory, frames)

    used = zip(jax.tree.leaves(shapes), used_inputs(jax.make_jaxpr(step)(shapes), [True, True]), strict=True)
    return sum(leaf.size * leaf.dtype.itemsize for leaf, is_used in used if is_used)


def sizes(saved: SavedPolicy, file: Path) -> Row:
    size, needed = file.stat().st_size, needed_bytes(saved)
    return {"file, bytes": size, "weights, bytes": needed, "size ratio": round(size / needed, 2)}


def turn(act: Callable[[np.ndarray], Any], observations: list[np.ndarray]) -> list[float]:
    """Microseconds an action: on the wall's clock, and of this thread's CPU time."""
    wall, cpu = time.perf_counter(), time.thread_time()
    for observation in observations:
        act(observation)
    return [round(1e6 * own / len(observations), 1) for own in (time.perf_counter() - wall, time.thread_time() - cpu)]


def speed() -> Iterator[tuple[str, Row]]:
    with scratch() as folder:
        run, file = trained(TIMED, folder)
        saved, session, policy = read_policy(run), on_one_thread(file), reverie.load(run)
        observations = [moment.observation for moment in random_play(saved)]
        acts = (lambda own: int(session.run(None, {"observation": own[None]})[0][0]), policy)
        turns = np.array([[turn(act, observations) for act in acts] for _ in range(1 + TURNS)])[1:]
        for clock, (exported, loaded) in zip(("wall", "thread CPU"), turns.T, strict=True):
            medians = {"ONNX, µs": statistics.median(exported), "loaded, µs": statistics.median(loaded)}
            row = {"clock": clock} | medians | {"ratio": round(statistics.median(exported / loaded), 2)}
            yield clock, row | sizes(saved, file) | {"turns": {"ONNX": exported.tolist(), "loaded": loaded.tolist()}}


def agreement(name: str) -> Row:
    with scratch() as folder:
        run, file = trained(KINDS[name], folder)
        saved, session, policy, ports = read_policy(run), on_one_thread(file), reverie.load(run), inputs_of(file)
        differing, gap, largest, chosen, episodes = 0, 0.0, 0.0, set(), 0
        for observation, mask, is_first in random_play(saved):
            if is_first:
                policy.reset()
                memory, episodes = np.zeros(ports["memory"][1][1:]) if "memory" in ports else None, episodes + 1
            entries = observation.items() if isinstance(observation, dict) else ()
            given = {"observation": observation, "action_mask": mask, "memory": memory}
            given |= {f"observation.{key}": entry for key, entry in entries}
            feed = {port: np.asarray(given[port], dtype)[None] for port, (dtype, _) in ports.items()}
            action, values, *following = (own[0] for own in session.run(None, feed))
            memory, expected = following[0] if following else None, policy.values(observation)
            differing += not np.array_equal(action, policy(observation, mask))
            gap, largest = np.maximum(gap, np.abs(values - expected).max()), max(largest, np.abs(expected).max())
            chosen.add(action.tobytes())
        return {
            "network": name,
            "preset": KINDS[name].preset,
            "environment": KINDS[name].env.rpartition(":")[2],
            "episodes": episodes,
            "distinct actions": len(chosen),
            "differing actions": differing,
            "gap in values": float(f"{gap / largest:.0e}"),
        } | sizes(saved, file)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--parts", nargs="+", default=["speed"], choices=["speed", "agreement"])
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=list(KINDS), metavar="KIND")
    options = parser.parse_args()
    file, parts = options.results / "export.json", () if options.show else options.parts
    version = {"onnxruntime": importlib.metadata.version("onnxruntime")}
    for name, row in speed() if "speed" in parts else ():
        store_row(file, name, row | version)
    for name in options.kinds if "agreement" in parts else ():
        store_row(file, name, (row := agreement(name)) | version)
        note(str(row))
    hidden = ("machine", "turns", *version)
    rows = [{key: value for key, value in row.items() if key not in hidden} for row in read_rows(file).values()]
    for column in ("clock", "network"):
        print(markdown(row for row in rows if column in row))


if __name__ == "__main__":
    main()
