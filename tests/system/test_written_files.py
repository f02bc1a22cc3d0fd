"""Which Parquet files a statement adds to the bucket, and that it alters none."""

import json
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import Connection, rows, value

ROWS = 10_000


@pytest.fixture(scope="module", params=[None, 3], ids=["embedded", "three workers"])
def server(request: pytest.FixtureRequest, binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Server:
    return Server(binary, tmp_path_factory.mktemp("files"), 1024 * MIB, request.param)


@pytest.fixture(scope="module")
def warehouse(server: Server) -> Iterator[Running]:
    with server.launch() as running:
        yield running


def added_by(server: Server, db: Connection, *statements: str) -> list[Path]:
    def stored() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in (server.data_dir / "bucket").rglob("*.parquet")}

    before = stored()
    for sql in statements:
        db.execute(sql)
    after = stored()
    assert [path for path in before if after.get(path) != before[path]] == []
    return [path for path in after if path not in before]


@pytest.mark.parametrize(
    ("sql", "written", "left"),
    [
        ("DELETE FROM t WHERE k % 1000 = 0", 0, (ROWS - 10, 0)),
        ("UPDATE t SET v = 1 WHERE k % 1000 = 0", 10, (ROWS, 10)),
        ("MERGE INTO t USING (VALUES (5), (6)) s (k) ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = 1", 2, (ROWS, 2)),
        ("INSERT INTO t VALUES (0, 1), (1, 1) ON CONFLICT (k) DO UPDATE SET v = 1", 2, (ROWS + 1, 2)),
        ("ALTER TABLE t ADD COLUMN w int DEFAULT 7", 0, (ROWS, 0)),
    ],
    ids=["delete", "update", "merge", "upsert", "alter"],
)
def test_a_change_writes_only_the_rows_that_are_new(
    server: Server, db: Connection, sql: str, written: int, left: tuple[int, int]
) -> None:
    db.execute("CREATE TABLE t (k int PRIMARY KEY, v int)")
    db.execute(f"INSERT INTO t SELECT k, 0 FROM generate_series(1, {ROWS}) AS s (k)")
    assert sum(pq.read_metadata(path).num_rows for path in added_by(server, db, sql)) == written
    assert rows(db, "SELECT count(*), sum(v) FROM t") == [left]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"], ids=["no key", "primary key"])
def test_small_inserts_in_one_transaction_share_a_file(server: Server, db: Connection, key: str) -> None:
    db.execute(f"CREATE TABLE t (n int {key})")
    [file] = added_by(server, db, "BEGIN", *(f"INSERT INTO t VALUES ({n})" for n in range(200)), "COMMIT")
    assert sorted(pq.read_table(file)["n"].to_pylist()) == list(range(200))
    assert value(db, "SELECT count(*) FROM t") == 200


def test_other_readers_understand_arrays_and_jsonb(server: Server, db: Connection) -> None:
    document = {"device": {"os": "é"}, "items": [1, None, True]}
    db.execute("CREATE TABLE t (n int, tags text[], payload jsonb)")
    [file] = added_by(server, db, f"INSERT INTO t VALUES (1, '{{a,NULL}}', '{json.dumps(document)}'), (2, NULL, NULL)")
    assert pq.read_table(file, columns=["tags"])["tags"].to_pylist() == [["a", None], None]
    with duckdb.connect() as reader:
        found = reader.execute("SELECT typeof(payload), tags, payload FROM read_parquet(?) ORDER BY n", [str(file)])
        assert found.fetchall() == [("VARIANT", ["a", None], document), ("VARIANT", None, None)]
