"""Shows that a clone is free, that upkeep undoes a trickle of commits, and that a long history slows nothing."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import cache
from bench.data import Dataset
from bench.errors import BenchError
from bench.loading import create_stage, load_statements
from bench.server import Server, Session

PARTS = ("clone", "trickle", "versions")
CLONE_SECONDS_ALLOWED = 0.1
SLOWDOWN_ALLOWED = 1.2
PLAN_SECONDS_ALLOWED = 0.05
COMMIT_RATIO_ALLOWED = 2

WRITERS = 16
CLONES = 5
QUERY_RUNS = 21
COMMIT_RUNS = 201
# One of this many trickled commits is an UPDATE, which leaves a deleted row in a large file.
UPDATE_EVERY = 10
# Longer than upkeep waits before it looks at a table.
QUIET_SECONDS = 6
UPKEEP_TIMEOUT_SECONDS = 600

QUERIES = {
    "every row": "SELECT l_returnflag, sum(l_quantity), sum(l_extendedprice), count(*) FROM {} GROUP BY 1 ORDER BY 1",
    "one year": """
        SELECT sum(l_extendedprice * l_discount) FROM {}
        WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01' AND l_quantity < 24
    """,
    "one month": """
        SELECT l_shipmode, sum(l_extendedprice) FROM {}
        WHERE l_shipdate >= DATE '1995-03-01' AND l_shipdate < DATE '1995-04-01' GROUP BY 1 ORDER BY 1
    """,
}
# Those that the queries read, and the key. The others would only make the loads longer.
COLUMNS = "l_orderkey, l_linenumber, l_shipdate, l_quantity, l_extendedprice, l_discount, l_returnflag, l_shipmode"


@dataclass(frozen=True)
class Sizes:
    dataset: Dataset
    commits: int
    versions: int


def check_history(sizes: Sizes, binary: Path, memory_limit_bytes: int, only: list[str]) -> bool:
    checks: dict[str, Callable[[Server], bool]] = {
        "clone": partial(_check_clones, sizes.dataset),
        "trickle": partial(_check_trickle, sizes.dataset, sizes.commits),
        "versions": partial(_check_versions, sizes.versions),
    }
    verdicts = []
    for part in only:
        with cache.scratch() as scratch:
            verdicts.append(checks[part](Server(binary, scratch, memory_limit_bytes)))
    return all(verdicts)


def _check_clones(dataset: Dataset, server: Server) -> bool:
    dataset.generate()
    with server.start() as session:
        # So that any new file would be a clone's.
        suspensions = [f"ALTER TABLE {table} SUSPEND RECLUSTER" for table in dataset.files]
        session.execute_all([*load_statements(dataset, "plain"), *suspensions])
    stored, slowest = set(server.data_dir.glob("bucket/tables/*/*")), 0.0
    checksum = "SELECT count(*), sum(l_extendedprice) FROM {}"
    # Restarted, so that the first clone finds nothing in a cache.
    with server.start() as session:
        for kind, source in (("DATABASE", "staddle"), ("SCHEMA", "public"), ("TABLE", "lineitem")):
            seconds = [session.seconds(f"CREATE {kind} {kind}_{run} CLONE {source}") for run in range(CLONES)]
            print(f"cloning a {kind.lower()}: {_ms(statistics.median(seconds))}, and at worst {_ms(max(seconds))}")
            slowest = max(slowest, *seconds)
        for clone in ("database_0.public.lineitem", "schema_0.lineitem", "table_0"):
            if session.execute(checksum.format(clone)) != session.execute(checksum.format("lineitem")):
                raise BenchError(f"{clone} differs from its source")
    written = set(server.data_dir.glob("bucket/tables/*/*")) - stored
    print(f"clones: at worst {_ms(slowest)} (limit {_ms(CLONE_SECONDS_ALLOWED)}), {len(written)} files written")
    return bool(stored) and not written and slowest < CLONE_SECONDS_ALLOWED


def _check_trickle(dataset: Dataset, commits: int, server: Server) -> bool:
    """Upkeep is suspended during the commits, which shows their harm and leaves it the whole backlog."""
    dataset.generate()
    with server.start() as session:
        session.execute_all(
            [
                create_stage(dataset),
                f"CREATE TABLE trickled CLUSTER BY (l_shipdate) AS SELECT {COLUMNS} FROM @src/lineitem.parquet",
                "ALTER TABLE trickled SUSPEND RECLUSTER",
            ]
        )
        _commit_all(session, _trickle(session, commits))
        session.execute_all(["CREATE TABLE fresh CLUSTER BY (l_shipdate) AS TABLE trickled"])
        _compare_with_fresh(session, f"after {commits} commits")
        session.execute_all(["ALTER TABLE trickled RESUME RECLUSTER"])
        slowdown = _compare_with_fresh(session, f"after {_await_upkeep(session):.0f} s of upkeep")
    print(f"trickle: at worst {slowdown:.2f}x a fresh load (limit {SLOWDOWN_ALLOWED}x)")
    return slowdown <= SLOWDOWN_ALLOWED


def _trickle(session: Session, commits: int) -> list[str]:
    """Of rows from all over the cluster key."""
    statements = []
    sample = session.execute(f"SELECT * FROM trickled ORDER BY l_orderkey, l_linenumber LIMIT {commits}")
    if len(sample) < commits:
        raise BenchError("the table has fewer rows than there are to be commits")
    for number, (order, line, day, *others) in enumerate(sample):
        if number % UPDATE_EVERY == 0:
            row = f"l_shipdate = '{day}' AND l_orderkey = {order} AND l_linenumber = {line}"
            statements.append(f"UPDATE trickled SET l_quantity = l_quantity + 1 WHERE {row}")
        else:
            values = ", ".join(f"'{value}'" for value in others)
            statements.append(f"INSERT INTO trickled VALUES (-{order}, {line}, '{day}', {values})")
    return statements


def _await_upkeep(session: Session) -> float:
    """Gives how long it went on changing the table's files."""
    started = changed = time.monotonic()
    known = _describe(session, "trickled", "partitions, bytes")
    while time.monotonic() - changed < QUIET_SECONDS:
        if changed - started > UPKEEP_TIMEOUT_SECONDS:
            raise BenchError(f"upkeep was still at work after {UPKEEP_TIMEOUT_SECONDS} s")
        time.sleep(0.5)
        if (found := _describe(session, "trickled", "partitions, bytes")) != known:
            known, changed = found, time.monotonic()
    return changed - started


