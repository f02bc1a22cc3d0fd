"""Clients' ports and the connections between nodes are encrypted."""

import json
import socket
import stat
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
from adbc_driver_flightsql import dbapi
from psycopg.conninfo import make_conninfo

from bench.group import Group
from bench.processes import LOOPBACK
from bench.relay import Relay
from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import PATIENCE_SECONDS, connect, copy_in, eventually, psql, value
from tests.system.visitors import fetch, over_flight
from tests.system.wire import before_login, message, startup

ONLY_ENCRYPTED = "takes only encrypted connections"
SSL_REQUEST = message("", bytes([4, 210, 22, 47]))


@pytest.fixture(scope="module")
def server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Server:
    return Server(binary, tmp_path_factory.mktemp("tls"), 256 * MIB, flags=("--tls=on",))


@pytest.fixture(scope="module")
def secure(server: Server) -> Iterator[Running]:
    with server.launch() as running:
        yield running


@pytest.fixture
def root(server: Server, secure: Running) -> Path:
    return server.data_dir / "tls.crt"


@pytest.fixture
def unrelated(tmp_path: Path) -> Path:
    return self_signed(tmp_path / "unrelated")


def self_signed(stem: Path, algorithm: str = "ec -pkeyopt ec_paramgen_curve:P-256") -> Path:
    """As operators make one. Its key is beside it."""
    request = f"req -x509 -newkey {algorithm} -nodes -subj /CN=shop -addext subjectAltName=IP:{LOOPBACK}"
    files = ["-keyout", f"{stem}.key", "-out", f"{stem}.crt"]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return stem.with_suffix(".crt")


def serving(binary: Path, certificate: Path) -> Server:
    flags = (f"--tls-cert={certificate}", f"--tls-key={certificate.with_suffix('.key')}")
    return Server(binary, certificate.parent, 256 * MIB, flags=flags)


