"""Live progress on standard error: bars on a terminal, and a line per run anywhere."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from complab.storage.runs import Failure, Result
from complab.tables.columns import MAX_STEPS

_BARS = 12
_QUIET_SECONDS = 120


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._reused = self._ended = self._failed = self._runs_left = 0
        self._work_done = 0.0
        self._first_seen: tuple[float, float] | None = None
        self._remaining: float | None = None
        self._printed = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._live.stop()
        if self._reused:
            self.note(
                f"{self._reused:,} finished runs were reused, and {self._ended - self._failed:,} trained."
            )

    def note(self, message: str, style: str = "") -> None:
        self._printed = time.monotonic()
        self._console.print(Text(message, style), soft_wrap=True)

    def reused(self) -> None:
        self._reused += 1

    def ended(self, label: str, outcome: Result | Failure, work: float) -> None:
        self._ended += 1
        self._runs_left = max(0, self._runs_left - 1)
        self._work_done += work
        if isinstance(outcome, Failure):
            self._failed += 1
            self.note(f"[{self._summary()}] {label}: {outcome}", "red")
        else:
            said = "diverged" if outcome.stopped == "diverged" else f"accuracy {outcome.accuracy:.3f}"
            if MAX_STEPS in outcome.columns and outcome.stopped != "diverged":
                said += f" ({outcome.stopped} at step {outcome.columns['steps']:,})"
            self.note(f"[{self._summary()}] {label}: {said}")

    def update(self, running: list[tuple[str, float, float]], runs_left: int, work_left: float) -> None:
        """`running` has each run's label, share done and work. `work_left` includes them whole."""
        under_way = sum(share * work for _, share, work in running)
        now, done = time.monotonic(), self._work_done + under_way
        # The rate is taken from the first sign of progress, so start-up and resumed steps do not distort it.
        if self._first_seen is None and done:
            self._first_seen = now, done
        elif self._first_seen and done > self._first_seen[1] and now > self._first_seen[0] + 3:
            self._remaining = (
                (work_left - under_way) * (now - self._first_seen[0]) / (done - self._first_seen[1])
            )
        self._runs_left = runs_left
        if self._console.is_terminal:
            bars = Table.grid(padding=(0, 1))
            for label, share, _ in running[:_BARS]:
                bars.add_row(ProgressBar(1, share, width=16), Text(label, no_wrap=True, overflow="ellipsis"))
            self._live.update(
                Group(bars, Text(f"{self._summary()}, {len(running)} running", "bold")), refresh=True
            )
        elif running and now - self._printed > _QUIET_SECONDS:
            self.note(
                f"[{self._summary()}] {len(running)} running, the first at {max(r[1] for r in running):.0%}"
            )

    def _summary(self) -> str:
        done = self._reused + self._ended
        parts = [f"{done}/{done + self._runs_left} runs"]
        if self._failed:
            parts.append(f"{self._failed} failed")
        if self._remaining is not None and self._runs_left:
            parts.append(f"about {timedelta(seconds=round(self._remaining))} left")
        return ", ".join(parts)
