"""Every `.slt` file gives PostgreSQL's answers, on one worker and on three."""

from pathlib import Path

import pytest

from tests.differential.compare import scratch_schema
from tests.sql.script import failures, read

SCRIPTS = sorted((Path(__file__).parent / "sql").glob("*.slt"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("warehouse", ["embedded", "three_workers"])
def test_script(warehouse: str, script: Path, request: pytest.FixtureRequest) -> None:
    with scratch_schema(request.getfixturevalue(warehouse).dsn) as connection:
        found = failures(connection, read(script))
    if found:
        pytest.fail("\n\n".join([f"{len(found)} records of {script.name} differ:", *found]), pytrace=False)
