"""What survives a crash: everything acknowledged, and nothing else."""

import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psycopg
import pytest

from bench.data import Dataset
from bench.loading import create_stage
from bench.processes import family
from bench.server import Server
from bench.sizes import MIB
from tests.system.activity import has_ended
from tests.system.client import column, connect, eventually, fails, rows, value
from tests.system.wire import logged_in, message, query


@pytest.fixture(params=["embedded on a folder", "three workers on S3"])
def server(request: pytest.FixtureRequest, binary: Path, tmp_path: Path) -> Server:
    if request.param == "embedded on a folder":
        return Server(binary, tmp_path, 256 * MIB)
    return Server(binary, tmp_path, 3 * 256 * MIB, 3, request.getfixturevalue("bucket"))


def kill_everything(pid: int) -> None:
    processes = family(pid)
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, processes)), "every process has ended")


def insert_until_cut_off(dsn: str, acknowledged: list[int]) -> None:
    with suppress(psycopg.OperationalError), closing(connect(dsn)) as db:
        for n in itertools.count():
            db.execute(f"INSERT INTO steady VALUES ({n}), ({n})")
            acknowledged.append(n)


def test_a_crash_in_the_middle_of_loads(server: Server) -> None:
    acknowledged: list[int] = []
    with (
        ThreadPoolExecutor(1) as pool,
        server.start() as session,
        logged_in(session.url) as uncommitted,
        logged_in(session.url) as copying,
        logged_in(session.url) as loading,
    ):
        session.execute("CREATE TABLE steady (n int); CREATE TABLE loaded (n bigint, noise float8)")
        session.execute("INSERT INTO loaded VALUES (-1, 0)")
        reply = uncommitted.ask(query("BEGIN; INSERT INTO loaded VALUES (1, 0); CREATE TABLE unborn AS SELECT 1 AS n"))
        assert reply.kinds == "CCCZ"
        assert copying.ask(query("COPY loaded FROM STDIN"), until="GZ").kinds == "G"
        copying.socket.sendall(message("d", b"2\t0\n" * 20_000))
        endless = "INSERT INTO loaded SELECT n, random() FROM generate_series(1, 1000000000000000) AS s (n)"
        loading.socket.sendall(query(endless))
        eventually(lambda: server.stored_bytes() > MIB, "the unfinished load has files in the bucket")
        writer = pool.submit(insert_until_cut_off, session.url, acknowledged)
        eventually(lambda: len(acknowledged) >= 10 or writer.done(), "some inserts are acknowledged")
        kill_everything(session.service.pid)
        writer.result()
    assert len(acknowledged) >= 10

    with server.start() as session:
        db = session.connection
        # The insert that was in flight may have committed without its answer arriving.
        promised = [(n, 2) for n in acknowledged]
        found = rows(db, "SELECT n, count(*) FROM steady GROUP BY n ORDER BY n")
        assert found in (promised, [*promised, (len(promised), 2)])
        assert column(db, "SELECT n FROM loaded") == [-1]
        with fails("42P01"):
            db.execute("SELECT * FROM unborn")
        db.execute("INSERT INTO loaded VALUES (3, 0)")
        assert value(db, "SELECT count(*) FROM loaded") == 2


def test_the_catalog_survives_a_crash_and_the_loss_of_the_workers_folders(server: Server, tpch: Dataset) -> None:
    load = "COPY INTO shop.nation FROM @src/nation.parquet"
    with server.start() as session:
        session.execute_all(
            [
                "CREATE DATABASE second",
                "CREATE SCHEMA shop",
                create_stage(tpch),
                "CREATE TABLE shop.nation DISTRIBUTED BY (n_name) AS SELECT * FROM @src/nation.parquet WITH NO DATA",
                load,
                "CREATE VIEW names AS SELECT n_name FROM shop.nation",
                "CREATE TABLE dropped (n int)",
                "DROP TABLE dropped",
            ]
        )
        names = sorted(session.execute("SELECT * FROM names"))
        assert len(names) == 25
        kill_everything(session.service.pid)
    shutil.rmtree(server.data_dir / "workers")

    with server.start() as session, connect(session.url, dbname="second") as second:
        session.execute(load)
        assert sorted(session.execute("SELECT * FROM names")) == names
        assert value(second, "SELECT count(*) FROM staddle.shop.nation") == 25
        with fails("42P01"):
            session.connection.execute("SELECT * FROM dropped")


def test_committed_changes_survive_a_crash_and_open_ones_do_not(server: Server) -> None:
    with server.start() as session:
        session.execute_all(
            [
                "CREATE TABLE t (k int PRIMARY KEY, v int)",
                "INSERT INTO t SELECT k, 0 FROM generate_series(1, 1000) AS s (k)",
                "DELETE FROM t WHERE k > 4",
                "UPDATE t SET v = 1 WHERE k = 1",
                "MERGE INTO t USING (VALUES (2)) s (k) ON t.k = s.k WHEN MATCHED THEN DELETE",
                "INSERT INTO t VALUES (3, 3), (5, 5) ON CONFLICT (k) DO UPDATE SET v = excluded.v",
                "BEGIN; UPDATE t SET v = -1; DELETE FROM t WHERE k = 4",
            ]
        )
        kill_everything(session.service.pid)

    with server.start() as session:
        db = session.connection
        assert rows(db, "SELECT * FROM t ORDER BY k") == [(1, 1), (3, 3), (4, 0), (5, 5)]
        db.execute("SET lock_timeout = '20s'")
        assert db.execute("UPDATE t SET v = 0").rowcount == 4
        db.execute("INSERT INTO t VALUES (2, 0)")
        with fails("23505"):
            db.execute("INSERT INTO t VALUES (1, 0)")


def test_a_sequence_repeats_no_value_after_a_crash(server: Server) -> None:
    given: list[int] = []
    for _ in range(3):
        with server.start() as session:
            db = session.connection
            db.execute("CREATE SEQUENCE IF NOT EXISTS s")
            given += column(db, "SELECT nextval('s')")
            # Values are spent even if their transaction never commits.
            db.execute("BEGIN")
            given += column(db, "SELECT nextval('s') FROM generate_series(1, 5000)")
            kill_everything(session.service.pid)
    assert len(set(given)) == len(given) == 3 * 5001


def test_a_temporary_table_does_not_outlive_a_crash(server: Server) -> None:
    with server.start() as session:
        session.execute("CREATE TEMP TABLE t AS SELECT 1 AS n")
        kill_everything(session.service.pid)

    # The first session again, in case sessions are told apart by number.
    with server.start() as session:
        db = session.connection
        with fails("42P01"):
            db.execute("SELECT * FROM t")
        db.execute("CREATE TEMP TABLE t (n int)")
        assert rows(db, "SELECT * FROM t") == []
