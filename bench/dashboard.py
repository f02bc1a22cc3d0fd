"""Dashboard queries on small tables beside DuckDB: the time of one alone, and how many a crowd gets through.

Staddle's times include the round trip. DuckDB runs inside its client, with a thread and a cursor for each connection.
"""

import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import duckdb

from bench.compare import Answer
from bench.crowd import DASHBOARD, Throughput, print_errors, refresh_dashboards
from bench.engines import Setup
from bench.engines.duckdb import FILE_NAME, connect, fetch
from bench.measure import Execute, checked_seconds, loaded_database, loaded_server
from bench.reference import reference_answers

RUNS = 101
EXTRA_SECONDS_ALLOWED = 0.002
CONNECTIONS = 32
CROWD_SECONDS = 2
THROUGHPUT_RATIO_WANTED = 2


def check_dashboard(setup: Setup, *, reuse: bool) -> bool:
    answers = reference_answers(setup.dataset, dict(enumerate(DASHBOARD)), setup.memory_limit_bytes)
    with ExitStack() as stack:
        folder = stack.enter_context(loaded_database("duckdb", setup, reuse=reuse))
        session = stack.enter_context(stack.enter_context(loaded_server(setup, reuse=reuse)).start())
        peer = stack.enter_context(connect(str(folder / FILE_NAME), folder, setup.memory_limit_bytes))
        print(f"{setup.dataset.name}, median of {RUNS}")
        is_prompt = _check_latency(session.execute, partial(fetch, peer), answers)

        sessions = [stack.enter_context(session.another()) for _ in range(CONNECTIONS)]
        cursors = [stack.enter_context(peer.cursor()) for _ in range(CONNECTIONS)]
        # They alternate, so that a change in the machine's speed falls on both.
        turns = [(refresh_dashboards(sessions, CROWD_SECONDS), _refresh_in_threads(cursors)) for _ in range(2)]

    ours, theirs = (statistics.mean(turn.rate for turn in engine) for engine in zip(*turns, strict=True))
    errors = sum((each.errors for turn in turns for each in turn), Counter[str]())
    print(
        f"{CONNECTIONS} connections: {ours:.0f} queries a second, DuckDB {theirs:.0f}: {ours / theirs:.2f}x"
        f" (at least {THROUGHPUT_RATIO_WANTED}x), with {errors.total()} errors."
        f" Staddle's client took {turns[-1][0].client_cores:.2f} of a core"
    )
    print_errors(errors)
    return is_prompt and ours >= THROUGHPUT_RATIO_WANTED * theirs and not errors


def _check_latency(staddle: Execute, peer: Execute, answers: dict[int, Answer]) -> bool:
    def median_seconds(execute: Execute, number: int) -> float:
        return statistics.median(checked_seconds(execute, DASHBOARD[number], answers[number]) for _ in range(RUNS))

    extras = []
    for number, sql in enumerate(DASHBOARD):
        ours, theirs = median_seconds(staddle, number), median_seconds(peer, number)
        extras.append(ours - theirs)
        print(f"{ours * 1000:6.2f} ms, DuckDB {theirs * 1000:5.2f} ms: {extras[-1] * 1000:+6.2f} ms   {sql}")
    print(f"at worst {max(extras) * 1000:+.2f} ms (limit {EXTRA_SECONDS_ALLOWED * 1000:+.0f} ms)", flush=True)
    return max(extras) <= EXTRA_SECONDS_ALLOWED


def _refresh_in_threads(cursors: list[duckdb.DuckDBPyConnection]) -> Throughput:
    """DuckDB gives up Python's lock while a query runs."""
    expected = [fetch(cursors[0], sql) for sql in DASHBOARD]
    ready = threading.Barrier(len(cursors))

    def refresh(place: int) -> tuple[float, float, list[bool]]:
        ready.wait()
        started = time.perf_counter()
        are_right: list[bool] = []
        while time.perf_counter() - started < CROWD_SECONDS:
            turn = (place + len(are_right)) % len(DASHBOARD)
            are_right.append(fetch(cursors[place], DASHBOARD[turn]) == expected[turn])
        return started, time.perf_counter(), are_right

    with ThreadPoolExecutor(len(cursors)) as pool:
        starts, ends, outcomes = zip(*pool.map(refresh, range(len(cursors))), strict=True)
    errors = Counter("a wrong answer from DuckDB" for each in outcomes for is_right in each if not is_right)
    return Throughput(sum(map(sum, outcomes)) / (max(ends) - min(starts)), errors)
