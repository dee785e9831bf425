"""Shows a run as it goes: in a terminal, in a notebook, or as plain lines in a pipe."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from reverie.destinations import in_notebook
from reverie.errors import InputError
from reverie.training import summaries
from reverie.training.notebook import LiveCurve
from reverie.training.progress import Progress, TimeLeft
from reverie.training.run import Run
from reverie.wording import for_caller

LINE_SECONDS = 10.0


class Display:
    """This one shows nothing."""

    is_silent = True

    def say(self, lines: Sequence[str]) -> None:
        if not self.is_silent:
            with contextlib.suppress(OSError, ValueError):  # a closed stream is no reason to lose a run
                print(*lines, sep="\n", flush=True)

    def update(self, now: Progress) -> None:
        pass

    def end(self, run: Run) -> Run:
        self.close()
        self.say([] if self.is_silent else summaries.ending(run))
        return run

    def close(self) -> None:
        """Ends what `update` draws."""


@contextlib.contextmanager
def displaying(progress: bool | None) -> Iterator[Display]:
    display = Display()
    if _is_watched(progress):
        display = _Notebook() if in_notebook() else _Bar() if _is_terminal() else _Lines()
    with contextlib.closing(display):
        yield display


def speaker(progress: bool | None) -> Callable[[str], None]:
    """For work that only reports lines."""
    display = _Lines() if _is_watched(progress) else Display()
    return lambda line: display.say([for_caller(line)])


def _is_watched(progress: bool | None) -> bool:
    if progress is not None and not isinstance(progress, bool):
        raise InputError(f"progress = {progress!r:.60} is not True, False or None. Functions go in `callbacks`.")
    return _is_terminal() or in_notebook() if progress is None else progress


def _is_terminal() -> bool:
    return hasattr(sys.stdout, "isatty") and sys.stdout.isatty()


class _Lines(Display):
    is_silent = False

    def __init__(self) -> None:
        self._printed_at, self._step, self._left = -LINE_SECONDS, -1, TimeLeft()

    def update(self, now: Progress) -> None:
        line = f"{now}{self._left.after(now)}"
        is_due = time.monotonic() - self._printed_at >= LINE_SECONDS or now.step == now.total_steps
        if is_due and now.step != self._step:
            self._printed_at, self._step = time.monotonic(), now.step
            self.say([line])


class _Bar(Display):
    is_silent = False

    def __init__(self) -> None:
        from rich import console, progress

        columns = (
            progress.SpinnerColumn(),
            progress.BarColumn(16),
            progress.TextColumn("{task.description}", markup=False),
        )
        self._bar = progress.Progress(*columns, console=console.Console(), refresh_per_second=5)
        self._task, self._left = self._bar.add_task("compiling", total=None), TimeLeft()
        self._bar.start()

    def update(self, now: Progress) -> None:
        self._bar.update(
            self._task, completed=now.step, total=now.total_steps, description=f"{now}{self._left.after(now)}"
        )

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.update(self._task, visible=self._bar.tasks[0].total is not None)
            self._bar.stop()


class _Notebook(Display):
    is_silent = False

    def __init__(self) -> None:
        self._curve, self._left = LiveCurve(), TimeLeft()

    def update(self, now: Progress) -> None:
        self._curve.add(now, f"{now}{self._left.after(now)}")

    def close(self) -> None:
        self._curve.draw()
