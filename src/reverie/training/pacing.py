"""Keeps a run responsive, by keeping its calls into the loop short."""

CALL_SECONDS = 0.25


class Pace:
    """How many cycles fit in one short call."""

    def __init__(self) -> None:
        self.cycles = 1

    def note(self, cycles: int, seconds: float) -> None:
        self.cycles = max(1, min(4 * self.cycles, int(cycles * CALL_SECONDS / max(seconds, 1e-6))))
