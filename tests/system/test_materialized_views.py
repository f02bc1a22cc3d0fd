"""Materialized views: they are never stale, and they answer queries that do not name them."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing

import pytest

from bench.server import Running
from tests.system.client import Connection, connect, eventually, fails, new_database, rows, value
from tests.system.plans import profile
from tests.system.reuse import afresh, answer, scanned

TABLES = """
    CREATE TABLE shops (id int, region text);
    INSERT INTO shops VALUES (1, 'north'), (2, 'south'), (3, NULL), (4, 'north');
    CREATE TABLE sales (id int, shop int, day date, qty int, price numeric(10, 2), weight float8);
    INSERT INTO sales SELECT n, nullif(n % 5, 0), DATE '2026-01-20' + n % 20, nullif(n % 7, 0), n * 1.25, n / 4.0
    FROM generate_series(1, 60) AS s (n)
"""
JOINED = "sales JOIN shops ON shops.id = shop"
BY_REGION = f"SELECT region, count(*) AS n, sum(price) AS total, avg(qty) AS mean FROM {JOINED} GROUP BY region"
EXTREMES = "SELECT shop, min(price) AS low, max(day) AS last, sum(weight) AS weight FROM sales GROUP BY shop"
PAIRS = "SELECT a.shop, count(*) AS n, sum(b.qty) AS qty FROM sales a JOIN sales b ON a.id = b.qty GROUP BY a.shop"
DEFINITIONS = {
    "by_region": BY_REGION,
    "extremes": EXTREMES,
    "pairs": PAIRS,
    "overall": "SELECT count(*) AS n, count(qty) AS known, sum(qty) AS qty FROM sales",
    "large": f"SELECT sales.id, region, price * 2 AS twice FROM {JOINED} WHERE qty > 3",
    "busy": "SELECT day, sum(qty) AS qty FROM sales GROUP BY day HAVING count(*) > 2",
    "unsold": "SELECT region, count(DISTINCT day) AS days FROM shops LEFT JOIN sales ON shops.id = shop GROUP BY 1",
    "best": "SELECT max(total) AS total FROM by_region",
}
# The view on a view is compared with a query that reads neither.
MEANINGS = {**DEFINITIONS, "best": f"SELECT max(total) FROM ({BY_REGION}) AS by_region"}
# One that follows any write, one that follows inserts, and one that is recomputed.
OF_EACH_KIND = ("by_region", "large", "unsold")
APPEND = "INSERT INTO sales VALUES (61, 1, '2026-01-21', 5, 0.5, 1), (5, NULL, NULL, NULL, NULL, NULL)"
WRITES = [
    APPEND,
    "INSERT INTO shops VALUES (5, 'east'), (1, 'twice')",
    "UPDATE sales SET qty = NULL, price = NULL WHERE shop = 2",
    "DELETE FROM sales WHERE shop = 3",
    "UPDATE shops SET region = 'west' WHERE id = 4",
    """MERGE INTO sales USING (VALUES (1, 9), (70, 6)) AS new (id, qty) ON sales.id = new.id
       WHEN MATCHED THEN UPDATE SET qty = new.qty
       WHEN NOT MATCHED THEN INSERT (id, shop, qty) VALUES (new.id, 5, new.qty)""",
    "DELETE FROM sales",
    APPEND,
]


def create(db: Connection, name: str, query: str) -> None:
    """Only REFRESH stores it again, so that a test decides how far behind it is."""
    db.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    db.execute(f"ALTER MATERIALIZED VIEW {name} SUSPEND")


def create_all(db: Connection, names: Iterable[str]) -> None:
    for name in names:
        create(db, name, DEFINITIONS[name])


def assert_current(db: Connection, names: Iterable[str], after: str) -> None:
    for name in names:
        assert answer(db, f"SELECT * FROM {name}") == afresh(db, MEANINGS[name]), f"{name} after {after}"
    assert answer(db, BY_REGION) == afresh(db, BY_REGION), f"the rewritten query after {after}"


@pytest.fixture
def db(db: Connection) -> Connection:
    db.execute(TABLES)
    return db


def test_reads_follow_every_write_with_and_without_a_refresh(db: Connection) -> None:
    create_all(db, DEFINITIONS)
    for number, write in enumerate(WRITES):
        db.execute(write)
        if number % 3 == 2:
            db.execute(";".join(f"REFRESH MATERIALIZED VIEW {name}" for name in DEFINITIONS))
        assert_current(db, DEFINITIONS, write)


@pytest.mark.parametrize("warehouse", ["three_workers"], indirect=True)
def test_a_distributed_view_on_several_workers(db: Connection) -> None:
    db.execute(f"CREATE MATERIALIZED VIEW by_region DISTRIBUTED BY (region) CLUSTER BY (region) AS {BY_REGION}")
    db.execute(f"BEGIN; {APPEND}; DELETE FROM sales WHERE shop = 3")
    assert "by_region" in scanned(db, BY_REGION)
    expected = afresh(db, BY_REGION)
    assert answer(db, BY_REGION) == expected
    db.execute("REFRESH MATERIALIZED VIEW by_region; COMMIT")
    assert answer(db, "SELECT * FROM by_region") == expected


def test_a_transaction_sees_its_own_writes_and_others_do_not(db: Connection, other: Connection) -> None:
    create_all(db, OF_EACH_KIND)
    before = answer(other, "SELECT * FROM by_region")
    db.execute("BEGIN")
    db.execute(";".join(WRITES[:3]))
    assert_current(db, OF_EACH_KIND, "uncommitted writes")
    db.execute("REFRESH MATERIALIZED VIEW by_region; SAVEPOINT s; DELETE FROM sales WHERE id < 30")
    assert_current(db, OF_EACH_KIND, "a refresh and a delete")
    db.execute("ROLLBACK TO s")
    assert answer(db, "SELECT * FROM by_region") == afresh(db, BY_REGION) != before
    assert answer(other, "SELECT * FROM by_region") == before
    db.execute("ROLLBACK")
    assert answer(db, "SELECT * FROM by_region") == before


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_refresh_among_the_writes_of_two_transactions(db: Connection, other: Connection, end: str) -> None:
    create(db, "by_region", BY_REGION)
    db.execute(f"BEGIN; {APPEND}; REFRESH MATERIALIZED VIEW by_region")
    other.execute("INSERT INTO sales (id, shop, price) VALUES (80, 2, 7)")
    db.execute(f"INSERT INTO sales (id, shop, price) VALUES (81, 3, 9); {end}")
    assert answer(other, "SELECT * FROM by_region") == afresh(other, BY_REGION)


def test_a_snapshot_does_not_see_a_later_refresh(db: Connection, other: Connection) -> None:
    create(db, "by_region", BY_REGION)
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    before = afresh(db, BY_REGION)
    other.execute(APPEND)
    other.execute("REFRESH MATERIALIZED VIEW by_region")
    assert answer(db, "SELECT * FROM by_region") == answer(db, BY_REGION) == before
    db.execute("COMMIT")
    assert answer(db, "SELECT * FROM by_region") == afresh(db, BY_REGION) != before


def test_reads_follow_a_table_that_is_altered_or_replaced(db: Connection) -> None:
    create_all(db, OF_EACH_KIND)
    version = rows(db, "SHOW VERSIONS FOR TABLE sales")[0][0]
    for change in [
        f"{APPEND}; ALTER TABLE sales ADD COLUMN note text DEFAULT 'new'",
        "OPTIMIZE TABLE sales",
        "TRUNCATE sales",
        f"RESTORE TABLE sales TO (VERSION => {version})",
        "CREATE TABLE spare CLONE sales; DELETE FROM spare WHERE shop = 1",
        "ALTER TABLE sales SWAP WITH spare",
        "CREATE OR REPLACE TABLE sales CLONE spare",
        "CREATE OR REPLACE TABLE shops AS SELECT 'only' AS region, 2 AS id",
    ]:
        db.execute(change)
        assert_current(db, OF_EACH_KIND, change)
        db.execute("REFRESH MATERIALIZED VIEW by_region")
        assert "by_region" in scanned(db, BY_REGION), change


def test_a_column_that_takes_the_name_of_another_is_not_mistaken_for_it(db: Connection) -> None:
    query = "SELECT shop, sum({}) FROM sales GROUP BY shop"
    create(db, "totals", query.format("qty"))
    before = afresh(db, query.format("qty"))
    db.execute("ALTER TABLE sales RENAME qty TO units; ALTER TABLE sales RENAME id TO qty")
    assert answer(db, "SELECT * FROM totals") == answer(db, query.format("units")) == before
    assert scanned(db, query.format("units")) == {"totals"}
    assert answer(db, query.format("qty")) == afresh(db, query.format("qty")) != before


def test_a_view_follows_the_plain_view_that_it_reads(db: Connection) -> None:
    db.execute("CREATE VIEW chosen AS SELECT * FROM sales WHERE shop = 1")
    create(db, "counted", "SELECT count(*) FROM chosen")
    db.execute("CREATE OR REPLACE VIEW chosen AS SELECT * FROM sales WHERE shop > 1")
    assert value(db, "SELECT * FROM counted") == 36
    assert value(db, "SELECT count(*) FROM sales WHERE shop = 1") == 12


def test_the_view_of_a_cloned_schema_reads_the_clone(db: Connection) -> None:
    create(db, "by_region", BY_REGION)
    before = afresh(db, BY_REGION)
    db.execute("CREATE SCHEMA copy CLONE public")
    db.execute(f"SET search_path = copy; {APPEND}")
    assert answer(db, "SELECT * FROM by_region") == answer(db, BY_REGION) == afresh(db, BY_REGION) != before
    assert answer(db, "SELECT * FROM public.by_region") == before


def test_groups_and_sums_that_are_emptied(db: Connection) -> None:
    create(db, "totals", "SELECT shop, sum(qty) AS qty, count(*) AS n FROM sales GROUP BY shop")
    create(db, "overall", "SELECT count(*) AS n, sum(qty) AS qty FROM sales")
    db.execute("DELETE FROM sales WHERE shop > 1 OR shop = 1 AND qty IS NOT NULL OR shop IS NULL AND id > 5")
    assert "totals" in scanned(db, "SELECT * FROM totals")
    assert rows(db, "SELECT * FROM totals ORDER BY shop") == [(1, None, 2), (None, 5, 1)]
    # The group of shop 2 has gone, so nothing is divided by zero.
    assert rows(db, "SELECT 1 / (shop - 2) FROM totals ORDER BY shop") == [(-1,), (None,)]
    db.execute("DELETE FROM sales")
    assert rows(db, "SELECT * FROM totals") == []
    assert rows(db, "SELECT * FROM overall") == [(0, None)]


def test_only_the_changed_rows_are_read_where_the_query_allows(db: Connection) -> None:
    def sales_read(view: str) -> int:
        steps = profile(db, f"SELECT * FROM {view}").steps
        return sum(step["Actual Rows"] for step in steps if step["Node Type"].startswith("Scan sales"))

    create(db, "totals", "SELECT shop, sum(price), avg(qty), count(*) FROM sales GROUP BY shop")
    create(db, "extremes", EXTREMES)
    assert (sales_read("totals"), sales_read("extremes")) == (0, 0)
    db.execute(APPEND)
    assert (sales_read("totals"), sales_read("extremes")) == (2, 2)
    db.execute("OPTIMIZE TABLE sales")
    assert (sales_read("totals"), sales_read("extremes")) == (2, 2)
    db.execute("DELETE FROM sales WHERE id = 1")
    assert (sales_read("totals"), sales_read("extremes")) == (3, 61)


def test_the_background_refreshes_all_but_snapshots_and_suspended_views(db: Connection) -> None:
    create(db, "suspended", "SELECT day, count(*) FROM sales GROUP BY day")
    db.execute("CREATE MATERIALIZED VIEW frozen AS SELECT count(*) FROM sales WHERE now() > '2001-01-01'")
    db.execute(f"CREATE MATERIALIZED VIEW unsold AS {DEFINITIONS['unsold']}")
    create(db, "by_region", BY_REGION)
    db.execute("ALTER MATERIALIZED VIEW by_region RESUME")
    db.execute(f"{APPEND}; DELETE FROM sales WHERE id = 2")
    kept_up = ("unsold", "by_region")
    eventually(lambda: all(scanned(db, f"SELECT * FROM {it}") == {it} for it in kept_up), "the views are refreshed")
    for name in kept_up:
        assert answer(db, f"SELECT * FROM {name}") == afresh(db, DEFINITIONS[name])
    assert "sales" in scanned(db, "SELECT * FROM suspended")
    assert value(db, "SELECT * FROM frozen") == 60


@pytest.mark.parametrize(
    "condition", ["now() > '2001-01-01'", "day < current_date + 9999", "current_user <> ''", "random() < 2"]
)
def test_a_view_of_the_time_or_the_user_is_a_snapshot_and_is_never_substituted(db: Connection, condition: str) -> None:
    query = f"SELECT count(*) FROM sales WHERE {condition}"
    create(db, "frozen", query)
    assert scanned(db, query) == {"sales"}
    db.execute("DELETE FROM sales WHERE id > 10")
    assert (value(db, "SELECT * FROM frozen"), value(db, query)) == (60, 10)
    db.execute("REFRESH MATERIALIZED VIEW frozen")
    assert value(db, "SELECT * FROM frozen") == 10


def test_a_view_answers_in_the_readers_time_zone(db: Connection) -> None:
    db.execute("CREATE TABLE events AS SELECT TIMESTAMPTZ '2026-03-08 04:00Z' AS at, 8 AS day")
    queries = [
        "SELECT at::date::text, count(*) FROM events GROUP BY 1",
        "SELECT extract(hour FROM at), count(*) FROM events GROUP BY 1",
        "SELECT count(*) FROM events WHERE at < '2026-03-08'",
        "SELECT count(DISTINCT day) FROM events WHERE at < '2026-03-08'",
        "SELECT count(*) FROM events WHERE at < make_timestamptz(2026, 3, day, 0, 0, 0)",
        # That day has 23 hours in Los Angeles.
        "SELECT count(*) FROM events, generate_series(at, '2026-03-09 03:30Z', INTERVAL '1 day')",
    ]
    for number, query in enumerate(queries):
        create(db, f"v{number}", query)
    in_utc = [afresh(db, query) for query in queries]
    db.execute("SET TimeZone = 'America/Los_Angeles'")
    for number, query in enumerate(queries):
        assert answer(db, f"SELECT * FROM v{number}") == answer(db, query) == afresh(db, query) != in_utc[number], query


@pytest.mark.parametrize("key", ["note::int", "qty * qty", "10 / (qty - 100000)"])
def test_a_view_that_fails_on_new_rows_does_not_fail_other_queries(db: Connection, key: str) -> None:
    db.execute("ALTER TABLE sales ADD COLUMN note text")
    create(db, "fragile", f"SELECT shop, {key} AS key, count(*) FROM sales GROUP BY 1, 2")
    db.execute("INSERT INTO sales (shop, qty, note) VALUES (9, 100000, 'abc')")
    assert rows(db, "SELECT shop, count(*) FROM sales GROUP BY shop ORDER BY 2 LIMIT 1") == [(9, 1)]


def test_a_group_of_both_zeros_does_not_stand_for_each(db: Connection) -> None:
    db.execute("CREATE TABLE floats (f float8); INSERT INTO floats VALUES (0), ('-0')")
    create(db, "counted", "SELECT f, count(*) FROM floats GROUP BY f")
    assert rows(db, "SELECT f::text, count(*) FROM floats GROUP BY 1 ORDER BY 1") == [("-0", 1), ("0", 1)]


def test_a_view_that_is_larger_than_the_pruned_table_is_passed_over(db: Connection) -> None:
    db.execute("CREATE TABLE wide AS SELECT n FROM generate_series(1, 12000) AS s (n)")
    db.execute("ALTER TABLE wide SUSPEND RECLUSTER; INSERT INTO wide VALUES (20000), (20000)")
    create(db, "counted", "SELECT n, count(*) FROM wide GROUP BY n")
    assert scanned(db, "SELECT n, count(*) FROM wide GROUP BY n") == {"counted"}
    assert scanned(db, "SELECT n, count(*) FROM wide WHERE n > 15000 GROUP BY n") == {"wide"}


def test_privileges_and_policies_hold_through_a_view(db: Connection) -> None:
    role, query = f"reader_{secrets.token_hex(4)}", "SELECT shop, count(*) FROM sales GROUP BY shop"
    create(db, "counted", query)
    db.execute(f"CREATE ROLE {role}; GRANT USAGE ON WAREHOUSE default TO {role}; GRANT SELECT ON counted TO {role}")
    db.execute(f"SET ROLE {role}")
    assert len(rows(db, "SELECT * FROM counted")) == 5
    with fails("42501"):
        db.execute(query)
    with fails("42501"):
        db.execute("REFRESH MATERIALIZED VIEW counted")
    with fails("42501"):
        db.execute("ALTER MATERIALIZED VIEW counted RESUME")
    db.execute(f"RESET ROLE; GRANT SELECT ON sales TO {role}")
    db.execute(f"CREATE ROW ACCESS POLICY one AS (s int) RETURNS boolean -> s = 1 OR current_user <> '{role}'")
    db.execute("ALTER TABLE sales ADD ROW ACCESS POLICY one ON (shop)")
    for _ in range(2):
        db.execute(f"SET ROLE {role}")
        assert rows(db, "SELECT * FROM counted") == rows(db, query) == [(1, 12)]
        db.execute("RESET ROLE; REFRESH MATERIALIZED VIEW counted")
    assert value(db, "SELECT rows FROM system.tables WHERE table_name = 'counted'") == 0


def test_statements_that_store_a_query_use_a_view_too(db: Connection) -> None:
    create(db, "by_region", BY_REGION)
    for statement in (f"CREATE TABLE kept AS {BY_REGION}", f"INSERT INTO kept {BY_REGION}"):
        assert scanned(db, statement) == {"by_region"}
        db.execute(statement)
    assert value(db, "SELECT sum(n) FROM kept") == 2 * 48


def test_a_view_by_month_is_used_while_it_is_behind(db: Connection) -> None:
    create(db, "monthly", "SELECT shop, date_trunc('month', day), sum(price) FROM sales GROUP BY ALL")
    db.execute(f"{APPEND}; DELETE FROM sales WHERE id = 1")
    query = "SELECT sum(price) FROM sales WHERE shop = 1"
    assert "monthly" in scanned(db, query)
    assert answer(db, query) == afresh(db, query)


def test_a_view_without_data_is_not_substituted(db: Connection) -> None:
    db.execute(f"CREATE MATERIALIZED VIEW by_region AS {BY_REGION} WITH NO DATA")
    assert scanned(db, BY_REGION) == {"sales", "shops"}
    with fails("55000", "has not been populated"):
        db.execute("SELECT * FROM by_region")
    db.execute("REFRESH MATERIALIZED VIEW by_region")
    assert scanned(db, BY_REGION) == {"by_region"}
    db.execute("SET use_materialized_views = off")
    assert scanned(db, BY_REGION) == {"sales", "shops"}
    db.execute("RESET use_materialized_views; DROP MATERIALIZED VIEW by_region")
    assert scanned(db, BY_REGION) == {"sales", "shops"}


@pytest.fixture(scope="module")
def star(embedded: Running) -> Iterator[Connection]:
    with closing(connect(new_database(embedded.dsn))) as db:
        db.execute(TABLES)
        measures = "count(*) AS n, sum(price) AS total, avg(qty) AS mean, min(price) AS low, max(price) AS high"
        create(
            db, "daily", f"SELECT region, shop, day, {measures} FROM {JOINED} WHERE day >= '2026-01-22' GROUP BY ALL"
        )
        create(db, "pairs", PAIRS)
        create(db, "large", "SELECT id, shop, price FROM sales WHERE qty > 3")
        db.execute(f"CREATE VIEW recent AS SELECT region, day, price FROM {JOINED} WHERE day >= '2026-01-22'")
        db.execute(APPEND.replace("01-21", "01-25"))
        yield db


RECENT = f"{JOINED} WHERE day >= '2026-01-22'"
REWRITTEN = [
    ("daily", f"SELECT region, sum(price), count(*), avg(qty), min(price), max(price) FROM {RECENT} GROUP BY 1"),
    (
        "daily",
        "SELECT h.region, sum(s.price) FROM shops h, sales s WHERE '2026-01-22' <= day AND h.id = shop GROUP BY 1",
    ),
    ("daily", f"SELECT shops.id, avg(price) FROM {RECENT} GROUP BY 1"),
    ("daily", f"SELECT day, count(*) FROM {JOINED} WHERE day BETWEEN '2026-01-25' AND '2026-02-02' GROUP BY 1"),
    ("daily", f"SELECT date_trunc('month', day), sum(qty) FROM {RECENT} AND region LIKE 'n%' GROUP BY 1"),
    ("daily", f"SELECT count(*), sum(price) FROM {RECENT} AND region IS NULL"),
    ("daily", f"SELECT count(*), sum(price) FROM {RECENT} AND region = 'nowhere'"),
    ("daily", f"SELECT region, count(DISTINCT day), max(day) FROM {RECENT} GROUP BY 1"),
    ("daily", f"SELECT region, shop, sum(price) FROM {RECENT} GROUP BY ROLLUP (region, shop)"),
    ("daily", f"SELECT day, rank() OVER (ORDER BY sum(price)) FROM {RECENT} GROUP BY 1 HAVING count(*) > 1"),
    ("daily", "SELECT region, sum(price) FROM recent GROUP BY 1"),
    ("daily", "SELECT id FROM shops WHERE id * 20 < (SELECT max(price) FROM recent)"),
    ("pairs", "SELECT y.shop, sum(x.qty) FROM sales x JOIN sales y ON x.qty = y.id GROUP BY 1"),
    ("large", "SELECT price + 1 FROM sales WHERE shop = 2 AND qty > 3"),
    ("large", "SELECT shop, sum(price) FROM sales WHERE qty > 3 GROUP BY 1"),
]
DECLINED = [
    f"SELECT region, sum(price) FROM {JOINED} GROUP BY 1",
    f"SELECT region, sum(price) FROM {JOINED} WHERE day >= '2026-01-21' GROUP BY 1",
    f"SELECT region, sum(price) FROM {RECENT} OR shop = 1 GROUP BY 1",
    f"SELECT region, sum(price) FROM {RECENT} AND qty > 2 GROUP BY 1",
    f"SELECT qty, sum(price) FROM {RECENT} GROUP BY 1",
    f"SELECT region, sum(weight) FROM {RECENT} GROUP BY 1",
    f"SELECT region, sum(DISTINCT qty) FROM {RECENT} GROUP BY 1",
    f"SELECT region, sum(price) FILTER (WHERE qty > 2) FROM {RECENT} GROUP BY 1",
    f"SELECT region, sum(price) FROM {RECENT} AND random() < 2 GROUP BY 1",
    f"SELECT region, day FROM {RECENT}",
    f"SELECT region, sum(price) FROM {RECENT.replace('JOIN', 'LEFT JOIN')} GROUP BY 1",
    f"SELECT region, sum(price) FROM {RECENT.replace('= shop', '= qty')} GROUP BY 1",
    f"SELECT region, sum(price) FROM {RECENT.replace('sales', 'sales AT (VERSION => 1)')} GROUP BY 1",
    "SELECT shop, sum(price) FROM sales WHERE day >= '2026-01-22' GROUP BY 1",
    "SELECT x.shop, sum(x.qty) FROM sales x JOIN sales y ON x.qty = y.id GROUP BY 1",
    "SELECT id FROM sales WHERE qty > 4",
]


@pytest.mark.parametrize(("view", "query"), REWRITTEN)
def test_a_query_is_answered_from_a_view_that_it_does_not_name(star: Connection, view: str, query: str) -> None:
    assert view in scanned(star, query)
    assert answer(star, query) == afresh(star, query)


@pytest.mark.parametrize("query", DECLINED)
def test_a_view_that_lacks_rows_or_columns_is_not_used(star: Connection, query: str) -> None:
    assert scanned(star, query) <= {"sales", "shops"}
