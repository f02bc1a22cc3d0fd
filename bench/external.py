"""Runs SQL suites that are kept outside this repository, each against a new warehouse."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import cache
from bench.errors import BenchError
from bench.server import Server

# By the suite's folder name. Raise a figure as features arrive; a suite that is not listed must pass whole.
RECORDS_PASSING = {"conformance": 820}


def run_suites(folder: Path, binary: Path, memory_limit_bytes: int) -> bool:
    """A suite is a `run.py` in `folder` or just below it, which ends by printing `N passed, N failed`.

    Its arguments are a connection URL and the `.slt` files beside it. A suite may use SQL that is not
    supported yet, so it passes if no fewer of its records do than `RECORDS_PASSING` says.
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
            run = subprocess.run([sys.executable, script, session.url, *files], stdout=subprocess.PIPE, text=True)
        counts = re.search(r"^(\d+) passed, (\d+) failed$", run.stdout, re.MULTILINE)
        passed, failed = (int(counts[1]), int(counts[2])) if counts else (0, 1)
        floor = RECORDS_PASSING.get(script.parent.name, passed + failed)
        if passed < floor:
            print(run.stdout)
        print(f"{script.parent.name}: {passed} of {passed + failed} records pass, and at least {floor} must")
        statuses.append(passed < floor)
    return not any(statuses)
