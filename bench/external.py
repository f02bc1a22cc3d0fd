"""Runs suites that are kept outside this repository, each against a new warehouse. All of each must pass."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import cache, dbt
from bench.errors import BenchError
from bench.processes import LOOPBACK
from bench.server import Running, Server
from bench.uncached import OPTIONS, without_result_cache

DEPLOYMENTS = {"one worker": None, "three workers": 3}
DBT_PROJECT = "dbt_shop"


def run_suites(folder: Path, binary: Path, memory_limit_bytes: int) -> bool:
    """Runs every `run.py` in `folder` or just below it, then the dbt project if it is there."""

    @contextmanager
    def warehouse(workers: int | None) -> Iterator[Running]:
        with (
            cache.scratch() as scratch,
            Server(binary, scratch, memory_limit_bytes, workers).launch() as running,
        ):
            yield running

    folder = folder.resolve()
    scripts = [*folder.glob("run.py"), *sorted(folder.glob("*/run.py"))]
    project = folder if folder.name == DBT_PROJECT else folder / DBT_PROJECT
    if not scripts and not project.is_dir():
        raise BenchError(f"there is no run.py or {DBT_PROJECT} in {folder} or its subfolders")
    verdicts = []
    for script in scripts:
        for deployment, workers in DEPLOYMENTS.items():
            with warehouse(workers) as running:
                verdicts.append(_records_pass(script, running, deployment))
    if project.is_dir():
        with warehouse(DEPLOYMENTS["three workers"]) as running:
            verdicts.append(_project_passes(project, running))
    return all(verdicts)


def _records_pass(script: Path, running: Running, deployment: str) -> bool:
    """The script takes a connection URL and the `.slt` files beside it, and ends by printing `N passed, N failed`."""
    files = sorted(script.parent.glob("*.slt"))
    run = subprocess.run(
        [sys.executable, script, without_result_cache(running.dsn), *files], stdout=subprocess.PIPE, text=True
    )
    counts = re.search(r"^(\d+) passed, (\d+) failed$", run.stdout, re.MULTILINE)
    passes = run.returncode == 0 and counts is not None and int(counts[1]) > 0 and int(counts[2]) == 0
    if not passes:
        print(run.stdout)
    print(f"{script.parent.name} on {deployment}: {counts[0] if counts else 'did not finish'}", flush=True)
    return passes


def _project_passes(project: Path, running: Running) -> bool:
    login = {
        "PGHOST": LOOPBACK,
        "PGPORT": str(running.port),
        "PGUSER": "staddle",
        "PGPASSWORD": running.password,
        "PGDATABASE": "staddle",
        "PGOPTIONS": OPTIONS,
    }
    environment = dbt.environment(login)
    environment["PATH"] = f"{dbt.program('dbt').parent}{os.pathsep}{environment['PATH']}"
    run = subprocess.run(
        ["bash", project / "run.sh"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if run.returncode != 0:
        print(run.stdout)
    print(f"{project.name} on three workers: {'passed' if run.returncode == 0 else 'failed'}", flush=True)
    return run.returncode == 0
