"""Logins, markup in names and values, and pages of other sites."""

import json
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import expect

from bench.processes import LOOPBACK
from bench.server import Running
from tests.console.console import Console
from tests.system.api import Api
from tests.system.client import Connection, value

MARKUP = "<img src=x class=planted>\"'/#%"


def test_a_user_sees_only_what_is_granted_and_logging_out_ends_the_token(
    visitor: Console, server: Running, db: Connection
) -> None:
    db.execute("CREATE TABLE open AS SELECT 1 AS n; CREATE TABLE closed (n int); CREATE USER ann PASSWORD 'pä:ss'")
    db.execute(f"GRANT CONNECT ON DATABASE {visitor.database} TO ann; GRANT SELECT ON open TO ann")
    visitor.log_in("ann", "wrong")
    expect(visitor.alert).to_contain_text("authentication failed")
    visitor.log_in("ann", "pä:ss")
    expect(visitor.the("button", "open")).to_be_visible()
    expect(visitor.the("button", "closed")).to_have_count(0)
    visitor.run("TABLE closed")
    expect(visitor.alert).to_contain_text("permission denied")
    visitor.the("link", "History").click()
    expect(visitor.the("table", "Queries").get_by_role("link")).to_have_text(["TABLE closed"])
    visitor.the("link", "Warehouses").click()
    expect(visitor.the("region", "default").get_by_role("button", name="Suspend")).to_be_disabled()

    with visitor.page.expect_response("**/v1/logout") as logout:
        visitor.the("button", "Log out").click()
    expect(visitor.the("button", "Log in")).to_be_visible()
    api = Api(server.http_port, logout.value.request.headers["authorization"], visitor.database)
    assert api.sql("SELECT 1").failure == (401, "28000")


def test_markup_stays_text_on_every_page(console: Console) -> None:
    def shows(role: str, name: str) -> None:
        expect(console.the(role, name)).to_contain_text(MARKUP)
        assert console.page.locator(".planted").count() == 0

    name, text = '"' + MARKUP.replace('"', '""') + '"', f"$${MARKUP}$$"
    console.run(
        f"""SET query_tag = {text}; CREATE TABLE {name} CLUSTER BY ({name}) AS SELECT {text} AS {name};
        COMMENT ON TABLE {name} IS {text}; COMMENT ON COLUMN {name}.{name} IS {text};
        CREATE VIEW v AS TABLE {name}; SELECT * FROM {name} WHERE {name} = {text}"""
    )
    expect(console.cells).to_have_text([MARKUP])
    shows("complementary", "Schema browser")
    console.the("link", "Profile").click()
    shows("figure", "Query plan")
    console.the("link", "History").click()
    shows("table", "Queries")
    console.the("link", "Tables").click()
    shows("table", "Tables")
    console.the("link", f"public.{MARKUP}").click()
    shows("table", "Columns")
    for tab, role, label in [
        ("Preview", "grid", "Preview"),
        ("Clustering", "table", "Micro-partitions"),
        ("Lineage", "figure", "Lineage graph"),
    ]:
        console.the("tab", tab).click()
        shows(role, label)

    console.the("link", "Worksheet").click()
    console.run(f"SELECT {text}::int")
    shows("region", "Output")
    console.editor.fill("SELECT * FROM public.")
    console.page.keyboard.press("Control+Space")
    shows("listbox", "Completions")


def test_a_page_of_another_site_cannot_use_the_login(console: Console, db: Connection, tmp_path: Path) -> None:
    # Another port of the same host: the one kind of site that would be sent even a strict cookie.
    body = json.dumps({"sql": "CREATE TABLE forged (n int)", "database": console.database})
    (tmp_path / "index.html").write_text(f'<iframe src="{console.url}"></iframe>')
    with ThreadingHTTPServer((LOOPBACK, 0), partial(SimpleHTTPRequestHandler, directory=str(tmp_path))) as site:
        Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        other = console.page.context.new_page()
        try:
            other.goto(f"http://{LOOPBACK}:{site.server_port}/")
        finally:
            site.shutdown()
    assert [frame.title() for frame in other.frames].count("Staddle") == 0

    post = "([url, body]) => fetch(url, { method: 'POST', mode: 'no-cors', credentials: 'include', body })"
    with other.expect_response("**/v1/sql") as response:
        other.evaluate(f"it => void ({post})(it).catch(() => {{}})", [f"{console.url}v1/sql", body])
    assert response.value.status == 403
    assert "authorization" not in response.value.request.all_headers()
    assert console.page.context.cookies() == []
    assert value(db, "SELECT to_regclass('forged')") is None
