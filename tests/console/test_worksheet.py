"""The worksheet."""

import csv
import re

from playwright.sync_api import expect

from tests.console.console import Console
from tests.system.client import Connection, eventually, rows


def test_new_tables_are_listed_and_completed_and_errors_underlined(console: Console) -> None:
    console.run('CREATE SCHEMA "My Shop"; CREATE TABLE "My Shop".sales (quantity int, "Sold On" date)')
    console.the("button", "sales").click()
    expect(console.the("complementary", "Schema browser")).to_contain_text(re.compile("My Shop.*Sold On date"))
    console.page.get_by_text("system", exact=True).click()
    console.the("button", "query_history").click()
    expect(console.the("button", "query_tag text")).to_be_visible()

    console.editor.clear()
    for typed, offered in [("SELECT 1 FROM sal", "sales"), (" WHERE sol", "Sold On")]:
        console.page.keyboard.type(typed)
        console.page.get_by_role("option", name=offered).click()
    expect(console.editor).to_have_text('SELECT 1 FROM "My Shop".sales WHERE "Sold On"')

    console.page.keyboard.type(" < date_tr")
    expect(console.page.get_by_role("option", name="date_trunc")).to_be_visible()

    console.editor.fill("SELECT 1 / 0;\nSELECT '😀', quantty FROM \"My Shop\".sales")
    console.page.keyboard.press("Control+Enter")
    expect(console.page.locator(".cm-lintRange-error")).to_have_text("quantty")
    expect(console.alert).to_contain_text('Did you mean "quantity"?')


def test_the_grid_scrolls_100000_rows_and_draws_few(console: Console) -> None:
    console.run("SELECT n, 9007199254740993 + n AS big FROM generate_series(1, 100001) n ORDER BY n")
    expect(console.status).to_contain_text("First 100,000 rows")
    console.the("grid", "Results").hover()
    console.page.mouse.wheel(0, 10**8)
    expect(console.the("gridcell", "9007199254840993")).to_be_in_viewport()
    assert console.cells.count() < 200


def test_a_download_is_safe_in_a_spreadsheet_and_a_chart_takes_one_click(console: Console) -> None:
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'a,"b"\n=c', "é"]
    values = ", ".join(f"($${text}$$, -{n})" for n, text in enumerate(texts, 1))
    console.run(f'SELECT * FROM (VALUES {values}) v ("=name", n) ORDER BY n DESC')
    with console.page.expect_download() as download:
        console.the("button", "Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", *(f"'{text}" for text in texts[:6]), *texts[6:])
    assert numbers == ("n", *(f"-{n}" for n in range(1, 9)))

    console.the("tab", "Chart").click()
    expect(console.the("img", "Bar chart of n by =name")).to_be_visible()


def test_a_query_shows_progress_and_cancel_stops_it_but_not_the_session(console: Console, db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 1000) n")
    endless = "SELECT count(*) FROM t, generate_series(1, 1000000000000) g WHERE g % n = n"
    console.run(f"CREATE TEMP TABLE kept AS SELECT 'still here' AS note; {endless}")
    expect(console.the("region", "Output")).to_contain_text("% scanned")
    active = "SELECT 1 FROM pg_stat_activity WHERE query = %s AND state = 'active'"
    assert rows(db, active, [endless])
    console.the("button", "Cancel").click()
    expect(console.status).to_have_text("Canceled")
    eventually(lambda: not rows(db, active, [endless]), "the server stops it")
    console.run("TABLE kept")
    expect(console.cells).to_have_text(["still here"])


def test_a_dropped_file_becomes_a_table_once_its_question_is_answered(console: Console) -> None:
    console.drop_file("My Orders.csv", "day,item\n01/02/2024,spade\n")
    console.the("button", "Load").click()
    expect(console.alert).to_contain_text("DATE_FORMAT")
    console.page.get_by_label("Format options").fill("DATE_FORMAT=DD/MM/YYYY")
    console.the("button", "Load").click()
    expect(console.status).to_have_text("Loaded 1 row into my_orders.")
    console.the("button", "Query it").click()
    expect(console.editor).to_contain_text("FROM my_orders")
    console.the("button", "Run").click()
    expect(console.cells).to_have_text(["2024-02-01", "spade"])
    expect(console.the("button", "my_orders")).to_be_visible()


def test_an_open_or_failed_transaction_is_shown(console: Console) -> None:
    badge = console.the("note", "Transaction")
    console.run("BEGIN")
    expect(badge).to_have_text("Transaction open")
    console.run("SELECT 1 / 0")
    expect(badge).to_contain_text("Transaction failed")
    with console.page.expect_response(lambda it: "idle in transaction" in (it.request.post_data or "")) as check:
        console.run("ROLLBACK")
    assert check.value.json()["rows"] == []
    expect(badge).to_have_count(0)


def test_a_cell_shows_every_line_of_its_value(console: Console) -> None:
    console.run("SELECT 'first' || chr(10) || 'second'")
    expect(console.cells).to_have_text(["first↵second"])
