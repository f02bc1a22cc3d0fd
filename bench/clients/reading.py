"""A whole table into a pandas DataFrame with its default types. Each read has a new client process.

pandas and ADBC are imported only there, as no other benchmark installs them.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from bench.clients.orders import COLUMNS, Orders
from bench.clients.pair import POSTGRESQL, STADDLE, Pair, connect, duration, judge_speedup
from bench.errors import BenchError
from bench.processes import LOOPBACK, isolated, own_peak_bytes
from bench.sizes import format_size

QUERY = "SELECT * FROM orders"
FLIGHT_SPEEDUP = 10


@dataclass(frozen=True)
class Read:
    # Until the driver holds every row. The rest is the client's work alone.
    received_seconds: float
    seconds: float


def data_frames(pair: Pair, orders: Orders, *, flight: bool, wire: bool) -> bool:
    reference = isolated(partial(_over_wire, pair.postgres_dsn, orders))

    def compare(transport: str, read: Callable[[], Read], speedup: float) -> bool:
        pid = pair.staddle.service.pid
        # Resets the high-water mark, which the load has raised.
        Path(f"/proc/{pid}/clear_refs").write_text("5")
        before = own_peak_bytes(pid)
        measured = isolated(read)
        what = f"{orders.count:,} rows into a DataFrame, {transport}"
        is_met = judge_speedup(what, {STADDLE: measured.seconds, POSTGRESQL: reference.seconds}, at_least=speedup)
        print(
            f"  until received: {STADDLE} {duration(measured.received_seconds)},"
            f" {POSTGRESQL} {duration(reference.received_seconds)}\n"
            f"  coordinator's memory: {format_size(before)} before, {format_size(own_peak_bytes(pid))} at its peak"
        )
        return is_met

    verdicts = []
    if wire:
        verdicts.append(compare("psycopg from both", partial(_over_wire, pair.dsns[STADDLE], orders), 1))
    if flight:
        read = partial(_over_flight, f"grpc://{LOOPBACK}:{pair.staddle.flight_port}", pair.staddle.password, orders)
        verdicts.append(compare("Flight SQL against psycopg", read, FLIGHT_SPEEDUP))
    return all(verdicts)


def _over_wire(dsn: str, orders: Orders) -> Read:
    pandas = import_module("pandas")
    with connect(dsn) as db:
        started = time.perf_counter()
        cursor = db.execute(QUERY)
        received = time.perf_counter()
        frame = pandas.DataFrame(cursor.fetchall(), columns=list(COLUMNS))
        read = Read(received - started, time.perf_counter() - started)
    orders.check_frame(frame, "psycopg")
    return read


def _over_flight(url: str, password: str, orders: Orders) -> Read:
    import_module("pandas")
    adbc = import_module("adbc_driver_flightsql.dbapi")
    try:
        with (
            adbc.connect(url, db_kwargs={"username": "staddle", "password": password}, autocommit=True) as db,
            db.cursor() as cursor,
        ):
            cursor.execute("SET use_result_cache = off")
            started = time.perf_counter()
            cursor.execute(QUERY)
            table = cursor.fetch_arrow_table()
            received = time.perf_counter()
            frame = table.to_pandas()
            read = Read(received - started, time.perf_counter() - started)
    except adbc.Error as error:
        raise BenchError(f"Flight SQL failed: {error}") from None
    orders.check_frame(frame, "Flight SQL")
    return read
