"""Nobody gets in without the password."""

import http.client
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from adbc_driver_flightsql import dbapi
from psycopg.conninfo import make_conninfo

from bench.processes import LOOPBACK
from bench.server import Running
from tests.system.client import PATIENCE_SECONDS, Connection, connect, psql, rows, value
from tests.system.visitors import PASSWORD, fetch, new_user, over_flight
from tests.system.wire import before_login, message, query, startup

ASKS_FOR_SCRAM = struct.pack("!i", 10) + b"SCRAM-SHA-256\0\0"


def test_the_first_user_logs_in_with_scram(embedded: Running) -> None:
    with connect(embedded.dsn, require_auth="scram-sha-256") as db:
        assert rows(db, "SELECT current_user, current_database()") == [("staddle", "staddle")]


def test_login_reports_the_settings_that_drivers_rely_on(embedded: Running) -> None:
    expected = {"client_encoding": "UTF8", "integer_datetimes": "on", "standard_conforming_strings": "on"}
    with connect(embedded.dsn, application_name="nightly", options="-c TimeZone=Asia/Tokyo") as db:
        assert {name: db.info.parameter_status(name) for name in expected} == expected
        assert db.info.server_version >= 140000
        assert db.info.parameter_status("TimeZone") == "Asia/Tokyo"
        assert value(db, "SHOW application_name") == "nightly"


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ({"password": "wrong"}, 'password authentication failed for user "staddle"'),
        ({"user": "nobody"}, 'password authentication failed for user "nobody"'),
        ({"dbname": "nowhere"}, 'database "nowhere" does not exist'),
        ({"dbname": "nowhere", "password": "wrong"}, "password authentication failed"),
    ],
)
def test_a_bad_login_is_refused(embedded: Running, override: dict[str, str], complaint: str) -> None:
    with pytest.raises(psycopg.OperationalError, match=complaint):
        connect(embedded.dsn, **override)
    refused = psql(make_conninfo(embedded.dsn, **override), "-c", "SELECT 1")
    assert refused.returncode == 2
    assert complaint in refused.stderr
    assert psql(embedded.dsn, "-c", "SELECT 1").stdout == "1\n"


@pytest.mark.parametrize("user", ["staddle", "nobody"])
def test_the_challenge_does_not_reveal_whether_a_user_exists(embedded: Running, user: str) -> None:
    with before_login(embedded.port) as wire:
        assert wire.ask(startup(user), until="R").messages == [("R", ASKS_FOR_SCRAM)]


@pytest.mark.parametrize("instead", [query("SELECT 1"), message("p", b"plain password\0")], ids=["query", "password"])
def test_the_challenge_cannot_be_skipped(embedded: Running, instead: bytes) -> None:
    with before_login(embedded.port) as wire:
        wire.ask(startup(), until="R")
        assert wire.ask(instead).kinds == "E"


def test_guesses_take_turns_across_connections_and_protocols(embedded: Running, db: Connection, dsn: str) -> None:
    ann = new_user(db)

    def guess(number: int) -> None:
        if number == 0:
            with pytest.raises(dbapi.Error, match="password authentication failed"):
                over_flight(embedded, "SELECT 1", (ann, "wrong"))
        elif number == 1:
            assert fetch(embedded, "/v1/sql", {"sql": "SELECT 1"}, (ann, "wrong"))[0] == 401
        else:
            with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
                connect(dsn, user=ann, password="wrong")

    started = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(guess, range(4)))
    with connect(dsn, user=ann, password=PASSWORD):
        # The fourth attempt waits 0.25 s and the fifth 0.5 s. A slow machine can only add to that.
        assert time.monotonic() - started >= 0.75


def test_a_stranger_cannot_send_much(embedded: Running) -> None:
    with before_login(embedded.port) as wire:
        assert wire.ask(startup("x" * 10_000)).sqlstates == ["08P01"]
    # The body never comes, so the answer shows that the server did not wait for it.
    for header, status in [(("Content-Length", str(2**30)), 401), (("Padding", "x" * 70_000), 431)]:
        with closing(http.client.HTTPConnection(LOOPBACK, embedded.http_port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("POST", "/v1/sql", headers=dict([header]))
            assert connection.getresponse().status == status
