"""One progress bar with the time remaining; in a log file, a line every half minute."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from demur.console import say, stderr

SECONDS_BETWEEN_LINES = 30


class Ticker:
    """Counts steps of roughly equal cost towards `total`. With no total it only counts."""

    def __init__(self, total: float | None = None, *, quiet: bool = False) -> None:
        self.total = total
        self.done = 0.0
        self._quiet = quiet
        self._stage = ""
        self._counts: dict[object, float] = {}
        self._started = self._last_line = time.monotonic()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[outlook]}"),
            console=stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=quiet or not stderr.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, outlook="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def stage(self, description: str, *, remaining: float | None = None) -> None:
        """Name the work in hand. `remaining` corrects the total when work was skipped."""
        self._stage = description
        if remaining is not None:
            self.total = self.done + remaining
        self._bar.update(self._task, description=description, total=self.total)

    def count(self, source: object, done: float) -> None:
        """For a total that several sources add to."""
        self._counts[source] = done
        self.reach(sum(self._counts.values()))

    @contextmanager
    def paused(self, *, printing: bool) -> Iterator[None]:
        """Lift the bar while results are printed to the same terminal."""
        lifted = printing and sys.stdout.isatty() and not self._bar.disable
        if lifted:
            self._bar.stop()
        yield
        if lifted:
            self._bar.start()

    def reach(self, done: float) -> None:
        now, self.done = time.monotonic(), done
        self._bar.update(self._task, completed=self.done, outlook=self._outlook())
        if self._bar.disable and not self._quiet and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = now
            share = f"{min(self.done / self.total, 1):.0%}" if self.total else ""
            say(f"{self._stage or 'Starting'}: {', '.join(filter(None, [share, self._outlook()]))}")

    def _outlook(self) -> str:
        if not self.total:
            return f"{self.done:,.0f} done"
        if not self.done:
            return ""
        seconds = max(self.total - self.done, 0) * (time.monotonic() - self._started) / self.done
        return f"about {timedelta(seconds=round(seconds))} remaining"
