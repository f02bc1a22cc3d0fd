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
