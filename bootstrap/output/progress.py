"""Live progress on stderr: a table on a terminal, plain lines elsewhere."""

import contextlib
import threading
import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

_MOST_ROWS = 15


class LiveProgress:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._started = time.monotonic()
        self._title = ""
        self._steps: dict[str, tuple[str, str, float]] = {}
        self._changing = threading.Lock()
        self._spinner = Spinner("dots")
        self._live = Live(
            console=self.console, get_renderable=self._render, transient=True, redirect_stdout=False
        )

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._live if self.console.is_terminal else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_live = self._live.is_started
        self._live.stop()
        yield
        if was_live:
            self._live.start()

    def phase(self, title: str) -> None:
        with self._changing:
            self._title = title
            self._steps.clear()
        self.say(f"[{self.elapsed:4.0f}s] {title}")

    def step(self, host: str, stage: str, detail: str = "") -> None:
        with self._changing:
            earlier, _, since = self._steps.get(host, ("", "", 0.0))
            self._steps[host] = (stage, detail, since if earlier == stage else time.monotonic())
        if earlier != stage and not self.console.is_terminal:
            self.say(f"[{self.elapsed:4.0f}s]   {host}: {stage}")

    def idle(self, host: str) -> None:
        with self._changing:
            self._steps.pop(host, None)

    def say(self, line: str) -> None:
        self.console.print(line)

    def _render(self) -> RenderableType:
        with self._changing:
            # The slowest hosts are the ones worth a row.
            slowest = sorted(self._steps.items(), key=lambda item: item[1][2])
        table = Table.grid(padding=(0, 2), pad_edge=True)
        for host, (stage, detail, since) in sorted(slowest[:_MOST_ROWS]):
            doing = Text(detail[:70], "dim", no_wrap=True)
            table.add_row(Text(host, "bold"), Text(stage), f"{time.monotonic() - since:.0f}s", doing)
        more = f", {len(slowest) - _MOST_ROWS} more hosts at work" if len(slowest) > _MOST_ROWS else ""
        self._spinner.update(text=Text(f"{self._title} ({self.elapsed:.0f}s{more})"))
        return Group(self._spinner, table)
