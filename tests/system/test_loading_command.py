"""`staddle load`."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.system.client import PATIENCE_SECONDS, Connection, column, fails, rows
from tests.system.test_loading_formats import ROWS, SAVED

Load = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def load(binary: Path, dsn: str, tmp_path: Path) -> Load:
    def run(files: dict[str, str | bytes], *flags: str) -> subprocess.CompletedProcess[str]:
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = [str(binary), "load", *files, *flags]
        environment = {"STADDLE_URL": dsn}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8", timeout=PATIENCE_SECONDS
        )

    return run


def test_each_file_makes_a_table_and_then_adds_to_it(db: Connection, load: Load) -> None:
    files = {f"file{number}-{name}": content for number, (name, content) in enumerate(SAVED.items())}
    first = load(files)
    assert (first.returncode, first.stderr) == (0, "")
    assert '"price" numeric' in first.stdout and "Loaded 2 rows from file0-clean.csv" in first.stdout
    assert 'Left out its title, which starts "Sales report"' in first.stdout
    assert "CREATE" not in load(files).stdout
    for name in files:
        table = name.partition(".")[0].replace("-", "_")
        assert rows(db, f"SELECT id, name, price, sold FROM {table} ORDER BY id") == sorted(ROWS * 2)


def test_types_come_from_the_whole_file(db: Connection, load: Load) -> None:
    assert load({"a.csv": "n\n" + "123456789\n" * 600_000 + "007\n"}, "--table", "public.T").returncode == 0
    assert column(db, "SELECT DISTINCT n FROM t ORDER BY n") == ["007", "123456789"]


def test_names_and_values_are_never_taken_for_sql(db: Connection, load: Load) -> None:
    assert load({"order.csv": 'select,"a""); drop table b"\n1,"\\N\t\n\\."\n'}).returncode == 0
    assert rows(db, 'SELECT "select", "a""); drop table b" FROM "order"') == [(1, "\\N\t\n\\.")]


def test_an_ambiguous_file_leaves_nothing_until_an_option_settles_it(db: Connection, load: Load) -> None:
    files = {"good.csv": "n\n1\n", "days.csv": "day\n01/02/2030\n"}
    refused = load(files)
    assert refused.returncode == 1
    assert all(text in refused.stderr for text in ("days.csv", "line 2", "01/02/2030", "DATE_FORMAT"))
    with fails("42P01"):
        db.execute("SELECT * FROM good")
    assert load(files, "--option", "DATE_FORMAT=MM/DD/YYYY").returncode == 0
    assert column(db, "SELECT day::text FROM days") == ["2030-01-02"]
