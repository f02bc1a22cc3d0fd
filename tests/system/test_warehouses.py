"""Named warehouses under `staddle start`, which starts and ends their workers."""

import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
import pytest
from psycopg.rows import dict_row

from bench.processes import family
from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.activity import has_ended
from tests.system.client import Connection, column, connect, eventually, fails, rows, value
from tests.system.concurrency import finished, in_background, waiting
from tests.system.plans import explain
from tests.system.wire import logged_in, query

JOIN = "SELECT count(*), sum(a.n) FROM t a JOIN t b ON a.n = b.n"
JOINED = [(1000, 500500)]
LARGE = "SELECT repeat('x', 1000) || g FROM t, generate_series(n, n + 49) AS s (g)"
ENDLESS = "SELECT max(g) FROM generate_series(1, 1000000000000000) AS s (g)"


@dataclass(frozen=True)
class Warehouse:
    name: str
    server: Running
    dsn: str
    admin: Connection

    def create(self, options: str = "") -> None:
        self.admin.execute(f"CREATE WAREHOUSE {self.name} {options}")

    def alter(self, action: str) -> None:
        self.admin.execute(f"ALTER WAREHOUSE {self.name} {action}")

    def shown(self) -> dict[str, Any]:
        listed = self.admin.cursor(row_factory=dict_row).execute("SHOW WAREHOUSES")
        [row] = [row for row in listed if row["name"] == self.name]
        return row

    def await_shown(self, **expected: object) -> None:
        eventually(lambda: expected.items() <= self.shown().items(), f"SHOW WAREHOUSES gives {expected}")

    def processes(self) -> list[int]:
        found = []
        for pid in family(self.server.service.pid):
            with suppress(OSError):
                if f"--warehouse={self.name}" in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                    found.append(pid)
        return found

    def await_workers(self, count: int) -> None:
        self.await_shown(running_workers=count)
        eventually(lambda: len(self.processes()) == count, f"the warehouse has {count} processes")

    @contextmanager
    def session(self) -> Iterator[Connection]:
        with closing(connect(self.dsn)) as db:
            db.execute(f"USE WAREHOUSE {self.name}; SET use_result_cache = off")
            yield db

    @contextmanager
    def long_query(self) -> Iterator[None]:
        """It has no rows until its end, and so keeps its slot."""
        with logged_in(self.dsn) as wire:
            assert not wire.ask(query(f"USE WAREHOUSE {self.name}")).sqlstates
            wire.socket.sendall(query(ENDLESS))
            yield


