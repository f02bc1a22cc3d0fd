"""Unloading to Parquet, CSV and JSON files in a stage."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.seaweedfs import Bucket
from bench.server import Running
from tests.system.client import Connection, column, eventually, fails, rows
from tests.system.drop import stage
from tests.system.every_type import assert_reloaded, create_tables
from tests.system.test_grants import new_role
from tests.system.test_stages import create_s3_stage

FORMATS = ["PARQUET", "CSV", "JSON"]


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture
def out(db: Connection, tmp_path: Path) -> Path:
    """The folder behind `@files/out/`, which does not exist yet."""
    stage(db, tmp_path, {})
    return tmp_path / "out"


def unload(db: Connection, query: str, kind: str, options: str = "") -> list[Path]:
    written = column(db, f"COPY INTO @files/out/ FROM ({query}) FILE_FORMAT = (TYPE = '{kind}' {options})")
    return [Path(url.removeprefix("file://")) for url in written]


def contents(folder: Path) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("compression", ["GZIP", "ZSTD"])
@pytest.mark.parametrize("kind", FORMATS)
def test_compressed_files_reload(db: Connection, out: Path, kind: str, compression: str) -> None:
    unload(db, "SELECT generate_series(1, 1000) AS n", kind, f"COMPRESSION = '{compression}'")
    assert column(db, "SELECT n FROM @files/out/ ORDER BY n") == list(range(1, 1001))


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(FORMATS, 1)))
def test_every_type_survives_unload_and_reload(db: Connection, out: Path, kind: str, seed: int) -> None:
    create_tables(db, seed)
    assert unload(db, "SELECT * FROM original", kind) == sorted(contents(out))
    db.execute("COPY INTO reloaded FROM @files/out/")
    assert_reloaded(db)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_lone_column_keeps_its_nulls_and_empty_strings(db: Connection, out: Path, kind: str) -> None:
    unload(db, "SELECT * FROM (VALUES (NULL), (''), (' a '), (NULL)) AS v (s)", kind)
    db.execute("CREATE TABLE t (s text); COPY INTO t FROM @files/out/")
    assert column(db, "SELECT s FROM t ORDER BY s") == ["", " a ", None, None]


@pytest.mark.parametrize("kind", FORMATS)
def test_a_row_of_nulls_comes_back(db: Connection, out: Path, kind: str) -> None:
    unload(db, "SELECT * FROM (VALUES (NULL, NULL), (' a; b', 'c | d '), (NULL, NULL)) AS v (s, z)", kind)
    db.execute("CREATE TABLE t (s text, z text); COPY INTO t FROM @files/out/")
    for source in ("t", "@files/out/"):
        assert rows(db, f"SELECT * FROM {source} ORDER BY s") == [(" a; b", "c | d "), (None, None), (None, None)]


@pytest.mark.parametrize("count", [1, 2])
def test_documents_that_are_arrays_stay_whole(db: Connection, out: Path, count: int) -> None:
    unload(db, f"SELECT '[1, 2]'::jsonb AS v FROM generate_series(1, {count}) AS n ORDER BY n", "JSON")
    db.execute("CREATE TABLE t (v variant); COPY INTO t FROM @files/out/")
    assert column(db, "SELECT v FROM t") == [[1, 2]] * count


@pytest.mark.parametrize("statement", ["COPY INTO @files/out/ FROM t", "EXPORT TABLE t TO @files/out AS ICEBERG"])
def test_writing_takes_a_right_of_its_own(db: Connection, out: Path, statement: str) -> None:
    role = new_role(db)
    db.execute("CREATE TABLE t AS SELECT 7 AS n")
    db.execute("BEGIN READ ONLY")
    with fails("25006"):
        db.execute(statement)
    db.execute("ROLLBACK")
    db.execute(f"GRANT READ ON STAGE files TO {role}")
    for lacking, grant in [("stage files", "WRITE ON STAGE files"), ("table t", "SELECT ON t")]:
        db.execute(f"SET ROLE {role}")
        with fails("42501", lacking):
            db.execute(statement)
        db.execute(f"RESET ROLE; GRANT {grant} TO {role}")
    db.execute(f"SET ROLE {role}")
    assert "Unload to @files/out" in "".join(column(db, f"EXPLAIN {statement}"))
    assert not out.exists()
    db.execute(statement)
    assert column(db, "SELECT n FROM @files/out/") == [7]


def test_a_prepared_unload_replaces_its_own_files(db: Connection, out: Path) -> None:
    for n in (1, 2):
        db.execute("COPY INTO @files/out/ FROM (SELECT %s::int AS n) OVERWRITE = TRUE", [n], prepare=True)
        assert pq.read_table(out)["n"].to_pylist() == [n]


def test_an_option_that_would_be_ignored_is_refused(db: Connection, out: Path) -> None:
    with fails("0A000", "COMPRESSION"):
        unload(db, "SELECT 1 AS n", "CSV", "DELIMITER = '|'")
    assert not out.exists()


def test_workers_write_in_parallel_and_each_file_has_a_row(db: Connection, out: Path) -> None:
    db.execute("CREATE TABLE t (n int)")
    for start in range(0, 120_000, 10_000):
        db.execute(f"INSERT INTO t SELECT generate_series({start}, {start + 9999})")
    reported = rows(db, "COPY INTO @files/out/ FROM t")
    files = sorted(out.iterdir())
    assert len(files) > 1
    assert reported == [(f"file://{file}", pq.read_metadata(file).num_rows, file.stat().st_size) for file in files]
    assert sorted(pq.read_table(out)["n"].to_pylist()) == list(range(120_000))


def test_other_programs_read_the_parquet(db: Connection, out: Path) -> None:
    query = f"""
        SELECT 1::smallint AS "Mixed Case", 1.50::numeric(5, 2) AS price, date '2024-02-29' AS d, ARRAY[1, NULL] AS a,
            '{UUID(int=7)}'::uuid AS u, interval '-1 month 2 days' AS span, '{{"a": 1.50}}'::jsonb AS doc,
            timestamptz '2024-01-01 01:00+01' AS t
    """
    [file] = unload(db, query, "PARQUET")
    plain = (1, Decimal("1.50"), date(2024, 2, 29), [1, None], UUID(int=7), "-1 mons +2 days", '{"a": 1.50}')
    assert duckdb.connect().execute(f"SELECT * EXCLUDE (t) FROM '{file}'").fetchall() == [plain]
    table = pq.read_table(file)
    assert table.column_names == ["Mixed Case", "price", "d", "a", "u", "span", "doc", "t"]
    assert table.schema.field("price").type == pa.decimal128(5, 2)
    assert table["t"].to_pylist() == [datetime(2024, 1, 1, tzinfo=UTC)]
    assert pq.read_metadata(file).row_group(0).column(0).compression == "ZSTD"


def test_csv_has_a_header_and_tells_null_from_empty(db: Connection, out: Path) -> None:
    query = """SELECT NULL::text AS a, '' AS b, E'say "x",\\ny' AS "c,d", true AS e, 1.50 AS f, ARRAY[1, 2] AS g"""
    [file] = unload(db, query, "CSV")
    assert file.read_bytes() == b'"a","b","c,d","e","f","g"\n,"","say ""x"",\ny",t,1.50,"{1,2}"\n'


def test_json_keeps_every_digit_and_both_kinds_of_null(db: Connection, out: Path) -> None:
    digits = "12345678901234567890.123456789012345678"
    query = f"""
        SELECT {digits} AS n, 'NaN'::float8 AS f, NULL::int AS i, NULL::jsonb AS absent, 'null'::jsonb AS j,
            ARRAY[true, NULL] AS a
    """
    [file] = unload(db, query, "JSON")
    assert file.read_text() == f'{{"n":{digits},"f":"NaN","i":null,"j":null,"a":[true,null]}}\n'


def test_a_lone_jsonb_column_is_written_as_whole_documents(db: Connection, out: Path) -> None:
    with fails("22004", '"v"'):
        unload(db, "SELECT NULL::jsonb AS v", "JSON")
    [file] = unload(db, """SELECT '{"a": [1]}'::jsonb AS v""", "JSON")
    assert json.loads(file.read_text()) == {"a": [1]}
    db.execute("CREATE TABLE t (v variant); COPY INTO t FROM @files/out/")
    assert column(db, "SELECT v FROM t") == [{"a": [1]}]


@pytest.mark.parametrize(("codec", "ending"), [("gzip", ".csv.gz"), ("zstd", ".csv.zst")])
def test_text_is_compressed_when_asked(db: Connection, out: Path, codec: str, ending: str) -> None:
    [file] = unload(db, "SELECT 7 AS n", "CSV", f"COMPRESSION = '{codec.upper()}'")
    assert file in out.glob("*" + ending)
    assert pa.input_stream(file, compression=codec).read() == b'"n"\n7\n'


def test_a_folder_with_files_is_replaced_only_when_told(db: Connection, out: Path) -> None:
    unload(db, "SELECT 1 AS n", "PARQUET")
    neighbour = out.with_name("outer.txt")
    neighbour.write_text("kept")
    before = contents(out)
    with fails("55000", "not empty", "OVERWRITE"):
        unload(db, "SELECT 2 AS n", "PARQUET")
    assert contents(out) == before
    db.execute("COPY INTO @files/out FROM (SELECT n + 1 AS n FROM @files/out/) OVERWRITE = TRUE")
    assert column(db, "SELECT n FROM @files/out/") == [2]
    assert neighbour.read_text() == "kept"


def test_a_failed_overwrite_leaves_the_old_files_and_no_new_ones(db: Connection, out: Path) -> None:
    unload(db, "SELECT 1 AS n", "PARQUET")
    before = set(out.iterdir())
    failing = "SELECT 1 / (n - 90000) AS n FROM generate_series(1, 100000) AS n"
    with fails("22012"):
        db.execute(f"COPY INTO @files/out/ FROM ({failing}) OVERWRITE = TRUE")
    eventually(lambda: set(out.iterdir()) == before, "the unfinished files are gone")
    assert column(db, "SELECT n FROM @files/out/") == [1]


def test_an_overwrite_removes_nothing_through_a_link(db: Connection, out: Path) -> None:
    elsewhere = out.with_name("elsewhere")
    for folder in (out, elsewhere):
        folder.mkdir()
    (elsewhere / "precious").write_text("kept")
    (out / "link").symlink_to(elsewhere)
    for sqlstate, overwrite in [("55000", "FALSE"), ("42501", "TRUE")]:
        # The name ends at the link: what lies beyond it is outside the stage.
        with fails(sqlstate, f'{out}/link"'):
            db.execute(f"COPY INTO @files/out/ FROM (SELECT 1 AS n) OVERWRITE = {overwrite}")
    assert (elsewhere / "precious").read_text() == "kept"


def test_no_rows_make_no_files(db: Connection, out: Path) -> None:
    assert unload(db, "SELECT 1 AS n WHERE false", "CSV") == []
    assert contents(out) == {}


def test_two_columns_cannot_share_a_name(db: Connection, out: Path) -> None:
    with fails("42701", '"n"'):
        unload(db, "SELECT 1 AS n, 2 AS n", "CSV")
    assert contents(out) == {}


def test_a_long_sorted_result_is_cut_into_files_that_keep_its_order(db: Connection, out: Path) -> None:
    query = "SELECT n, repeat('x', 1000) AS s FROM (SELECT n FROM generate_series(1, 300000) AS n) AS v ORDER BY n"
    files = unload(db, query, "CSV")
    assert files == sorted(out.iterdir())
    assert len(files) == 2
    numbers: list[int] = []
    for file in files:
        with file.open() as lines:
            assert next(lines) == '"n","s"\n'
            numbers.extend(int(line.partition(",")[0]) for line in lines)
    assert numbers == list(range(1, 300_001))


def test_a_file_of_several_parts_reaches_s3_and_can_be_replaced(db: Connection, bucket: Bucket) -> None:
    create_s3_stage(db, bucket)
    query = "SELECT n, repeat('x', 1000) AS s FROM generate_series(1, 6000) AS n ORDER BY n"
    [(url, count, size)] = rows(db, f"COPY INTO @files/out/ FROM ({query}) FILE_FORMAT = (TYPE = 'CSV')")
    expected = '"n","s"\n' + "".join(f'{n},"{"x" * 1000}"\n' for n in range(1, 6001))
    assert (count, size) == (6000, len(expected))
    assert bucket.client().open_input_stream(url.removeprefix("s3://")).read() == expected.encode()
    replacement = column(db, "COPY INTO @files/out/ FROM (SELECT 1 AS n) OVERWRITE = TRUE")
    assert column(db, "LIST @files") == replacement != [url]
