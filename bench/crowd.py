"""Dashboard queries from many connections at once, by a client light enough to share the server's cores.

One thread drives every connection through libpq, and compares each answer as the text that came over the wire. A
thread for each connection would mostly measure Python's lock.
"""

import selectors
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from psycopg import pq
from psycopg.pq.abc import PGresult

from bench.errors import BenchError
from bench.server import Session

ANSWER_TIMEOUT_SECONDS = 60
ERRORS_SHOWN = 5

DASHBOARD = (
    "SELECT o_orderpriority, count(*) FROM orders WHERE o_orderdate >= date '1998-07-01' GROUP BY 1 ORDER BY 1",
    "SELECT c_mktsegment, count(*), sum(c_acctbal) FROM customer GROUP BY 1 ORDER BY 1",
    "SELECT n_name, count(*) FROM supplier JOIN nation ON s_nationkey = n_nationkey GROUP BY 1 ORDER BY 1",
    "SELECT o_orderstatus, o_totalprice FROM orders WHERE o_orderkey = 4711",
)


@dataclass(frozen=True)
class Throughput:
    """Right answers a second, from the common start until the last answer arrives."""

    rate: float
    errors: Counter[str]
    client_cores: float = 0


def refresh_dashboards(sessions: Sequence[Session], seconds: float) -> Throughput:
    """Each session asks again as soon as it is answered. An answer is right if it is the one given alone."""
    connections = [session.connection.pgconn for session in sessions]
    texts = [sql.encode() for sql in DASHBOARD]
    expected = [_cells(connections[0].exec_(text)) for text in texts]
    turns = [place % len(texts) for place in range(len(connections))]
    errors: Counter[str] = Counter()
    right = 0

    started, started_cpu = time.perf_counter(), time.process_time()
    with selectors.DefaultSelector() as selector:
        for place, connection in enumerate(connections):
            selector.register(connection.socket, selectors.EVENT_READ, place)
            connection.send_query(texts[turns[place]])
        while selector.get_map():
            if not (ready := selector.select(ANSWER_TIMEOUT_SECONDS)):
                raise BenchError(f"no connection was answered for {ANSWER_TIMEOUT_SECONDS} s")
            for key, _ in ready:
                place = key.data
                connection = connections[place]
                connection.consume_input()
                while not connection.is_busy():
                    if (result := connection.get_result()) is None:
                        if time.perf_counter() - started < seconds:
                            turns[place] = (turns[place] + 1) % len(texts)
                            connection.send_query(texts[turns[place]])
                        else:
                            selector.unregister(key.fd)
                        break
                    if result.status != pq.ExecStatus.TUPLES_OK:
                        errors[result.get_error_message()] += 1
                    elif _cells(result) != expected[turns[place]]:
                        errors["a wrong answer"] += 1
                    else:
                        right += 1
    elapsed = time.perf_counter() - started
    return Throughput(right / elapsed, errors, (time.process_time() - started_cpu) / elapsed)


def print_errors(errors: Counter[str]) -> None:
    for error, count in errors.most_common(ERRORS_SHOWN):
        print(f"    {count} times: {error}")


def _cells(result: PGresult) -> list[bytes | None]:
    return [result.get_value(row, column) for row in range(result.ntuples) for column in range(result.nfields)]
