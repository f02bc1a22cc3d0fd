"""Every release's fixture opens, and gives the answers recorded beside it. Neither file changes after its release."""

from pathlib import Path

import pytest

from bench.server import Server
from tests.formats.folder import FIXTURES, MADE_UP, server_in, start_restoring, unpack
from tests.sql.script import failures, read
from tests.system.client import connect, rows, value

SCRIPTS = sorted(FIXTURES.glob("*.slt"))


def check(server: Server, script: Path, databases: list[str]) -> None:
    with server.launch() as running:
        for database in databases:
            with connect(running.dsn, dbname=database, user=f"{database}_reader", password=MADE_UP) as db:
                assert value(db, "SELECT email FROM customers") == "***"
            own = server.folder / f"{database}.slt"
            own.write_text(script.read_text().replace("$db", database))
            with connect(running.dsn, dbname=database) as db:
                # These two answers have parts that vary.
                [(_, name, _, expiry, _)] = rows(db, f"SHOW TOKENS FOR USER {database}_robot")
                assert (name, expiry.year) == ("nightly", 2999)
                assert "totals" in str(rows(db, "EXPLAIN SELECT customer_id, sum(amount) FROM orders GROUP BY 1"))
                if found := failures(db, read(own)):
                    pytest.fail("\n\n".join([f"in {server.folder.name}, {database} differs:", *found]), pytrace=False)


def test_every_fixture_has_its_answers() -> None:
    assert SCRIPTS
    assert sorted(FIXTURES.glob("*.tar.xz")) == [script.with_suffix(".tar.xz") for script in SCRIPTS]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_fixture_opens_and_can_be_restored_from_its_bucket(binary: Path, tmp_path: Path, script: Path) -> None:
    opened, restored = (server_in(tmp_path / name, binary) for name in ("opened", "restored"))
    for server in (opened, restored):
        unpack(script.with_suffix(".tar.xz"), server.folder)
    # A restore spends most of its time waiting.
    with start_restoring(restored) as restoring:
        check(opened, script, ["snapshotted", "logged"])
    assert restoring.returncode == 0
    check(restored, script, ["logged"])
