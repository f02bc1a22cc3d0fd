"""Runs SQL suites that are kept outside this repository, each against a new warehouse."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench import cache
from bench.errors import BenchError
from bench.server import Server


def run_suites(folder: Path, binary: Path, memory_limit_bytes: int) -> bool:
    """A suite is a `run.py` in `folder` or just below it, which passes by exiting with 0.

    Its arguments are a connection URL and the `.slt` files beside it.
    """
    scripts = [*folder.glob("run.py"), *sorted(folder.glob("*/run.py"))]
    if not scripts:
        raise BenchError(f"there is no run.py in {folder} or its subfolders")
    statuses = []
    for script in scripts:
        with (
            tempfile.TemporaryDirectory(dir=cache.folder("scratch")) as scratch,
            Server(binary, Path(scratch), memory_limit_bytes).start() as session,
        ):
            files = sorted(script.parent.glob("*.slt"))
            statuses.append(subprocess.run([sys.executable, script, session.url, *files]).returncode)
    return not any(statuses)
