"""Reading the Iceberg tables that PyIceberg writes, and exporting tables that it reads."""

import gzip
import json
import shutil
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table import StaticTable, Table
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType, StringType

from bench.seaweedfs import Bucket
from bench.server import Running
from tests.system.client import Connection, Row, column, fails, rows
from tests.system.drop import stage
from tests.system.every_type import ROWS, assert_reloaded, create_tables
from tests.system.test_stages import create_s3_stage

NUMBERS = "SELECT n FROM @files/t/ ORDER BY n"


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture
def folder(db: Connection, tmp_path: Path) -> Path:
    """The folder behind `@files/t/`."""
    stage(db, tmp_path, {})
    return tmp_path / "t"


@pytest.fixture
def catalog() -> Iterator[Catalog]:
    with closing(SqlCatalog("lake", uri="sqlite:///:memory:")) as catalog:
        catalog.create_namespace("lake")
        yield catalog


def create(catalog: Catalog, folder: Path, data: pa.Table, *partition_by: str, **properties: str) -> Table:
    table = catalog.create_table("lake.t", data.schema, f"file://{folder}", properties=properties)
    with table.update_spec() as spec:
        for name in partition_by:
            spec.add_identity(name)
    table.append(data)
    return table


@pytest.fixture
def table(catalog: Catalog, folder: Path) -> Table:
    return create(catalog, folder, pa.table({"n": [1, 2]}))


def local(url: str) -> Path:
    return Path(url.removeprefix("file://"))


def scanned(table: Table) -> list[Row]:
    return sorted((tuple(row.values()) for row in table.scan().to_arrow().to_pylist()), key=lambda row: row[0])


def register(table: Table, file: Path, *partition: object, **facts: Any) -> None:
    """Adds a file as other engines can, and PyIceberg's own calls cannot."""
    facts = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, **facts}
    size = file.stat().st_size
    entry = DataFile.from_args(
        file_path=f"file://{file}", partition=Record(*partition), record_count=1, file_size_in_bytes=size, **facts
    )
    entry.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(entry)


@pytest.mark.parametrize("version", ["1", "2"])
def test_only_the_current_snapshot_is_read(db: Connection, catalog: Catalog, folder: Path, version: str) -> None:
    table = create(catalog, folder, pa.table({"n": [1, 2, 3]}), **{"format-version": version})
    table.append(pa.table({"n": [4]}))
    table.delete("n = 2")
    pq.write_table(pa.table({"n": [99]}), folder / "data" / "orphan.parquet")
    assert column(db, NUMBERS) == [1, 3, 4]


def test_a_table_that_was_never_written_has_columns(db: Connection, catalog: Catalog, folder: Path) -> None:
    catalog.create_table("lake.t", pa.schema({"n": pa.int64()}), f"file://{folder}")
    assert rows(db, "SELECT count(*), max(n) FROM @files/t/") == [(0, None)]


def test_each_type_is_read(db: Connection, catalog: Catalog, folder: Path) -> None:
    moment = datetime(2024, 2, 29, 1, 2, 3, 4)
    times = (moment.date(), moment.time(), moment, moment.replace(tzinfo=UTC))
    row = (2**40, True, 0.5, Decimal("-12.30"), "é", b"\0", [1, None], *times)
    create(catalog, folder, pa.table({f"c{index}": [item, None] for index, item in enumerate(row)}))
    assert rows(db, "SELECT * FROM @files/t/ ORDER BY c0") == [row, (None,) * len(row)]


def test_columns_are_found_by_id(db: Connection, catalog: Catalog, folder: Path) -> None:
    narrow = {"n": pa.array([1], pa.int32()), "f": pa.array([0.5], pa.float32())}
    table = create(catalog, folder, pa.table({**narrow, "old": ["renamed"], "again": ["dropped"]}))
    with table.update_schema() as schema:
        schema.update_column("n", LongType()).update_column("f", DoubleType())
        schema.rename_column("old", "new").delete_column("again")
    with table.update_schema() as schema:
        schema.add_column("again", StringType())
    table.append(pa.table({"n": [2**40], "f": [0.1], "new": ["b"], "again": ["c"]}))
    expected = [(1, 0.5, "renamed", None), (2**40, 0.1, "b", "c")]
    assert rows(db, "SELECT n, f, new, again FROM @files/t/ ORDER BY n") == expected == scanned(table)


