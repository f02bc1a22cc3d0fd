"""The small requests that make a tool feel quick or slow."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from bench.clients.orders import COLUMNS, DEFINITIONS
from bench.clients.pair import Pair, connect, duration, judge_time
from bench.errors import BenchError

JDBC_DRIVER = Path("/usr/share/java/postgresql.jar")
ROUND_TRIPS = 2000
ROUND_TRIP_SECONDS_ALLOWED = 0.0005
TABLES_DESCRIBED = 11
DESCRIBE_SECONDS_ALLOWED = 0.1
# PostgreSQL's lock table has no room for thousands.
TABLES_PER_TRANSACTION = 250
END = "described"


def select_one(pair: Pair) -> bool:
    seconds = {}
    for system, dsn in pair.dsns.items():
        runs = []
        with connect(dsn) as db:
            for _ in range(ROUND_TRIPS):
                started = time.perf_counter()
                rows = db.execute("SELECT 1", prepare=False).fetchall()
                runs.append(time.perf_counter() - started)
                if rows != [(1,)]:
                    raise BenchError(f"{system} answered SELECT 1 with {rows}")
        seconds[system] = statistics.median(runs)
    return judge_time(f"SELECT 1, unprepared, median of {ROUND_TRIPS:,}", seconds, under=ROUND_TRIP_SECONDS_ALLOWED)


def describe(pair: Pair, count: int) -> bool:
    """Each call names another table, so none can be answered from the one before."""
    if not (JDBC_DRIVER.exists() and shutil.which("java") and shutil.which("psql")):
        raise BenchError(f"psql, java or {JDBC_DRIVER} is missing: ./run test installs them")
    tables = [f"t{number}" for number in range(count)]
    for dsn in pair.dsns.values():
        with connect(dsn) as db:
            for first in range(0, count, TABLES_PER_TRANSACTION):
                names = tables[first : first + TABLES_PER_TRANSACTION]
                db.execute(";".join(f"CREATE TABLE {name} ({DEFINITIONS}, PRIMARY KEY (id))" for name in names))
            db.execute("ANALYZE")
    chosen = tables[:: max(1, count // TABLES_DESCRIBED)][:TABLES_DESCRIBED]

    def compare(call: str, measure: Callable[[str, list[str]], list[float]]) -> bool:
        runs = {system: measure(dsn, chosen) for system, dsn in pair.dsns.items()}
        medians = {system: statistics.median(each) for system, each in runs.items()}
        what = f"{call} among {count:,} tables, median of {len(chosen)}"
        is_met = judge_time(what, medians, under=DESCRIBE_SECONDS_ALLOWED)
        print("  first call: " + ", ".join(f"{system} {duration(each[0])}" for system, each in runs.items()))
        return is_met

    return all([compare("psql's \\d t", _psql_seconds), compare("JDBC's getColumns", _jdbc_seconds)])


def _psql_seconds(dsn: str, tables: list[str]) -> list[float]:
    """psql's own `\\timing` leaves out such commands, so one psql is timed through its pipes."""
    command = ["psql", "--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=_environment(dsn), stdin=pipe, stdout=pipe, text=True, bufsize=1) as psql:

        def answer(request: str) -> list[str]:
            assert psql.stdin and psql.stdout
            psql.stdin.write(f"{request}\n\\echo {END}\n")
            lines: list[str] = []
            for line in psql.stdout:
                if line.strip() == END:
                    return lines
                lines.append(line)
            raise BenchError(f"psql ended during {request or 'its start'}")

        answer("")
        runs = []
        for table in tables:
            started = time.perf_counter()
            lines = answer(f"\\d {table}")
            runs.append(time.perf_counter() - started)
            _check_columns([line.split("|")[0] for line in lines], f"\\d {table}")
    return runs


def _jdbc_seconds(dsn: str, tables: list[str]) -> list[float]:
    environment = _environment(dsn)
    url = "jdbc:postgresql://{PGHOST}:{PGPORT}/{PGDATABASE}".format_map(environment)
    command = ["java", "-cp", str(JDBC_DRIVER), str(Path(__file__).with_name("GetColumns.java")), url, *tables]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode != 0:
        raise BenchError(f"getColumns failed:\n{run.stderr}")
    runs = []
    for table, line in zip(tables, run.stdout.splitlines(), strict=True):
        seconds, *names = line.split()
        _check_columns(names, f"getColumns for {table}")
        runs.append(float(seconds))
    return runs


def _environment(dsn: str) -> dict[str, str]:
    login = conninfo_to_dict(dsn)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    settings = {f"PG{key.upper()}": str(login[key]) for key in ("host", "port", "user", "password")}
    settings["PGOPTIONS"] = str(login.get("options", ""))
    return {**inherited, **settings, "PGDATABASE": str(login.get("dbname", login["user"]))}


def _check_columns(names: list[str], request: str) -> None:
    if names != list(COLUMNS):
        raise BenchError(f"{request} gave the columns {names}")
