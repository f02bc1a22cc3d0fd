"""Users who start with no grants, and the other two protocols by which they come in."""

import base64
import http.client
import json
import secrets
import ssl
from contextlib import closing
from pathlib import Path
from typing import Any

from adbc_driver_flightsql import dbapi

from bench.processes import LOOPBACK
from bench.server import Running
from tests.system.client import PATIENCE_SECONDS, Connection, Row

PASSWORD = "sesame"


def new_user(db: Connection, options: str = "") -> str:
    """One who may connect to this database. Users belong to the whole server, so the name is random."""
    name = f"user_{secrets.token_hex(4)}"
    db.execute(f"CREATE USER {name} PASSWORD '{PASSWORD}' {options}")
    db.execute(f"GRANT CONNECT ON DATABASE {db.info.dbname} TO {name}")
    return name


def fetch(
    server: Running, path: str, body: object = None, login: tuple[str, str] | None = None, root: Path | None = None
) -> tuple[int, str]:
    """Over TLS if there is a `root` to trust."""
    if root:
        context = ssl.create_default_context(cafile=root)
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            LOOPBACK, server.http_port, timeout=PATIENCE_SECONDS, context=context
        )
    else:
        connection = http.client.HTTPConnection(LOOPBACK, server.http_port, timeout=PATIENCE_SECONDS)
    headers = {"Authorization": f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"} if login else {}
    with closing(connection):
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def over_http(server: Running, sql: str, login: tuple[str, str], database: str = "staddle") -> Any:
    status, text = fetch(server, "/v1/sql", {"sql": sql, "database": database}, login)
    assert status == 200, text
    return json.loads(text)["rows"]


def over_flight(
    server: Running, sql: str, login: tuple[str, str], database: str = "staddle", root: Path | None = None
) -> list[Row]:
    """Over TLS if there is a `root` to trust."""
    options = {"username": login[0], "password": login[1], "adbc.flight.sql.rpc.call_header.database": database}
    if root:
        options["adbc.flight.sql.client_option.tls_root_certs"] = root.read_text()
    address = f"grpc{'+tls' if root else ''}://{LOOPBACK}:{server.flight_port}"
    with dbapi.connect(address, db_kwargs=options, autocommit=True) as db, db.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())
