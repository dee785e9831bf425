"""Counts the steps until bebu and ob2i first reach MountainCar's goal, which random play all but never does."""

import numpy as np
from measuring import bootstrapped, markdown, parser_for, read_rows, scratch, store_row

import reverie

ENV, PRESETS = "MountainCar-v0", ("bebu", "ob2i")
LIMIT, EPISODE = 50_000, 200  # steps; an episode that is shorter has reached the goal


def first_goal(preset: str, seed: int) -> int | None:
    """Exploration and the learning rate are scheduled over LIMIT steps."""

    def is_over(now: reverie.Progress) -> bool:
        return now.metrics.get("length", EPISODE) < EPISODE

    with scratch() as folder:
        settings = {"eval.episodes": 0}
        run = reverie.train(
            preset, ENV, steps=LIMIT, seed=seed, out=folder / "run", overrides=settings, callbacks=[is_over]
        )
        episodes = run.episodes
    return next(iter(episodes["step"][episodes["length"] < EPISODE].tolist()), None)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS, choices=PRESETS)
    parser.add_argument("--seed", type=int, default=900, help="the first seed")
    parser.add_argument("--seeds", type=int, default=60, help="how many")
    options = parser.parse_args()
    file = options.results / "first_goal.json"
    for preset in () if options.show else options.presets:
        seeds = range(options.seed, options.seed + options.seeds)
        store_row(file, preset, {"steps": {seed: first_goal(preset, seed) for seed in seeds}})
    lines = []
    for preset, row in read_rows(file).items():
        steps = list(row["steps"].values())
        mean = "{:,.0f} ({:,.0f} to {:,.0f})".format(*bootstrapped([own or LIMIT for own in steps], np.mean))
        lines.append({"preset": preset, "found it": f"{sum(map(bool, steps))} of {len(steps)}", "mean steps": mean})
    print(markdown(lines))


if __name__ == "__main__":
    main()
