"""Profiles, history, warehouses and tables."""

import re

from playwright.sync_api import expect

from tests.console.console import Console
from tests.system.client import Connection, column, value


def test_a_profile_draws_the_stages_and_gives_advice(console: Console, db: Connection) -> None:
    db.execute("CREATE WAREHOUSE pair WITH WORKERS = 2")
    db.execute("CREATE TABLE a AS SELECT n AS id, md5(n::text) AS note FROM generate_series(1, 40000) n")
    db.execute("CREATE TABLE b AS TABLE a")
    console.run("USE WAREHOUSE pair; SELECT /*+ SHUFFLE(a b) */ max(a.note || b.note) FROM a JOIN b USING (id)")
    expect(console.the("combobox", "Warehouse")).to_have_value("pair")
    console.the("link", "Profile").click()
    plan = console.the("figure", "Query plan")
    for shown in [r"Stage \d · 2 workers", r"Scan a\s*40K rows, est\. 40K", "1 of 1 partitions", "B moved"]:
        expect(plan).to_contain_text(re.compile(shown))
    advice = console.the("region", "Advice").get_by_role("button")
    expect(advice).to_have_text([re.compile(r"This join moved .* MB .* Distribute both [ab] and [ab] by id")])
    advice.click()
    expect(console.the("region", "Operator")).to_contain_text("Join on id = id")


def test_history_is_filtered_by_user_tag_and_status(console: Console, db: Connection) -> None:
    db.execute("SET query_tag = 'nightly'")
    db.execute("SELECT 'tagged'")
    console.run("SELECT 1 / 0")
    expect(console.alert).to_be_visible()
    console.the("link", "History").click()
    queries = console.the("table", "Queries").get_by_role("link")
    console.the("combobox", "User").select_option("staddle")
    console.the("combobox", "Period").select_option("Last hour")
    console.the("combobox", "Tag").select_option("nightly")
    expect(queries).to_have_text(["SELECT 'tagged'"])
    console.the("combobox", "Tag").select_option("All")
    console.the("combobox", "Status").select_option("failed")
    expect(queries).to_have_text(["SELECT 1 / 0"])
    queries.click()
    expect(console.alert).to_contain_text("division by zero")


def test_a_warehouse_is_resized_and_suspended_and_looking_does_not_resume_it(console: Console, db: Connection) -> None:
    db.execute("CREATE WAREHOUSE idle WITH WORKERS = 1 INITIALLY_SUSPENDED = true; CREATE TABLE t (n int)")
    db.execute("DROP WAREHOUSE IF EXISTS pair")
    console.the("link", "Warehouses").click()
    idle, default = console.the("region", "idle"), console.the("region", "default")
    idle.get_by_label("Workers").fill("3")
    with console.page.expect_response(lambda it: "ALTER" in (it.request.post_data or "")):
        idle.get_by_role("button", name="Resize").click()
    assert value(db, "SELECT workers FROM system.warehouses WHERE name = 'idle'") == 3
    expect(default).to_contain_text("Data scanned")

    default.get_by_role("button", name="Suspend").click()
    expect(default).to_contain_text("Usage is shown while any warehouse is running")
    console.page.reload()
    console.the("link", "Tables").click()
    console.the("link", "public.t").click()
    expect(console.the("table", "Columns")).to_contain_text("integer")
    assert column(db, "SELECT DISTINCT state FROM system.warehouses") == ["SUSPENDED"]

    console.the("link", "Warehouses").click()
    default.get_by_role("button", name="Resume").click()
    expect(default).to_contain_text("Data scanned")


def test_a_table_has_comments_versions_clustering_and_lineage(console: Console, db: Connection) -> None:
    db.execute("CREATE TABLE raw AS SELECT n FROM generate_series(1, 9) n")
    db.execute("CREATE TABLE clean CLUSTER BY (twice) AS SELECT n * 2 AS twice FROM raw")
    db.execute("COMMENT ON COLUMN clean.twice IS 'Always even'")
    db.execute("DELETE FROM clean WHERE twice = 4")
    db.execute("CREATE VIEW total AS SELECT sum(twice) FROM clean")
    console.the("link", "Tables").click()
    expect(console.the("table", "Tables").get_by_role("link")).to_have_text(
        ["public.clean", "public.raw", "public.total"]
    )
    console.the("link", "public.clean").click()
    expect(console.the("table", "Columns")).to_contain_text("Always even")
    console.the("tab", "Preview").click()
    expect(console.cells).to_have_count(8)
    console.the("tab", "Versions").click()
    expect(console.the("table", "Versions")).to_contain_text(re.compile("DELETE.*CREATE TABLE"))
    console.the("tab", "Clustering").click()
    expect(console.the("img", "Key ranges of the partitions")).to_have_text("2 to 18")
    console.the("tab", "Lineage").click()
    graph = console.the("figure", "Lineage graph")
    expect(graph.get_by_role("link")).to_have_count(3)
    expect(console.the("table", "Column lineage")).to_contain_text("public.rawnpublic.cleantwice")
    graph.get_by_role("link", name="public.total").click()
    console.the("tab", "Columns").click()
    expect(console.the("region", "Definition")).to_contain_text("sum(twice)")
