"""The table of scores as CSV, and the table of settings that differ."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from reverie.experiments.report.comparison import Comparison
from reverie.experiments.report.groups import differing
from reverie.experiments.sweep_file import shown
from reverie.training.logs import as_text

COLUMNS = "task,method,seeds,steps,seconds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,median,human_normalised"


class Settings(NamedTuple):
    tasks: list[str]  # all that have this same table
    keys: list[str]
    rows: dict[str, list[str]]  # by method


def scores_csv(comparison: Comparison) -> str:
    """A row for each task and method; then each method's aggregates, if there are several tasks."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(COLUMNS.split(","))
    for cell in comparison.cells:
        counts = (cell.seeds, round(cell.steps), round(cell.seconds, 1))
        numbers = map(float, (*cell.mean, *cell.iqm, cell.median))
        table.writerow([as_text(cell.task), as_text(cell.method), *counts, *numbers, cell.human])
    for method, scores in comparison.scores.items() if len(comparison.shared_tasks) > 1 else ():
        means = [float(end) for name in ("Mean", "Interquartile mean") for end in comparison.aggregates[name][method]]
        table.writerow([f"all ({comparison.scale})", as_text(method), sum(map(len, scores)), "", "", *means, "", ""])
    return text.getvalue()


def settings_tables(comparison: Comparison) -> Iterator[Settings]:
    tables: list[Settings] = []
    for task in comparison.tasks:
        runs = {method: tasks[task][0] for method, tasks in comparison.groups.items() if task in tasks}
        keys = differing(list(runs.values()))
        rows = {method: [shown(run.settings[key]) for key in keys] for method, run in runs.items()}
        same = next((table for table in tables if (table.keys, table.rows) == (keys, rows)), None)
        if same is None:
            tables.append(same := Settings([], keys, rows))
        same.tasks.append(task)
    return (table for table in tables if table.keys)