def load(binary: Path, folder: Path, dsn: str, *flags: str) -> subprocess.CompletedProcess[str]:
    (folder / "numbers.csv").write_text("n\n1\n")
    command = [str(binary), "load", str(folder / "numbers.csv"), f"--url={dsn}", *flags]
    return subprocess.run(command, env={}, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def check_every_port(running: Running, root: Path) -> None:
    login = ("staddle", running.password)
    dsn = make_conninfo(running.dsn, sslmode="verify-full", sslrootcert=str(root), channel_binding="require")
    assert psql(dsn, "-c", "SELECT 42").stdout == "42\n"
    assert over_flight(running, "SELECT 42", login, root=root) == [(42,)]
    assert json.loads(fetch(running, "/v1/sql", {"sql": "SELECT 42"}, login, root)[1])["rows"] == [[42]]


def test_every_port_shows_the_generated_certificate(secure: Running, root: Path) -> None:
    check_every_port(secure, root)
    assert stat.S_IMODE(root.with_suffix(".key").stat().st_mode) == 0o600
    assert f"https://{LOOPBACK}:{secure.http_port}/" in secure.service.output()


def test_no_port_takes_a_login_in_the_clear(secure: Running) -> None:
    login = ("staddle", secure.password)
    with pytest.raises(psycopg.OperationalError, match=ONLY_ENCRYPTED):
        connect(secure.dsn, sslmode="disable")
    with pytest.raises(dbapi.Error, match=ONLY_ENCRYPTED):
        over_flight(secure, "SELECT 1", login)
    for status, text in (fetch(secure, "/v1/sql", {"sql": "SELECT 1"}, login), fetch(secure, "/")):
        assert status == 403 and ONLY_ENCRYPTED in text


@pytest.mark.parametrize("path", ["/health", "/metrics"])
def test_probes_work_with_or_without_tls(secure: Running, root: Path, path: str) -> None:
    assert (fetch(secure, path)[0], fetch(secure, path, root=root)[0]) == (200, 200)


def test_a_login_sent_before_the_handshake_is_not_taken_for_an_encrypted_one(secure: Running) -> None:
    with before_login(secure.port) as wire:
        wire.socket.sendall(SSL_REQUEST + startup())
        assert wire.socket.recv(1) == b"S"
        assert wire.socket.recv(1) in (b"", b"\x15")  # Nothing, or a TLS alert.


def test_bulk_rows_and_cancel_requests_pass_through_tls(secure: Running) -> None:
    lines = b"".join(b"%d\t%s\n" % (n, b"x" * 200) for n in range(5000))
    with connect(secure.dsn, sslmode="require") as db:
        db.execute("CREATE TEMP TABLE t (n int, filler text)")
        copy_in(db, "COPY t FROM STDIN", lines)
        with db.cursor().copy("COPY (TABLE t ORDER BY n) TO STDOUT") as copy:
            assert b"".join(copy) == lines
        db.pgconn.send_query(b"SELECT pg_sleep(600)")

        def is_canceled() -> bool:
            db.cancel()
            db.pgconn.consume_input()
            return not db.pgconn.is_busy()

        eventually(is_canceled, "the statement has ended")
        results = list(iter(db.pgconn.get_result, None))
        assert b"user request" in results[0].error_message


def test_loopback_is_in_the_clear_by_default(embedded: Running) -> None:
    with pytest.raises(psycopg.OperationalError, match="does not support SSL"):
        connect(embedded.dsn, sslmode="require")


def test_the_generated_certificate_outlives_a_restart(server: Server, tmp_path: Path) -> None:
    own, root = replace(server, folder=tmp_path), tmp_path / "trusted.crt"
    with own.launch():
        root.write_bytes((own.data_dir / "tls.crt").read_bytes())
    with own.launch() as running:
        check_every_port(running, root)


def test_a_given_certificate_turns_tls_on(binary: Path, tmp_path: Path) -> None:
    certificate = self_signed(tmp_path / "own")
    with serving(binary, certificate).launch() as running:
        check_every_port(running, certificate)
        with pytest.raises(psycopg.OperationalError, match=ONLY_ENCRYPTED):
            connect(running.dsn, sslmode="disable")
        loaded = load(binary, tmp_path, running.dsn, f"--root-certificate={certificate}")
        assert loaded.returncode == 0, loaded.stderr


def test_libpq_logs_in_under_a_certificate_that_it_cannot_bind_to(binary: Path, tmp_path: Path) -> None:
    with serving(binary, self_signed(tmp_path / "own", "ed25519")).launch() as running:
        answered = psql(running.dsn, "-c", "SELECT 42")
        assert answered.stdout == "42\n", answered.stderr


@pytest.mark.parametrize("fault", ["missing", "garbled", "another key"])
def test_an_unusable_certificate_stops_the_start(binary: Path, tmp_path: Path, unrelated: Path, fault: str) -> None:
    certificate = self_signed(tmp_path / "own")
    if fault == "missing":
        certificate.unlink()
    else:
        certificate.write_text("nonsense" if fault == "garbled" else unrelated.read_text())
    ports = ["--port=0", "--http-port=0", "--flight-port=0"]
    command = [str(binary), "start", f"--data-dir={tmp_path / 'data'}", *ports, *serving(binary, certificate).flags]
    refused = subprocess.run(command, env={}, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert refused.returncode == 1 and "own.crt" in refused.stderr


def test_load_checks_the_certificate_when_given_a_root(
    binary: Path, secure: Running, root: Path, unrelated: Path, tmp_path: Path
) -> None:
    assert load(binary, tmp_path, secure.dsn).returncode == 0
    assert load(binary, tmp_path, secure.dsn, f"--root-certificate={root}").returncode == 0
    refused = load(binary, tmp_path, secure.dsn, f"--root-certificate={unrelated}")
    assert refused.returncode == 1 and "certificate" in refused.stderr
    with connect(secure.dsn) as db:
        assert value(db, "SELECT count(*) FROM numbers") == 2


def test_load_with_a_root_refuses_a_server_without_tls(binary: Path, dsn: str, unrelated: Path, tmp_path: Path) -> None:
    refused = load(binary, tmp_path, dsn, f"--root-certificate={unrelated}")
    assert refused.returncode == 1 and "TLS" in refused.stderr


class Tap(Relay):
    def __init__(self, target_port: int, heard: bytearray) -> None:
        super().__init__(target_port)
        self._heard = heard

    def passes(self, client: socket.socket, data: bytes, *, is_reply: bool) -> bool:
        self._heard += data
        return True


@pytest.mark.parametrize(("tls", "is_readable"), [("on", False), ("auto", True)])
def test_nodes_encrypt_what_passes_between_them(binary: Path, tmp_path: Path, tls: str, is_readable: bool) -> None:
    """`auto`, which leaves loopback in the clear, shows that the tap would hear the text."""
    heard = bytearray()
    with ExitStack() as stack:
        group = Group(binary, tmp_path, stack, front=lambda _, port: stack.enter_context(Tap(port, heard)).port)
        group.variables["STADDLE_TLS"] = tls
        first, second = group.found(2)
        group.start_worker("worker")
        with first.session() as one, second.session() as other:
            one.execute("CREATE TABLE named_in_the_log AS SELECT 'row_' || 'of_the_table' AS v")
            assert other.execute("SELECT upper(v) FROM named_in_the_log") == [("ROW_OF_THE_TABLE",)]
    assert [text in heard for text in (b"named_in_the_log", b"ROW_OF_THE_TABLE")] == [is_readable] * 2


def test_a_worker_joins_only_with_tls_and_the_secret(binary: Path, tmp_path: Path) -> None:
    with ExitStack() as stack:
        group = Group(binary, tmp_path, stack)
        plain = group.variables
        group.variables = {**plain, "STADDLE_TLS": "on"}
        [coordinator] = group.found(1)
        group.start_worker("trusted")
        coordinator.await_health()
        group.variables = {**group.variables, "STADDLE_CLUSTER_SECRET": "another"}
        stranger = group.start_worker("stranger").service
        group.variables = plain
        careless = group.start_worker("careless").service
        assert careless.exit_status() == 1 and ONLY_ENCRYPTED in careless.output()
        assert stranger.exit_status() == 1 and "cluster secret" in stranger.output()
        with coordinator.session() as session:
            assert session.execute("SELECT name FROM system.workers") == [("trusted",)]
