"""The HTTP API: /v1/sql, /v1/login, /v1/logout and /v1/load."""

import gzip
import io
import json
import os
import re
import secrets
import subprocess
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bench.processes import LOOPBACK
from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.api import Api, basic
from tests.system.client import PATIENCE_SECONDS, Connection, column, eventually, rows, value

PAGE = Path(__file__).parents[2] / "docs" / "http.md"
PASSWORD = "pä:ss wörd"
NOT_LOGGED_IN = (401, "28000")


@pytest.fixture
def with_password(warehouse: Running, db: Connection) -> Api:
    return Api(warehouse.http_port, basic("staddle", warehouse.password), db.info.dbname)


@pytest.fixture
def api(with_password: Api) -> Api:
    return with_password.logged_in()


@pytest.fixture
def user(db: Connection) -> str:
    name = f"user_{secrets.token_hex(4)}"
    db.execute(f"CREATE USER {name} PASSWORD '{PASSWORD}'; GRANT CONNECT ON DATABASE {db.info.dbname} TO {name}")
    return name


@pytest.fixture
def as_user(with_password: Api, user: str) -> Api:
    return replace(with_password, authorization=basic(user, PASSWORD))


def test_the_least_request_needs_only_a_password_and_sql(with_password: Api) -> None:
    reply = with_password.send("POST", "/v1/sql", b'{"sql": "SELECT 1 AS one, current_database()::text AS db"}')
    answer = reply.answer
    query_id = answer.pop("query_id")
    assert reply.headers["Content-Type"] == "application/json"
    assert answer == {
        "columns": ["one", "db"],
        "types": ["integer", "text"],
        "rows": [[1, "staddle"]],
        "tag": "SELECT 1",
        "truncated": False,
        "notices": [],
    }
    recorded = "SELECT status FROM system.query_history WHERE query_id = $1"
    eventually(lambda: with_password.rows(recorded, parameters=[query_id]) == [["succeeded"]], "it is in the history")


def test_values_are_json_where_json_has_them_and_else_text(api: Api) -> None:
    cases = [
        ("true", True, "t"),
        ("(-9223372036854775807)::bigint", -9223372036854775807, "-9223372036854775807"),
        ("12345678901234567890.120::numeric(30, 3)", Decimal("12345678901234567890.120"), "12345678901234567890.120"),
        ("1e300::float8", Decimal("1e300"), "1e+300"),
        ("'NaN'::float8", "NaN", "NaN"),
        ("'-Infinity'::real", "-Infinity", "-Infinity"),
        ("E'\"é😀\\n\\\\\\x01'", '"é😀\n\\\x01', '"é😀\n\\\x01'),
        ("''", "", ""),
        ("date '2024-02-29'", "2024-02-29", "2024-02-29"),
        ("timestamptz '2024-01-01 12:00+02'", "2024-01-01 10:00:00+00", "2024-01-01 10:00:00+00"),
        ("interval '1 day'", "1 day", "1 day"),
        ("'\\x00ff'::bytea", "\\x00ff", "\\x00ff"),
        ("ARRAY[1, NULL]", "{1,NULL}", "{1,NULL}"),
        ("'{\"a\": [1, null]}'::jsonb", {"a": [1, None]}, '{"a": [1, null]}'),
        ("NULL", None, None),
        ("NULL::int", None, None),
        ("NULL::jsonb", None, None),
    ]
    expressions, as_json, as_text = (list(each) for each in zip(*cases, strict=True))
    sql = f"SELECT {', '.join(expressions)}"
    assert api.rows(sql) == [as_json]
    assert api.rows(sql, format="text") == [as_text]


def test_a_result_without_rows_has_its_columns(api: Api) -> None:
    answer = api.sql("SELECT 1::numeric(8, 2) AS a, 'x'::varchar(3) AS a WHERE false").answer
    assert (answer["columns"], answer["rows"]) == (["a", "a"], [])
    assert answer["types"] == ["numeric", "character varying"]
    assert api.rows("-- nothing") == []


def test_parameters_are_values_and_never_sql(api: Api, db: Connection) -> None:
    db.execute("CREATE TABLE t (n bigint, s text, b boolean, j jsonb, d date)")
    given = [9007199254740993, "'); DROP TABLE t; --", False, {"a": [1]}, None]
    assert api.sql("INSERT INTO t VALUES ($1, $2, $3, $4, $5)", parameters=given).answer["tag"] == "INSERT 0 1"
    assert api.rows("SELECT * FROM t") == [given]
    assert api.sql("SELECT $1::int", parameters=["x"]).failure == (400, "22P02")
    assert api.sql("SELECT $1::int, $2::int", parameters=[1]).failure[0] == 400
    assert api.sql("SELECT $1::int", parameters=[1, 2]).failure == (400, "08P01")


