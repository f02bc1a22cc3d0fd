"""Times each kind of statement through each protocol, at one size and at ten times it, beside DuckDB."""

import base64
import http.client
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from bench import cache
from bench.data import sql_string
from bench.engines.duckdb import FILE_NAME, connect, fetch
from bench.errors import BenchError
from bench.processes import LOOPBACK
from bench.server import Running, Server, open_session

RUNS = 3
GROWTH = 10
# Sorting grows a little faster than its input, and larger inputs leave the processor's caches.
GROWTH_ALLOWED = 20

Execute = Callable[[str], list[Any]]


@dataclass(frozen=True)
class Feature:
    """`sql` is timed. The one number that `check` gives, or else `sql`, must be the same everywhere."""

    name: str
    sql: str
    before: tuple[str, ...] = ()
    check: str | None = None
    # Empty if DuckDB has nothing like it.
    peer: str | None = None


TABLES = (
    """CREATE TABLE sales AS SELECT n::bigint AS id, (n % 1000)::int AS shop, (n::bigint * 7919 % 10007)::int AS amount,
        'item ' || (n % 5000) AS item FROM generate_series(1, {rows}) AS numbers(n)""",
    """CREATE TABLE documents AS SELECT ('{{"shop":' || shop || ',"item":{{"name":"' || item || '"}},"tags":[1,2,'
        || amount || ']}}')::json AS v FROM sales""",
)
COPIED = ("DROP TABLE IF EXISTS work", "CREATE TABLE work AS SELECT * FROM sales")
EMPTY = ("DROP TABLE IF EXISTS work", "CREATE TABLE work AS SELECT * FROM sales WHERE false")
CHANGED = (*COPIED, "UPDATE work SET amount = amount + 1 WHERE shop < 100")
TOTAL = "SELECT sum(amount)::bigint FROM work"


def _load(extension: str) -> Feature:
    sql, peer = f"COPY INTO work FROM @files/sales.{extension}", f"COPY work FROM '{{folder}}/sales.{extension}'"
    return Feature(f"load {extension}", sql, EMPTY, TOTAL, peer)


FEATURES = (
    Feature("INSERT SELECT", "INSERT INTO work SELECT * FROM sales", EMPTY, TOTAL),
    Feature("INSERT one row", "INSERT INTO work VALUES (0, 0, 5, 'new')", COPIED, TOTAL),
    Feature("UPDATE a tenth", CHANGED[-1], COPIED, TOTAL),
    Feature("DELETE a tenth", "DELETE FROM work WHERE shop < 100", COPIED, TOTAL),
    Feature(
        "MERGE a tenth",
        """MERGE INTO work USING (SELECT id * 2 AS id, amount FROM sales WHERE shop < 100) AS new ON work.id = new.id
        WHEN MATCHED THEN UPDATE SET amount = new.amount WHEN NOT MATCHED THEN INSERT VALUES (new.id, 0, 1, '')""",
        COPIED,
        TOTAL,
    ),
    *map(_load, ("csv", "jsonl", "parquet")),
    Feature("JSON path", "SELECT count(*) FROM documents WHERE (v -> 'item' ->> 'name') = 'item 7'"),
    Feature(
        "FLATTEN",
        "SELECT sum(f.value::int)::bigint FROM documents, LATERAL FLATTEN(input => v:tags) AS f",
        peer="SELECT sum(tag)::bigint FROM (SELECT unnest((v -> 'tags')::int[]) AS tag FROM documents)",
    ),
    Feature(
        "rank",
        "SELECT sum(place)::bigint FROM (SELECT rank() OVER (PARTITION BY shop ORDER BY amount) AS place FROM sales) t",
    ),
    Feature(
        "moving sum",
        "SELECT max(total)::bigint FROM (SELECT sum(amount) OVER (ORDER BY id ROWS 50 PRECEDING) total FROM sales) t",
    ),
    Feature(
        "recursive tree",
        """WITH RECURSIVE tree(id) AS (SELECT 1::bigint UNION ALL
        SELECT sales.id FROM tree JOIN sales ON sales.id / 8 = tree.id WHERE sales.id > 1) SELECT count(*) FROM tree""",
    ),
    Feature(
        "recursive chain",
        "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows} / 10000) SELECT max(n) FROM s",
    ),
    Feature("time travel", "SELECT sum(amount)::bigint FROM work AT (VERSION => 1)", CHANGED, peer=""),
    Feature("CHANGES", "SELECT count(*) FROM work CHANGES (SINCE VERSION => 1)", CHANGED, peer=""),
    Feature("CLONE", "CREATE TABLE work CLONE sales", COPIED[:1], TOTAL, peer=""),
    Feature("RESTORE", "RESTORE TABLE work TO (VERSION => 1)", CHANGED, TOTAL, peer=""),
    Feature("catalog", "SELECT count(*) FROM information_schema.columns WHERE table_name = 'sales'"),
)


