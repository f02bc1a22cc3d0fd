"""Each rewrite fires where it should, and nowhere else. Their answers are checked in `tests/sql`."""

import pytest

from tests.system.client import ON_BOTH, Connection, rows, value
from tests.system.plans import explain, profile

YEARLY = "WITH y AS (SELECT shop, units, sum({}) AS total FROM sales GROUP BY shop, units)"
THRICE = "SELECT a.total + b.total + c.total FROM y a JOIN y b USING (shop) JOIN y c USING (shop)"
STAR = "FROM sales s JOIN shops d ON d.id = s.shop"
LEFT = "SELECT * FROM shops d LEFT JOIN sales s ON d.id = s.shop"


@pytest.fixture
def shop(db: Connection) -> Connection:
    db.execute("CREATE TABLE shops AS SELECT n AS id, 'region ' || n % 3 AS region FROM generate_series(1, 9) AS s (n)")
    db.execute("""
        CREATE TABLE sales AS
        SELECT n % 8 AS shop, n % 5 AS units, n % 100 * 0.25 AS price FROM generate_series(1, 5000) AS s (n)
    """)
    return db


def count_steps(db: Connection, query: str, title: str) -> int:
    return sum(step["Node Type"].startswith(title) for step in profile(db, query).steps)


@ON_BOTH
def test_a_cte_used_three_times_is_scanned_once(shop: Connection) -> None:
    query = f"{YEARLY.format('price')} {THRICE}"
    assert count_steps(shop, query, "Scan") == 1
    assert count_steps(shop, query, "Read shared rows") == 3
    shared = sorted(rows(shop, query))
    shop.execute("SET native_operators = off")
    assert count_steps(shop, query, "Scan") == 3
    assert sorted(rows(shop, query)) == shared


@ON_BOTH
def test_a_volatile_cte_has_one_value(shop: Connection) -> None:
    assert value(shop, f"{YEARLY.format('random()')} SELECT count(*) FROM y a JOIN y b USING (total)") == 40


def test_what_is_cheap_or_different_is_not_shared(shop: Connection) -> None:
    assert "shared rows" not in explain(shop, "WITH s AS (SELECT * FROM sales) SELECT * FROM s a JOIN s b USING (shop)")
    assert "shared rows" not in explain(shop, "SELECT max(shop) FROM sales UNION ALL SELECT max(units) FROM sales")


@ON_BOTH
def test_facts_are_aggregated_before_their_join(shop: Connection) -> None:
    for call in ("sum(price)", "count(*)", "avg(price)", "sum(CASE WHEN d.id > 3 THEN price END)"):
        assert "Early aggregate" in explain(shop, f"SELECT region, {call} {STAR} GROUP BY region"), call
    for call in ("sum(price * d.id)", "sum(10 / units)", "sum(units * units)", "stddev(price)", "sum(random())"):
        assert "Early aggregate" not in explain(shop, f"SELECT region, {call} {STAR} GROUP BY region"), call


def test_conditions_above_an_outer_join_change_its_kind(shop: Connection) -> None:
    def plan(query: str) -> str:
        return explain(shop, query).lower()

    assert "left" not in plan(f"{LEFT} WHERE s.units > d.id")
    assert "anti" in plan(f"{LEFT} WHERE s.shop IS NULL")
    assert "full" not in plan(f"{LEFT.replace('LEFT', 'FULL')} WHERE s.units > 1")
    assert "shop = 7" in plan(f"{LEFT} WHERE d.id = 7")
    for condition in ("s.units IS NULL", "coalesce(s.units, 1) = 1", "s.units = 1 OR d.id = 1"):
        assert "left" in plan(f"{LEFT} WHERE {condition}"), condition
        assert "anti" not in plan(f"{LEFT} WHERE {condition}"), condition


def test_a_branch_that_cannot_match_is_not_scanned(shop: Connection) -> None:
    both = "SELECT * FROM (SELECT 'a' AS tag, id FROM shops UNION ALL SELECT 'b', shop FROM sales) AS u WHERE"
    for condition, scans in (("tag = 'a'", 1), ("tag = 'c'", 0), ("tag = 'a' OR id = 1", 2), ("random() < 2", 2)):
        assert count_steps(shop, f"{both} {condition}", "Scan") == scans, condition