def _compare_with_fresh(session: Session, when: str) -> float:
    """Gives the worst ratio."""
    (files,), (fresh_files,) = (_describe(session, table, "partitions") for table in ("trickled", "fresh"))
    print(f"{when}: {files} files, and a fresh load has {fresh_files}")
    ratios = []
    for name, query in QUERIES.items():
        pair = query.format("trickled"), query.format("fresh")
        if session.execute(pair[0]) != session.execute(pair[1]):
            raise BenchError(f"{when}, the tables give different answers for {name}")
        trickled, fresh = _in_turns(session, [pair] * QUERY_RUNS)
        ratios.append(trickled / fresh)
        print(f"  {name}: {_ms(trickled)} against {_ms(fresh)}, {ratios[-1]:.2f}x", flush=True)
    return max(ratios)


def _check_versions(count: int, server: Server) -> bool:
    """Every version is a real INSERT, and with upkeep suspended each leaves its file."""

    def insert(table: str, key: int) -> str:
        return f"INSERT INTO {table} VALUES ({key}, DATE '2026-01-01' + {key // 1000}, {key % 997}.50, 'note {key}')"

    def plan(source: str = "old") -> str:
        return f"EXPLAIN SELECT sum(amount) FROM {source} WHERE k = {count // 4}"

    with server.start() as session:
        for table in ("old", "young"):
            create = f"CREATE TABLE {table} (k bigint, day date, amount numeric(12, 2), note text)"
            session.execute_all([create, f"ALTER TABLE {table} SUSPEND RECLUSTER"])
        _commit_all(session, [insert("old", key) for key in range(count)])
        files, version = _describe(session, "old", "partitions, version")
        if (files, version) != (count, count + 1) or f"partitions: 1 of {count}" not in str(session.execute(plan())):
            raise BenchError(f"the table has {files} files in version {version}, or the query was not pruned to one")

        keys = range(count, count + COMMIT_RUNS)
        old, young = _in_turns(session, [(insert("old", key), insert("young", key)) for key in keys])
        [settled] = _in_turns(session, [[plan()]] * QUERY_RUNS)
        _, changed = _in_turns(session, [(insert("old", -1 - run), plan()) for run in range(QUERY_RUNS)])
        past = session.seconds(plan(f"old AT (VERSION => {count // 2})"))
    with server.start() as session:
        cold = session.seconds(plan())

    planning = max(settled, changed)
    print(f"{files} files and {version} versions: planning takes {_ms(settled)}, and {_ms(changed)} after a commit")
    print(f"  the first plan of an old version: {_ms(past)}; the first after a restart: {_ms(cold)}")
    print(f"a pruned query plans in {_ms(planning)} (limit {_ms(PLAN_SECONDS_ALLOWED)})")
    print(
        f"a commit: {_ms(old)} against {_ms(young)}, {old / young:.2f}x a new table's (limit {COMMIT_RATIO_ALLOWED}x)"
    )
    return planning < PLAN_SECONDS_ALLOWED and old <= COMMIT_RATIO_ALLOWED * young


def _commit_all(session: Session, statements: list[str]) -> None:
    def commit(number: int) -> None:
        with session.another() as writer:
            writer.execute_all(statements[number::WRITERS])

    print(f"making {len(statements)} commits", file=sys.stderr)
    started = time.perf_counter()
    with ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(commit, range(WRITERS)))
    print(
        f"{len(statements) / (time.perf_counter() - started):.0f} commits a second from {WRITERS} clients", flush=True
    )


def _describe(session: Session, table: str, columns: str) -> Sequence[object]:
    [row] = session.execute(f"SELECT {columns} FROM system.tables WHERE table_name = '{table}'")
    return row


def _in_turns(session: Session, rounds: Sequence[Sequence[str]]) -> list[float]:
    """The median time of each place in a round. Taking turns spreads the machine's noise evenly."""
    seconds = [[session.seconds(sql) for sql in statements] for statements in rounds]
    return [statistics.median(place) for place in zip(*seconds, strict=True)]


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
