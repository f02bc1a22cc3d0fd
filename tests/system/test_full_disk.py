"""A full disk gives errors, and damages nothing."""

import errno
import resource
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from bench.group import Group, Node
from bench.server import healthy
from bench.sizes import MIB
from tests.system.client import column, eventually, fails, value
from tests.system.groups import OUTCOME_UNKNOWN, ask

DISK_FULL = "53100"
# Without this, a write past RLIMIT_FSIZE kills the process instead of failing.
IGNORING_SIGXFSZ = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"]
ROWS = 300_000
SPILLING = "SELECT count(*) FROM (SELECT s FROM (SELECT repeat('x', 200) || n AS s FROM t) AS wide GROUP BY s) AS g"


@pytest.fixture
def group(binary: Path, tmp_path: Path) -> Iterator[Group]:
    """The node named "small" has a disk of its own, if this user may mount one."""
    disk = tmp_path / "small"
    disk.mkdir()
    with ExitStack() as stack:
        mount = ["mount", "-t", "tmpfs", "-o", "size=192m", "tmpfs", str(disk)]
        if subprocess.run(mount, capture_output=True).returncode == 0:
            stack.callback(lambda: subprocess.run(["umount", disk], check=True))
        yield Group(binary, tmp_path, stack)


@contextmanager
def full_disk(node: Node) -> Iterator[None]:
    if node.folder.is_mount():
        ballast = node.folder / "ballast"
        with pytest.raises(OSError) as refusal, ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(MIB))
        assert refusal.value.errno == errno.ENOSPC
        yield
        ballast.unlink()
    else:
        limits = resource.prlimit(node.service.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(node.service.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        yield
        resource.prlimit(node.service.pid, resource.RLIMIT_FSIZE, limits)


def test_on_a_worker(group: Group) -> None:
    [coordinator] = group.found(1)
    worker = group.start_worker("small", memory_bytes=32 * MIB, launcher=IGNORING_SIGXFSZ)
    coordinator.await_health()
    with closing(coordinator.connect()) as db:
        db.execute("SET use_result_cache = off")
        db.execute(f"CREATE TABLE t AS SELECT n FROM generate_series(1, {ROWS}) AS s (n)")
        with full_disk(worker):
            # A cache that cannot be written is no reason to fail.
            assert value(db, "SELECT sum(n) FROM t") == sum(range(ROWS + 1))
            with fails(DISK_FULL):
                db.execute(SPILLING)
        assert value(db, SPILLING) == ROWS
        assert worker.is_running
        worker.kill()
        worker.start()
        coordinator.await_health()
        assert value(db, "SELECT sum(n) FROM t") == sum(range(ROWS + 1))


def test_on_a_coordinator(group: Group) -> None:
    coordinator = group.new_coordinator("small")
    coordinator.command[:0] = IGNORING_SIGXFSZ
    coordinator.start()
    group.start_worker("worker")
    coordinator.await_health()
    ask(coordinator, "CREATE TABLE t AS SELECT 0 AS n")

    written: list[int] = []
    # The log may have room left in what it has allocated. A view's text uses that up quickly,
    # and needs nothing of the bucket, which RLIMIT_FSIZE would affect too.
    with closing(coordinator.connect()) as db, full_disk(coordinator), pytest.raises(psycopg.Error) as refusal:
        for n in range(1000):
            db.execute(f"CREATE VIEW v{n} AS SELECT '{'x' * 100_000}' AS filler")
            written.append(n)
    assert refusal.value.sqlstate in (DISK_FULL, OUTCOME_UNKNOWN), f"{refusal.value}\n{coordinator.service.log_tail()}"
    allowed = [written, [*written, len(written)]] if refusal.value.sqlstate == OUTCOME_UNKNOWN else [written]

    eventually(
        lambda: healthy(coordinator.http_port) or not coordinator.is_running,
        "the coordinator recovers, or exits so that it can be restarted",
    )
    if not coordinator.is_running:
        assert coordinator.service.exit_status() == 1
        coordinator.start()
    coordinator.await_health()
    ask(coordinator, "INSERT INTO t VALUES (-1)")
    coordinator.kill()
    coordinator.start()
    coordinator.await_health()
    with closing(coordinator.connect()) as db:
        assert column(db, "SELECT n FROM t ORDER BY n") == [-1, 0]
        views = column(db, "SELECT viewname FROM pg_views WHERE schemaname = 'public'")
        assert sorted(int(name.removeprefix("v")) for name in views) in allowed
