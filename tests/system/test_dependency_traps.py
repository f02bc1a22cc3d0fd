"""Where DataFusion or datafusion-distributed, left alone, would go wrong. `dependency_traps.slt` has the rest."""

from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.server import Running
from tests.system.client import Connection, column, rows, value
from tests.system.plans import explain, profile

ROWS = 3000


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture(autouse=True)
def tables(db: Connection) -> None:
    db.execute(f"CREATE TABLE t DISTRIBUTED BY (n) AS SELECT n, 0 AS v FROM generate_series(1, {ROWS}) AS s (n)")
    db.execute("CREATE TABLE few AS SELECT * FROM (VALUES (2), (NULL)) AS v (n)")


@pytest.mark.parametrize("change", ["DELETE FROM t", "UPDATE t SET v = 1"])
@pytest.mark.parametrize(
    ("condition", "hit"),
    [("n IN (SELECT n FROM few)", 1), ("EXISTS (SELECT FROM few WHERE few.n = t.n)", 1), ("false", 0)],
)
def test_a_change_keeps_its_filter(db: Connection, change: str, condition: str, hit: int) -> None:
    assert db.execute(f"{change} WHERE {condition}").rowcount == hit
    assert value(db, "SELECT count(*) FROM t WHERE v = 0") == ROWS - hit


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION '{folder}/in.parquet'",
        "SELECT * FROM '{folder}/in.parquet'",
        "COPY (SELECT 1) TO '{folder}/out.parquet' STORED AS PARQUET",
    ],
)
def test_datafusion_s_sql_for_local_files_is_refused(db: Connection, tmp_path: Path, sql: str) -> None:
    pq.write_table(pa.table({"n": [1]}), tmp_path / "in.parquet")
    with pytest.raises(psycopg.Error) as caught:
        db.execute(sql.format(folder=tmp_path))
    assert caught.value.sqlstate in ("0A000", "42601", "42P01")
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


def test_a_cte_that_is_used_twice_is_computed_once(db: Connection) -> None:
    drawn = "WITH r AS (SELECT n, random() AS x FROM t)"
    assert value(db, f"{drawn} SELECT count(*) FROM r a JOIN r b USING (n) WHERE a.x = b.x") == ROWS


def test_a_recursive_cte_reads_and_joins_distributed_tables(db: Connection) -> None:
    doubling = "SELECT n FROM t WHERE n = 1 UNION ALL SELECT t.n FROM r JOIN t ON t.n = 2 * r.n"
    found = column(db, f"WITH RECURSIVE r (n) AS ({doubling}) SELECT n FROM r JOIN t USING (n) ORDER BY n")
    assert found == [2**power for power in range(12)]


def test_every_worker_takes_part_in_a_scan(db: Connection) -> None:
    assert profile(db, "SELECT n FROM t").step("Gather")["Node Type"].endswith("on 3 workers")


def test_a_side_of_over_a_mebibyte_is_broadcast_if_that_moves_less(db: Connection) -> None:
    for name, count in (("small", 8000), ("large", 80_000)):
        db.execute(
            f"CREATE TABLE {name} AS SELECT n, repeat('x', 200) || n AS s FROM generate_series(1, {count}) g (n)"
        )
    counted = profile(db, "SELECT count(*) FROM large JOIN small USING (s)")
    assert counted.step("Broadcast")["Plan Rows"] == 8000
    assert counted.bytes_shuffled == 0


@pytest.mark.parametrize("sides", ["t, few", "few, t"])
def test_a_nested_loop_join_broadcasts_its_smaller_side(db: Connection, sides: str) -> None:
    assert profile(db, f"SELECT count(*) FROM {sides} WHERE t.n < few.n").step("Broadcast")["Plan Rows"] <= 2


def test_a_session_s_settings_reach_the_workers(db: Connection) -> None:
    db.execute("CREATE TABLE times DISTRIBUTED BY (n) AS SELECT n, TIMESTAMPTZ '2026-01-01 20:00Z' AS at FROM t")
    for zone, day in (("UTC", "2026-01-01"), ("Asia/Tokyo", "2026-01-02")):
        db.execute(f"SET TimeZone = '{zone}'")
        assert rows(db, "SELECT at::date::text, count(*) FROM times GROUP BY 1") == [(day, ROWS)]


def test_a_join_s_filter_reaches_a_scan_in_another_stage(db: Connection) -> None:
    grouped = "SELECT v, count(*) AS c FROM t GROUP BY v"
    query = f"SELECT /*+ broadcast(few) */ sum(c) FROM ({grouped}) g JOIN few ON few.n = g.v"
    db.execute("INSERT INTO t SELECT -n, n % 1000 FROM t")
    assert value(db, query) == ROWS // 1000
    # How many rows it drops is a race, since a scan does not wait for a filter from another stage.
    assert "join filters: v" in explain(db, f"ANALYZE {query}").partition("Shuffle")[2]
