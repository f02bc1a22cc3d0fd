"""One user's sessions on the PostgreSQL wire, Flight SQL and HTTP, which answer alike."""

import base64
import http.client
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
from adbc_driver_flightsql import dbapi

from bench.processes import LOOPBACK
from bench.server import Running
from tests.system.client import PATIENCE_SECONDS, Row, connect

Ask = Callable[[str], list[Row]]


class RefusedError(Exception):
    def __init__(self, sqlstate: str, text: str) -> None:
        super().__init__(f"{sqlstate}: {text}")
        self.sqlstate = sqlstate


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        # libpq keeps no SQLSTATE of a failed login.
        raise RefusedError(error.sqlstate or "", str(error)) from None
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        state = re.search(r"SQLSTATE (\w{5})", str(error))
        raise RefusedError(state[1] if state else "", str(error)) from None


@contextmanager
def over_wire(server: Running, user: str, password: str, database: str) -> Iterator[Ask]:
    def ask(sql: str) -> list[Row]:
        with _translated():
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    with _translated():
        connection = connect(server.dsn, user=user, password=password, dbname=database)
    with closing(connection):
        yield ask


@contextmanager
def over_flight(server: Running, user: str, password: str, database: str) -> Iterator[Ask]:
    def ask(sql: str) -> list[Row]:
        with _translated(), connection.cursor() as cursor:
            return list(cursor.execute(sql).fetchall())

    login = {"username": user, "password": password, "adbc.flight.sql.rpc.call_header.database": database}
    with _translated():
        connection = dbapi.connect(f"grpc://{LOOPBACK}:{server.flight_port}", db_kwargs=login, autocommit=True)
    try:
        yield ask
    finally:
        connection.close()


def post(server: Running, path: str, authorization: str, **request: object) -> Any:
    with closing(http.client.HTTPConnection(LOOPBACK, server.http_port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST", path, json.dumps(request), {"Authorization": authorization})
        answer = json.load(connection.getresponse())
    if "error" in answer:
        error = answer["error"]
        raise RefusedError(error["code"], f"{error['message']}\n{error.get('detail', '')}")
    return answer


@contextmanager
def over_http(server: Running, user: str, password: str, database: str) -> Iterator[Ask]:
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    bearer = f"Bearer {post(server, '/v1/login', f'Basic {basic}', database=database)['token']}"
    send = partial(post, server, "/v1/sql", bearer, database=database, keep_session=True)
    yield lambda sql: [tuple(row) for row in send(sql=sql)["rows"]]


PROTOCOLS = {"wire": over_wire, "flight": over_flight, "http": over_http}


@contextmanager
def everywhere(server: Running, user: str, password: str, database: str) -> Iterator[dict[str, Ask]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(over(server, user, password, database)) for name, over in PROTOCOLS.items()}