@ON_BOTH
def test_a_rounded_or_cast_column_prunes(db: Connection) -> None:
    db.execute("CREATE TABLE t (d date, ts timestamp, tz timestamptz, n int)")
    for year in range(2026, 2031):
        day = f"DATE '{year}-02-01' + n"
        db.execute(f"INSERT INTO t SELECT {day}, {day}, {day}, {year} FROM generate_series(0, 99) AS s (n)")
    db.execute("SET TIME ZONE 'America/New_York'")
    for condition, partitions in (
        ("extract(year FROM d) = 2028", 1),
        ("extract(year FROM tz) > 2028", 2),
        ("date_trunc('month', d) BETWEEN '2027-03-01' AND '2028-02-01'", 2),
        ("date_trunc('day', tz) = '2027-03-01'", 1),
        ("ts::date = '2029-03-01'", 1),
        ("n::numeric(8, 2) < 2027.5", 2),
        ("extract(month FROM d) = 3", 5),
    ):
        assert f"partitions: {partitions} of 5" in explain(db, f"ANALYZE SELECT * FROM t WHERE {condition}"), condition


def test_grouping_sets_are_rolled_up_from_one_scan(shop: Connection) -> None:
    for call, is_rolled_up in (("sum(price)", True), ("count(DISTINCT price)", False)):
        query = f"SELECT shop, units, {call} FROM sales GROUP BY ROLLUP (shop, units)"
        assert count_steps(shop, query, "Scan") == 1
        assert ("shared rows" in explain(shop, query)) == is_rolled_up


def test_distinct_beside_other_calls_is_two_groupings(shop: Connection) -> None:
    assert (
        count_steps(shop, "SELECT shop, count(DISTINCT units), sum(price) FROM sales GROUP BY shop", "Aggregate") == 2
    )


def test_only_the_first_rows_are_sieved(shop: Connection) -> None:
    ranked = "SELECT * FROM (SELECT {}() OVER (PARTITION BY shop ORDER BY price) AS place FROM sales) AS r WHERE {}"
    assert "Sieve for the top 5" in explain(shop, "SELECT * FROM sales ORDER BY price LIMIT 3 OFFSET 2")
    assert "Sieve for the top 3" in explain(shop, ranked.format("rank", "place <= 3"))
    assert "Sieve" not in explain(shop, ranked.format("rank", "place >= 3"))
    assert "Sieve" not in explain(shop, ranked.format("dense_rank", "place <= 3"))


@pytest.mark.parametrize("warehouse", ["three_workers"], indirect=True)
def test_a_shuffled_anti_join_filters_its_probe_side_first(db: Connection) -> None:
    db.execute("CREATE TABLE a AS SELECT n, n % 100 AS kind FROM generate_series(1, 5000) AS s (n)")
    db.execute("CREATE TABLE b AS SELECT n % 4000 AS k FROM generate_series(1, 200000) AS s (n)")
    query = "SELECT count(*), sum(n) FROM a WHERE kind = 7 AND NOT EXISTS (SELECT 1 FROM b WHERE k = n)"
    assert rows(db, query) == [(10, sum(range(4007, 5000, 100)))]
    assert profile(db, query).step("Publish join filters")["Actual Rows"] == 50


@pytest.mark.parametrize("native", ["on", "off"])
@pytest.mark.parametrize("float_type", ["real", "float8"])
def test_a_distinct_sum_takes_the_two_zeros_as_one_group(db: Connection, native: str, float_type: str) -> None:
    db.execute(f"CREATE TABLE zeros (z {float_type}, n int); INSERT INTO zeros VALUES (0, 1), ('-0', 1), ('-0', 2)")
    db.execute(f"SET native_operators = {native}")
    query = "SELECT sum(DISTINCT n), avg(DISTINCT n + 2), array_length(array_agg(n), 1) FROM zeros GROUP BY z"
    assert db.execute(query).fetchall() == [(3, 3.5, 3)]
