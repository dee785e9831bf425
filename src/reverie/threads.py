"""Maps over threads, also while Python is ending."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def in_threads(function: Callable[[Any], Any], items: Iterable[Any], most: int | None = None) -> list[Any]:
    """`map`, with a thread for each item, or at `most` so many."""
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(most or len(items)) as threads:
        try:
            threads.submit(int)
        except RuntimeError:  # once the main thread has ended, executors take no work; but a service still saves
            return list(map(function, items))
        return list(threads.map(function, items))
