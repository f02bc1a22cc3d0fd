"""The manual's SQL examples, given to psql in the order of their page. The tutorial's must also print what it shows."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench.processes import LOOPBACK, free_ports
from tests.system.client import psql
from tests.system.roles import Cluster

DOCS = Path(__file__).parents[1] / "docs"
PAGES = sorted(page.name for page in DOCS.glob("*.md") if "```sql" in page.read_text() and page.stem != "tutorial")
STAGE = "CREATE STAGE files URL = 'file:///srv/drop/';"
# What a page's examples take for granted.
GIVEN = {
    "access.md": "CREATE SCHEMA shop",
    "deploying.md": "CREATE WAREHOUSE bi",
    "loading.md": "CREATE TABLE sales (id int)",
    "operating.md": "CREATE ROLE analysts",
    "sql.md": "CREATE TABLE events (payload variant)",
    "system-views.md": "CREATE TABLE orders AS SELECT 1 AS id",
    "transactions.md": "CREATE TABLE customers (id int, name text)",
    "unloading.md": f"{STAGE} CREATE TABLE orders AS SELECT 1 AS id",
}


def blocks(text: str) -> list[tuple[str, str]]:
    """Each with its language."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def dsn(binary: Path, tmp_path: Path) -> Iterator[str]:
    """A server for each page, since pages make roles and warehouses. This kind starts no workers for them."""
    with ExitStack() as stack:
        cluster = Cluster(binary, tmp_path, stack)
        stack.callback(cluster.start_coordinator().service.kill)
        stack.callback(cluster.start_worker("worker").kill)
        cluster.connect()
        yield cluster.coordinator.dsn


def run(dsn: str, sql: str) -> str:
    """The last table that psql prints."""
    flags = ["--quiet", "--set=ON_ERROR_STOP=1", "--pset=format=aligned", "--pset=tuples_only=off", "--pset=footer=off"]
    done = psql(dsn, *flags, stdin=re.sub(r"FROM STDIN.*;\n", lambda line: f"{line[0]}\\.\n", sql))
    assert done.returncode == 0, f"{sql}\n{done.stderr}"
    return "".join(f"{line.rstrip()}\n" for line in done.stdout.rstrip().split("\n\n")[-1].splitlines())


def test_the_tutorial(dsn: str, tmp_path: Path) -> None:
    steps = blocks((DOCS / "tutorial.md").read_text().replace("/tmp/shop", str(tmp_path / "shop")))
    assert {language for language, _ in steps} == {"sh", "sql", "text"}
    printed = None
    for language, text in steps:
        if language == "sh":
            subprocess.run(["sh", "-ec", text], cwd=tmp_path, check=True)
        elif language == "sql":
            printed = run(dsn, text)
        else:
            assert printed == text


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(dsn: str, tmp_path: Path, page: str) -> None:
    (tmp_path / "drop/sales").mkdir(parents=True)
    for name in ["orders.csv", "sales/first.csv"]:
        (tmp_path / "drop" / name).write_text("id\n1\n")
    own = {
        "file:///srv/drop/": f"file://{tmp_path}/drop/",
        "http://127.0.0.1:8333": f"http://{LOOPBACK}:{free_ports(1)[0]}",
    }
    examples = [text for language, text in blocks((DOCS / page).read_text()) if language == "sql"]
    for sql in [GIVEN.get(page, ""), *examples]:
        # A bucket's name is harmless only beside an endpoint of ours.
        places = set(re.findall(r"'(\w+://[^']*)'", sql))
        has_endpoint = "ENDPOINT = 'http://127.0.0.1:8333'" in sql
        assert all(place in own or (has_endpoint and place.startswith("s3:")) for place in places), places
        for place, ours in own.items():
            sql = sql.replace(place, ours)
        run(dsn, sql.replace("(SELECT ...)", "(SELECT 1 AS id)"))
