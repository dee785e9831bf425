"""Draws the figures of docs/results.md from the stored rows. It needs matplotlib."""

import argparse
import json
import math
import statistics
from pathlib import Path

import matplotlib.pyplot as plt
from deep_sea import EPISODES
from dyna import PUBLISHED
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from measuring import HERE, Row, read_rows

FOLDER = HERE.parent / "docs" / "figures"
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "reverie",  # so that the same rows give the same file
}


def curves(rows: list[Row]) -> Figure:
    """A panel for each game, a colour for each preset, and a line for each seed."""
    games, presets = (list(dict.fromkeys(row[key] for row in rows)) for key in ("env", "preset"))
    columns = min(len(games), 3)
    count = math.ceil(len(games) / columns)
    figure = plt.figure(figsize=(2.6 * columns, 2.4 * count), layout="constrained")
    for index, game in enumerate(games):
        panel, lines = figure.add_subplot(count, columns, index + 1), {}
        for row in (row for row in rows if row["env"] == game):
            steps, returns = zip(*json.loads(row["curve"]), strict=True)
            [lines[row["preset"]]] = panel.plot(steps, returns, color=f"C{presets.index(row['preset'])}", linewidth=1.2)
        panel.set(title=game, xlabel="steps", xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.legend(lines.values(), lines)
        panel.set_ylabel("" if index % columns else "training return")
    return figure


def episodes_to_solve(rows: list[Row]) -> Figure:
    figure, panel = plt.subplots(figsize=(4.6, 3), layout="constrained")
    for index, preset in enumerate(dict.fromkeys(row["preset"] for row in rows)):
        own, colour = [row for row in rows if row["preset"] == preset], f"C{index}"
        solved = [(row["size"], row["episodes"]) for row in own if row["episodes"]]
        sizes = sorted({size for size, _ in solved})
        medians = [statistics.median(count for size, count in solved if size == wanted) for wanted in sizes]
        panel.plot(sizes, medians, color=colour, label=f"{preset}, median of the solved" if sizes else None)
        panel.scatter([size for size, _ in solved], [count for _, count in solved], 14, colour, alpha=0.6)
        if failed := [row["size"] + 0.5 * index for row in own if not row["episodes"]]:
            panel.scatter(failed, [EPISODES] * len(failed), 30, colour, marker="x", label=f"{preset}, unsolved")
    panel.set(xlabel="size", ylabel="episodes to solve", yscale="log", xticks=sorted({row["size"] for row in rows}))
    panel.legend(loc="lower right")
    return figure


def out_of_distribution(rows: list[Row]) -> Figure:
    """Means over seeds, with their range. Stars are the published figures, from another setting."""
    figure, panel = plt.subplots(figsize=(6.2, 3), layout="constrained")
    for index, agent in enumerate(dict.fromkeys(row["agent"] for row in rows)):
        own, colour = [row["success"] for row in rows if row["agent"] == agent], f"C{index}"
        names = [name for name in own[0] if name.startswith("ood-")]
        levels, rates = [int(name[4:]) / 100 for name in names], [[seed[name] for seed in own] for name in names]
        means, places = list(map(statistics.fmean, rates)), [level + 0.006 * (index - 2) for level in levels]
        panel.plot(places, means, "o-", color=colour, label=agent, markersize=3)
        panel.vlines(places, list(map(min, rates)), list(map(max, rates)), colour, linewidth=0.8)
        panel.scatter(places[1], PUBLISHED[agent], 50, colour, marker="*", clip_on=False)
    panel.set(xlabel="difficulty", ylabel="success on transposed maps", ylim=(0, None), xticks=levels)
    panel.scatter([], [], 50, "grey", marker="*", label="published, on 8×8")
    figure.legend(loc="outside right center")
    return figure


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    print(path)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    FOLDER.mkdir(exist_ok=True)
    games, sea, dyna = (
        list(read_rows(HERE / "results" / f"{name}.json").values()) for name in ("games", "deep_sea", "dyna")
    )
    with plt.rc_context(STYLE):
        save(
            curves([row for row in games if row["env"].startswith("MinAtar/") and row["preset"] != "pqn"]),
            FOLDER / "minatar.svg",
        )
        save(episodes_to_solve(sea), FOLDER / "deep-sea.svg")
        save(out_of_distribution([row for row in dyna if row.get("agent") in PUBLISHED]), FOLDER / "dist-shift.svg")


if __name__ == "__main__":
    main()
