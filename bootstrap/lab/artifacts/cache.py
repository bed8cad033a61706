"""Builds that happen once: keyed by their recipe, atomic, and safe to run side by side."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from bootstrap.errors import Failed
from bootstrap.lab.system import locked, remove_tree

Progress = Callable[[str], None]
FILES = Path(__file__).parent.parent / "files"


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "bootstrap/lab"


def digest(recipe: Iterable[str | Path]) -> str:
    """Of the strings, and of the content of the files and trees."""
    total = hashlib.sha256()
    for part in recipe:
        if isinstance(part, str):
            total.update(part.encode() + b"\0")
            continue
        for file in sorted(part.rglob("*")) if part.is_dir() else [part]:
            if file.is_file():
                total.update(bytes(file.relative_to(part)) + b"\0" + file.read_bytes() + b"\0")
    return total.hexdigest()[:12]


def cached(
    name: str, recipe: Iterable[str | Path], fill: Callable[[Path], None], what: str, progress: Progress
) -> Path:
    """The directory that `fill` filled for this recipe, now or earlier."""
    entry = root() / name / f"{name}-{digest(recipe)}"
    if entry.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    # Only root may come near the setuid programs in an unpacked system.
    root().chmod(0o700)
    with locked(entry.parent):
        if entry.exists():
            return entry
        progress(f"Preparing {what} (once) ...")
        began = time.monotonic()
        draft = entry.with_name("draft")
        remove_tree(draft)
        try:
            draft.mkdir()
            fill(draft)
            # A crash must not leave a finished name on unfinished content.
            os.sync()
            draft.rename(entry)
        except OSError as error:
            raise Failed(f"Could not prepare {what} in {entry.parent}: {error}") from error
        finally:
            remove_tree(draft)
        progress(f"Prepared {what} in {time.monotonic() - began:.0f} s")
    return entry
