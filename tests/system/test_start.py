"""`staddle start` and `staddle demo`: settings, the first password, and the processes' lifetime."""

import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from bench.processes import LOOPBACK, Service, family, free_ports
from bench.server import Running, Server, environment, healthy
from bench.sizes import MIB
from tests.system.activity import has_ended
from tests.system.client import connect, eventually, fails, psql, value


@contextmanager
def run(binary: Path, folder: Path, *arguments: str, **settings: str) -> Iterator[tuple[Service, int, int]]:
    """Gives the folder and the ports as variables. Yields the process, its SQL port and its HTTP port."""
    port, http_port, flight_port = free_ports(3)
    defaults = {"data_dir": folder / "data", "port": port, "http_port": http_port, "flight_port": flight_port}
    variables = {f"STADDLE_{name.upper()}": str(setting) for name, setting in (defaults | settings).items()}
    with Service([str(binary), *arguments], environment(variables), folder / "staddle.log") as service:
        yield service, port, http_port


def test_a_password_is_generated_once_and_kept_private(binary: Path, tmp_path: Path) -> None:
    file, passwords = tmp_path / "data" / "password", set()
    for _ in range(2):
        with run(binary, tmp_path, "start") as (service, port, http_port):
            service.wait_until(lambda: healthy(http_port))
            passwords.add(password := file.read_text().strip())
            assert psql(Running(service, port, http_port, password).dsn, "-c", "SELECT 1").stdout == "1\n"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert passwords == {password}
    assert len(password) >= 16


def test_every_flag_is_also_a_variable(binary: Path, tmp_path: Path) -> None:
    storage, password = tmp_path / "elsewhere", "given by the operator"
    settings = {"workers": "2", "storage": str(storage), "memory_limit": "256MiB", "password": password}
    with run(binary, tmp_path, "start", **settings) as (service, port, http_port):
        service.wait_until(lambda: healthy(http_port))
        with connect(Running(service, port, http_port, password).dsn) as db:
            db.execute("CREATE TABLE t AS SELECT 1 AS n")
        assert len(family(service.pid)) == 3
    assert list(storage.rglob("*.parquet"))
    # The workers' cache files are huge, though sparse.
    written = [path for path in tmp_path.rglob("*") if path.is_file() and "workers" not in path.parts]
    assert [path for path in written if password.encode() in path.read_bytes()] == []


def test_a_flag_beats_its_variable(binary: Path, tmp_path: Path) -> None:
    with run(binary, tmp_path, "start", f"--data-dir={tmp_path / 'flag'}") as (service, _, http_port):
        service.wait_until(lambda: healthy(http_port))
    assert (tmp_path / "flag" / "password").exists()
    assert not (tmp_path / "data").exists()


def test_by_default_nothing_listens_beyond_loopback(three_workers: Running) -> None:
    sockets = set()
    for pid in family(three_workers.service.pid):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    entries = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    listening = [entry[1] for entry in entries if entry[3] == "0A" and f"socket:[{entry[9]}]" in sockets]
    assert {address.partition(":")[0] for address in listening} == {"0100007F"}


def test_a_taken_port_ends_the_start_with_a_message(binary: Path, tmp_path: Path, embedded: Running) -> None:
    with run(binary, tmp_path, "start", port=str(embedded.port)) as (service, _, _):
        assert service.exit_status() == 1
        assert str(embedded.port) in service.output()


def test_two_servers_cannot_share_a_data_folder(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path / "first", 256 * MIB)
    with server.start() as session, run(binary, tmp_path, "start", data_dir=str(server.data_dir)) as (second, _, _):
        assert second.exit_status() == 1
        assert str(server.data_dir) in second.output()
        assert session.execute("SELECT 1") == [(1,)]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_workers_end_with_their_server(binary: Path, tmp_path: Path, how: signal.Signals) -> None:
    with Server(binary, tmp_path, 512 * MIB, workers=2).launch() as running:
        server, *workers = family(running.service.pid)
        assert len(workers) == 2
        os.kill(server, how)
        try:
            assert running.service.exit_status() == (0 if how == signal.SIGTERM else -how)
            eventually(lambda: all(map(has_ended, workers)), "the workers end")
        finally:
            for worker in workers:
                if not has_ended(worker):
                    os.kill(worker, signal.SIGKILL)


def test_a_worker_that_dies_is_replaced(binary: Path, tmp_path: Path) -> None:
    with Server(binary, tmp_path, 256 * MIB, workers=1).start() as session:
        session.execute("CREATE TABLE t AS SELECT 1 AS n")
        _, worker = family(session.service.pid)
        os.kill(worker, signal.SIGKILL)
        assert session.execute("SELECT n FROM t") == [(1,)]


def test_the_demo_times_queries_then_serves(binary: Path, tmp_path: Path) -> None:
    with run(binary, tmp_path, "demo") as (service, port, http_port):
        service.wait_until(lambda: "psql " in service.output())
        printed = service.output()
        assert len(re.findall(r"\d ?m?s\b", printed)) >= 3
        assert LOOPBACK in printed or "localhost" in printed
        assert str(port) in printed
        password = (tmp_path / "data" / "password").read_text().strip()
        with connect(Running(service, port, http_port, password).dsn) as db:
            assert value(db, "SELECT count(*) FROM demo.sales") > 0
        os.kill(service.pid, signal.SIGTERM)
        assert service.exit_status() == 0


def test_a_stop_is_told_to_clients(binary: Path, tmp_path: Path) -> None:
    with Server(binary, tmp_path, 256 * MIB).launch() as running, connect(running.dsn) as db:
        os.kill(running.service.pid, signal.SIGTERM)
        with fails("57P01"):
            db.execute("SELECT max(md5(n::text)) FROM generate_series(1, 10000000000) AS g (n)")
        assert running.service.exit_status() == 0