def test_settings_last_for_the_request(api: Api) -> None:
    noon = "SELECT timestamptz '2024-01-01 12:00+00'"
    assert api.rows(noon, settings={"TimeZone": "Asia/Tokyo"}) == [["2024-01-01 21:00:00+09"]]
    assert api.rows(noon) == [["2024-01-01 12:00:00+00"]]
    assert api.sql("SELECT pg_sleep(60)", settings={"statement_timeout": 20}).failure == (400, "57014")
    assert api.sql(noon, settings={"nonsense": "1"}).failure == (400, "42704")


def test_each_statement_commits_by_itself_and_the_last_one_answers(api: Api, db: Connection) -> None:
    answer = api.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (n int); INSERT INTO t VALUES (1); TABLE t").answer
    assert answer["rows"] == [[1]]
    assert ["does not exist" in notice for notice in answer["notices"]] == [True]
    assert api.sql("INSERT INTO t VALUES (2); SELECT 1 / 0; INSERT INTO t VALUES (3)").failure == (400, "22012")
    assert api.sql("BEGIN; INSERT INTO t VALUES (4); SELECT 1 / 0; COMMIT").failure == (400, "22012")
    assert api.sql("BEGIN; INSERT INTO t VALUES (5)").failure == (400, "25001")
    assert api.sql("BEGIN; UPDATE t SET n = n * 10; COMMIT").answer["tag"] == "COMMIT"
    assert column(db, "SELECT n FROM t ORDER BY n") == [10, 20]


def test_an_error_has_its_place_and_a_hint(api: Api, db: Connection) -> None:
    db.execute("CREATE TABLE t (quantity int)")
    reply = api.sql("SELECT 1;\nSELECT 'é😀', quantty FROM t")
    error = reply.json["error"]
    assert reply.failure == (400, "42703")
    assert (error["line"], error["column"]) == (2, 14)
    assert "quantty" in error["message"]
    assert "quantity" in error["hint"]
    assert api.sql("SELEC 1").failure == (400, "42601")
    assert api.sql("SELECT 1", database="absent").failure == (400, "3D000")
    assert api.sql("COPY t FROM STDIN").failure == (400, "0A000")


def test_a_malformed_request_is_refused_in_plain_words(api: Api) -> None:
    for body in [b"", b"SELECT 1", b"1", b'{"sql": 1}', b'{"sql": "\xff"}', b'{"sql": "", "max_row": 1}', b"[" * 10000]:
        reply = api.send("POST", "/v1/sql", body)
        assert reply.failure == (400, "08P01"), body
        assert b"SqlRequest" not in reply.body
    assert b"usize" not in api.sql("SELECT 1", max_rows=-1).body
    assert api.send("GET", "/v1/sql").status == 405
    assert api.send("GET", "/v1/absent").status == 404


def test_max_rows_cuts_the_answer_and_not_the_change(api: Api, db: Connection) -> None:
    def shape(rows: int, most: int) -> tuple[int, bool]:
        answer = api.sql(f"SELECT * FROM generate_series(1, {rows})", max_rows=most).answer
        return len(answer["rows"]), answer["truncated"]

    assert [shape(3, 0), shape(3, 2), shape(3, 3)] == [(0, True), (2, True), (3, False)]
    assert shape(10**12, 10_000) == (10_000, True)
    db.execute("CREATE TABLE t (n int)")
    answer = api.sql("INSERT INTO t SELECT * FROM generate_series(1, 20000) RETURNING n", max_rows=1).answer
    assert (len(answer["rows"]), value(db, "SELECT count(*) FROM t")) == (1, 20000)
    assert answer["tag"] == "INSERT 0 20000"


def test_requests_and_answers_have_a_greatest_size(api: Api) -> None:
    assert api.send("POST", "/v1/sql", b" " * (32 * MIB + 1)).failure == (400, "54000")
    assert api.sql("SELECT 1" + " " * (16 * MIB)).failure == (400, "54000")
    assert api.send("POST", "/v1/sql", api.body("SELECT 1"), {"Padding": "x" * 70_000}).status == 431
    # JSON writes this character as six.
    assert api.sql("SELECT repeat(chr(1), 1000000) FROM generate_series(1, 45)").failure == (400, "54000")


def test_hanging_up_cancels_the_statement(api: Api, db: Connection) -> None:
    name = secrets.token_hex(8)
    running = f"SELECT 1 FROM pg_stat_activity WHERE application_name = '{name}' AND state = 'active'"
    with closing(
        api.start("POST", "/v1/sql", api.body("SELECT pg_sleep(600)", settings={"application_name": name}), {})
    ):
        eventually(lambda: rows(db, running), "it runs")
    eventually(lambda: not rows(db, running), "it stops")


