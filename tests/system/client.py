"""Talking to a warehouse as its users do: through psycopg and psql."""

import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import pytest
from psycopg.abc import Params
from psycopg.conninfo import make_conninfo

Row = tuple[Any, ...]
Connection = psycopg.Connection[Row]

# How long a test waits before it calls something a hang. It says nothing about speed.
PATIENCE_SECONDS = 60

ON_BOTH = pytest.mark.parametrize("warehouse", ["embedded", "three_workers"], indirect=True)


def connect(dsn: str, **overrides: Any) -> Connection:
    return psycopg.connect(dsn, autocommit=True, connect_timeout=PATIENCE_SECONDS, **overrides)


def new_database(dsn: str) -> str:
    """Creates one, and returns how to connect to it."""
    name = f"test_{secrets.token_hex(8)}"
    with connect(dsn) as db:
        db.execute(f"CREATE DATABASE {name}")
    return make_conninfo(dsn, dbname=name)


def rows(db: Connection, sql: str, parameters: Params | None = None) -> list[Row]:
    return db.execute(sql, parameters).fetchall()


def column(db: Connection, sql: str) -> list[Any]:
    return [row[0] for row in rows(db, sql)]


def value(db: Connection, sql: str, parameters: Params | None = None) -> Any:
    [(only,)] = rows(db, sql, parameters)
    return only


def copy_in(db: Connection, sql: str, data: bytes) -> int:
    cursor = db.cursor()
    with cursor.copy(sql) as copy:
        copy.write(data)
    return cursor.rowcount


@contextmanager
def fails(sqlstate: str, *mentioning: str) -> Iterator[None]:
    with pytest.raises(psycopg.Error) as caught:
        yield
    assert caught.value.sqlstate == sqlstate, f"{caught.value.sqlstate}: {caught.value}"
    assert all(text in str(caught.value) for text in mentioning), str(caught.value)


def psql(dsn: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = ["psql", "--no-psqlrc", "--no-password", "--no-align", "--tuples-only", *arguments, dsn]
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS
    )


def eventually(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
