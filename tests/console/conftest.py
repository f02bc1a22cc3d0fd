"""Headless Chromium on a server of its own, since these tests suspend its warehouses."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from bench.processes import LOOPBACK
from bench.server import Running, Server
from bench.sizes import MIB
from tests.console.console import Console
from tests.system.client import PATIENCE_SECONDS, Connection, connect, new_database

# Chromium's own services stay off the network too.
FLAGS = ["--disable-quic", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]


# Not for the session: Playwright holds the thread's event loop, which other tests need.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on the PATH"
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    with Server(binary, tmp_path_factory.mktemp("console"), 1024 * MIB).launch() as running:
        yield running


@pytest.fixture
def db(server: Running) -> Iterator[Connection]:
    with closing(connect(new_database(server.dsn))) as connection:
        yield connection


@pytest.fixture
def visitor(browser: Browser, server: Running, db: Connection) -> Iterator[Console]:
    """At the login page. The test fails if the page throws, breaks its content policy or asks another origin."""
    url = f"http://{LOOPBACK}:{server.http_port}/"
    faults: list[str] = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda it: None if it.url.startswith((url, f"blob:{url}")) else faults.append(it.url))
        page.on("console", lambda it: faults.append(it.text) if "Content Security Policy" in it.text else None)
        page.goto(url)
        yield Console(page, url, db.info.dbname)
    assert faults == []


@pytest.fixture
def console(visitor: Console, server: Running) -> Console:
    visitor.log_in("staddle", server.password)
    expect(visitor.editor).to_be_visible()
    return visitor
