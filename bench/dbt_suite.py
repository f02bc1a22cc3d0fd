"""Runs dbt's own tests for adapters, with stock dbt-postgres, against Staddle and against PostgreSQL.

The classes are found in the installed dbt-tests-adapter and run as they are. Some are bases that an adapter is meant
to complete, and fail anywhere, so the figure to compare with is PostgreSQL's and not the total.
"""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from bench import cache, dbt
from bench.errors import BenchError
from bench.postgres import postgres
from bench.server import Server
from bench.uncached import without_result_cache

SYSTEMS = {"staddle": "Staddle", "postgresql": "PostgreSQL"}
LEFT_OUT = {
    "python_model": "dbt-postgres has no Python models",
    "simple_copy/test_copy_uppercase.py": "it connects to port 5432, whatever server is there",
}
# Some tests insist on these names.
USER, DATABASE = "root", "dbt"
GRANTEES = {f"DBT_TEST_USER_{number}": f"dbt_test_user_{number}" for number in (1, 2, 3)}
TEST_TIMEOUT_SECONDS = 600


def run_dbt_suite(binary: Path, memory_limit_bytes: int, systems: Collection[str], keywords: str) -> bool:
    @contextmanager
    def staddle() -> Iterator[str]:
        with (
            cache.scratch() as scratch,
            Server(binary, scratch, memory_limit_bytes).launch() as running,
        ):
            yield without_result_cache(running.dsn)

    passing = {}
    for system in systems:
        log = cache.folder("dbt-suite") / f"{system}.log"
        print(f"running dbt's tests against {SYSTEMS[system]}; the output is in {log}", file=sys.stderr)
        with staddle() if system == "staddle" else postgres() as dsn:
            outcomes = _run_tests(_prepare(dsn), keywords, log)
        passing[system] = {test for test, passed in outcomes.items() if passed}
        print(f"{SYSTEMS[system]}: {len(passing[system])} of {len(outcomes)} tests pass", flush=True)
    for path, reason in LEFT_OUT.items():
        print(f"left out: {path}, as {reason}")
    if len(passing) < len(SYSTEMS):
        return True
    gaps = sorted(passing["postgresql"] - passing["staddle"])
    print(f"{len(gaps)} pass only on PostgreSQL", *gaps, sep="\n  ")
    return not gaps


def _prepare(dsn: str) -> dict[str, str]:
    """Makes the roles and the database, and gives the settings that lead dbt's fixtures to them."""
    password = secrets.token_hex(16)
    statements = [
        f"CREATE ROLE {USER} LOGIN SUPERUSER PASSWORD '{password}'",
        *(f"CREATE ROLE {name}" for name in GRANTEES.values()),
        f"CREATE DATABASE {DATABASE}",
    ]
    with psycopg.connect(dsn, autocommit=True) as db:
        for statement in statements:
            try:
                db.execute(statement)
            except psycopg.Error as error:
                raise BenchError(f"cannot prepare for dbt's tests: {error}") from None
    login = {"PORT": str(conninfo_to_dict(dsn)["port"]), "USER": USER, "PASS": password, "DATABASE": DATABASE}
    options = {"PGOPTIONS": str(conninfo_to_dict(dsn).get("options", ""))}
    return {**GRANTEES, **options, **{f"POSTGRES_TEST_{name}": value for name, value in login.items()}}


def _run_tests(settings: dict[str, str], keywords: str, log: Path) -> dict[str, bool]:
    python = dbt.program("python")
    [package] = python.parents[1].glob("lib/python*/site-packages/dbt/tests/adapter")
    with cache.scratch() as scratch, log.open("w") as output:
        outcomes = scratch / "outcomes.json"
        command: list[str | Path] = [
            *(python, "-m", "pytest", package, "-k", keywords, "--verbose", "--tb=short", "--disable-warnings"),
            *("-c", os.devnull, f"--rootdir={scratch}", f"--basetemp={scratch / 'projects'}"),
            *("-p", "bench.dbt_plugin", "-p", "no:cacheprovider", f"--timeout={TEST_TIMEOUT_SECONDS}"),
            # Most classes are meant to be inherited, so neither they nor their files are named as pytest expects.
            *("-o", "python_files=*.py", "-o", "python_classes=*", "-o", "consider_namespace_packages=true"),
            *("--import-mode=importlib", "--continue-on-collection-errors"),
            *(f"--ignore={package / path}" for path in LEFT_OUT),
        ]
        places = {"PYTHONPATH": str(Path(__file__).parents[1]), "STADDLE_DBT_OUTCOMES": str(outcomes)}
        environment = dbt.environment({**settings, **places})
        status = subprocess.run(command, cwd=scratch, env=environment, stdout=output, stderr=output).returncode
        # Any other status means that pytest found no test or did not finish.
        if status not in (0, 1) or not outcomes.exists():
            raise BenchError(f"pytest ended with status {status}: see {log}")
        found: dict[str, bool] = json.loads(outcomes.read_text())
    return found
