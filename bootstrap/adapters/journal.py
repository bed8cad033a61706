"""A run's full log, with secrets masked."""

import os
import threading
import time
from collections.abc import Callable, Iterable

from bootstrap.adapters.private_folders import state_folder
from bootstrap.adapters.timings import Timings


class Journal:
    def __init__(
        self, command: str, secrets: Iterable[str], echo: Callable[[str], None] | None = None
    ) -> None:
        folder = state_folder() / "logs"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{command}-{os.getpid()}.log"
        self._file = self.path.open("w", buffering=1)
        self._secrets: list[str] = []
        self._echo = echo
        self._started = time.monotonic()
        self._writing = threading.Lock()
        self.timings = Timings()
        self.keep_secret(secrets)

    def keep_secret(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({*self._secrets, *filter(None, secrets)}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "********")
        return text

    def write(self, subject: str, text: str) -> None:
        line = f"{time.monotonic() - self._started:7.1f} {subject}: {self.scrub(text)}"
        with self._writing:
            print(line, file=self._file)
        if self._echo:
            self._echo(line)

    def close(self) -> None:
        for line in () if self._file.closed else self.timings.summary():
            self.write("time", line)
        self._file.close()
