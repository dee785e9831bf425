"""Times an update of ob2i beside one of bootstrapped; and runs ob2i on Atari through a stop and a resume."""

import statistics
from pathlib import Path

from measuring import Row, markdown, parser_for, read_rows, scratch, store_row
from updates import Updater

import reverie

ENVS = ("CartPole-v1", "MinAtar/Breakout-v1", "PongNoFrameskip-v4")
TURNS = 9
GAME, WARMUP, STOP, STEPS = "BreakoutNoFrameskip-v4", 48_000, 49_000, 50_000


def cost(env: str) -> Row:
    timers = {preset: Updater(preset, env).seconds for preset in ("bootstrapped", "ob2i")}
    turns = [{preset: timer() for preset, timer in timers.items()} for _ in range(TURNS)]
    seconds = {preset: statistics.median(turn[preset] for turn in turns) for preset in timers}
    return {"seconds": seconds, "ratio": statistics.median(turn["ob2i"] / turn["bootstrapped"] for turn in turns)}


def stop_and_resume(out: Path) -> Row:
    overrides = {"train.warmup": WARMUP, "replay.capacity": STEPS, "env.num_envs": 10, "eval.episodes": 0}
    overrides |= {"log.every": 1000, "checkpoint.seconds": 600}
    seen: list[reverie.Progress] = []
    callbacks = [seen.append, lambda now: now.step == STOP]
    first = reverie.train("ob2i", GAME, steps=STEPS, out=out, overrides=overrides, callbacks=callbacks)
    second = reverie.resume(out, callbacks=[seen.append])
    last = {now.step: {name: now.metrics[name] for name in ("loss", "disagreement")} for now in seen[-2:]}
    return {"game": GAME, "stopped_at": first.steps, "steps": second.steps, "status": second.status, "metrics": last}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", nargs="+", default=[*ENVS, "resume"], choices=[*ENVS, "resume"])
    options = parser.parse_args()
    file = options.results / "ob2i.json"
    for name in () if options.show else options.rows:
        with scratch() as folder:
            store_row(file, name, stop_and_resume(folder / "run") if name == "resume" else cost(name))
    rows = read_rows(file)
    lines = (
        {"the presets' sizes for": env}
        | {f"{preset}, ms": f"{1000 * seconds:.3g}" for preset, seconds in rows[env]["seconds"].items()}
        | {"ratio": f"{rows[env]['ratio']:.2f}×"}
        for env in ENVS
        if env in rows
    )
    print(markdown(lines))
    if row := rows.get("resume"):
        print(
            f"{row['game']}: stopped at {row['stopped_at']:,} steps, resumed, and {row['status']} at {row['steps']:,}."
        )


if __name__ == "__main__":
    main()