def test_nothing_is_done_without_a_login(api: Api, user: str) -> None:
    for path in ["/v1/sql", "/v1/login", "/v1/logout", "/v1/load?file=a.csv"]:
        for authorization in [None, "Bearer", "Bearer nonsense", "Basic ???", "Digest x"]:
            reply = replace(api, authorization=authorization).send("POST", path, api.body("SELECT 1"))
            assert reply.failure[0] == 401, (path, authorization)
            # A browser would ask for a password, and remember it for any site's requests.
            assert "Basic" not in reply.headers.get("WWW-Authenticate", "")
    wrong, absent = (replace(api, authorization=basic(name, "wrong")).sql("SELECT 1") for name in [user, user + "x"])
    assert wrong.failure == (401, "28P01")
    assert absent.body.replace(b"x\\", b"\\") == wrong.body


def test_a_login_has_only_its_users_rights(as_user: Api, user: str, db: Connection) -> None:
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    for api in [as_user, as_user.logged_in()]:
        assert api.rows("SELECT current_user") == [[user]]
        assert api.sql("TABLE t").failure == (403, "42501")
        assert api.sql("TABLE t", settings={"role": "staddle"}).failure == (403, "42501")
        assert api.sql("TABLE t", settings={"session_authorization": "staddle"}).status != 200
        assert api.load("t.csv", b"n\n2\n").failure == (403, "42501")
    db.execute(f"GRANT SELECT, INSERT ON t TO {user}")
    assert as_user.load("t.csv", b"n\n2\n").answer["rows"] == 1
    assert column(db, "SELECT n FROM t ORDER BY n") == [1, 2]


def test_logging_out_ends_that_token_and_its_transaction(api: Api, with_password: Api, db: Connection) -> None:
    another = with_password.logged_in()
    db.execute("CREATE TABLE t AS SELECT 1 AS n")
    assert api.rows("BEGIN; UPDATE t SET n = 2 RETURNING n", keep_session=True) == [[2]]
    assert api.send("POST", "/v1/logout").answer == {}
    assert api.sql("SELECT 1").failure == NOT_LOGGED_IN
    assert another.rows("UPDATE t SET n = n + 10 RETURNING n") == [[11]]


@pytest.mark.parametrize("change", ["DROP USER {}", "ALTER USER {} NOLOGIN", "ALTER USER {} PASSWORD 'another'"])
def test_a_token_ends_with_the_right_to_log_in(as_user: Api, user: str, db: Connection, change: str) -> None:
    api = as_user.logged_in()
    assert api.rows("SELECT 1", keep_session=True) == [[1]]
    if change.startswith("DROP"):
        db.execute(f"REVOKE CONNECT ON DATABASE {db.info.dbname} FROM {user}")
    db.execute(change.format(user))
    assert api.sql("SELECT 1").failure[0] == 401
    assert api.sql("SELECT 1", keep_session=True).failure[0] == 401
    assert api.send("POST", "/v1/login").failure[0] == 401


def test_a_kept_session_holds_its_transaction_and_temporary_tables(api: Api, with_password: Api) -> None:
    assert api.rows("CREATE TEMP TABLE t AS SELECT 1 AS n; BEGIN; DELETE FROM t", keep_session=True) == []
    assert api.rows("TABLE t", keep_session=True) == []
    assert api.sql("TABLE t").failure == (400, "42P01")
    assert with_password.logged_in().sql("TABLE t", keep_session=True).failure == (400, "42P01")
    assert api.sql("SELECT 1 / 0", keep_session=True).failure == (400, "22012")
    assert api.sql("TABLE t", keep_session=True).failure == (400, "25P02")
    assert api.rows("ROLLBACK; TABLE t", keep_session=True, settings={"query_tag": "again"}) == [[1]]
    assert with_password.sql("SELECT 1", keep_session=True).failure == (400, "22023")


def test_a_request_from_another_site_is_refused_even_with_a_login(api: Api, db: Connection) -> None:
    here, elsewhere = f"http://{LOOPBACK}:{api.port}", f"http://{LOOPBACK}:{api.port + 1}"
    create = api.body("CREATE TABLE t (n int)")
    for headers in [
        {"Origin": elsewhere},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": elsewhere},
    ]:
        for method, path in [("POST", "/v1/sql"), ("POST", "/v1/login"), ("OPTIONS", "/v1/sql")]:
            reply = api.send(method, path, create, headers)
            assert reply.failure == (403, "42501"), headers
            assert "Access-Control-Allow-Origin" not in reply.headers
    assert value(db, "SELECT to_regclass('t')") is None
    assert api.send("POST", "/v1/sql", create, {"Origin": here}).answer["tag"] == "CREATE TABLE"


