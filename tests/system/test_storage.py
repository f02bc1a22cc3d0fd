"""What a warehouse keeps in its bucket, and what happens when the bucket is wrong or away."""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from bench.errors import BenchError
from bench.processes import free_ports
from bench.seaweedfs import Bucket
from bench.server import Server
from bench.sizes import MIB
from tests.system.client import column, fails, value
from tests.system.proxy import Proxy

MEMORY_BYTES = 512 * MIB


def test_a_micro_partition_is_plain_parquet_with_field_ids(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    with Server(binary, tmp_path, MEMORY_BYTES, bucket=bucket).start() as session:
        session.execute("CREATE TABLE t (n int, s text, price numeric(10,2), day date) CLUSTER BY (n)")
        session.execute("INSERT INTO t VALUES (2, NULL, NULL, NULL), (1, 'é', 9.95, '2024-02-29')")
    [path] = [entry.path for entry in bucket.files() if entry.extension == "parquet"]
    file = pq.ParquetFile(path, filesystem=bucket.client())
    assert file.read().to_pydict() == {
        "n": [1, 2],
        "s": ["é", None],
        "price": [Decimal("9.95"), None],
        "day": [date(2024, 2, 29), None],
    }
    assert len({field.metadata[b"PARQUET:field_id"] for field in file.schema_arrow}) == 4
    first = file.metadata.row_group(0).column(0)
    assert (first.compression, first.statistics.min, first.statistics.max) == ("LZ4", 1, 2)


def test_another_warehouse_s_bucket_is_refused(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    owner = Server(binary, tmp_path / "owner", MEMORY_BYTES, bucket=bucket)
    with owner.start() as session:
        session.execute("CREATE TABLE t AS SELECT 1 AS n")
    with pytest.raises(BenchError, match="belongs to another warehouse"), replace(owner, folder=tmp_path).launch():
        pass
    with owner.start() as session:
        assert session.execute("SELECT n FROM t") == [(1,)]


def test_a_start_with_an_unreachable_bucket_says_so(binary: Path, tmp_path: Path) -> None:
    closed = Bucket(free_ports(1)[0], "key", "secret")
    server = Server(binary, tmp_path, MEMORY_BYTES, bucket=closed)
    with pytest.raises(BenchError, match=f"(?s)exited with status 1.*{closed.url}"), server.launch():
        pass


def test_the_server_outlasts_an_outage_of_its_bucket(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    with (
        Proxy(bucket.port) as proxy,
        Server(binary, tmp_path, MEMORY_BYTES, bucket=replace(bucket, port=proxy.port)).start() as session,
    ):
        db = session.connection
        db.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 3) AS s (n)")
        proxy.is_cut = True
        for sql in ("INSERT INTO t VALUES (4)", "SELECT n FROM t"):
            with fails("58030", bucket.url):
                db.execute(sql)
        assert value(db, "SELECT 1") == 1
        proxy.is_cut = False
        db.execute("INSERT INTO t VALUES (5)")
        assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2, 3, 5]


@pytest.mark.parametrize(("damage", "sqlstate"), [("deleted", "58P01"), ("overwritten", "XX001")])
def test_a_damaged_micro_partition_fails_only_its_readers(
    binary: Path, tmp_path: Path, damage: str, sqlstate: str
) -> None:
    server = Server(binary, tmp_path, MEMORY_BYTES)
    with server.start() as session:
        db = session.connection
        db.execute("CREATE TABLE t AS SELECT n FROM generate_series(1, 3) AS s (n)")
        [file] = (server.data_dir / "bucket").rglob("*.parquet")
        db.execute("CREATE TABLE u AS SELECT 1 AS n")
        if damage == "deleted":
            file.unlink()
        else:
            file.write_bytes(b"\xff" * file.stat().st_size)
        with fails(sqlstate, file.name):
            db.execute("SELECT n FROM t")
        assert value(db, "SELECT n FROM u") == 1


def test_a_start_with_other_storage_is_refused(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    server = Server(binary, tmp_path, MEMORY_BYTES, bucket=bucket)
    with server.start() as session:
        session.execute("CREATE TABLE t AS SELECT 1 AS n")
    with pytest.raises(BenchError, match="same --storage"), replace(server, bucket=None).launch():
        pass


def test_one_changed_byte_in_a_micro_partition_is_noticed(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path, MEMORY_BYTES)
    with server.start() as session:
        session.execute("CREATE TABLE t AS SELECT 'pay 100' AS order_text")
        [file] = (server.data_dir / "bucket").rglob("*.parquet")
        file.write_bytes(file.read_bytes().replace(b"pay 100", b"pay 900", 1))
        with fails("XX001", "checksum"):
            session.connection.execute("SELECT * FROM t")


def test_a_manifest_holds_only_a_sample_of_a_bytea_column(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path, MEMORY_BYTES)
    with server.start() as session:
        session.execute("CREATE TABLE t AS SELECT (repeat('x', 500) || n)::bytea FROM generate_series(1, 100000) n")
    assert server.stored_bytes() < 5 * MIB
