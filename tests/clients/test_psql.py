"""psql's backslash commands and its terminal, in Debian's version and in the newest."""

import os
import pty
import secrets
import select
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench import cache
from tests.clients.conftest import Warehouse
from tests.clients.shop import ENDLESS, WITH_SHOP
from tests.system.client import Connection

pytestmark = WITH_SHOP

ANSWER_SECONDS = 10
PROMPT = "ready>"


@dataclass(frozen=True)
class Psql:
    command: list[str]
    environment: dict[str, str]

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command, input=script, env=self.environment, capture_output=True, encoding="utf-8")

    def lines(self, script: str) -> list[str]:
        """What it prints, without the rules and padding of its tables."""
        session = self.run(script)
        assert session.stderr == ""
        lines = [line for line in session.stdout.splitlines() if line.strip("-+ ")]
        return ["|".join(cell.strip() for cell in line.split("|")) for line in lines]


@dataclass(frozen=True)
class Terminal:
    descriptor: int

    def type(self, keys: str) -> None:
        os.write(self.descriptor, keys.encode())

    def expect(self, *texts: str) -> None:
        seen, deadline = b"", time.monotonic() + ANSWER_SECONDS
        while not all(text.encode() in seen for text in texts):
            ready, _, _ = select.select([self.descriptor], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"expected {texts} in {seen!r}"
            seen += os.read(self.descriptor, 4096)


@pytest.fixture(params=["debian", "conda-forge"])
def psql(request: pytest.FixtureRequest, warehouse: Warehouse, tmp_path: Path) -> Psql:
    program = "psql" if request.param == "debian" else str(cache.root() / "tools/postgresql/bin/psql")
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "HOME": str(tmp_path), "TERM": "dumb"}
    return Psql([program, "--no-psqlrc", "--no-password", "--pset=pager=off", warehouse.url()], environment)


