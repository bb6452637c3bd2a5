"""The quern under test, and a way to run it or a peer."""

import os
import subprocess

QUERN = os.environ.get("QUERN", "build/quern")


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout
