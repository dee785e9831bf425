"""Writes stock.csv: the log of a shop that mostly orders when its stock is nearly gone, and now and then on a whim.

python examples/stock_log.py
reverie fit cql stock.csv --out runs/stock
"""

import csv
from pathlib import Path

import numpy as np

ORDERS = {"none": 0, "small": 5, "large": 12}
DAYS, ROOM = 14, 20


def write_log(path: Path, branches: int = 600) -> None:
    random = np.random.default_rng(0)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["episode", "stock", "forecast", "days left", "action", "reward", "terminated"])
        for branch in range(branches):
            stock = 5
            for days_left in range(DAYS, 0, -1):
                forecast = random.integers(1, 9)
                order = random.choice(list(ORDERS)) if random.random() < 0.3 else "small" if stock < 2 else "none"
                on_hand = min(stock + ORDERS[order], ROOM)
                sold = min(on_hand, random.poisson(forecast))
                profit = 3 * sold - ORDERS[order] - 2 * (order != "none") - 0.1 * (on_hand - sold)
                table.writerow(
                    [f"branch {branch}", stock, forecast, days_left, order, round(profit, 2), days_left == 1]
                )
                stock = on_hand - sold


if __name__ == "__main__":
    write_log(Path("stock.csv"))
