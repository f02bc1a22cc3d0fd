"""Loading files from a folder and from S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from bench.processes import free_ports
from bench.seaweedfs import Bucket
from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import Connection, column, fails, rows, value
from tests.system.concurrency import NO_HANG, finished, waiting

CONTENTS = "SELECT n FROM t ORDER BY n"


@dataclass(frozen=True)
class Stage:
    """The files behind `@files`."""

    store: fs.FileSystem
    url: str

    def put(self, name: str, content: bytes) -> None:
        path = self.url.partition("://")[2] + name
        if self.url.startswith("file:"):
            Path(path).parent.mkdir(exist_ok=True)
        with self.store.open_output_stream(path) as output:
            output.write(content)


def parquet(**columns: object) -> bytes:
    output = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), output, row_group_size=1000)
    return bytes(output.getvalue())


def create_integration(db: Connection, bucket: Bucket, allowed: str | None = None) -> str:
    name = f"lake_{bucket.prefix}"
    db.execute(f"""
        CREATE STORAGE INTEGRATION {name} ALLOWED_LOCATIONS = ('{allowed or bucket.url}/')
        ENDPOINT = '{bucket.environment["AWS_ENDPOINT_URL"]}'
        CREDENTIALS = (AWS_KEY_ID = '{bucket.access_key}' AWS_SECRET_KEY = '{bucket.secret_key}')
    """)
    return name


def create_s3_stage(db: Connection, bucket: Bucket) -> None:
    db.execute(f"CREATE STAGE files URL = '{bucket.url}/' STORAGE_INTEGRATION = {create_integration(db, bucket)}")


@pytest.fixture
def warehouse(three_workers: Running) -> Running:
    return three_workers


@pytest.fixture(params=["folder", "s3"])
def stage(request: pytest.FixtureRequest, db: Connection, tmp_path: Path) -> Stage:
    db.execute("CREATE TABLE t (n int)")
    if request.param == "folder":
        db.execute(f"CREATE STAGE files URL = 'file://{tmp_path}/'")
        return Stage(fs.LocalFileSystem(), f"file://{tmp_path}/")
    bucket = request.getfixturevalue("bucket")
    create_s3_stage(db, bucket)
    return Stage(bucket.client(), f"{bucket.url}/")


def test_list_shows_names_and_sizes(db: Connection, stage: Stage) -> None:
    assert rows(db, "LIST @files") == []
    for name in ("a.txt", "sub/bb.csv", "subway.csv"):
        stage.put(name, name.encode())
    listed = [row[:2] for row in rows(db, "LIST @files")]
    assert listed == [(stage.url + "a.txt", 5), (stage.url + "sub/bb.csv", 10), (stage.url + "subway.csv", 10)]
    assert column(db, "LIST @files/sub/") == [stage.url + "sub/bb.csv"]
    assert column(db, "LIST @files PATTERN = '.*[.]txt'") == [stage.url + "a.txt"]


def test_a_file_is_queried_with_its_own_types(db: Connection, stage: Stage) -> None:
    row = (2**40, "é", 0.5, Decimal("12.30"), True, b"\0", date(1969, 7, 20), datetime(2024, 2, 29, 1, 2, tzinfo=UTC))
    stage.put("all.parquet", parquet(**{f"c{index}": [item, None] for index, item in enumerate(row)}))
    db.execute("CREATE TABLE u AS SELECT * FROM @files/all.parquet")
    for source in ("@files/all.parquet", "u"):
        assert rows(db, f"SELECT * FROM {source} ORDER BY c0") == [row, (None,) * len(row)]


def test_workers_share_the_files_and_read_each_row_once(db: Connection, stage: Stage) -> None:
    for start in range(0, 25_000, 5000):
        stage.put(f"part-{start}.parquet", parquet(n=range(start, start + 5000)))
    stage.put("_SUCCESS", b"")
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == list(range(25_000))


def test_a_file_loads_once_unless_forced(db: Connection, stage: Stage) -> None:
    stage.put("one.parquet", parquet(n=[1]))
    for _ in range(2):
        db.execute("COPY INTO t FROM @files")
        assert column(db, CONTENTS) == [1]
    stage.put("two.parquet", parquet(n=[2]))
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == [1, 2]
    db.execute("COPY INTO t FROM @files/one.parquet FORCE = TRUE")
    assert column(db, CONTENTS) == [1, 1, 2]


def test_a_file_put_again_unchanged_is_skipped(db: Connection, stage: Stage) -> None:
    content = parquet(n=range(300_000))
    for status in ("LOADED", "SKIPPED"):
        stage.put("one.parquet", content)
        assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == [status]


def test_a_file_without_row_groups_is_skipped_too(db: Connection, stage: Stage) -> None:
    output = pa.BufferOutputStream()
    pq.ParquetWriter(output, pa.schema([("n", pa.int32())])).close()
    for status in ("LOADED", "SKIPPED"):
        stage.put("none.parquet", bytes(output.getvalue()))
        assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == [status]
    assert rows(db, "SELECT n FROM @files") == []


def test_a_forced_load_records_what_it_read(db: Connection, tmp_path: Path) -> None:
    db.execute(f"CREATE TABLE t (n int); CREATE STAGE files URL = 'file://{tmp_path}/'")
    file = tmp_path / "one.csv"
    for n in (1, 2):
        file.write_text(f"n\n{n}\n")
        os.utime(file, (1e9, 1e9))
        db.execute("COPY INTO t FROM @files FORCE = TRUE")
    file.touch()
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == [1, 2]


def test_a_load_that_was_rolled_back_is_not_remembered(db: Connection, stage: Stage) -> None:
    stage.put("one.parquet", parquet(n=[1]))
    db.execute("BEGIN; COPY INTO t FROM @files; ROLLBACK")
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == [1]


@NO_HANG
def test_the_second_of_two_loads_waits_and_skips(db: Connection, other: Connection, stage: Stage) -> None:
    stage.put("one.parquet", parquet(n=[1]))
    db.execute("BEGIN; COPY INTO t FROM @files")
    other.execute("INSERT INTO t VALUES (2); UPDATE t SET n = 3")
    second = waiting(other, "COPY INTO t FROM @files")
    db.execute("COMMIT")
    assert finished(second) == "COPY 0"
    assert column(db, CONTENTS) == [1, 3]


def test_every_page_of_a_long_s3_listing_is_loaded(db: Connection, bucket: Bucket) -> None:
    # S3 lists a thousand files at a time.
    count = int(os.environ.get("STAGED_FILES", "2100"))
    stage = Stage(bucket.client(), f"{bucket.url}/")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: stage.put(f"{n}.csv", f"n\n{n}\n".encode()), range(count)))
    create_s3_stage(db, bucket)
    db.execute("CREATE TABLE t (n int)")
    for status in ("LOADED", "SKIPPED"):
        assert [row[1] for row in rows(db, "COPY INTO t FROM @files")] == [status] * count
    assert column(db, CONTENTS) == list(range(count))


def test_text_files_load_from_either_place(db: Connection, stage: Stage) -> None:
    stage.put("a.csv", b"n\n" + b"1\n" * 5_000_000)
    stage.put("b.jsonl", b'{"n": 2}')
    db.execute("COPY INTO t FROM @files")
    assert rows(db, "SELECT n, count(*) FROM t GROUP BY n ORDER BY n") == [(1, 5_000_000), (2, 1)]


def test_a_pattern_picks_files_by_their_whole_path(db: Connection, stage: Stage) -> None:
    for n, name in enumerate(["2026-08/a.parquet", "2026-09/a b.parquet", "2026-09/a.parquet.bak"]):
        stage.put(name, parquet(n=[n]))
    db.execute("COPY INTO t FROM @files PATTERN = '.*-09/.*[.]parquet'")
    assert column(db, CONTENTS) == [1]


@pytest.mark.parametrize("damage", ["empty", "not Parquet", "cut short", "pages overwritten"])
def test_a_broken_file_is_named_and_nothing_loads(db: Connection, stage: Stage, damage: str) -> None:
    good = parquet(n=range(5000))
    overwritten = good[:4] + b"\xff" * 2000 + good[2004:]
    broken = {"empty": b"", "not Parquet": b"n\n1\n" * 9, "cut short": good[:-100], "pages overwritten": overwritten}
    stage.put("good.parquet", good)
    stage.put("worse.parquet", broken[damage])
    with fails("22P04", "worse.parquet"):
        db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == []
    db.execute("COPY INTO t FROM @files/good.parquet")
    assert value(db, "SELECT count(*) FROM t") == 5000


def test_a_missing_file_is_named(db: Connection, stage: Stage) -> None:
    with fails("58P01", stage.url + "missing.parquet"):
        db.execute("SELECT * FROM @files/missing.parquet")


def test_a_path_cannot_leave_its_stage(db: Connection, stage: Stage) -> None:
    with fails("42501"):
        db.execute("LIST '@files/../'")


def test_an_unreachable_stage_is_an_error(db: Connection) -> None:
    closed = Bucket(free_ports(1)[0], "key", "secret", prefix="unreachable")
    create_s3_stage(db, closed)
    with fails("58030", closed.url):
        db.execute("LIST @files")
    assert value(db, "SELECT 1") == 1


def test_wrong_keys_are_an_error_that_does_not_show_them(db: Connection, bucket: Bucket) -> None:
    create_s3_stage(db, replace(bucket, secret_key="not-the-secret"))
    with pytest.raises(psycopg.errors.IoError, match=bucket.url) as caught:
        db.execute("LIST @files")
    assert "not-the-secret" not in str(caught.value)


def test_an_integration_reaches_only_its_allowed_locations(db: Connection, bucket: Bucket) -> None:
    integration = create_integration(db, bucket)
    with fails("42501"):
        db.execute(f"CREATE STAGE files URL = '{bucket.url}-next/' STORAGE_INTEGRATION = {integration}")


def test_a_stage_cannot_reach_the_warehouse_s_folder(binary: Path, tmp_path: Path) -> None:
    server = Server(binary, tmp_path / "server", 256 * MIB)
    storage, drop = server.data_dir / "bucket", tmp_path / "drop"
    with server.start() as session:
        db = session.connection
        db.execute("CREATE TABLE secret AS SELECT 1 AS n")
        drop.mkdir()
        (drop / "link").symlink_to(storage)
        for folder in (storage, storage / "tables", server.data_dir, drop / "link", f"{drop}/../server/data/bucket"):
            with fails("42501"):
                db.execute(f"CREATE STAGE files URL = 'file://{folder}/'")
        db.execute(f"CREATE STAGE files URL = 'file://{drop}/'")
        with fails("42501"):
            db.execute("SELECT * FROM @files/link/tables/")
        with fails("42501", "own storage"):
            db.execute("COPY INTO @files/link/new/deeper/ FROM secret")
        (drop / "lake").mkdir()
        (storage / "empty").mkdir()
        (drop / "lake" / "data").symlink_to(storage / "empty")
        with fails("42501", "own storage"):
            db.execute("EXPORT TABLE secret TO @files/lake AS ICEBERG")
        assert not (storage / "new").exists() and not any((storage / "empty").iterdir())


def test_a_stage_cannot_reach_the_warehouse_s_prefix(binary: Path, tmp_path: Path, bucket: Bucket) -> None:
    whole_bucket = bucket.url.rpartition("/")[0]
    with Server(binary, tmp_path, 256 * MIB, bucket=bucket).start() as session:
        db = session.connection
        integration = create_integration(db, bucket, whole_bucket)
        for url in (bucket.url, f"{bucket.url}/tables", whole_bucket):
            with fails("42501", "own storage"):
                db.execute(f"CREATE STAGE files URL = '{url}/' STORAGE_INTEGRATION = {integration}")


def test_hidden_folders_hold_no_data_unless_named(db: Connection, stage: Stage) -> None:
    for name, n in [("part.parquet", 1), ("_temporary/part.parquet", 2), (".checkpoints/part.parquet", 3)]:
        stage.put(name, parquet(n=[n]))
    assert column(db, "SELECT n FROM @files") == [1]
    assert column(db, "SELECT n FROM @files/_temporary/") == [2]


def test_nested_columns_are_documents(db: Connection, stage: Stage) -> None:
    order = {"id": 2**62 + 1, "price": Decimal("1.10"), "day": date(2030, 1, 31), "items": [{"sku": 'a"\n'}, None]}
    labels = pa.array([[("k", 1.5)], None], pa.map_(pa.string(), pa.float64()))
    stage.put("a.parquet", parquet(n=[1, 2], sale=[order, None], labels=labels, grid=[[[1], []], [None]]))
    db.execute("CREATE OR REPLACE TABLE t (n int, sale variant, labels variant, grid jsonb); COPY INTO t FROM @files")
    sale = r'{"id": 4611686018427387905, "day": "2030-01-31", "items": [{"sku": "a\"\n"}, null], "price": 1.10}'
    for source in ("t", "@files"):
        found = rows(db, f"SELECT sale::text, labels:k::float8, grid FROM {source} ORDER BY n")
        assert found == [(sale, 1.5, [[1], []]), (None, None, [None])]
    stage.put("b.parquet", parquet(sale=[{"price": float("nan")}]))
    with fails("22003", "sale", "b.parquet"):
        db.execute("COPY INTO t FROM @files")


def test_a_column_that_cannot_be_read_matters_only_if_used(db: Connection, stage: Stage) -> None:
    stage.put("a.parquet", parquet(tags=[{"a": b"x"}], n=[7]))
    assert column(db, "SELECT n FROM @files") == [7]
    with fails("0A000", "tags"):
        db.execute("SELECT * FROM @files")


def test_lists_and_fixed_bytes_are_read(db: Connection, stage: Stage) -> None:
    fixed = {"short": pa.array([b"ab"], pa.binary(2)), "digest": pa.array([b"x" * 16], pa.binary(16))}
    stage.put("a.parquet", parquet(tags=[["x", None]], spans=[["1 day"]], **fixed))
    assert rows(db, "SELECT tags, short FROM @files") == [(["x", None], b"ab")]
    db.execute("CREATE TABLE u (tags text[], spans interval[], short bytea, digest bytea); COPY INTO u FROM @files")
    assert rows(db, "SELECT spans[1] = interval '24 hours', digest FROM u") == [(True, b"x" * 16)]


@pytest.mark.parametrize(
    ("sql_type", "exact", "rounded"),
    [
        ("bigint", float(2**62), 1.5),
        ("numeric(9,2)", Decimal("1.250"), Decimal("1.005")),
        ("numeric(20,2)", 1234567890123456.5, 1e-300),
        ("numeric(9,2)", "1.25", "1.005"),
    ],
)
def test_a_number_is_never_rounded(db: Connection, stage: Stage, sql_type: str, exact: float, rounded: float) -> None:
    stage.put("exact.parquet", parquet(v=[exact], a=[[exact]]))
    stage.put("plain.parquet", parquet(v=[rounded]))
    stage.put("listed.parquet", parquet(a=[[rounded]]))
    db.execute(f"CREATE TABLE u (v {sql_type}, a {sql_type}[]); COPY INTO u FROM @files/exact.parquet")
    for file, name in [("plain.parquet", "v"), ("listed.parquet", "a")]:
        with fails("22P02", file, f"column {name}", "lose digits"):
            db.execute(f"COPY INTO u FROM @files/{file}")
    assert rows(db, "SELECT * FROM u") == [(Decimal(exact), [Decimal(exact)])]


@pytest.mark.parametrize("whole", [pa.int64(), pa.uint64(), pa.decimal128(30, 0)])
def test_whole_numbers_are_not_rounded_to_join_another_file_s_floats(
    db: Connection, stage: Stage, whole: pa.DataType
) -> None:
    def put(name: str, v: int, a: int) -> None:
        stage.put(name, parquet(v=pa.array([v, None], whole), a=pa.array([[a], None], pa.list_(whole))))

    stage.put("floats.parquet", parquet(v=pa.array([0.5], pa.float32()), a=[[0.5]]))
    put("whole.parquet", 2**24 + 1, 2**62)
    assert rows(db, "SELECT * FROM @files ORDER BY v") == [(0.5, [0.5]), (2**24 + 1, [2**62]), (None, None)]
    for name, values in [("v", (2**53 + 1, 1)), ("a", (1, 2**63 - 1))]:
        put("whole.parquet", *values)
        with fails("22P02", "whole.parquet", f"column {name}", "lose digits"):
            db.execute("CREATE TABLE u AS SELECT * FROM @files")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "folder"])
@pytest.mark.parametrize(
    ("kept", "rounded"), [(str(2**62), str(2**53 + 1)), ("1234567.89", f"{2**53 + 1}.00"), ("0.1", "0." + "1" * 18)]
)
def test_no_exact_number_is_rounded_among_floats(
    db: Connection, stage: Stage, kind: str, kept: str, rounded: str
) -> None:
    for folder, number in [("kept", kept), ("rounded", rounded)]:
        name, content = {
            "csv": ("exact.csv", f"v\n{number}\n".encode()),
            "jsonl": ("exact.jsonl", f'{{"v": {number}}}\n'.encode()),
            "parquet": ("exact.parquet", parquet(v=[Decimal(number)])),
            "folder": (f"v={number}/exact.parquet", parquet(k=[1])),
        }[kind]
        stage.put(f"{folder}/floats.parquet", parquet(v=pa.array([-0.5], pa.float32())))
        stage.put(f"{folder}/{name}", content)
    assert column(db, "SELECT v FROM @files/kept/ ORDER BY v") == [-0.5, float(kept)]
    with fails("22P02", "exact.", "lose digits"):
        db.execute("SELECT v FROM @files/rounded/")


def test_a_float_in_a_folder_s_name_rounds_no_file_s_number(db: Connection, stage: Stage) -> None:
    stage.put("v=1e-3/part.parquet", parquet(k=[1]))
    stage.put("whole.parquet", parquet(v=[2**53 + 1]))
    with fails("22P02", "whole.parquet", "lose digits"):
        db.execute("SELECT v FROM @files")


def test_a_late_whole_number_is_not_rounded_by_a_column_inferred_as_floats(db: Connection, stage: Stage) -> None:
    stage.put("late.csv", b"v\n" + b"1.5e-3\n" * MIB + b"9007199254740993\n")
    with fails("22P02", f"line {MIB + 2}", "lose digits"):
        db.execute("SELECT max(v) FROM @files")


@pytest.mark.parametrize("zone", [None, UTC])
def test_a_date_never_drops_a_time_of_day(db: Connection, stage: Stage, zone: tzinfo | None) -> None:
    midnight, noon = (datetime(2030, 1, 31, hour, tzinfo=zone) for hour in (0, 12))
    stage.put("exact.parquet", parquet(v=[midnight], a=[[midnight, None]]))
    stage.put("plain.parquet", parquet(v=[noon]))
    stage.put("listed.parquet", parquet(a=[[noon]]))
    db.execute("SET TimeZone = 'UTC'; CREATE TABLE u (v date, a date[]); COPY INTO u FROM @files/exact.parquet")
    for file, name in [("plain.parquet", "v"), ("listed.parquet", "a")]:
        with fails("22007", file, f"column {name}", "lose its time"):
            db.execute(f"COPY INTO u FROM @files/{file}")
    assert rows(db, "SELECT * FROM u") == [(midnight.date(), [midnight.date(), None])]


def test_nanoseconds_are_rounded_as_text_is(db: Connection, stage: Stage) -> None:
    nanos, micros = [499, 501, 1500, 2500, -499, -501], [0, 1, 2, 2, 0, -1]
    plain, listed = pa.array(nanos, pa.timestamp("ns")), pa.array([[n] for n in nanos], pa.list_(pa.timestamp("ns")))
    stage.put("a.parquet", parquet(n=range(len(nanos)), v=plain, a=listed))
    db.execute("CREATE TABLE u (n int, v timestamp, a timestamp[]); COPY INTO u FROM @files")
    expected = pa.array(micros, pa.timestamp("us")).to_pylist()
    assert rows(db, "SELECT v, a FROM u ORDER BY n") == [(moment, [moment]) for moment in expected]


def test_int96_timestamps_keep_their_value_to_the_microsecond(db: Connection, stage: Stage) -> None:
    far = [datetime(1500, 1, 2, 3, 4, 5, 678901), datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table({"v": far, "a": [[moment] for moment in far], "fine": pa.array([1999, -1], pa.timestamp("ns"))})
    output = pa.BufferOutputStream()
    pq.write_table(table, output, use_deprecated_int96_timestamps=True)
    stage.put("a.parquet", bytes(output.getvalue()))
    db.execute("CREATE TABLE u (v timestamp, a timestamp[], fine timestamp); COPY INTO u FROM @files")
    cut = pa.array([1, -1], pa.timestamp("us")).to_pylist()
    assert rows(db, "SELECT v, a, fine FROM u ORDER BY v") == [(v, [v], f) for v, f in zip(far, cut, strict=True)]


def test_a_link_does_not_lead_out_of_a_stage(db: Connection, tmp_path: Path) -> None:
    drop, outside = tmp_path / "drop", tmp_path / "drop-outside"
    for n, folder in enumerate((drop, outside)):
        folder.mkdir()
        (folder / "a.csv").write_text(f"n\n{n}\n")
    (drop / "folder").symlink_to(outside)
    (drop / "file.csv").symlink_to(outside / "a.csv")
    (tmp_path / "alias").symlink_to(drop)
    db.execute(f"CREATE STAGE linked URL = 'file://{tmp_path}/alias/'")
    assert column(db, "LIST @linked") == [f"file://{tmp_path}/alias/a.csv"]
    assert column(db, "SELECT n FROM @linked") == [0]
    for statement in (
        "LIST @linked/folder/",
        "SELECT * FROM @linked/file.csv",
        "COPY INTO @linked/folder/ FROM (SELECT 1 AS n) OVERWRITE = TRUE",
    ):
        with fails("42501", "leave its stage"):
            db.execute(statement)
    assert list(outside.iterdir()) == [outside / "a.csv"]


def test_a_column_of_only_nulls_takes_the_other_files_type(db: Connection, stage: Stage) -> None:
    stage.put("a.parquet", parquet(n=[None]))
    assert column(db, "SELECT * FROM @files") == [None]
    stage.put("b.parquet", parquet(n=[4]))
    assert column(db, "SELECT n + 1 FROM @files ORDER BY 1") == [5, None]
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == [4, None]


def test_a_column_in_folder_names_is_loaded(db: Connection, stage: Stage) -> None:
    db.execute("CREATE TABLE h (n int, year int)")
    stage.put("year=2030/a.parquet", parquet(n=[1]))
    db.execute("COPY INTO h FROM @files")
    assert rows(db, "SELECT * FROM h") == [(1, 2030)]
    db.execute("COPY INTO t FROM @files")
    assert column(db, CONTENTS) == [1]


@pytest.mark.parametrize(
    ("columns", "sqlstate"),
    [
        ({"v": pa.array([200_000_000], pa.date32())}, "22008"),
        ({"v": pa.array([-(2**62)], pa.timestamp("us"))}, "22008"),
        ({"v": pa.array([10**12], pa.time64("us"))}, "22008"),
        ({"v": ["a\0b"]}, "22021"),
        ({"a\0b": [1]}, "22P04"),
    ],
)
def test_what_sql_cannot_hold_is_refused(
    db: Connection, tmp_path: Path, columns: dict[str, object], sqlstate: str
) -> None:
    (tmp_path / "odd.parquet").write_bytes(parquet(**columns))
    db.execute(f"CREATE STAGE files URL = 'file://{tmp_path}/'")
    with fails(sqlstate, "odd.parquet"):
        db.execute("SELECT * FROM @files")


def test_the_negation_of_infinity_is_minus_infinity(db: Connection, tmp_path: Path) -> None:
    days, micros = pa.array([1 - 2**31], pa.date32()), pa.array([1 - 2**63], pa.timestamp("us"))
    (tmp_path / "endless.parquet").write_bytes(parquet(d=days, t=micros))
    db.execute(f"CREATE STAGE files URL = 'file://{tmp_path}/'")
    assert rows(db, "SELECT d = '-infinity', t = '-infinity' FROM @files") == [(True, True)]


def test_a_path_with_ignored_characters_cannot_leave_its_stage(db: Connection, tmp_path: Path) -> None:
    (tmp_path / "outside.parquet").write_bytes(parquet(n=[1]))
    (tmp_path / "inner").mkdir()
    db.execute(f"CREATE STAGE files URL = 'file://{tmp_path}/inner/'")
    with fails("42501"):
        db.execute("SELECT * FROM '@files/.\t.'")
