"""Pipes, which load a stage's new files on their own."""

import secrets
import time
from pathlib import Path
from typing import Any

import pytest
from psycopg.rows import dict_row

from bench.server import Server
from bench.sizes import MIB
from tests.system.client import Connection, column, eventually, fails, rows
from tests.system.drop import stage
from tests.system.test_grants import new_role

CREATE = "CREATE PIPE p AS COPY INTO t FROM @files"
CONTENTS = "SELECT n FROM t ORDER BY n"
# Long enough for a pipe to find a file, see that it is complete, and load it.
SEVERAL_POLLS_SECONDS = 3


@pytest.fixture
def folder(db: Connection, tmp_path: Path) -> Path:
    stage(db, tmp_path, {})
    db.execute("CREATE TABLE t (n int)")
    return tmp_path


def put(folder: Path, name: str, value: object) -> None:
    (folder / ".partial").write_text(f"n\n{value}\n")
    (folder / ".partial").rename(folder / name)


def shown(db: Connection, show: str = "PIPES", name: str = "p") -> dict[str, Any]:
    [found] = (row for row in db.cursor(row_factory=dict_row).execute(f"SHOW {show}") if row["name"] == name)
    return found


def await_rows(db: Connection, *expected: int) -> None:
    eventually(lambda: column(db, CONTENTS) == list(expected), f"the table holds {expected}")


def await_error(db: Connection, text: str) -> None:
    eventually(lambda: text in (shown(db)["last_error"] or ""), f"the pipe's error mentions {text}")


def test_each_new_file_loads_once(db: Connection, folder: Path) -> None:
    put(folder, "0.csv", 0)
    db.execute("COPY INTO t FROM @files")
    put(folder, "1.csv", 1)
    put(folder, "notes.md", 9)
    db.execute(f"{CREATE} PATTERN = '.*[.]csv'")
    await_rows(db, 0, 1)
    put(folder, "1.csv", 1)
    put(folder, "2.csv", 2)
    await_rows(db, 0, 1, 2)
    assert shown(db) == {
        "name": "p",
        "schema_name": "public",
        "owner": "staddle",
        "state": "RUNNING",
        "warehouse": "default",
        "definition": "COPY INTO t FROM @files PATTERN = '.*[.]csv'",
        "last_error": None,
    }


def test_a_paused_or_dropped_pipe_loads_nothing(db: Connection, folder: Path) -> None:
    put(folder, "1.csv", 1)
    db.execute(CREATE)
    await_rows(db, 1)
    db.execute("ALTER PIPE p PAUSE")
    put(folder, "2.csv", 2)
    time.sleep(SEVERAL_POLLS_SECONDS)
    assert (shown(db)["state"], column(db, CONTENTS)) == ("PAUSED", [1])
    db.execute("ALTER PIPE p RESUME")
    await_rows(db, 1, 2)
    db.execute("DROP PIPE p")
    put(folder, "3.csv", 3)
    time.sleep(SEVERAL_POLLS_SECONDS)
    assert (rows(db, "SHOW PIPES"), column(db, CONTENTS)) == ([], [1, 2])


def test_a_bad_file_is_set_aside_until_it_changes(db: Connection, folder: Path) -> None:
    for n in range(6):
        put(folder, f"{n}.csv", "three" if n == 3 else n)
    db.execute(CREATE)
    await_rows(db, 0, 1, 2, 4, 5)
    await_error(db, '3.csv", line 2, column n: "three"')
    put(folder, "unknown.kind", 9)
    put(folder, "z.csv", 6)
    await_rows(db, 0, 1, 2, 4, 5, 6)
    await_error(db, "unknown.kind")
    (folder / "unknown.kind").unlink()
    put(folder, "3.csv", 3)
    await_rows(db, *range(7))
    eventually(lambda: shown(db)["last_error"] is None, "the error is gone")


def test_polling_lets_a_warehouse_suspend_even_with_a_bad_file(db: Connection, folder: Path) -> None:
    name = f"pipes_{secrets.token_hex(4)}"
    put(folder, "bad.csv", "one")
    db.execute(f"CREATE WAREHOUSE {name} WORKERS = 1 AUTO_SUSPEND = 2")
    try:
        db.execute(f"USE WAREHOUSE {name}; {CREATE}; RESET warehouse")
        await_error(db, "bad.csv")
        eventually(lambda: shown(db, "WAREHOUSES", name)["state"] == "SUSPENDED", "the warehouse suspends")
        for _ in range(SEVERAL_POLLS_SECONDS):
            time.sleep(1)
            assert shown(db, "WAREHOUSES", name)["state"] == "SUSPENDED"
        put(folder, "good.csv", 1)
        await_rows(db, 1)
    finally:
        db.execute(f"DROP WAREHOUSE {name}")


def test_a_pipe_has_its_owner_s_rights(db: Connection, folder: Path) -> None:
    role = new_role(db)
    db.execute(f"{CREATE}; GRANT USAGE ON STAGE files TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    db.execute(f"SET ROLE {role}")
    assert rows(db, "SHOW PIPES") == []
    for statement in ("ALTER PIPE p PAUSE", "CREATE PIPE q AS COPY INTO t FROM @files"):
        with fails("42501"):
            db.execute(statement)
    db.execute(f"RESET ROLE; ALTER PIPE p OWNER TO {role}")
    put(folder, "1.csv", 1)
    await_error(db, "permission denied for table t")
    assert column(db, CONTENTS) == []
    db.execute(f"GRANT INSERT ON t TO {role}")
    await_rows(db, 1)
    assert column(db, "SELECT loaded_by FROM system.load_history") == [role]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("copy", "sqlstate"),
    [
        ("t FROM @files FORCE = TRUE", "42P17"),
        ("@files FROM t", "42P17"),
        ("missing FROM @files", "42P01"),
        ("t FROM @missing", "42704"),
        ("t FROM @files PATTERN = '('", "2201B"),
    ],
)
def test_a_pipe_that_could_not_work_is_refused(db: Connection, copy: str, sqlstate: str) -> None:
    with fails(sqlstate):
        db.execute(f"CREATE PIPE p AS COPY INTO {copy}")


def test_files_load_once_across_restarts(binary: Path, tmp_path: Path) -> None:
    server, folder = Server(binary, tmp_path / "server", 256 * MIB), tmp_path / "drop"
    folder.mkdir()
    with server.start() as session:
        stage(session.connection, folder, {})
        session.connection.execute(f"CREATE TABLE t (n int); {CREATE}")
    for n in (0, 2, 4):
        put(folder, f"{n}.csv", n)
        with server.start() as session:
            await_rows(session.connection, *range(n + 1))
            put(folder, f"{n + 1}.csv", n + 1)
