"""A coordinator and its workers as separate programs, which come and go."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.group import Group
from bench.seaweedfs import Bucket
from bench.server import healthy
from tests.system.activity import bytes_read, is_idle
from tests.system.client import Connection, eventually, fails, rows, value
from tests.system.groups import ask, await_members
from tests.system.plans import explain
from tests.system.proxy import Proxy
from tests.system.roles import Cluster
from tests.system.wire import logged_in, query

CREATE = "CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n FROM generate_series(1, 1000) AS s (n)"
JOIN = "SELECT count(*), sum(a.n) FROM t a JOIN t b ON a.n = b.n"
JOINED = [(1000, 500500)]


def await_workers(db: Connection, count: int) -> None:
    eventually(lambda: re.search(rf"on {count} workers?\b", explain(db, JOIN)), f"plans use {count} workers")


def test_the_coordinator_touches_no_micro_partition(cluster: Cluster, bucket: Bucket) -> None:
    with Proxy(bucket.port) as coordinator, Proxy(bucket.port) as worker:
        cluster.start_coordinator(replace(bucket, port=coordinator.port))
        cluster.start_worker("only", replace(bucket, port=worker.port))
        db = cluster.connect()
        db.execute(CREATE)
        assert rows(db, JOIN) == JOINED
        with db.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("1001\n")
        db.execute("INSERT INTO t VALUES (1002); CREATE TABLE u AS SELECT * FROM t; ANALYZE u")
        assert rows(db, "SELECT n FROM u WHERE n > (SELECT avg(n) FROM t) ORDER BY n DESC LIMIT 1") == [(1002,)]
        db.execute("""
            ALTER TABLE u ADD COLUMN m int, ADD PRIMARY KEY (n);
            UPDATE u SET m = 1 WHERE n < 10;
            DELETE FROM u WHERE n > 1000;
            INSERT INTO u VALUES (1), (1001) ON CONFLICT (n) DO UPDATE SET m = 2;
            MERGE INTO u USING t ON u.n = t.n WHEN NOT MATCHED THEN INSERT VALUES (t.n);
            ALTER TABLE u ALTER COLUMN m TYPE text
        """)
        assert len(rows(db, "SELECT * FROM u")) == 1002
        with db.cursor().copy("COPY u TO STDOUT") as copy:
            assert len(list(copy.rows())) == 1002
    assert coordinator.requests()
    assert [request for request in coordinator.requests() if ".parquet" in request[1]] == []
    assert {method for method, path in worker.requests() if ".parquet" in path} >= {"GET", "PUT"}


def test_workers_read_a_stage_in_parallel_and_the_coordinator_does_not(cluster: Cluster, tmp_path: Path) -> None:
    folder, files, file_bytes = tmp_path / "drop", 6, 1_000_000
    folder.mkdir()
    for number in range(files):
        pq.write_table(pa.table({"data": [os.urandom(100) for _ in range(file_bytes // 100)]}), folder / f"{number}.pq")
    services = [cluster.start_coordinator().service, cluster.start_worker("a"), cluster.start_worker("b")]
    db = cluster.connect()
    db.execute(f"{CREATE}; CREATE STAGE files URL = '{folder.as_uri()}/'; CREATE TABLE loaded (data bytea)")
    await_workers(db, 2)
    before = [bytes_read(service.pid) for service in services]
    db.execute("COPY INTO loaded FROM @files")
    coordinator, *workers = (bytes_read(service.pid) - start for service, start in zip(services, before, strict=True))
    assert coordinator < file_bytes <= min(workers)
    assert value(db, "SELECT sum(length(data)) FROM loaded") == files * file_bytes


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_workers_come_and_go(cluster: Cluster, how: signal.Signals) -> None:
    cluster.start_coordinator()
    workers = [cluster.start_worker("first")]
    db = cluster.connect()
    db.execute(CREATE)
    for name in ("second", "third"):
        workers.append(cluster.start_worker(name))
        await_workers(db, len(workers))
        assert rows(db, JOIN) == JOINED
    while len(workers) > 1:
        leaving = workers.pop(0)
        os.kill(leaving.pid, how)
        assert leaving.exit_status() == (0 if how == signal.SIGTERM else -how)
        await_workers(db, len(workers))
        assert rows(db, JOIN) == JOINED


def test_stopping_workers_gently_fails_no_query(cluster: Cluster) -> None:
    cluster.start_coordinator()
    workers = [cluster.start_worker(name) for name in "abc"]
    db = cluster.connect()
    db.execute(CREATE)
    await_workers(db, 3)
    with ThreadPoolExecutor(1) as pool:
        for stopped in [pool.submit(worker.stop) for worker in workers[1:]]:
            while not stopped.done():
                assert rows(db, JOIN) == JOINED
    assert [worker.exit_status() for worker in workers[1:]] == [0, 0]


def test_a_statement_that_loses_a_worker_starts_again_on_the_rest(cluster: Cluster) -> None:
    cluster.start_coordinator()
    _, doomed = (cluster.start_worker(name) for name in "ab")
    db = cluster.connect()
    db.execute(CREATE)
    await_workers(db, 2)
    os.kill(doomed.pid, signal.SIGSTOP)
    with logged_in(cluster.coordinator.dsn) as wire:
        wire.socket.sendall(query("INSERT INTO t SELECT -n FROM t"))
        eventually(lambda: is_idle(cluster.coordinator.service.pid), "the statement waits for the stopped worker")
        doomed.kill()
        assert wire.ask().tags == ["INSERT 0 1000"]
    assert rows(db, JOIN) == [(2000, 0)]


def test_a_query_that_loses_a_worker_after_sending_rows_fails(cluster: Cluster) -> None:
    cluster.start_coordinator()
    _, doomed = (cluster.start_worker(name) for name in "ab")
    db = cluster.connect()
    db.execute(CREATE)
    await_workers(db, 2)
    with logged_in(cluster.coordinator.dsn) as wire:
        assert wire.ask(query("SELECT g FROM t, generate_series(n, 1000000000000000) AS s (g)"), until="DZ").rows
        doomed.kill()
        assert wire.ask().sqlstates == ["08006"]
        assert wire.ask(query(JOIN)).rows == [[b"1000", b"500500"]]


def test_health_follows_whether_queries_can_run(cluster: Cluster) -> None:
    cluster.start_coordinator()
    worker = cluster.start_worker("only")
    db = cluster.connect()
    db.execute(CREATE)
    worker.stop()
    eventually(lambda: not healthy(cluster.http_port), "the coordinator reports that it has no worker")
    with fails("53000", "has no workers"):
        db.execute(JOIN)
    cluster.start_worker("only")
    eventually(lambda: healthy(cluster.http_port), "the worker is back")
    assert rows(db, JOIN) == JOINED


def test_a_worker_finds_a_restarted_coordinator(cluster: Cluster) -> None:
    cluster.start_worker("early")
    first = cluster.start_coordinator()
    cluster.connect().execute(CREATE)
    first.service.kill()
    cluster.start_coordinator()
    assert rows(cluster.connect(), JOIN) == JOINED


def test_a_worker_with_the_wrong_secret_is_refused(cluster: Cluster) -> None:
    cluster.start_coordinator()
    cluster.start_worker("trusted")
    db = cluster.connect()
    db.execute(CREATE)
    stranger = cluster.start_worker("stranger", secret="0" * 32)
    eventually(lambda: "secret" in stranger.output(), "the worker says why it was refused")
    assert re.search(r"on 1 worker\b", explain(db, JOIN))
    assert rows(db, JOIN) == JOINED


def test_a_coordinator_with_the_wrong_secret_is_refused(binary: Path, tmp_path: Path) -> None:
    with ExitStack() as stack:
        group = Group(binary, tmp_path, stack)
        [founder] = group.found(1)
        await_members(founder, [founder])
        group.variables = {**group.variables, "STADDLE_CLUSTER_SECRET": "0" * 32}
        stranger = group.new_coordinator("stranger")
        stranger.start(f"--peers={founder.address}")
        eventually(lambda: "secret" in stranger.service.output(), "the coordinator says why it was refused")
        assert [address for _, address, _ in ask(founder, "SHOW COORDINATORS")] == [founder.address]


def test_a_worker_comes_back_when_one_that_took_its_name_leaves(binary: Path, tmp_path: Path) -> None:
    with ExitStack() as stack:
        group = Group(binary, tmp_path, stack)
        [coordinator] = group.found(1)
        group.start_worker("first")
        coordinator.await_health()
        twin = group.start_worker("twin")
        twin.kill()
        twin.command[twin.command.index("--name=twin")] = "--name=first"
        twin.start()
        eventually(lambda: "joined" in twin.service.output(), "the twin joins")
        twin.kill()
        eventually(lambda: group.workers[0].service.output().count("joined") > 1, "the first joins again")
        coordinator.await_health()


def test_a_worker_cannot_create_a_warehouse_with_an_invalid_name(binary: Path, tmp_path: Path) -> None:
    with ExitStack() as stack:
        group = Group(binary, tmp_path, stack)
        [coordinator] = group.found(1)
        await_members(coordinator, [coordinator])
        worker = group.start_worker("worker", warehouse="BI")
        eventually(lambda: "lower-case" in worker.service.output(), "the worker says why it was refused")
        assert [name for name, *_ in ask(coordinator, "SHOW WAREHOUSES")] == ["default"]


def test_two_workers_cannot_share_a_folder(cluster: Cluster, tmp_path: Path) -> None:
    cluster.start_coordinator()
    cluster.start_worker("first")
    cluster.connect()
    (tmp_path / "second").symlink_to(tmp_path / "first")
    second = cluster.start_worker("second")
    eventually(lambda: "another worker is using" in second.output(), "the second worker is refused")