def test_no_login_is_a_cookie_and_no_page_can_be_framed(with_password: Api) -> None:
    for reply in [with_password.send("POST", "/v1/login"), with_password.send("GET", "/")]:
        assert reply.status == 200
        assert "Set-Cookie" not in reply.headers
        assert reply.headers["Cache-Control"] == "no-store"
        assert {"default-src 'self'", "frame-ancestors 'none'"} <= {
            *reply.headers["Content-Security-Policy"].split("; ")
        }


def test_a_file_makes_a_table_and_another_adds_to_it(api: Api, db: Connection) -> None:
    first = api.load("My Orders.csv", b"id,name\n1,Ann\n2,\n").answer
    assert (first["table"], first["rows"]) == ('"my_orders"', 2)
    assert first["created"].startswith('CREATE TABLE "my_orders"')
    parquet = io.BytesIO()
    pq.write_table(pa.table({"name": ["Di"], "id": [5]}), parquet)
    for name, data in [
        ("a.tsv.gz", gzip.compress(b"id\tname\n3\tBo\n")),
        ("a.json", b'{"id": 4, "name": "Cy"}\n'),
        ("a.parquet", parquet.getvalue()),
    ]:
        answer = api.load(name, data, table="my_orders").answer
        assert answer == {"table": '"my_orders"', "rows": 1, "created": None, "title": None}
    assert rows(db, "TABLE my_orders ORDER BY id") == [(1, "Ann"), (2, None), (3, "Bo"), (4, "Cy"), (5, "Di")]


def test_a_load_takes_format_options(api: Api) -> None:
    data = b"day,n\n01/02/2024,none\n03/04/2024,7\n"
    assert api.load("t.csv", data, option=["DATE_FORMAT=DD/MM/YYYY", "NULL_IF=none"]).answer["rows"] == 2
    assert api.rows("TABLE t ORDER BY day") == [["2024-02-01", None], ["2024-04-03", 7]]
    assert api.load("t.csv", data, option="NONSENSE=1").status == 400
    assert api.load("t.csv", data, nonsense="1").failure == (400, "08P01")


def test_a_load_can_name_its_warehouse(api: Api) -> None:
    assert api.load("t.csv", b"n\n1\n", warehouse="absent").failure == (400, "42704")
    assert api.load("t.csv", b"n\n1\n", warehouse="default").answer["rows"] == 1


def test_a_failed_load_leaves_nothing_and_names_only_the_users_file(api: Api, db: Connection) -> None:
    db.execute("CREATE TABLE t (n int CHECK (n < 3))")
    reply = api.load("t.csv", b"n\n1\nx\n")
    assert reply.failure == (400, "22P02")
    assert b"t.csv" in reply.body
    assert b"upload" not in reply.body
    assert api.load("t.csv", b"n\n1\n3\n").failure == (400, "23514")
    for name, data in [("u.parquet", b"not Parquet"), ("u.csv", b""), ("u.json", b'{"a": 1}\n{"a"')]:
        reply = api.load(name, data)
        assert (reply.status, b"upload" in reply.body) == (400, False), reply.body
    assert rows(db, "SELECT count(*), to_regclass('u') FROM t") == [(0, None)]


def test_the_names_in_a_load_are_only_names(api: Api, db: Connection) -> None:
    db.execute("CREATE TABLE kept (n int)")
    for name in ["", "..", "a\0.csv", "x" * 300 + ".csv"]:
        assert api.load(name, b"n\n1\n").status == 400, name
    assert api.load("../up.csv", b"n\n1\n").answer["table"] == '"up"'
    assert api.load("100% #1?.csv", b"n\n1\n").answer["rows"] == 1
    api.load("a.csv", b"n\n1\n", table="kept; DROP TABLE kept")
    assert rows(db, "TABLE kept") == []


def test_the_manuals_examples_print_what_it_shows(binary: Path, tmp_path: Path) -> None:
    def comparable(language: str, text: str) -> object:
        return json.loads(re.sub("[0-9a-f-]{36}", "id", text)) if language == "json" else text

    examples = re.findall(r"```sh\n(.*?)```\s+```(json|text)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(examples) == PAGE.read_text().count("```sh") > 0
    with Server(binary, tmp_path, 256 * MIB).launch() as server:
        variables = {"PATH": os.environ["PATH"], "STADDLE_PASSWORD": server.password}
        for script, language, shown in examples:
            command = ["bash", "-ec", script.replace(":8439/", f":{server.http_port}/")]
            printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True, timeout=PATIENCE_SECONDS)
            assert comparable(language, printed) == comparable(language, shown)
