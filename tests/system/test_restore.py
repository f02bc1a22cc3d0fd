"""A lost catalog is rebuilt from the bucket alone."""

import secrets
import shutil
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from bench.errors import BenchError
from bench.group import Coordinator
from bench.seaweedfs import Bucket
from bench.server import Server, environment
from bench.sizes import MIB
from tests.system.client import PATIENCE_SECONDS, column, connect, eventually, fails, rows, value
from tests.system.groups import ask, running_group
from tests.system.test_stages import create_s3_stage

# Commits reach the bucket in about a second. The rest is for a busy machine.
BACKUP_SECONDS = 3


def restore(binary: Path, folder: Path, storage: str, variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    command = [str(binary), "restore", f"--data-dir={folder}", f"--storage={storage}"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def test_a_server_is_restored_from_s3(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    server = Server(binary, tmp_path, 256 * MIB, bucket=bucket, variables={"STADDLE_ENCRYPTION_KEY": "kept elsewhere"})
    with server.start() as session:
        db = session.connection
        db.execute("""
            CREATE TABLE t (k int PRIMARY KEY, v text);
            INSERT INTO t SELECT k, 'old' FROM generate_series(1, 100) AS s (k);
            CREATE VIEW v AS SELECT * FROM t;
            CREATE SEQUENCE s;
            CREATE USER ann PASSWORD 'sesame'
        """)
        db.execute("CREATE WAREHOUSE bi WORKERS = 2 INITIALLY_SUSPENDED = true")
        create_s3_stage(db, replace(bucket, prefix=secrets.token_hex(8)))
        db.execute("COPY INTO @files/ FROM t")
        assert value(db, "SELECT count(*) FROM system.access_history WHERE action = 'LOGIN'") == 1
        drawn = value(db, "SELECT nextval('s')")
        db.execute("DELETE FROM t WHERE k > 2; UPDATE t SET v = 'new' WHERE k = 2")
        time.sleep(BACKUP_SECONDS)
        # These may be lost, but only whole and from the end.
        for k in range(10, 20, 2):
            db.execute(f"INSERT INTO t VALUES ({k}, 'late'), ({k + 1}, 'late')")
        session.service.kill()
    shutil.rmtree(server.data_dir)

    restored = restore(binary, server.data_dir, bucket.url, environment(bucket.environment))
    assert restored.returncode == 0, restored.stderr
    with server.start() as session:
        db = session.connection
        assert rows(db, "SELECT * FROM v WHERE k < 10 ORDER BY k") == [(1, "old"), (2, "new")]
        late = column(db, "SELECT k FROM t WHERE k >= 10 ORDER BY k")
        assert late in [list(range(10, end)) for end in range(10, 21, 2)]
        assert value(db, "SELECT nextval('s')") > drawn
        assert "bi" in column(db, "SHOW WAREHOUSES")
        assert value(db, "SELECT count(*) FROM @files") == 100
        assert value(db, "SELECT count(*) FROM system.access_history WHERE action = 'LOGIN'") == 2
        with fails("23505"):
            db.execute("INSERT INTO t VALUES (1, 'again')")
        db.execute("INSERT INTO t VALUES (3, 'after')")
        assert value(db, "SELECT count(*) FROM t") == 3 + len(late)
        with closing(connect(session.url, user="ann", password="sesame")) as hers, fails("42501"):
            hers.execute("TABLE t")


def test_a_restore_stops_the_old_cluster(binary: Path, tmp_path: Path) -> None:
    with running_group(binary, tmp_path, 3) as group:
        old = list(group.coordinators)
        ask(old[1], "CREATE TABLE t AS SELECT 1 AS n")
        time.sleep(BACKUP_SECONDS)
        new = group.new_coordinator("new")
        restored = restore(binary, new.folder, group.storage, group.variables)
        assert restored.returncode == 0, restored.stderr
        await_failure(old)
        old[0].start()
        await_failure(old[:1])

        new.start(f"--peers={new.address}")
        group.coordinators = [new]
        group.start_worker("new-worker")
        new.await_health()
        ask(new, "INSERT INTO t VALUES (2)")
        assert ask(new, "SELECT n FROM t ORDER BY n") == [(1,), (2,)]
        assert [address for _, address, _ in ask(new, "SHOW COORDINATORS")] == [new.address]


def await_failure(nodes: list[Coordinator]) -> None:
    eventually(lambda: not any(node.is_running for node in nodes), "the old coordinators have stopped")
    for node in nodes:
        assert node.service.exit_status() > 0, node.service.log_tail()
        assert "panicked" not in node.service.output()


def test_a_restore_overwrites_no_catalog(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path, 256 * MIB)
    with server.start() as session:
        session.execute("CREATE TABLE t AS SELECT 1 AS n")
    assert restore(binary, server.data_dir, str(server.data_dir / "bucket"), environment({})).returncode == 1
    with server.start() as session:
        assert session.execute("TABLE t") == [(1,)]


def test_an_empty_bucket_cannot_be_restored(binary: Path, tmp_path: Path) -> None:
    (tmp_path / "bucket").mkdir()
    refused = restore(binary, tmp_path / "data", str(tmp_path / "bucket"), environment({}))
    assert refused.returncode == 1, refused.stderr


def test_an_old_copy_of_the_data_folder_is_refused(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path / "server", 256 * MIB)
    with server.start() as session:
        session.execute("CREATE TABLE t AS SELECT 1 AS n")
    shutil.copy(server.catalog, tmp_path / "old")
    with server.start() as session:
        session.execute("INSERT INTO t VALUES (2)")
    shutil.move(server.catalog, tmp_path / "current")
    shutil.copy(tmp_path / "old", server.catalog)
    for _ in range(2):
        with pytest.raises(BenchError, match="older than storage"), server.launch():
            pass
    shutil.move(tmp_path / "current", server.catalog)
    with server.start() as session:
        assert session.execute("SELECT sum(n) FROM t") == [(3,)]
