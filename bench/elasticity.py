"""Shows that warehouses resize, resume and keep apart, that many connections cost nothing, and that S3 can be far.

Every answer to a TPC-H query is compared with DuckDB's.
"""

import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import psycopg

from bench import cache
from bench.compare import Answer
from bench.crowd import DASHBOARD, print_errors, refresh_dashboards
from bench.data import Dataset
from bench.errors import BenchError
from bench.group import Group, one_core_each
from bench.loading import load_statements
from bench.measure import checked_seconds
from bench.processes import START_TIMEOUT_SECONDS
from bench.queries import Queries
from bench.reference import reference_answers
from bench.relay import Distant
from bench.seaweedfs import Bucket, seaweedfs
from bench.server import Server, Session

FIGURES = ("resize", "resume", "isolation", "connections", "latency")

RESUMES = 7
RESUME_SECONDS_ALLOWED = 1
ISOLATION_ROUNDS = 3
ISOLATION_QUERIES = (1, 3, 5, 6, 10, 12, 14, 19)
HEAVY_QUERIES = (9, 18, 21)
SLOWDOWN_ALLOWED = 0.1
FEW_CONNECTIONS, MANY_CONNECTIONS = 8, 200
DASHBOARD_SECONDS = 3
S3_DELAY_SECONDS = 0.03
COLD_RUNS = 3
COLD_RATIO_ALLOWED = 2


