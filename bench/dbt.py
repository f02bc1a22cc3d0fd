"""Stock dbt, which has a Python environment of its own."""

import os
from pathlib import Path

from bench import cache
from bench.errors import BenchError

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def program(name: str) -> Path:
    path = cache.root() / "venvs" / "dbt" / "bin" / name
    if not path.exists():
        raise BenchError(f"{path} is missing: ./run test installs it")
    return path


def environment(settings: dict[str, str]) -> dict[str, str]:
    # Inherited settings could point dbt at somebody's real project or database.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DBT_", "PG", "POSTGRES_"))}
    return {**inherited, **settings, **NO_TELEMETRY}