@pytest.fixture(scope="module")
def warehouse(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    with Server(binary, tmp_path_factory.mktemp("warehouses"), 512 * MIB).launch() as running:
        yield running


@pytest.fixture
def bi(warehouse: Running, dsn: str, db: Connection) -> Iterator[Warehouse]:
    """A name that no warehouse has yet, and a table."""
    db.execute("CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n FROM generate_series(1, 1000) AS s (n)")
    named = Warehouse(f"bi_{secrets.token_hex(4)}", warehouse, dsn, db)
    yield named
    db.execute(f"DROP WAREHOUSE IF EXISTS {named.name}")


def test_a_warehouse_is_created_used_and_dropped(bi: Warehouse) -> None:
    bi.create("WITH WORKERS = 2 MIN_CLUSTER_COUNT = 1 MAX_CLUSTER_COUNT = 3 AUTO_SUSPEND = 300")
    bi.await_shown(state="STARTED", workers=2, min_cluster_count=1, max_cluster_count=3, auto_suspend=300)
    bi.await_workers(2)
    with fails("42710"):
        bi.create()
    bi.admin.execute(f"CREATE WAREHOUSE IF NOT EXISTS {bi.name} WORKERS = 3")
    assert bi.shown()["workers"] == 2
    with bi.session() as db:
        assert "on 2 workers" in explain(db, JOIN)
        db.execute("INSERT INTO t VALUES (0)")
        assert value(bi.admin, "SELECT count(*) FROM t") == 1001
        bi.admin.execute(f"DROP WAREHOUSE {bi.name}")
        with fails("42704"):
            db.execute(JOIN)
    assert bi.name not in column(bi.admin, "SHOW WAREHOUSES")
    eventually(lambda: not bi.processes(), "its workers have ended")


def test_a_size_is_a_number_of_workers(bi: Warehouse) -> None:
    bi.create("WAREHOUSE_SIZE = 'SMALL' INITIALLY_SUSPENDED = true")
    bi.await_shown(state="SUSPENDED", workers=2, running_workers=0)
    bi.alter("SET WAREHOUSE_SIZE = 'XSMALL'")
    bi.await_shown(state="SUSPENDED", workers=1)
    assert bi.processes() == []


@pytest.mark.parametrize(
    "options", ["WORKERS = 0", "WAREHOUSE_SIZE = 'HUGE'", "MIN_CLUSTER_COUNT = 3 MAX_CLUSTER_COUNT = 2"]
)
def test_impossible_options_are_refused(bi: Warehouse, options: str) -> None:
    with fails("22023"):
        bi.create(options)


@pytest.mark.parametrize("statement", ["USE WAREHOUSE nope", "ALTER WAREHOUSE nope SUSPEND", "DROP WAREHOUSE nope"])
def test_an_unknown_warehouse_is_named(db: Connection, statement: str) -> None:
    with fails("42704", '"nope"'):
        db.execute(statement)


def test_resizing_fails_no_query(bi: Warehouse) -> None:
    bi.create("WORKERS = 1")
    with bi.session() as db:

        def answers_and_has(workers: int) -> bool:
            assert rows(db, JOIN) == JOINED
            return len(bi.processes()) == workers and f"on {workers} worker" in explain(db, JOIN)

        bi.alter("SET WORKERS = 4")
        eventually(lambda: answers_and_has(4), "queries run on four workers")
        # Too large for the buffers, and past being retried: its workers must stay until it has been read.
        with logged_in(bi.dsn) as wire:
            wire.ask(query(f"USE WAREHOUSE {bi.name}"))
            assert wire.ask(query(LARGE), until="DZ").rows
            bi.alter("SET WORKERS = 1")
            eventually(lambda: "on 1 worker" in explain(db, JOIN), "new queries run on one worker")
            assert wire.ask().tags == ["SELECT 50000"]
        eventually(lambda: answers_and_has(1), "the other workers have ended")


def test_warehouses_share_no_worker(bi: Warehouse) -> None:
    bi.create("WORKERS = 1")
    bi.await_workers(1)
    [worker] = bi.processes()
    with closing(connect(bi.dsn, options=f"-c warehouse={bi.name}")) as db:
        os.kill(worker, signal.SIGSTOP)
        try:
            held_up = waiting(db, JOIN)
            assert rows(bi.admin, JOIN) == JOINED
        finally:
            os.kill(worker, signal.SIGCONT)
        assert finished(held_up) == "SELECT 1"


def test_a_query_resumes_a_suspended_warehouse(bi: Warehouse) -> None:
    bi.create("WORKERS = 2")
    bi.await_workers(2)
    bi.alter("SUSPEND")
    bi.await_workers(0)
    assert bi.shown()["state"] == "SUSPENDED"
    with bi.session() as db:
        assert rows(db, JOIN) == JOINED
    bi.await_shown(state="STARTED", running_workers=2)


def test_without_auto_resume_it_must_be_resumed(bi: Warehouse) -> None:
    bi.create("AUTO_RESUME = false INITIALLY_SUSPENDED = true")
    with bi.session() as db:
        with pytest.raises(psycopg.Error, match="suspended"):
            db.execute(JOIN)
        assert bi.processes() == []
        bi.alter("RESUME")
        assert rows(db, JOIN) == JOINED


def test_an_idle_warehouse_suspends_and_a_busy_one_does_not(bi: Warehouse) -> None:
    bi.create("AUTO_SUSPEND = 1")
    with bi.long_query():
        bi.await_shown(running=1)
        workers, seconds = bi.processes(), bi.shown()["worker_seconds"]
        eventually(lambda: bi.shown()["worker_seconds"] >= seconds + 2, "AUTO_SUSPEND has passed")
        assert (bi.shown()["state"], bi.processes()) == ("STARTED", workers)
    bi.await_shown(state="SUSPENDED")
    bi.await_workers(0)
    with bi.session() as db:
        assert rows(db, JOIN) == JOINED


def test_suspending_lets_a_slow_reader_finish(bi: Warehouse) -> None:
    bi.create("WORKERS = 2")
    with logged_in(bi.dsn) as wire:
        wire.ask(query(f"USE WAREHOUSE {bi.name}"))
        assert wire.ask(query(LARGE), until="DZ").rows
        bi.alter("SUSPEND")
        bi.await_shown(state="SUSPENDED", started_clusters=0)
        assert wire.ask().tags == ["SELECT 50000"]
    bi.await_workers(0)


def test_clusters_are_added_for_a_queue_and_removed_when_idle(bi: Warehouse) -> None:
    bi.create("WORKERS = 1 MAX_CLUSTER_COUNT = 2 MAX_CONCURRENCY_LEVEL = 1 AUTO_SUSPEND = 1")
    with bi.long_query():
        bi.await_shown(started_clusters=1, running=1)
        with bi.long_query(), bi.long_query():
            bi.await_shown(started_clusters=2, running=2, queued=1)
            bi.await_workers(2)
        bi.await_shown(started_clusters=1, running=1, queued=0)
        bi.await_workers(1)


def test_a_short_query_passes_queued_long_ones(bi: Warehouse) -> None:
    bi.create("MAX_CONCURRENCY_LEVEL = 1")
    with bi.session() as db, ExitStack() as long_queries:
        long_queries.enter_context(bi.long_query())
        bi.await_shown(running=1)
        with bi.session() as patient:
            queued = in_background(patient, "SELECT max(g) FROM generate_series(1, 6000000) AS s (g)")
            bi.await_shown(running=1, queued=1)
            assert rows(db, JOIN) == JOINED
            db.execute("SET statement_timeout = '200ms'")
            with fails("57014"):
                db.execute(ENDLESS)
            bi.await_shown(running=1, queued=1)
            long_queries.close()
            assert finished(queued) == "SELECT 1"


def test_worker_seconds_and_bytes_are_metered(bi: Warehouse) -> None:
    bi.create("INITIALLY_SUSPENDED = true")
    assert rows(bi.admin, JOIN) == JOINED
    assert (bi.shown()["worker_seconds"], bi.shown()["bytes_scanned"]) == (0, 0)
    with bi.session() as db:
        assert rows(db, JOIN) == JOINED
    eventually(lambda: bi.shown()["worker_seconds"] > 0 and bi.shown()["bytes_scanned"] > 0, "both meters have run")
    before = bi.shown()
    bi.alter("SUSPEND")
    bi.await_workers(0)
    assert bi.shown()["worker_seconds"] >= before["worker_seconds"]
    assert bi.shown()["bytes_scanned"] == before["bytes_scanned"]


def test_using_a_warehouse_takes_a_grant(bi: Warehouse) -> None:
    bi.create("INITIALLY_SUSPENDED = true")
    ann = f"ann_{bi.name}"
    bi.admin.execute(f"""
        CREATE USER {ann} PASSWORD 'sesame';
        GRANT CONNECT ON DATABASE {bi.admin.info.dbname} TO {ann};
        GRANT USAGE ON SCHEMA public TO {ann};
        GRANT SELECT ON t TO {ann}
    """)
    with closing(connect(bi.dsn, user=ann, password="sesame")) as hers:
        assert rows(hers, JOIN) == JOINED
        for choice in (f"USE WAREHOUSE {bi.name}", f"SET warehouse = {bi.name}"):
            with fails("42501"):
                hers.execute(f"{choice}; {JOIN}")
        assert bi.processes() == []

        bi.admin.execute(f"GRANT USAGE ON WAREHOUSE {bi.name} TO {ann}")
        hers.execute(f"USE WAREHOUSE {bi.name}; SET use_result_cache = off")
        assert rows(hers, JOIN) == JOINED
        for statement in ("ALTER WAREHOUSE {} SET WORKERS = 2", "DROP WAREHOUSE {}", "CREATE WAREHOUSE {}_too"):
            with fails("42501"):
                hers.execute(statement.format(bi.name))
        bi.admin.execute(f"REVOKE USAGE ON WAREHOUSE {bi.name} FROM {ann}")
        with fails("42501"):
            hers.execute(JOIN)


def test_a_query_that_would_scan_too_much_is_refused(db: Connection) -> None:
    db.execute("CREATE TABLE wide AS SELECT n, random() AS noise FROM generate_series(1, 100000) AS s (n)")
    db.execute("SET max_bytes_scanned = '100kB'")
    for statement in ("SELECT sum(noise) FROM wide", "INSERT INTO wide SELECT * FROM wide"):
        with fails("54000", "max_bytes_scanned"):
            db.execute(statement)
    assert rows(db, "SELECT noise FROM wide WHERE n < 0") == []
    db.execute("SET max_bytes_scanned = '10GB'")
    assert value(db, "SELECT count(*) FROM wide WHERE noise < 2") == 100000


@pytest.mark.parametrize("fate", ["dies", "hangs"])
def test_statements_outlive_a_worker_and_write_once(bi: Warehouse, fate: str) -> None:
    bi.create("WORKERS = 2")
    bi.await_workers(2)
    bi.admin.execute("CREATE TABLE copied (n bigint) DISTRIBUTED BY (n)")
    victim = bi.processes()[0]
    with bi.session() as reader, bi.session() as writer:
        os.kill(victim, signal.SIGSTOP)
        try:
            read = in_background(reader, "SELECT a.n FROM t a JOIN t b ON a.n = b.n ORDER BY 1")
            write = waiting(writer, "INSERT INTO copied SELECT n FROM t")
            if fate == "dies":
                os.kill(victim, signal.SIGKILL)
            assert (finished(read), finished(write)) == ("SELECT 1000", "INSERT 0 1000")
        finally:
            if not has_ended(victim):
                os.kill(victim, signal.SIGCONT)
        bi.await_workers(2)
        assert rows(reader, "SELECT count(*), sum(n) FROM copied") == JOINED
