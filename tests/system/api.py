"""Talking to the HTTP port."""

import base64
import http.client
import json
from contextlib import closing
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self
from urllib.parse import urlencode

from bench.processes import LOOPBACK
from tests.system.client import PATIENCE_SECONDS


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        # Python would accept NaN, which is not JSON.
        return json.loads(self.body, parse_float=Decimal, parse_constant=int)

    @property
    def answer(self) -> Any:
        assert self.status == 200, self.body
        return self.json

    @property
    def failure(self) -> tuple[int, str]:
        """The status and the SQLSTATE."""
        assert self.status != 200, self.body[:1000]
        return self.status, self.json["error"]["code"]


@dataclass(frozen=True)
class Api:
    port: int
    authorization: str | None
    database: str

    def start(self, method: str, path: str, body: bytes, headers: dict[str, str]) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS)
        login = {"Authorization": self.authorization} if self.authorization else {}
        connection.request(method, path, body, login | headers)
        return connection

    def send(self, method: str, path: str, body: bytes = b"", headers: dict[str, str] | None = None) -> Reply:
        with closing(self.start(method, path, body, headers or {})) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def body(self, sql: str, **fields: object) -> bytes:
        return json.dumps({"sql": sql, "database": self.database, **fields}).encode()

    def sql(self, sql: str, **fields: object) -> Reply:
        return self.send("POST", "/v1/sql", self.body(sql, **fields))

    def rows(self, sql: str, **fields: object) -> Any:
        return self.sql(sql, **fields).answer["rows"]

    def load(self, file: str, data: bytes, **fields: str | list[str]) -> Reply:
        query = urlencode({"file": file, "database": self.database, **fields}, doseq=True)
        return self.send("POST", f"/v1/load?{query}", data)

    def logged_in(self) -> Self:
        token = self.send("POST", "/v1/login", json.dumps({"database": self.database}).encode()).answer["token"]
        return replace(self, authorization=f"Bearer {token}")
