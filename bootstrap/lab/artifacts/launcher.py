"""The scripts through which a host runs the mock programs."""

from pathlib import Path

SOURCE = Path(__file__).parent.parent / "standins"
HOME = "usr/lib/lab"


def script(module: str, function: str, *leading: str) -> str:
    arguments = "".join(f"{argument!r}, " for argument in leading)
    return f"""\
#!/usr/bin/python3 -IS
# A stand-in: see /{HOME}/standins/{module}.py.
import sys

sys.path.insert(0, "/{HOME}")
from standins import {module}, system

system.run(lambda words: {module}.{function}({arguments}words))
"""