def check_features(rows: int, binary: Path, memory_limit_bytes: int) -> bool:
    small, large = (_time_all(count, binary, memory_limit_bytes) for count in (rows, GROWTH * rows))
    names = list(small[FEATURES[0].name])
    print(f"in ms, for {rows:,} and {GROWTH * rows:,} rows\n{'':16}" + "".join(f"{name:>20}" for name in names))
    grows_too_fast = []
    for feature, times in small.items():
        pairs = {name: (seconds, large[feature][name]) for name, seconds in times.items()}
        print(f"{feature:16}" + "".join(f"{first * 1e3:11.1f}{second * 1e3:9.1f}" for first, second in pairs.values()))
        ours = (pair for name, pair in pairs.items() if name != "duckdb")
        grows_too_fast += [feature] * any(second > GROWTH_ALLOWED * first for first, second in ours)
    if grows_too_fast:
        print(f"more than {GROWTH_ALLOWED} times as slow with {GROWTH} times the rows: {', '.join(grows_too_fast)}")
    return not grows_too_fast


def _time_all(rows: int, binary: Path, memory_limit_bytes: int) -> dict[str, dict[str, float]]:
    with ExitStack() as stack:
        folder = stack.enter_context(cache.scratch())
        running = stack.enter_context(Server(binary, folder / "staddle", memory_limit_bytes).launch())
        wire = stack.enter_context(open_session(running.service, running.dsn)).execute
        peer = partial(fetch, stack.enter_context(connect(str(folder / FILE_NAME), folder, memory_limit_bytes)))
        flight, web = stack.enter_context(_flight(running)), stack.enter_context(_http(running))
        for table in TABLES:
            wire(table.format(rows=rows))
            peer(table.format(rows=rows))
        (files := folder / "files").mkdir()
        for extension in ("csv", "jsonl", "parquet"):
            peer(f"COPY sales TO {sql_string(files / f'sales.{extension}')}")
        wire(f"CREATE STAGE files URL = {sql_string(files.as_uri() + '/')}")

        times: dict[str, dict[str, float]] = {}
        for feature in FEATURES:
            clients: dict[str, Execute] = {"PostgreSQL wire": wire, "Flight SQL": flight, "HTTP": web, "duckdb": peer}
            answers = {}
            for name, execute in clients.items():
                sql = feature.peer if name == "duckdb" and feature.peer is not None else feature.sql
                if sql:
                    seconds, answers[name] = _time(execute, feature, sql.format(rows=rows, folder=files))
                    times.setdefault(feature.name, {})[name] = seconds
            if len(set(answers.values())) > 1:
                raise BenchError(f"{feature.name}: the answers differ: {answers}")
        return times


def _time(execute: Execute, feature: Feature, sql: str) -> tuple[float, int]:
    seconds = []
    for _ in range(RUNS):
        for statement in feature.before:
            execute(statement)
        started = time.perf_counter()
        answer = execute(sql)
        seconds.append(time.perf_counter() - started)
    return median(seconds), int((execute(feature.check) if feature.check else answer)[0][0])


@contextmanager
def _flight(running: Running) -> Iterator[Execute]:
    login = {"username": "staddle", "password": running.password}
    adbc = import_module("adbc_driver_flightsql.dbapi")
    with (
        adbc.connect(f"grpc://{LOOPBACK}:{running.flight_port}", db_kwargs=login, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):

        def execute(sql: str) -> list[Any]:
            cursor.execute(sql)
            return list(cursor.fetchall())

        execute("SET use_result_cache = off")
        yield execute


@contextmanager
def _http(running: Running) -> Iterator[Execute]:
    def post(path: str, authorization: str, request: dict[str, Any]) -> dict[str, Any]:
        # A new connection each time, since the server closes one that idles while the others are timed.
        with closing(http.client.HTTPConnection(LOOPBACK, running.http_port)) as connection:
            headers = {"Authorization": authorization, "Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(request), headers)
            answer = dict(json.load(connection.getresponse()))
        if "error" in answer:
            raise BenchError(f"{answer['error']}\nin: {request}")
        return answer

    token = post("/v1/login", "Basic " + base64.b64encode(f"staddle:{running.password}".encode()).decode(), {})["token"]
    settings = {"use_result_cache": "off"}
    yield lambda sql: list(post("/v1/sql", f"Bearer {token}", {"sql": sql, "settings": settings})["rows"])
