"""How the sides of a join meet on three workers, by plan text and by counted bytes."""

from collections.abc import Iterator

import duckdb
import pytest

from bench.data import Dataset
from bench.engines.duckdb import attach_parquet
from bench.loading import load_statements
from bench.server import Running
from tests.system.client import Connection, connect, new_database, rows
from tests.system.plans import Profile, explain, profile

# Ungrouped aggregates, since a GROUP BY would shuffle too.
ON_THE_KEY = "count(*), sum(l_quantity), max(o_totalprice) FROM lineitem l JOIN orders o ON l_orderkey = o_orderkey"
WITH_NATION = "count(*), max(n_name) FROM customer c JOIN nation n ON c_nationkey = n_nationkey"
OFF_THE_KEY = "count(*), sum(o_totalprice) FROM lineitem l JOIN orders o ON l_partkey = o_orderkey"
BOTH_OFF_THE_KEY = "count(*) FROM lineitem a JOIN lineitem b ON a.l_partkey = b.l_partkey AND a.l_tax = b.l_discount"


class Warehouse:
    def __init__(self, db: Connection, reference: duckdb.DuckDBPyConnection) -> None:
        self.db, self._reference = db, reference

    def run(self, query: str) -> tuple[str, Profile]:
        """Checks the answer against DuckDB's, and returns the plan and what was counted."""
        assert rows(self.db, query) == self._reference.execute(query).fetchall()
        return explain(self.db, query), profile(self.db, query)


@pytest.fixture(scope="module")
def keyed(three_workers: Running, tpch: Dataset) -> Iterator[Warehouse]:
    with connect(new_database(three_workers.dsn)) as db, duckdb.connect() as reference:
        attach_parquet(reference, tpch)
        for statement in load_statements(tpch, "keys"):
            db.execute(statement)
        yield Warehouse(db, reference)


def test_a_join_on_the_distribution_key_moves_nothing(keyed: Warehouse) -> None:
    plan, counted = keyed.run(f"SELECT {ON_THE_KEY}")
    assert "co-located" in plan
    assert "on 3 workers" in plan
    assert "Shuffle" not in plan
    assert "Broadcast" not in plan
    assert (counted.bytes_shuffled, counted.bytes_broadcast) == (0, 0)


def test_a_replicated_table_is_broadcast(keyed: Warehouse) -> None:
    _, counted = keyed.run(f"SELECT {WITH_NATION}")
    assert counted.step("Broadcast")["Plans"][0]["Node Type"].startswith("Scan nation")
    assert counted.bytes_shuffled == 0
    assert counted.bytes_broadcast > 0


@pytest.mark.parametrize("join", [BOTH_OFF_THE_KEY, OFF_THE_KEY.replace("count(*)", "max(o_comment), max(o_clerk)")])
def test_a_join_off_the_key_shuffles(keyed: Warehouse, join: str) -> None:
    plan, counted = keyed.run(f"SELECT {join}")
    assert "Shuffle" in plan
    assert "co-located" not in plan
    assert counted.bytes_shuffled > 100_000
    assert counted.bytes_broadcast == 0


def test_a_side_that_its_filter_makes_small_is_broadcast(keyed: Warehouse) -> None:
    _, counted = keyed.run("SELECT count(*) FROM lineitem JOIN part ON l_partkey = p_partkey WHERE p_size = 7")
    assert counted.bytes_shuffled == 0
    assert counted.bytes_broadcast > 0


@pytest.mark.parametrize(("alias", "join"), [("b", BOTH_OFF_THE_KEY), ("o", ON_THE_KEY), ("l", ON_THE_KEY)])
def test_the_broadcast_hint_is_honoured(keyed: Warehouse, alias: str, join: str) -> None:
    plan, counted = keyed.run(f"SELECT /*+ broadcast({alias}) */ {join}")
    assert "Broadcast" in plan
    assert counted.bytes_shuffled == 0
    assert counted.step("Broadcast")["Plan Rows"] == {"o": 15000, "l": 60175, "b": 60175}[alias]
    assert counted.bytes_broadcast > 100_000


def test_the_shuffle_hint_is_honoured(keyed: Warehouse) -> None:
    plan, counted = keyed.run(f"SELECT /*+ shuffle(n) */ {WITH_NATION}")
    assert "Shuffle" in plan
    assert counted.bytes_shuffled > 0
    assert counted.bytes_broadcast == 0


@pytest.mark.parametrize(
    "join",
    [
        "orders ON l_orderkey = o_orderkey WHERE o_orderdate < DATE '1992-02-01'",
        "part ON l_partkey = p_partkey WHERE p_size = 7",
    ],
    ids=["co-located", "broadcast"],
)
def test_a_join_filters_the_scan_below_it(keyed: Warehouse, join: str) -> None:
    _, counted = keyed.run(f"SELECT count(*), sum(l_quantity) FROM lineitem JOIN {join}")
    scan = counted.step("Scan lineitem")
    assert scan["Rows Dropped by Join Filters"] > 50_000
    assert scan["Actual Rows"] < 5000


def test_a_filter_is_evaluated_in_the_scan(keyed: Warehouse) -> None:
    query = "SELECT count(*) FROM lineitem WHERE l_quantity < 3 AND l_shipmode = 'AIR'"
    assert [(keyed.run(query)[1].step("Scan lineitem")["Actual Rows"],)] == rows(keyed.db, query)


def test_joins_are_ordered_by_cost_not_as_written(keyed: Warehouse) -> None:
    _, counted = keyed.run("""
        SELECT count(*) FROM lineitem, customer, orders, nation
        WHERE l_orderkey = o_orderkey AND o_custkey = c_custkey AND c_nationkey = n_nationkey AND n_name = 'PERU'
    """)
    joined = [step["Actual Rows"] for step in counted.steps if step["Node Type"].startswith("Join")]
    assert len(joined) == 3
    assert max(joined) < 5000


def test_keys_of_different_types_still_meet_in_place(keyed: Warehouse) -> None:
    keyed.db.execute("CREATE TABLE wide (k numeric(20,2)) DISTRIBUTED BY (k)")
    for remainder in range(3):
        keyed.db.execute(f"INSERT INTO wide SELECT o_orderkey FROM orders WHERE o_orderkey % 3 = {remainder}")
    query = "SELECT count(*) FROM wide JOIN orders ON k = o_orderkey"
    assert rows(keyed.db, query) == [(15000,)]
    counted = profile(keyed.db, query)
    assert (counted.bytes_shuffled, counted.bytes_broadcast) == (0, 0)


def test_explain_analyze_is_laid_out_for_people(keyed: Warehouse) -> None:
    plan = explain(keyed.db, f"ANALYZE SELECT {ON_THE_KEY}")
    for expected in ("estimated rows: ", "actual: 60175", "time: ", "bytes read: ", "cache hits: ", "partitions: "):
        assert expected in plan


def test_a_hint_that_names_no_table_gets_a_notice(db: Connection) -> None:
    received: list[str | None] = []
    db.add_notice_handler(lambda notice: received.append(notice.message_primary))
    db.execute("SELECT /*+ broadcast(a, typo) */ * FROM (VALUES (1)) a, (VALUES (2)) b")
    assert received == ['the hint for "typo" names no table, and is ignored']
