"""Times one update of `dqn` with 100 and with 1,000 candidates, and with as many factors."""

import functools
import statistics
from typing import Any

from applied_tasks import Shown, Task
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from measuring import markdown, parser_for, read_rows, store_row
from updates import TURNS, Updater

from reverie.compiler import runtime

COUNTS = (100, 1000)


class Idle(Task):
    def __init__(self, kind: str, count: int) -> None:
        self.observation_space = Box(0, 1, (count, 4) if kind == "candidates" else (count,))
        self.action_space = Discrete(count) if kind == "candidates" else MultiDiscrete([5] * count)

    def begin(self) -> None:
        pass

    def play(self, action: Any) -> tuple[float, bool]:
        return 0, False

    def show(self) -> Shown:
        return self.observation_space.sample(), {}


def main() -> None:
    options = parser_for(__doc__).parse_args()
    file = options.results / "scaling.json"
    runtime.configure()
    for kind in () if options.show else ("candidates", "factors"):
        updaters = [Updater("dqn", functools.partial(Idle, kind, count)) for count in COUNTS]
        turns = [[updater.seconds() for updater in updaters] for _ in range(TURNS)]
        store_row(file, kind, {"seconds": list(map(statistics.median, zip(*turns, strict=True)))})
    lines = []
    for kind, row in read_rows(file).items():
        times = {f"{count:,}, µs": f"{1e6 * own:,.0f}" for count, own in zip(COUNTS, row["seconds"], strict=True)}
        lines.append({"of": kind, **times, "ratio": f"{row['seconds'][1] / row['seconds'][0]:.1f}×"})
    print(markdown(lines))


if __name__ == "__main__":
    main()