@pytest.fixture
def terminal(psql: Psql) -> Iterator[Terminal]:
    ours, theirs = pty.openpty()
    # Only a controlling terminal turns Ctrl-C into a signal.
    command = ["setsid", "--ctty", *psql.command, f"--set=PROMPT1={PROMPT}"]
    with subprocess.Popen(command, env=psql.environment, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            terminal = Terminal(ours)
            terminal.expect(PROMPT)
            yield terminal
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (r"\dt", ["public|customers|table|{me}", "public|orders|table|{me}"]),
        (r"\dt archive.*", ["archive|old_orders|table|{me}"]),
        (r"\dt *ord*", ["public|orders|table|{me}"]),
        (r"\dv", ["public|names|view|{me}"]),
        (r"\ds", ["public|orders_id_seq|sequence|{me}"]),
        (r"\dn arch*", ["archive|{me}"]),
        (r"\df", []),
        (r"\dp customers", ["public|customers|table|||"]),
        (
            r"\di",
            [
                "public|customers_name_key|index|{me}|customers",
                "public|customers_pkey|index|{me}|customers",
                "public|orders_by_time|index|{me}|orders",
                "public|orders_pkey|index|{me}|orders",
            ],
        ),
        (
            r"\d",
            [
                "public|customers|table|{me}",
                "public|names|view|{me}",
                "public|orders|table|{me}",
                "public|orders_id_seq|sequence|{me}",
            ],
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_list_has_these_rows(psql: Psql, warehouse: Warehouse, command: str, expected: list[str]) -> None:
    assert psql.lines(command)[2:-1] == [line.format(me=warehouse.user) for line in expected]


def test_databases_are_listed(psql: Psql, warehouse: Warehouse) -> None:
    # psql 15 asks for a column that PostgreSQL 17 renamed. Staddle has it under both names.
    assert any(line.startswith(f"{warehouse.database}|{warehouse.user}|UTF8|") for line in psql.lines(r"\l"))


def test_schemas_are_listed(psql: Psql) -> None:
    assert [line.split("|")[0] for line in psql.lines(r"\dn")[2:-1]] == ["archive", "public", "system"]


def test_a_long_list_has_comments(psql: Psql) -> None:
    assert psql.lines(r"\dt+ orders")[2].endswith("|One row for each sale")


def test_a_built_in_function_is_listed(psql: Psql) -> None:
    assert "pg_catalog|md5|text|text|func" in psql.lines(r"\df md5")


def test_materialized_views_are_listed(psql: Psql, warehouse: Warehouse) -> None:
    lines = psql.lines("BEGIN; CREATE MATERIALIZED VIEW totals AS SELECT sum(amount) FROM orders;\n\\dm")
    assert f"public|totals|materialized view|{warehouse.user}" in lines


def test_roles_and_their_privileges_are_listed(psql: Psql, warehouse: Warehouse) -> None:
    role = f"analyst_{secrets.token_hex(4)}"
    lines = psql.lines(f"BEGIN; CREATE ROLE {role}; GRANT SELECT ON orders TO {role};\n\\du\n\\dp orders")
    assert any(line.startswith(f"{role}|Cannot login") for line in lines)
    assert any(line.startswith(f"{warehouse.user}|Superuser") for line in lines)
    assert f"|||{role}=r/{warehouse.user}||" in lines


def test_a_table_is_described(psql: Psql) -> None:
    assert psql.lines(r"\d orders") == [
        'Table "public.orders"',
        "Column|Type|Collation|Nullable|Default",
        "id|bigint||not null|nextval('orders_id_seq'::regclass)",
        "customer_id|integer|||",
        "amount|numeric(12,2)||not null|",
        "placed_at|timestamp with time zone|||",
        "Indexes:",
        '"orders_pkey" PRIMARY KEY, btree (id)',
        '"orders_by_time" btree (placed_at)',
        "Check constraints:",
        '"orders_amount_check" CHECK (amount >= 0.01)',
        "Foreign-key constraints:",
        '"orders_customer_id_fkey" FOREIGN KEY (customer_id) REFERENCES customers(id)',
    ]


def test_a_referenced_table_is_described(psql: Psql) -> None:
    assert psql.lines(r"\d customers")[2:] == [
        "id|integer||not null|",
        "name|character varying(40)||not null|",
        "region|text|||'north'::text",
        "Indexes:",
        '"customers_pkey" PRIMARY KEY, btree (id)',
        '"customers_name_key" UNIQUE CONSTRAINT, btree (name)',
        "Referenced by:",
        'TABLE "orders" CONSTRAINT "orders_customer_id_fkey" FOREIGN KEY (customer_id) REFERENCES customers(id)',
    ]


def test_a_long_description_has_comments(psql: Psql) -> None:
    [amount] = [line for line in psql.lines(r"\d+ orders") if line.startswith("amount|")]
    assert amount.startswith("amount|numeric(12,2)||not null|")
    assert amount.endswith("|In euros")


def test_a_long_description_has_the_layout(psql: Psql) -> None:
    create = "BEGIN; CREATE TABLE sales (k int, day date, n int) DISTRIBUTED BY (k) CLUSTER BY (day, n);"
    assert "Options: distributed_by=(k), cluster_by=(day, n)" in psql.lines(f"{create}\n\\d+ sales")


def test_a_view_is_described_with_its_query(psql: Psql) -> None:
    lines = psql.lines(r"\d+ names")
    assert lines[0] == 'View "public.names"'
    assert " ".join(lines[lines.index("View definition:") + 1 :]) == "SELECT id, name FROM customers;"


def test_an_index_and_a_sequence_are_described(psql: Psql) -> None:
    assert psql.lines(r"\d orders_pkey")[2:] == ["id|bigint|yes|id", 'primary key, btree, for table "public.orders"']
    assert psql.lines(r"\d orders_id_seq")[2:] == [
        "bigint|1|1|9223372036854775807|1|no|1",
        "Owned by: public.orders.id",
    ]


def test_a_description_sees_the_open_transaction(psql: Psql) -> None:
    session = psql.run("BEGIN; CREATE TABLE draft (n int);\n\\d draft\nROLLBACK;\n\\d draft")
    assert session.stdout.count('Table "public.draft"') == 1
    assert session.stderr == 'Did not find any relation named "draft".\n'


def test_copy_keeps_decimals_zones_and_nulls(psql: Psql, tmp_path: Path) -> None:
    file = tmp_path / "orders.txt"
    script = f"""
        SET TimeZone = 'Asia/Kolkata';
        \\copy orders (customer_id, amount, placed_at) TO '{file}'
        SET TimeZone = 'UTC';
        CREATE TEMPORARY TABLE copied (c int, a numeric(12, 2), p timestamptz);
        \\copy copied FROM '{file}'
        SELECT * FROM copied ORDER BY a;
    """
    assert psql.lines(script)[-4:-1] == ["2|0.25|", "|7.00|2030-06-01 10:00:00+00", "1|10.50|2030-01-02 03:04:05+00"]
    assert "1\t10.50\t2030-01-02 08:34:05+05:30" in file.read_text().splitlines()


def test_connect_changes_the_database(psql: Psql, db: Connection) -> None:
    other = f"other_{secrets.token_hex(4)}"
    db.execute(f"CREATE DATABASE {other}")
    session = psql.run(f"\\c {other}\nSELECT 'in ' || current_database();\nSELECT * FROM orders;")
    assert f"in {other}" in session.stdout
    assert 'relation "orders" does not exist' in session.stderr


@pytest.mark.parametrize(
    ("statement", "culprit"),
    [
        ("SELECT 'é', nope FROM orders;", "nope"),
        ("SELECT * FROM nowhere;", "nowhere"),
        ("SELECT 1, nothing(id) FROM orders;", "nothing"),
        ("SELECT id FROM orders, customers;", "id"),
        ("SELECT id, amount FROM orders GROUP BY customer_id;", "id"),
        ("SELECT id + placed_at FROM orders;", "+"),
        ("SELECT 1::nosuch;", "nosuch"),
        ("SELECT * FROM orders WHERE id = 'x';", "'x'"),
    ],
)
def test_an_error_points_at_its_cause(psql: Psql, statement: str, culprit: str) -> None:
    line = f"LINE 1: {statement}"
    assert f"{line}\n{' ' * line.index(culprit)}^\n" in psql.run(statement).stderr


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("SELECT * FROM cust", "customers "),
        ("SELECT * FROM arch", "archive."),
        ("SELECT * FROM archive.o", "old_orders "),
        ("SELECT * FROM orders WHERE pla", "placed_at "),
        ("UPDATE customers SET reg", "region "),
        ("DROP VIEW na", "names "),
        ("DROP SCHEMA arc", "archive "),
        ("SET statement_t", "statement_timeout "),
        (r"\d orders_by", "orders_by_time "),
    ],
)
def test_tab_completes(terminal: Terminal, typed: str, completed: str) -> None:
    terminal.type(f"{typed}\t")
    terminal.expect(completed)


def test_ctrl_c_cancels_a_query_and_the_session_goes_on(terminal: Terminal) -> None:
    terminal.type(f"\\echo :ENCODING \\\\ {' '.join(ENDLESS.split())};\n")
    terminal.expect("UTF8")
    # psql prints nothing between sending a query and its answer.
    time.sleep(0.5)
    terminal.type("\x03")
    terminal.expect("canceling statement due to user request", PROMPT)
    terminal.type("SELECT 1234 * 2;\n")
    terminal.expect("2468")
