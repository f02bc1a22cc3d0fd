"""Retention, and the collector: it deletes every file that nothing can reach, and no other."""

from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from bench.seaweedfs import Bucket
from bench.server import Running
from tests.system.client import Connection, eventually, fails, rows, value
from tests.system.concurrency import NO_HANG, finished, waiting
from tests.system.groups import leader_and_followers, running_group
from tests.system.past import TimeMachine, collect, commit_each, files, now, ordered, versions

COLLECT = "ALTER SYSTEM RUN COLLECTOR"
FORGETFUL = "DATA_RETENTION_TIME_IN_DAYS = 0"
# Too many for a file that is kept in memory until its commit.
NOISE = "SELECT k, md5(k::text) AS v FROM generate_series(1, 10000) AS s (k)"


@pytest.fixture(scope="module")
def machine(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> TimeMachine:
    return TimeMachine(binary, tmp_path_factory.mktemp("collector"))


@pytest.fixture(scope="module")
def warehouse(machine: TimeMachine) -> Iterator[Running]:
    with machine.launch() as running:
        yield running


def test_history_ends_with_its_retention(machine: TimeMachine, db: Connection) -> None:
    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k", "CREATE TABLE longer CLONE t")
    db.execute("ALTER TABLE longer SET DATA_RETENTION_TIME_IN_DAYS = 30")
    first, then = files(db, "t"), now(db)
    commit_each(db, "UPDATE t SET k = 2", "UPDATE longer SET k = 2")
    second = files(db, "t")
    machine.advance(timedelta(days=6))
    db.execute("UPDATE t SET k = 3")
    collect(db)
    assert ordered(db, f"t AT (TIMESTAMP => {then})") == [(1,)]

    machine.advance(timedelta(days=2))
    for _ in ("before the collector", "after"):
        assert versions(db, "t") == [3, 2]
        assert ordered(db, "t AT (OFFSET => -6.9 * 86400)") == [(2,)]
        for statement in [
            f"TABLE t AT (TIMESTAMP => {then})",
            "TABLE t AT (VERSION => 1)",
            "TABLE t CHANGES (SINCE VERSION => 1)",
            "RESTORE TABLE t TO (VERSION => 1)",
            "CREATE TABLE c CLONE t AT (VERSION => 1)",
        ]:
            with fails("22023", "oldest available is version 2", "7 days"):
                db.execute(statement)
        collect(db)
    assert first | second <= machine.stored()
    assert ordered(db, "longer AT (VERSION => 1)") == [(1,)]

    db.execute("ALTER TABLE longer UNSET DATA_RETENTION_TIME_IN_DAYS")
    assert collect(db) > 0
    assert (first | second) & machine.stored() == second
    # What has gone does not come back.
    db.execute("ALTER TABLE longer SET DATA_RETENTION_TIME_IN_DAYS = 30")
    with fails("22023", "oldest available is version 2"):
        db.execute(f"TABLE longer AT (TIMESTAMP => {then})")


def test_what_is_dropped_is_kept_for_its_retention(machine: TimeMachine, db: Connection) -> None:
    db.execute("""
        CREATE TABLE week AS SELECT 1 AS k;
        CREATE SCHEMA s; CREATE TABLE s.month DATA_RETENTION_TIME_IN_DAYS = 30 AS SELECT 2 AS k
    """)
    dead = files(db, "week")
    commit_each(db, f"CREATE TABLE never (k int) {FORGETFUL}", "DROP TABLE week, never; DROP SCHEMA s CASCADE")
    with fails("42P01"):
        db.execute("UNDROP TABLE never")
    machine.advance(timedelta(days=8))
    with fails("42P01"):
        db.execute("UNDROP TABLE week")
    collect(db)
    assert not dead & machine.stored()
    db.execute("UNDROP SCHEMA s")
    assert ordered(db, "s.month") == [(2,)]


def test_a_clock_that_goes_back_keeps_versions_in_order(machine: TimeMachine, db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k")
    machine.advance(timedelta(days=-1))
    try:
        db.execute("UPDATE t SET k = 2")
        assert ordered(db, "t BEFORE (STATEMENT => last_query_id())") == [(1,)]
        collect(db)
        [(_, second, *_), (_, first, *_)] = rows(db, "SHOW VERSIONS FOR TABLE t")
        assert first < second
        assert (ordered(db, "t AT (VERSION => 1)"), ordered(db, "t")) == ([(1,)], [(2,)])
    finally:
        machine.advance(timedelta(days=1))


@pytest.mark.parametrize("days", ["-1", "3651"])
def test_retention_has_bounds(db: Connection, days: str) -> None:
    with fails("22023", "0 to 3650"):
        db.execute(f"CREATE TABLE t (k int) DATA_RETENTION_TIME_IN_DAYS = {days}")


def test_a_long_history_moves_to_the_bucket_and_expires_there(machine: TimeMachine, db: Connection) -> None:
    def segments() -> set[str]:
        return {path for path in machine.stored() if path.endswith(".history")}

    commit_each(db, "CREATE TABLE t AS SELECT 1 AS k", "UPDATE t SET k = 2")
    statement = value(db, "SELECT last_query_id()")
    commit_each(db, *(f"RESTORE TABLE t TO (VERSION => {1 + step % 2})" for step in range(170)))
    eventually(segments, "the older versions are archived")
    collect(db)
    assert versions(db, "t") == list(range(172, 0, -1))
    for number in (1, 2, 128, 129, 130, 171):
        assert ordered(db, f"t AT (VERSION => {number})") == [(2 - number % 2,)]
    assert ordered(db, f"t BEFORE (STATEMENT => '{statement}')") == [(1,)]
    assert ordered(db, "t CHANGES (SINCE VERSION => 1)") == [(1, "delete"), (2, "insert")]
    machine.advance(timedelta(days=8))
    collect(db)
    assert (segments(), versions(db, "t"), ordered(db, "t")) == (set(), [172], [(2,)])


def test_a_clone_keeps_the_files_of_a_table_that_has_gone(machine: TimeMachine, db: Connection) -> None:
    db.execute(f"CREATE TABLE t {FORGETFUL} AS {NOISE}")
    # So many deletions, and so scattered, that they have a file of their own.
    commit_each(db, "DELETE FROM t WHERE k % 2 = 0", "CREATE TABLE c CLONE t", "DROP TABLE t")
    shared = files(db, "c") | {path for path in machine.stored() if path.endswith(".deletes")}
    assert {Path(path).suffix for path in shared} == {".parquet", ".deletes"}
    collect(db)
    assert shared <= machine.stored()
    assert rows(db, "SELECT count(v), min(k % 2) FROM c") == [(5000, 1)]
    db.execute("DROP TABLE c")
    collect(db)
    assert not shared & machine.stored()


@NO_HANG
@pytest.mark.parametrize(
    ("holding", "reading", "ending"),
    [
        ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT count(*) FROM t", "SELECT v FROM t", "COMMIT"),
        ("DECLARE c CURSOR WITH HOLD FOR SELECT v FROM t", "FETCH ALL FROM c", "CLOSE c"),
    ],
    ids=["transaction", "cursor"],
)
def test_a_reader_keeps_its_files(
    machine: TimeMachine, db: Connection, other: Connection, holding: str, reading: str, ending: str
) -> None:
    db.execute(f"CREATE TABLE t {FORGETFUL} AS {NOISE}")
    read = files(db, "t")
    db.execute(holding)
    other.execute("TRUNCATE t")
    collecting = waiting(other, COLLECT)
    assert read <= machine.stored()
    assert len(rows(db, reading)) == 10000
    db.execute(ending)
    finished(collecting)
    assert not read & machine.stored()


@NO_HANG
def test_a_running_query_keeps_its_files(machine: TimeMachine, db: Connection, other: Connection) -> None:
    db.execute(f"CREATE TABLE t {FORGETFUL} AS {NOISE}")
    read = files(db, "t")
    # More than sockets hold, so the query lasts until the client has read it.
    with db.cursor().copy("COPY (SELECT repeat(v, 100) FROM t) TO STDOUT") as copy:
        other.execute("DROP TABLE t")
        collecting = waiting(other, COLLECT)
        assert read <= machine.stored()
        assert sum(1 for _ in copy) == 10000
    finished(collecting)
    assert not read & machine.stored()


@NO_HANG
def test_an_open_transaction_keeps_its_uploads_and_its_clones(
    machine: TimeMachine, db: Connection, other: Connection
) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k")
    commit_each(
        db, "TRUNCATE t", "BEGIN", f"CREATE TABLE loaded AS {NOISE}", "CREATE TABLE c CLONE t AT (VERSION => 1)"
    )
    needed = files(db, "loaded") | files(db, "c")
    assert len(needed & machine.stored()) == 2
    other.execute(f"ALTER TABLE t SET {FORGETFUL}")
    collecting = waiting(other, COLLECT)
    db.execute("COMMIT")
    finished(collecting)
    assert needed <= machine.stored()
    assert rows(other, "SELECT count(v), min(c.k) FROM loaded, c") == [(10000, 1)]


@NO_HANG
def test_the_collector_does_not_wait_for_its_own_session(db: Connection) -> None:
    db.execute("CREATE TABLE t (k int)")
    with fails("25001"):
        db.execute(f"TABLE t; {COLLECT}")
    db.execute("DECLARE c CURSOR WITH HOLD FOR SELECT k FROM t")
    with fails("25001"):
        db.execute(COLLECT)


def test_what_failed_loads_left_is_cleared(machine: TimeMachine, db: Connection, tmp_path: Path) -> None:
    (tmp_path / "rows.csv").write_text("".join(f"{k % 9999},{k * 7919**5:x}\n" for k in range(10000)))
    db.execute(f"CREATE STAGE files URL = '{tmp_path.as_uri()}/'; CREATE TABLE t (k int PRIMARY KEY, v text)")
    collect(db)
    before = machine.stored()
    with fails("23505"):
        db.execute("COPY INTO t FROM @files")
    failed = machine.stored() - before
    with db.transaction():
        db.execute(f"CREATE TABLE undone AS {NOISE}")
        raise psycopg.Rollback
    undone = machine.stored() - before - failed
    assert failed and undone
    collect(db)
    assert not (failed | undone) & machine.stored()


def test_an_upload_that_a_crash_cut_short_is_cleared(machine: TimeMachine, db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS k")
    [whole] = files(db, "t")
    # In a local folder, a file has such a name until it is complete.
    unfinished = (machine.bucket / whole).with_name(f"{'0' * 32}.parquet#1")
    unfinished.write_bytes(b"PAR1")
    collect(db)
    assert not unfinished.exists()


@NO_HANG
def test_a_transaction_on_another_coordinator_keeps_its_files_in_s3(
    binary: Path, tmp_path: Path, bucket: Bucket
) -> None:
    with running_group(binary, tmp_path, 2, bucket) as group:
        leader, [follower] = leader_and_followers(group)
        with closing(leader.connect()) as db, closing(follower.connect()) as far:
            db.execute(f"CREATE TABLE t {FORGETFUL} AS {NOISE}")
            commit_each(far, "BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT count(*) FROM t")
            db.execute("DROP TABLE t")
            collecting = waiting(db, COLLECT)
            commit_each(far, "CREATE TABLE c AS SELECT * FROM t WHERE k > 1", "COMMIT")
            # The first table's file and its manifest, at least.
            assert int(str(finished(collecting)).removeprefix("COLLECT ")) >= 2
            assert value(db, "SELECT count(DISTINCT v) FROM c") == 9999


def test_no_backup_needs_a_deleted_file(machine: TimeMachine, db: Connection) -> None:
    """A copy of the catalog has the paths of its manifests in the clear."""

    def copies() -> list[bytes]:
        try:
            return [path.read_bytes() for path in (machine.bucket / "catalog").iterdir()]
        except FileNotFoundError:
            return copies()

    db.execute(f"CREATE TABLE t {FORGETFUL} AS SELECT 1 AS k")
    folder = f"tables/{value(db, 'SELECT table_id FROM system.tables')}/"
    [manifest] = [path for path in machine.stored() if path.startswith(folder) and path.endswith(".manifest")]
    eventually(lambda: any(manifest.encode() in copy for copy in copies()), "the table is in a copy")
    db.execute("TRUNCATE t")
    collect(db)
    assert manifest not in machine.stored()
    assert copies() and not any(manifest.encode() in copy for copy in copies())