@dataclass(frozen=True)
class Elasticity:
    dataset: Dataset
    queries: Queries
    answers: dict[int, Answer]
    binary: Path
    memory_limit_bytes: int
    folder: Path

    def resize(self) -> bool:
        """The size changes all the time, in the middle of whichever query is running."""
        resizes = 0
        with self._local.start() as admin, _session(admin, "resized", "WORKERS = 1") as session:

            def grow_and_shrink() -> None:
                nonlocal resizes
                for workers in (4, 1):
                    time.sleep(0.5)
                    admin.execute(f"ALTER WAREHOUSE resized SET WORKERS = {workers}")
                    admin.await_workers("resized", workers)
                    resizes += 1

            runs = 0
            with _repeating(grow_and_shrink):
                deadline = time.monotonic() + START_TIMEOUT_SECONDS
                while runs < 2 or (resizes < 2 and time.monotonic() < deadline):
                    self._total_seconds(session, tuple(self.queries))
                    runs += 1
                during = resizes
        print(f"resize: {runs * len(self.queries)} queries right, none failed, over {during} resizes between 1 and 4")
        return during >= 2

    def resume(self) -> bool:
        seconds = []
        with self._local.start() as admin, _session(admin, "sleepy", "WORKERS = 2") as session:
            expected = admin.execute(DASHBOARD[2])
            for _ in range(RESUMES):
                admin.await_workers("sleepy", 2)
                admin.execute("ALTER WAREHOUSE sleepy SUSPEND")
                admin.await_workers("sleepy", 0)
                time.sleep(0.3)  # For the processes to end.
                started = time.perf_counter()
                if session.execute(DASHBOARD[2]) != expected:
                    raise BenchError("a resumed warehouse gave another answer")
                seconds.append(time.perf_counter() - started)
        print(
            f"resume: a suspended warehouse of 2 answers in {statistics.median(seconds):.3f} s in the median and"
            f" {max(seconds):.3f} s at worst (limit {RESUME_SECONDS_ALLOWED} s)"
        )
        return max(seconds) < RESUME_SECONDS_ALLOWED

    def isolation(self) -> bool:
        """Quiet and loaded rounds alternate, so that a change in the machine's speed falls on both."""
        launchers = one_core_each(2)
        folder = self.folder / "isolation"
        folder.mkdir()
        with ExitStack() as stack:
            group = Group(self.binary, folder, stack)
            [coordinator] = group.found(1)
            for warehouse, pinned in zip(("default", "heavy"), launchers, strict=True):
                group.start_worker(f"{warehouse}-worker", warehouse, self.memory_limit_bytes // 2, pinned)
            admin = stack.enter_context(coordinator.session())
            admin.execute_all(load_statements(self.dataset, "plain"))
            admin.await_workers("heavy", 1)
            light = stack.enter_context(_connection(admin, "default"))
            heavy = [stack.enter_context(_connection(admin, "heavy")) for _ in HEAVY_QUERIES]
            quiet, loaded = [], []
            self._total_seconds(light, ISOLATION_QUERIES)
            for _ in range(ISOLATION_ROUNDS):
                quiet.append(self._total_seconds(light, ISOLATION_QUERIES))
                with ExitStack() as load:
                    for session, number in zip(heavy, HEAVY_QUERIES, strict=True):
                        load.enter_context(_repeating(partial(session.execute, self.queries[number])))
                    loaded.append(self._total_seconds(light, ISOLATION_QUERIES))
        alone, beside = statistics.median(quiet), statistics.median(loaded)
        print(
            f"isolation: {alone:.2f} s alone, {beside:.2f} s beside a loaded warehouse:"
            f" {beside / alone - 1:+.1%} (limit {SLOWDOWN_ALLOWED:.0%})"
        )
        return abs(beside / alone - 1) < SLOWDOWN_ALLOWED

    def connections(self) -> bool:
        answers = reference_answers(self.dataset, dict(enumerate(DASHBOARD)), self.memory_limit_bytes)
        with self._local.start() as admin, ExitStack() as stack:
            for number, sql in enumerate(DASHBOARD):
                checked_seconds(admin.execute, sql, answers[number])
            sessions = [stack.enter_context(admin.another()) for _ in range(MANY_CONNECTIONS)]
            verdicts = [_crowd_keeps_up(sessions, cache) for cache in ("on", "off")]
        return all(verdicts)

    def latency(self) -> bool:
        """A cold run is the whole suite after one restart without caches. The relay shares the machine's cores."""

        def once(server: Server) -> float:
            server.drop_caches()
            with server.start() as session:
                return self._total_seconds(session, tuple(self.queries))

        def cold_seconds(server: Server) -> float:
            return statistics.median(once(server) for _ in range(COLD_RUNS))

        local = cold_seconds(self._local)
        with seaweedfs(self.folder / "seaweedfs") as bucket, Distant(bucket.port) as relay:
            server = self._loaded("s3", replace(bucket, port=relay.port))
            near = cold_seconds(server)
            relay.delay_seconds = S3_DELAY_SECONDS
            far = cold_seconds(server)
        print(
            f"latency: cold TPC-H takes {local:.2f} s on a folder, {near:.2f} s on S3, and {far:.2f} s with"
            f" {S3_DELAY_SECONDS * 1000:.0f} ms added to each of {relay.delayed // COLD_RUNS} requests:"
            f" {far / local:.2f}x (limit {COLD_RATIO_ALLOWED}x)"
        )
        return relay.delayed > 0 and far <= COLD_RATIO_ALLOWED * local

    @cached_property
    def _local(self) -> Server:
        return self._loaded("local", None)

    def _loaded(self, name: str, bucket: Bucket | None) -> Server:
        print(f"loading ({name})", file=sys.stderr)
        # The limit is for each worker, and a resize runs four.
        server = Server(self.binary, self.folder / name, self.memory_limit_bytes // 4, bucket=bucket)
        with server.start() as session:
            session.execute_all(load_statements(self.dataset, "plain"))
        return server

    def _total_seconds(self, session: Session, numbers: tuple[int, ...]) -> float:
        return sum(checked_seconds(session.execute, self.queries[number], self.answers[number]) for number in numbers)


def check_elasticity(
    dataset: Dataset, queries: Queries, answers: dict[int, Answer], binary: Path, limit_bytes: int, figures: list[str]
) -> bool:
    missed = []
    with cache.scratch() as folder:
        bench = Elasticity(dataset, queries, answers, binary, limit_bytes, folder)
        for figure in dict.fromkeys(figures):
            try:
                if not getattr(bench, figure)():
                    missed.append(figure)
            except (BenchError, psycopg.Error) as error:
                print(f"{figure}: {error}")
                missed.append(figure)
            sys.stdout.flush()
    if missed:
        print(f"MISSED: {', '.join(missed)}")
    return not missed


@contextmanager
def _connection(like: Session, warehouse: str) -> Iterator[Session]:
    with like.another() as session:
        session.execute_all([f"SET warehouse = '{warehouse}'"])
        yield session


@contextmanager
def _session(admin: Session, warehouse: str, options: str) -> Iterator[Session]:
    """On a new warehouse."""
    admin.execute_all([f"CREATE WAREHOUSE {warehouse} {options}"])
    try:
        with _connection(admin, warehouse) as session:
            yield session
    finally:
        admin.execute_all([f"DROP WAREHOUSE {warehouse}"])


@contextmanager
def _repeating(action: Callable[[], object]) -> Iterator[None]:
    """In the background, until the block ends. Its error is raised then."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def _crowd_keeps_up(sessions: list[Session], cache: str) -> bool:
    for session in sessions:
        session.execute_all([f"SET use_result_cache = {cache}"])
    errors: Counter[str] = Counter()
    rates: dict[int, list[float]] = {FEW_CONNECTIONS: [], MANY_CONNECTIONS: []}
    for count in (FEW_CONNECTIONS, MANY_CONNECTIONS, MANY_CONNECTIONS, FEW_CONNECTIONS):
        throughput = refresh_dashboards(sessions[:count], DASHBOARD_SECONDS)
        rates[count].append(throughput.rate)
        errors += throughput.errors
    few, many = (statistics.mean(measured) for measured in rates.values())
    print(
        f"connections, result cache {cache}: {few:.0f} queries a second from {FEW_CONNECTIONS},"
        f" {many:.0f} from {MANY_CONNECTIONS}: {many / few:.2f}x (at least 1x), with {errors.total()} errors"
    )
    print_errors(errors)
    return many >= few and not errors
