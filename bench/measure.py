"""One engine's turn: load, cold runs, warm runs, each in a process of its own.

A cold run is the first query after a restart with the engine's caches gone. The operating
system's page cache is left alone, for every engine alike. The answer of every run is checked.
"""

import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bench import cache, engines
from bench.compare import Answer, Row, difference
from bench.engines import Setup
from bench.errors import BenchError, QueryError
from bench.processes import isolated, peak_memory_bytes
from bench.queries import Queries
from bench.reference import reference_answers
from bench.server import Server

Execute = Callable[[str], list[Row]]


@dataclass(frozen=True)
class Plan:
    setup: Setup
    queries: Queries
    answers: dict[int, Answer]
    runs: int
    cold: bool
    reuse: bool


@dataclass
class Result:
    """An engine's figures. A query that failed has no time; one with a wrong answer keeps its time."""

    engine: str
    load_seconds: float | None = None
    load_peak_bytes: int | None = None
    stored_bytes: int | None = None
    query_peak_bytes: int | None = None
    cold_seconds: dict[int, float] = field(default_factory=dict)
    warm_seconds: dict[int, float] = field(default_factory=dict)
    failed: dict[int, str] = field(default_factory=dict)
    wrong: dict[int, str] = field(default_factory=dict)
    aborted: str | None = None
    # The rows behind `wrong`, until they have had a second look.
    disputed: dict[int, list[list[Row]]] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not (self.failed or self.wrong or self.aborted)


def measure(engine: str, plan: Plan) -> Result:
    result = Result(engine)
    with _database_folder(engine, plan.setup, reuse=plan.reuse) as folder:
        try:
            for phase in (_load, _run_cold, _run_warm) if plan.cold else (_load, _run_warm):
                result = isolated(partial(phase, result, plan, folder))
        except BenchError as error:
            result.aborted = str(error)
    if result.disputed and engine != "staddle":
        setup, queries = plan.setup, {number: plan.queries[number] for number in result.disputed}
        inexact = partial(reference_answers, setup.dataset, queries, setup.memory_limit_bytes, exact=False)
        excuse(result, isolated(inexact))
    result.disputed.clear()
    return result


def excuse(result: Result, inexact_answers: dict[int, Answer]) -> None:
    """A peer may divide decimals as floats, as DuckDB does. Staddle may not."""
    for number, runs in result.disputed.items():
        if not any(difference(inexact_answers[number], rows) for rows in runs):
            del result.wrong[number]


@contextmanager
def loaded_database(engine: str, setup: Setup, *, reuse: bool) -> Iterator[Path]:
    with _database_folder(engine, setup, reuse=reuse) as folder:
        isolated(partial(_load_if_missing, Result(engine), setup, folder))
        yield folder


@contextmanager
def loaded_server(setup: Setup, *, reuse: bool) -> Iterator[Server]:
    """A stopped warehouse that holds the dataset. It is a clone, so changing it leaves a kept database alone."""
    with (
        loaded_database("staddle", setup, reuse=reuse) as folder,
        cache.scratch() as scratch,
    ):
        yield Server(setup.binary, folder, setup.memory_limit_bytes, setup.workers).cloned(scratch)


@contextmanager
def _database_folder(engine: str, setup: Setup, *, reuse: bool) -> Iterator[Path]:
    if reuse:
        name = f"{engine}-{setup.layout}" if engine == "staddle" else engine
        yield cache.folder("databases", setup.dataset.name, name)
    else:
        with cache.scratch() as scratch:
            yield scratch


def _load(result: Result, plan: Plan, folder: Path) -> Result:
    return _load_if_missing(result, plan.setup, folder)


def _load_if_missing(result: Result, setup: Setup, folder: Path) -> Result:
    engine = engines.create(result.engine, setup, folder)
    statements = engine.load_statements()
    loaded = folder / "loaded"
    if statements and not loaded.exists():
        print(f"{result.engine}: loading", file=sys.stderr)
        shutil.rmtree(folder)  # An interrupted load may have left tables.
        folder.mkdir()
        with engine.start() as client:
            started = time.perf_counter()
            for statement in statements:
                try:
                    client.execute(statement)
                except QueryError as error:
                    raise BenchError(f"{error}\nin: {statement}") from None
            result.load_seconds = time.perf_counter() - started
            result.load_peak_bytes = peak_memory_bytes(client.pid)
        loaded.touch()
    result.stored_bytes = engine.stored_bytes()
    return result


def _run_cold(result: Result, plan: Plan, folder: Path) -> Result:
    print(f"{result.engine}: cold runs", file=sys.stderr)
    engine = engines.create(result.engine, plan.setup, folder)
    for number in plan.queries:
        with engine.start(cold=True) as client:
            time_once(client.execute, number, plan, result)
    return result


def _run_warm(result: Result, plan: Plan, folder: Path) -> Result:
    print(f"{result.engine}: warm runs", file=sys.stderr)
    with engines.create(result.engine, plan.setup, folder).start() as client:
        time_warm(client.execute, plan, result)
        result.query_peak_bytes = peak_memory_bytes(client.pid)
    return result


def time_once(execute: Execute, number: int, plan: Plan, result: Result) -> None:
    if times := _time_query(execute, number, 1, plan, result):
        result.cold_seconds[number] = times[0]


def time_warm(execute: Execute, plan: Plan, result: Result) -> None:
    for number in plan.queries:
        if times := _time_query(execute, number, 1 + plan.runs, plan, result):
            result.warm_seconds[number] = statistics.median(times[1:])


def checked_seconds(execute: Execute, sql: str, answer: Answer | None) -> float:
    """The time of one run, for a measurement that a wrong answer ends."""
    started = time.perf_counter()
    rows = execute(sql)
    seconds = time.perf_counter() - started
    if answer and (problem := difference(answer, rows)):
        raise BenchError(f"{problem}\nin: {sql}")
    return seconds


def _time_query(execute: Execute, number: int, runs: int, plan: Plan, result: Result) -> list[float]:
    """The seconds each run took, or none if one failed. Problems are noted in `result`."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        try:
            rows = execute(plan.queries[number])
        except QueryError as error:
            result.failed[number] = str(error)
            return []
        times.append(time.perf_counter() - started)
        if problem := difference(plan.answers[number], rows):
            result.wrong[number] = problem
            result.disputed.setdefault(number, []).append(rows)
    return times
