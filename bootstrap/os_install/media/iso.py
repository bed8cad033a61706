"""Reading and rebuilding ISO images with xorriso."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from bootstrap.errors import Failed, Problem
from bootstrap.host.shell import last_lines


def _xorriso(image: Path, *arguments: str | Path) -> str:
    command = [
        "xorriso",
        "-no_rc",
        "-report_about",
        "WARNING",
        "-indev",
        f"stdio:{image}",
        *map(str, arguments),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", umask=0o077, check=False)
    if done.returncode:
        raise Failed(Problem(f"xorriso failed on {image}:{last_lines(done.stderr, 3)}"))
    return done.stdout


def contents(image: Path, scratch: Path) -> tuple[str, set[str]]:
    """Returns the text of /.disk/info and the paths of the image's files. Both are empty if it is not an ISO."""
    paths = {line.strip("'") for line in _xorriso(image, "-find", "/", "-type", "f").splitlines()}
    if "/.disk/info" not in paths:
        return "", paths
    _xorriso(image, "-osirrox", "on", "-extract", "/.disk/info", scratch / "info")
    return (scratch / "info").read_text(errors="replace"), paths


def rebuild(image: Path, files: Mapping[str, str], folder: Path) -> Path:
    """Copies the image into `folder` with `files` added or replaced.

    The copy boots in the same ways as the original.
    """
    built = folder / "installer.iso"
    built.touch(0o600)
    additions: list[str | Path] = []
    for number, (path, text) in enumerate(files.items()):
        staged = folder / str(number)
        staged.touch(0o600)
        staged.write_text(text, encoding="utf-8")
        additions += ["-map", staged, path]
    _xorriso(image, "-outdev", f"stdio:{built}", *additions, "-boot_image", "any", "replay")
    return built
