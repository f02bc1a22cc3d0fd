"""A filter reads only the micro-partitions and row groups that can match."""

from pathlib import Path

import pytest

from bench.server import Server
from bench.sizes import MIB
from tests.system.client import ON_BOTH, Connection, value
from tests.system.plans import explain, profile


@pytest.mark.parametrize(
    ("condition", "partitions", "matches"),
    [
        ("n = 250", 1, 1),
        ("n BETWEEN 150 AND 349", 3, 200),
        ("n IN (5, 905)", 2, 2),
        ("n < 10 OR n >= 990", 2, 20),
        ("n > 5000", 0, 0),
        ("day >= DATE '2020-01-01' + 900", 1, 100),
        ("tag = 'tag 3'", 1, 100),
        ("tag IS NULL", 1, 100),
        ("n % 100 = 0", 10, 10),
    ],
)
def test_statistics_rule_out_micro_partitions(db: Connection, condition: str, partitions: int, matches: int) -> None:
    db.execute("CREATE TABLE t (n int, day date, tag text)")
    values = "n, DATE '2020-01-01' + n, 'tag ' || nullif(n / 100, 7)"
    series = (f"generate_series({start}, {start + 99})" for start in range(0, 1000, 100))
    for numbers in series:
        db.execute(f"INSERT INTO t SELECT {values} FROM {numbers} AS s (n)")
    assert f"partitions: {partitions} of 10" in explain(db, f"ANALYZE SELECT * FROM t WHERE {condition}")
    assert value(db, f"SELECT count(*) FROM t WHERE {condition}") == matches


def test_a_month_of_a_clustered_table_is_a_small_share_of_its_bytes(binary: Path, tmp_path: Path) -> None:
    # Seven years of days in no order, in about ten row groups. A month touches one or two.
    rows, days = 1_280_000, 2560
    month = "SELECT count(noise) FROM t WHERE day BETWEEN DATE '1992-01-01' + 1100 AND DATE '1992-01-01' + 1129"
    server = Server(binary, tmp_path, 1024 * MIB)
    with server.start() as session:
        session.execute(f"""
            CREATE TABLE t CLUSTER BY (day) AS
            SELECT DATE '1992-01-01' + n % {days} AS day, random() AS noise FROM generate_series(1, {rows}) AS s (n)
        """)
    server.drop_caches()
    with server.start() as session:
        query = f"{month} AND noise < 2 * noise + 1"
        cold, warm = (profile(session.connection, query) for _ in range(2))
        assert value(session.connection, query) == 30 * rows // days
    assert 0 < cold.bytes_read < server.stored_bytes() / 4
    assert warm.bytes_read == 0


@ON_BOTH
@pytest.mark.parametrize(
    "condition", ["DATE(ts) = '2026-01-03'", "ts >= '2026-01-03' AND ts < '2026-01-04'"], ids=["the key", "its column"]
)
def test_a_filter_on_one_day_reads_that_day_s_partition(db: Connection, condition: str) -> None:
    db.execute("""
        CREATE TABLE t PARTITION BY DATE(ts) AS
        SELECT TIMESTAMP '2026-01-01' + n % 120 * INTERVAL '1 hour' AS ts FROM generate_series(1, 1200) AS s (n)
    """)
    assert "partitions: 1 of 5" in explain(db, f"ANALYZE SELECT * FROM t WHERE {condition}")
    assert value(db, f"SELECT count(*) FROM t WHERE {condition}") == 240
