"""Metrics, JSON logs and traces."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psycopg
import pytest

from bench.processes import LOOPBACK
from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import Connection, connect, eventually, fails, value
from tests.system.visitors import fetch


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP, as JSON."""

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), Receiver)
        self.spans: list[dict[str, Any]] = []
        self.status = 200

    def trace(self, query_id: Any) -> list[dict[str, Any]]:
        return [span for span in self.spans if span["traceId"] == query_id.hex]


class Receiver(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/json")
        for each in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["resourceSpans"]:
            spans = (span for scope in each["scopeSpans"] for span in scope["spans"])
            self.server.spans += [span | attributes(each["resource"]) | attributes(span) for span in spans]
        self.send_response_only(self.server.status)
        self.end_headers()


def attributes(holder: dict[str, Any]) -> dict[str, str]:
    return {each["key"]: each["value"]["stringValue"] for each in holder.get("attributes", [])}


@pytest.fixture(scope="module")
def collector() -> Iterator[Collector]:
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def warehouse(binary: Path, tmp_path_factory: pytest.TempPathFactory, collector: Collector) -> Iterator[Running]:
    flags = ("--log-format=json", f"--otlp-endpoint=http://{LOOPBACK}:{collector.server_port}")
    with Server(binary, tmp_path_factory.mktemp("monitored"), 512 * MIB, 2, flags=flags).launch() as running:
        yield running


def metrics(server: Running) -> dict[str, float]:
    status, text = fetch(server, "/metrics")
    assert status == 200 and text.endswith("# EOF\n")
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name.removeprefix("staddle_"): float(number) for name, number in samples}


def test_metrics_count_what_happens(warehouse: Running, dsn: str, db: Connection) -> None:
    db.execute("CREATE TABLE private AS SELECT n FROM generate_series(1, 100) AS s (n)")
    for _ in range(2):
        db.execute("SELECT count(*) FROM private WHERE n % 2 = 0")
    with fails("22012"):
        db.execute("SELECT 1 / 0")
    with pytest.raises(psycopg.OperationalError):
        connect(dsn, password="wrong")
    # The server is new, but for the fixture's CREATE DATABASE.
    expected = {
        'statements_total{status="succeeded"}': 4,
        'statements_total{status="failed"}': 1,
        "statement_seconds_count": 5,
        "result_cache_hits_total": 1,
        "failed_logins_total": 1,
        "sessions": 1,
        "is_leader": 1,
        "is_ready": 1,
        'warehouse_workers{warehouse="default"}': 2,
        'warehouse_running{warehouse="default"}': 0,
        'warehouse_queued{warehouse="default"}': 0,
    }
    eventually(lambda: expected.items() <= metrics(warehouse).items(), f"the metrics have {expected}")
    assert metrics(warehouse)["scanned_bytes_total"] > 0
    assert "private" not in fetch(warehouse, "/metrics")[1]


def test_a_statement_is_one_trace_across_coordinator_and_workers(db: Connection, collector: Collector) -> None:
    db.execute("CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n FROM generate_series(1, 1000) AS s (n)")
    sql = "SELECT n % 7, count(*) FROM t GROUP BY 1"
    db.execute(sql)
    query_id = value(db, "SELECT last_query_id()")

    def services() -> list[str]:
        return [span["service.name"] for span in collector.trace(query_id)]

    eventually(lambda: "staddle" in services() and services().count("staddle-worker") >= 2, "the spans have come")
    root, *fragments = sorted(collector.trace(query_id), key=lambda span: span["parentSpanId"])
    assert (root["name"], root["db.query.text"], root["user.name"]) == ("statement", sql, "staddle")
    assert {(span["name"], span["parentSpanId"]) for span in fragments} == {("fragment", root["spanId"])}
    start = int(root["startTimeUnixNano"])
    assert all(start <= int(span["startTimeUnixNano"]) <= int(span["endTimeUnixNano"]) for span in fragments)


def test_a_trace_marks_a_failure_and_shows_no_password(db: Connection, collector: Collector) -> None:
    with fails("42704"):
        db.execute("ALTER USER nobody PASSWORD 'hunter2'")
    query_id = value(db, "SELECT last_query_id()")
    eventually(lambda: collector.trace(query_id), "the span has come")
    [span] = collector.trace(query_id)
    assert (span["db.query.text"], span["status"]) == ("ALTER USER nobody PASSWORD ***", {"code": 2})


def test_logs_are_json_and_a_failing_collector_only_warns(
    warehouse: Running, db: Connection, collector: Collector
) -> None:
    collector.status = 503
    eventually(lambda: value(db, "SELECT 1") and "traces were not sent" in warehouse.service.output(), "it warns")
    collector.status = 200
    # The greeting is on standard output, which shares the file.
    greeting = ("Staddle is ready", "  PGPASSWORD", "or open the console")
    lines = warehouse.service.output().rpartition("\n")[0].splitlines()
    events = [json.loads(line) for line in lines if line and not line.startswith(greeting)]
    assert all({"timestamp", "level", "message", "target"} <= event.keys() for event in events)
    assert {event["name"] for event in events if event["message"] == "joined"} == {"worker-0", "worker-1"}
