"""Times a sweep on two cores against one, a report on 1,000 runs, and the tutorial. Run it on an idle machine."""

import os
import re
import shutil
import sys
from pathlib import Path

from measuring import HERE, Row, markdown, parser_for, read_rows, run_process, run_reverie, scratch, store_row

SWEEP = 'presets = ["dqn", "double-dqn"]\nenvs = ["CartPole-v1"]\nsteps = 30_000\nseeds = {seeds}\n'


def sweep(folder: Path) -> Row:
    """Both sides find their programs compiled."""
    cores, seconds = sorted(os.sched_getaffinity(0)), []
    for name, seeds, count in (("warm", 1, 2), ("one", 20, 1), ("two", 20, 2)):
        (folder / "sweep.toml").write_text(SWEEP.format(seeds=seeds))
        os.sched_setaffinity(0, cores[:count])
        seconds.append(run_reverie("sweep", folder / "sweep.toml", "--out", folder / name).wall_seconds)
    os.sched_setaffinity(0, cores)
    return {"runs": 40, "one_core_seconds": round(seconds[1], 1), "wall_seconds": round(seconds[2], 1)}


def report(folder: Path) -> Row:
    """Copies of one real run of 100k steps, relabelled as 10 methods, 10 tasks and 10 seeds."""
    run_reverie("train", "dqn", "CartPole-v1", "--out", folder / "real")
    texts = {path.name: path.read_text() for path in (folder / "real").glob("*.*") if path.name != ".lock"}
    for number in range(1000):
        method, task, seed = f"{number:03}"
        changes = {r'^label = ""': f'label = "method {method}"', r'^id = ".*"': f'id = "Task{task}-v0"'}
        changes |= {r"^0,": f"{seed},", r'"seed": 0': f'"seed": {seed}', r"^seed = 0": f"seed = {seed}"}
        (folder / "runs" / str(number)).mkdir(parents=True)
        for name, text in texts.items():
            for pattern, replacement in changes.items():
                text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
            (folder / "runs" / str(number) / name).write_text(text)
    finished = run_reverie("report", folder / "runs", "--out", folder / "report.html")
    assert "1,000 run" in finished.output
    return {
        "runs": 1000,
        "wall_seconds": round(finished.wall_seconds, 1),
        "cpu_seconds": round(finished.cpu_seconds, 1),
    }


def tutorial(folder: Path) -> Row:
    """The page's own commands, with nothing compiled beforehand."""
    page = (HERE.parent / "docs" / "tutorial.md").read_text(encoding="utf-8")
    shutil.copytree(HERE.parent / "examples", folder / "examples")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(['cd "$0"', *re.findall(r"```sh\n(.*?)```", page, re.DOTALL)])
    finished = run_process(["bash", "-ec", script, folder], folder / "cache")
    said = [line for line in finished.output.splitlines() if "fresh seed" in line or line.startswith("action")]
    return {"wall_seconds": round(finished.wall_seconds), "cpu_seconds": round(finished.cpu_seconds), "said": said}


def line(name: str, row: Row) -> Row:
    seconds = row["wall_seconds"]
    result = f"{seconds:.0f} s"
    if one_core := row.get("one_core_seconds"):
        result += f" against {one_core:.0f} s: {one_core / seconds:.2f}×"
    return {"what": name, "wall time": result}


def main() -> None:
    parser, studies = parser_for(__doc__), {"sweep": sweep, "report": report, "tutorial": tutorial}
    parser.add_argument("--studies", nargs="+", default=list(studies), choices=studies)
    parser.add_argument("--runs", type=Path, metavar="DIR", help="keep the folders here")
    options = parser.parse_args()
    file = options.results / "experiments.json"
    for name in () if options.show else options.studies:
        with scratch(options.runs) as folder:
            store_row(file, name, studies[name](folder))
    print(markdown(line(*item) for item in read_rows(file).items()))


if __name__ == "__main__":
    main()