def test_a_partition_s_values_fill_a_file_that_lacks_them(db: Connection, catalog: Catalog, folder: Path) -> None:
    data = pa.table({"n": [1], "region": ["a b/é%"], "d": [date(2024, 1, 1)], "price": [Decimal("9.25")]})
    table = create(catalog, folder, data, "region", "d", "price")
    schema = pa.schema([pa.field("n", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table({"n": [2]}, schema), folder / "bare.parquet")
    register(table, folder / "bare.parquet", "north", -1, Decimal("-1.50"))
    assert rows(db, "SELECT * FROM @files/t/ ORDER BY n") == [
        (1, "a b/é%", date(2024, 1, 1), Decimal("9.25")),
        (2, "north", date(1969, 12, 31), Decimal("-1.50")),
    ]


def test_an_added_file_is_read_by_the_name_mapping(db: Connection, table: Table, folder: Path) -> None:
    pq.write_table(pa.table({"n": [3]}), folder / "added.parquet")
    table.add_files([f"file://{folder}/added.parquet"])
    with table.update_schema() as schema:
        schema.rename_column("n", "m")
    assert column(db, "SELECT m FROM @files/t/ ORDER BY m") == [1, 2, 3]


def test_each_data_file_loads_once(db: Connection, table: Table) -> None:
    db.execute("CREATE TABLE u (n int); COPY INTO u FROM @files/t/")
    table.append(pa.table({"n": [3]}))
    db.execute("COPY INTO u FROM @files/t/")
    assert column(db, "SELECT n FROM u ORDER BY n") == [1, 2, 3]


@pytest.mark.usefixtures("table")
def test_a_pattern_cannot_pick_among_a_table_s_files(db: Connection) -> None:
    with fails("0A000", "PATTERN"):
        db.execute("CREATE TABLE u (n int); COPY INTO u FROM @files/t/ PATTERN = '.*[.]parquet'")


@pytest.mark.usefixtures("table")
def test_a_copied_folder_is_read_where_it_now_is(db: Connection, folder: Path) -> None:
    shutil.move(folder, folder.with_name("moved"))
    assert column(db, "SELECT n FROM @files/moved ORDER BY n") == [1, 2]


def test_a_version_hint_chooses_the_metadata(db: Connection, table: Table, folder: Path) -> None:
    first, metadata = local(table.metadata_location), folder / "metadata"
    table.append(pa.table({"n": [3]}))
    (metadata / "version-hint.text").write_text(first.name)
    assert column(db, NUMBERS) == [1, 2]
    shutil.copy(first, metadata / "v9.metadata.json")
    (metadata / "version-hint.text").write_text("9\n")
    assert column(db, NUMBERS) == [1, 2]
    (metadata / "v10.gz.metadata.json").write_bytes(gzip.compress(local(table.metadata_location).read_bytes()))
    assert column(db, NUMBERS) == [1, 2, 3]


def test_two_tables_in_one_folder_are_not_guessed_between(
    db: Connection, catalog: Catalog, table: Table, folder: Path
) -> None:
    table.append(pa.table({"n": [3]}))
    catalog.drop_table("lake.t")
    create(catalog, folder, pa.table({"n": [9]}))
    with fails("55000", "version-hint.text"):
        db.execute(NUMBERS)


@pytest.mark.parametrize("path", ["outside.parquet", "t/../outside.parquet", "t2.parquet"])
def test_a_file_outside_the_folder_is_refused(db: Connection, table: Table, folder: Path, path: str) -> None:
    pq.write_table(pa.table({"n": [3]}), folder.parent / path)
    register(table, folder.parent / path)
    with fails("42501", path):
        db.execute(NUMBERS)


@pytest.mark.parametrize(
    ("facts", "feature"),
    [
        ({"content": DataFileContent.POSITION_DELETES}, "position delete files"),
        ({"content": DataFileContent.EQUALITY_DELETES}, "equality delete files"),
        ({"file_format": FileFormat.ORC}, "ORC data files"),
        ({"file_format": FileFormat.AVRO}, "AVRO data files"),
        ({"key_metadata": b"key"}, "encryption"),
        ({}, "name mapping"),
    ],
)
def test_a_file_that_is_not_handled_is_refused(
    db: Connection, table: Table, folder: Path, facts: dict[str, Any], feature: str
) -> None:
    pq.write_table(pa.table({"n": [3]}), folder / "other")
    register(table, folder / "other", **facts)
    with fails("0A000", feature):
        db.execute(NUMBERS)


@pytest.mark.parametrize("item", [{"a": 1}, [[1]]])
def test_a_nested_type_is_refused(db: Connection, catalog: Catalog, folder: Path, item: object) -> None:
    create(catalog, folder, pa.table({"n": [1], "nested": [item]}))
    with fails("0A000", '"nested"'):
        db.execute(NUMBERS)


def test_a_later_format_version_is_refused(db: Connection, table: Table) -> None:
    file = local(table.metadata_location)
    file.write_text(json.dumps({**json.loads(file.read_text()), "format-version": 3}))
    with fails("0A000", "format version 3"):
        db.execute(NUMBERS)


def test_metadata_that_inflates_without_end_is_refused(db: Connection, table: Table) -> None:
    local(table.metadata_location).write_bytes(gzip.compress(b" " * 2**20) * 1000)
    with fails("54000", "too large"):
        db.execute(NUMBERS)


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("pattern", ["metadata/*.json", "metadata/snap-*", "metadata/*-m0.avro", "data/*"])
def test_a_damaged_or_missing_file_is_named(db: Connection, folder: Path, pattern: str) -> None:
    file = max(folder.glob(pattern))
    file.write_bytes(file.read_bytes()[:-20])
    with fails("22P04", file.name):
        db.execute(NUMBERS)
    if file.suffix != ".json":
        file.unlink()
        with fails("58P01", file.name):
            db.execute(NUMBERS)


def test_pyiceberg_reads_an_export_and_can_add_to_it(db: Connection, catalog: Catalog, folder: Path) -> None:
    moment = datetime(2024, 2, 29, 1, 2, 3, 4)
    columns: list[tuple[str, str, str, object]] = [
        ("smallint", "7", "int", 7),
        ("bigint", str(2**60), "long", 2**60),
        ("boolean", "t", "boolean", True),
        ("real", "0.5", "float", 0.5),
        ("float8", "0.1", "double", 0.1),
        ("numeric(5, 2)", "-1.5", "decimal(5, 2)", Decimal("-1.50")),
        ("numeric", "1e20", "decimal(38, 9)", Decimal(10**20)),
        ("varchar(3)", "é", "string", "é"),
        ("char(3)", "a", "string", "a  "),
        ("bytea", "\\x00ff", "binary", b"\0\xff"),
        ("date", "2024-02-29", "date", moment.date()),
        ("time", "01:02:03", "time", time(1, 2, 3)),
        ("timestamp", str(moment), "timestamp", moment),
        ("timestamptz", f"{moment}+00", "timestamptz", moment.replace(tzinfo=UTC)),
        ("interval", "1 day", "string", "1 day"),
        ("uuid", str(UUID(int=7)), "uuid", UUID(int=7)),
        ("jsonb", '{"a": 1.50}', "string", '{"a": 1.50}'),
        ("smallint[]", "{1,NULL}", "list<int>", [1, None]),
    ]
    definitions = ", ".join(f'"C {n}" {sql_type}' for n, (sql_type, *_) in enumerate(columns))
    values = ", ".join(f"'{text}'" for _, text, _, _ in columns)
    db.execute(f"CREATE TABLE u (id int, {definitions}); INSERT INTO u VALUES (1, {values})")
    db.execute("INSERT INTO u (id) VALUES (2), (3)")
    db.execute("DELETE FROM u WHERE id = 3")
    db.execute("EXPORT TABLE u TO @files/t AS ICEBERG")
    exported = StaticTable.from_metadata(f"file://{folder}")
    described = [(field.name, str(field.field_type)) for field in exported.schema().fields[1:]]
    assert described == [(f"C {n}", name) for n, (_, _, name, _) in enumerate(columns)]
    expected = [(1, *(item for *_, item in columns)), (2, *[None] * len(columns))]
    assert scanned(exported) == expected
    adopted = catalog.register_table("lake.t", exported.metadata_location)
    adopted.append(exported.scan("id = 2").to_arrow())
    assert scanned(adopted) == [*expected, expected[1]]


def test_every_type_survives_export_and_reload(db: Connection, folder: Path) -> None:
    create_tables(db, seed=4)
    db.execute("EXPORT TABLE original TO @files/t AS ICEBERG")
    db.execute("COPY INTO reloaded FROM @files/t/")
    assert_reloaded(db)
    assert StaticTable.from_metadata(f"file://{folder}").scan().to_arrow().num_rows == ROWS


def test_an_empty_table_is_exported_and_never_overwritten(db: Connection, folder: Path) -> None:
    db.execute("CREATE TABLE u (n int)")
    db.execute("EXPORT TABLE u TO @files/t AS ICEBERG")
    db.execute("INSERT INTO u VALUES (1)")
    with fails("55000", "not empty"):
        db.execute("EXPORT TABLE u TO @files/t AS ICEBERG")
    assert scanned(StaticTable.from_metadata(f"file://{folder}")) == rows(db, NUMBERS) == []


def test_a_table_is_exported_to_s3_and_read_from_it(db: Connection, bucket: Bucket) -> None:
    create_s3_stage(db, bucket)
    db.execute("CREATE TABLE u AS SELECT generate_series(1, 1000) AS n")
    db.execute("EXPORT TABLE u TO @files/t AS ICEBERG")
    access = {
        "s3.endpoint": bucket.environment["AWS_ENDPOINT_URL"],
        "s3.region": "us-east-1",
        "s3.access-key-id": bucket.access_key,
        "s3.secret-access-key": bucket.secret_key,
    }
    exported = StaticTable.from_metadata(f"{bucket.url}/t", access)
    assert scanned(exported) == rows(db, NUMBERS) == [(n,) for n in range(1, 1001)]
