"""Times what clients wait for, on Staddle and on PostgreSQL with its default durability, and checks the answers."""

from collections.abc import Collection
from pathlib import Path

from bench import cache
from bench.clients import metadata, reading, writing
from bench.clients.orders import Orders
from bench.clients.pair import Pair
from bench.postgres import postgres
from bench.server import Server

PARTS = ("copy", "flight", "wire", "insert", "catalog", "latency")


def check_clients(
    binary: Path, memory_limit_bytes: int, parts: Collection[str], rows: int, tables: int, *, embedded: bool
) -> bool:
    """Unless `embedded`, the one worker is a process of its own, so that the coordinator's memory can be seen."""
    with (
        cache.scratch() as scratch,
        Server(binary, scratch, memory_limit_bytes, None if embedded else 1).launch() as running,
        postgres(durable=True) as reference,
    ):
        pair = Pair(running, reference)
        verdicts = []
        # First, before a load leaves either server with work to do in the background.
        if "latency" in parts:
            verdicts.append(metadata.select_one(pair))
        if "insert" in parts:
            verdicts.append(writing.insert_batch(pair, min(rows, writing.BATCH_ROWS)))
        if any(part in parts for part in ("copy", "flight", "wire")):
            orders = Orders(rows)
            loaded_in_time = writing.copy_in(pair, orders, scratch)
            verdicts.append(loaded_in_time or "copy" not in parts)
            if "flight" in parts or "wire" in parts:
                verdicts.append(reading.data_frames(pair, orders, flight="flight" in parts, wire="wire" in parts))
        if "catalog" in parts:
            verdicts.append(metadata.describe(pair, tables))
    return all(verdicts)
