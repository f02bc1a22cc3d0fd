"""Passwords, tokens and integrations' keys reach no log, history or file."""

import secrets
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from bench.errors import BenchError, QueryError
from bench.seaweedfs import Bucket
from bench.server import Server
from bench.sizes import MIB
from tests.system.client import Connection, column, connect, rows
from tests.system.test_stages import create_s3_stage
from tests.system.visitors import over_flight, over_http


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE USER {user} PASSWORD '{word}'",
        "SELECT 1; create role {user} with encrypted password E'{word}' login",
        "CREATE USER {user} PASSWORD '{word}",
        "CREATE USER {user} PASSWORD {word}",
        "CREATE USER\n{user} PASWORD '{word}'",
        "CREATE GROUP {user} PASWORD '{word}'",
        'CREATE USER {user} IDENTIFIED BY "{word}"',
        "ALTER USER {user} SET PASSWORD = '{word}'",
        "SET PASSWORD = '{word}'",
        "EXPLAIN ALTER USER {user} PASSWORD '{word}'",
        "CREATE STAGE s URL = 'file:///' CREDENTIALS = (AWS_SECRET_KEY = '{word}')",
        "CREATE STORAGE INTEGRATION {user} ALLOWED_LOCATIONS = ('s3://a/') ENDPOINT = 'http://u:{word}@127.0.0.1:1'",
        "CREATE STAGE s URL = 's3://key:{word}@shop/in/' STORAGE_INTEGRATION = lake",
        "COPY INTO t FROM @files CREDENTIALS = (AWS_SECRET_KEY = '{word}')",
    ],
)
def test_history_keeps_no_secret_of_a_statement_right_or_wrong(db: Connection, statement: str) -> None:
    word = f"w{secrets.token_hex(8)}"
    try:
        db.execute(statement.format(user=f"user_{secrets.token_hex(4)}", word=word))
    except psycopg.Error as error:
        assert error.sqlstate != "XX000"
    texts = "SELECT query_text, error_message FROM system.query_history WHERE database_name = current_database()"
    kept = str(rows(db, texts))
    assert "***" in kept and word not in kept


def test_no_log_file_or_view_holds_a_secret(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    password, wrong, misplaced = (secrets.token_hex(8) for _ in range(3))
    server = Server(binary, tmp_path, 256 * MIB, 1, flags=("--disk-cache=0",), variables={"STADDLE_LOG": "debug"})
    with server.launch() as running, connect(running.dsn) as db:
        db.execute(f"CREATE USER ann PASSWORD '{password}'")
        token = rows(db, "ALTER USER ann ADD TOKEN nightly")[0][1]
        over_flight(running, "SELECT 1", ("ann", password))
        over_http(running, "SELECT 1", ("ann", token))
        for user in ("ann", misplaced):
            with pytest.raises(psycopg.OperationalError):
                connect(running.dsn, user=user, password=wrong)
        create_s3_stage(db, bucket)
        db.execute("COPY INTO @files/ FROM (SELECT 1 AS n)")
        assert column(db, "SELECT n FROM @files") == [1]
        shown = [
            "EXPLAIN (ANALYZE, VERBOSE) SELECT n FROM @files",
            "SHOW TOKENS FOR USER ann",
            "TABLE pg_roles",
            "TABLE system.query_history",
            "TABLE system.access_history",
        ]
        places = {sql: str(rows(db, sql)).encode() for sql in shown}
    places |= {str(path): path.read_bytes() for path in server.data_dir.rglob("*") if path.is_file()}
    places["the log"] = running.service.output().encode()
    assert str(server.catalog) in places and any("/bucket/catalog/" in place for place in places)
    hidden = [password, wrong, misplaced, token, running.password, bucket.secret_key]
    assert [(place, word) for place, text in places.items() for word in hidden if word.encode() in text] == []


def test_an_integration_needs_the_key_that_it_was_made_under(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    server = Server(binary, tmp_path, 256 * MIB, variables={"STADDLE_ENCRYPTION_KEY": "first"})
    with server.start() as session:
        create_s3_stage(session.connection, bucket)
        session.execute("COPY INTO @files/ FROM (SELECT 1 AS n)")
    with (
        replace(server, variables={"STADDLE_ENCRYPTION_KEY": "second"}).start() as session,
        pytest.raises(QueryError, match=r"55000.*encrypted with another key"),
    ):
        session.execute("LIST @files")
    with server.start() as session:
        assert session.execute("SELECT n FROM @files") == [(1,)]


def test_an_empty_key_is_refused(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path, 256 * MIB, variables={"STADDLE_ENCRYPTION_KEY": ""})
    with pytest.raises(BenchError, match="encryption-key"), server.launch():
        pass
