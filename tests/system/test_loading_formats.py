"""Reading text files as programs write them and as people save them."""

import gzip
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from tests.system.client import Connection, column, fails, rows
from tests.system.drop import stage

CLEAN = "id,name,price,sold\n1,Åse,1234.5,2030-01-31\n2,Bo,0.25,2030-02-01\n"
ROWS = [(1, "Åse", Decimal("1234.5"), date(2030, 1, 31)), (2, "Bo", Decimal("0.25"), date(2030, 2, 1))]
FIRST = '{"id": 1, "name": "\\u00c5se", "price": 1234.5, "sold": "2030-01-31"}'
SECOND = '{"NAME": "Bo", "id": 2, "sold": "2030-02-01", "price": 0.25}'
SAVED: dict[str, str | bytes] = {
    "clean.csv": CLEAN,
    "marked.csv": CLEAN.encode("utf-8-sig"),
    "wide.csv": CLEAN.encode("utf-16"),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "joined.csv": CLEAN.replace("2,Bo", "id,name,price,sold\n2,Bo"),
    "joined_marked.csv": "\ufeff" + CLEAN.replace("2,Bo", "\ufeffid,name,price,sold\r\n2,Bo"),
    "unended.csv": CLEAN.rstrip(),
    "upper.csv": CLEAN.replace("id,name", "ID,Name"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "bars.tbl": CLEAN.replace(",", "|").replace("\n", "|\n"),
    "german.csv": "id;name;price;sold\n1;Åse;1.234,5;31.01.2030\n2;Bo;0,25;01.02.2030\n",
    "american.csv": 'id,name,price,sold\n1,Åse,"1,234.5",1/31/2030\n2,Bo,0.25,2/1/2030\n',
    "months.csv": CLEAN.replace("2030-01-31", "31 Jan 2030").replace("2030-02-01", '"Feb 1, 2030"'),
    "title.csv": "Sales report\n\n" + CLEAN,
    "padded_title.csv": "Sales report,,,\n,,,\n" + CLEAN,
    "labelled.csv": "Account:,12345\nCurrency:,EUR\n\n" + CLEAN,
    "announced.csv": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "blanks.csv": CLEAN.replace("\n", "\n\n") + ",,,\n",
    "spaces.csv": CLEAN.replace(",", " , "),
    "small.csv.gz": gzip.compress(CLEAN.encode()),
    "small.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lines.jsonl": f"{FIRST}\r\n\r\n{SECOND}",
    "array.json": f"[\n{FIRST},\n{SECOND}\n]\n",
    "pretty.json": f"{FIRST}\n{SECOND}".replace(", ", ",\n  "),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_saving_gives_the_same_table(db: Connection, tmp_path: Path, name: str) -> None:
    stage(db, tmp_path, {name: SAVED[name]})
    db.execute("CREATE TABLE t (sold date, price numeric(9,2), name text, id int); COPY INTO t FROM @files")
    db.execute("CREATE TABLE u AS SELECT * FROM @files")
    for table in "tu":
        assert rows(db, f"SELECT id, name, price, sold FROM {table} ORDER BY id") == ROWS


@pytest.mark.parametrize(
    ("content", "sqlstate", "option", "setting", "expected"),
    [
        (b"v\n01/02/2030\n", "22007", "DATE_FORMAT", "DD/MM/YYYY", [date(2030, 2, 1)]),
        (b"v;w\n1.234;x\n", "22P02", "DECIMAL_SEPARATOR", ",", [1234]),
        (b'v,w\n"1,234",x\n', "22P02", "DECIMAL_SEPARATOR", ",", [Decimal("1.234")]),
        (b'v,w\n1.250,x\n"1,5",y\n', "22P02", "DECIMAL_SEPARATOR", ",", [1250, Decimal("1.5")]),
        (b"v\ncaf\xe9\n", "22021", "ENCODING", "windows-1252", ["café"]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(
    db: Connection, tmp_path: Path, content: bytes, sqlstate: str, option: str, setting: str, expected: object
) -> None:
    stage(db, tmp_path, {"a.csv": content})
    with fails(sqlstate, "a.csv", "line 2", option):
        db.execute("SELECT v FROM @files")
    stage(db, tmp_path, {}, f"{option} = '{setting}'")
    assert column(db, "SELECT v FROM @files") == expected


def test_values_stay_as_they_are_written(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": 'code,note\n007,\n008,""\n009," a\n""b"", c"\n010,5" disk\n011,NA\n'})
    notes = [None, "", ' a\n"b", c', '5" disk', "NA"]
    assert rows(db, "SELECT * FROM @files ORDER BY 1") == [(f"{n:03}", note) for n, note in enumerate(notes, 7)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("n,s\n1, a\n2,b \n3,c\n", [" a", "b ", "c"]),
        ("n,s\n1, a\n2 ,b \n3,c\n", ["a", "b", "c"]),
        ("n, s\n1, a\n2,b \n3,c\n", ["a", "b", "c"]),
        ("n,s\n1, a\n2, b\n  \n3, c\n", ["a", "b", "c"]),
        ('n, s\n1, a\n2, " b "\n', ["a", " b "]),
    ],
)
def test_text_is_trimmed_only_in_a_file_that_pads(
    db: Connection, tmp_path: Path, content: str, expected: list[str]
) -> None:
    stage(db, tmp_path, {"a.csv": content})
    assert column(db, "SELECT s FROM @files ORDER BY n") == expected


def test_a_file_without_names_loads_by_position(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.dat": "x:y\n1:NA\n2: b\n"})
    db.execute("CREATE TABLE t (n int, s text)")
    options = "TYPE = CSV FIELD_DELIMITER = ':' SKIP_HEADER = 1 NULL_IF = ('NA', '-') TRIM_SPACE = FALSE"
    db.execute(f"COPY INTO t FROM @files FILE_FORMAT = ({options})")
    assert rows(db, "SELECT * FROM t ORDER BY n") == [(1, None), (2, " b")]


def test_a_lone_variant_column_takes_whole_documents(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.jsonl": '{"n": 123456789012345678901234567890, "a": [{"b": null}]}\n'})
    db.execute("CREATE TABLE t (v variant); COPY INTO t FROM @files")
    assert column(db, "SELECT v FROM t") == [{"n": 123456789012345678901234567890, "a": [{"b": None}]}]


def test_folders_give_columns(db: Connection, tmp_path: Path) -> None:
    stage(
        db,
        tmp_path,
        {"year=2030/city=A%20B/a.csv": "n\n1\n", "year=2031/city=__HIVE_DEFAULT_PARTITION__/a.csv": "n\n2\n"},
    )
    db.execute("CREATE TABLE t (n int, year int, city text); COPY INTO t FROM @files")
    for source in ("t", "@files"):
        assert rows(db, f"SELECT * FROM {source} ORDER BY n") == [(1, 2030, "A B"), (2, 2031, None)]


def test_files_share_a_type_that_holds_all_their_values(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "n,s\n1,2\n", "b.csv": "S,n\nx,2.5\n", "empty.csv": ""})
    assert rows(db, "SELECT n, s FROM @files ORDER BY n") == [(1, "2"), (Decimal("2.5"), "x")]


@pytest.mark.parametrize("late", ["1.5", "007", "x"])
def test_a_late_row_of_another_type_is_an_error(db: Connection, tmp_path: Path, late: str) -> None:
    stage(db, tmp_path, {"a.csv": "n\n" + "123456789\n" * 600_000 + late})
    with fails("22P02", "line 600002", late):
        db.execute("SELECT sum(n) FROM @files")


@pytest.mark.parametrize(
    "text",
    ["Ann,,\nBo,Rome,x\nCy,Oslo,y\n", "name\nLee, Ann\nRuiz, Bo\nWu, Cy\n", "full name\nLee, Ann\nRuiz, Bo\nWu, Cy\n"],
)
def test_a_word_above_words_is_not_dropped_as_a_title(db: Connection, tmp_path: Path, text: str) -> None:
    stage(db, tmp_path, {"a.csv": text})
    with fails("22P04"):
        db.execute("SELECT * FROM @files")


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ('"","name","score"\n"1","Ann",NA\n"2","Bob",5\n"3","Cy",6\n', "c1 name score", 3),
        (",name,score\n0,Ann,absent\n1,Bob,5\n2,Cy,6\n", "c1 name score", 3),
        ("id,amount,\n1,2.5,\n2,later,check\n3,4,\n", "id amount c3", 3),
        (",home city\nann,Oslo\nbob,Rome\ncy,Lima\n", "c1 home city", 3),
        ("1,Ann,NA\n2,Bob,5\n3,Cy,7\n", "c1 c2 c3", 3),
        ("1,5;2,5\n3,5;4,5\n6,5;7,5\n", "c1 c2", 3),
        ('id,note\r1,"a\nb"\r2,c\r', "id note", 2),
        ("Sales report,,\nregion,2023,2024\nN,5,7\nS,6,8\n", "region 2023 2024", 2),
        ("Country name,,\nNorway,2001-03-01,2005-04-01\nItaly,,\nSpain,,\n", "country name c2 c3", 3),
        (",Sales 2020\nregion,amount\nN,5\nS,7\n", "region amount", 2),
        ("Metric:,Value\nstatus,ok\nusers,12\norders,40\n", "metric: value", 3),
        ("1,10|20,5\n2,30|40,6\n3,50|60,7\n", "c1 c2 c3", 3),
        ("1,10;20;30,5\n2,30,6\n3,50;60,7\n", "c1 c2 c3", 3),
        ('item,size"\rnail,5\rscrew,6\r', 'item size"', 2),
        ("task,owner\nbuy milk,Al\nNotes (weekly),\n", "task owner", 2),
        ("Account:,12345\nCurrency:,EUR\n\nday,amount\n2024-01-02,5\n", "day amount", 1),
    ],
)
def test_the_header_is_told_from_titles_and_from_data(
    db: Connection, tmp_path: Path, text: str, names: str, count: int
) -> None:
    stage(db, tmp_path, {"a.csv": text})
    answer = db.execute("SELECT * FROM @files")
    assert (" ".join(each.name for each in answer.description or []), answer.rowcount) == (names, count)


def test_a_phrase_and_a_blank_line_above_one_column_are_asked_about(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "Sales report\n\namount\n5\n6\n"})
    with fails("22P04", "HEADER = TRUE"):
        db.execute("SELECT * FROM @files")
    stage(db, tmp_path, {}, "HEADER = TRUE")
    assert column(db, "SELECT sum(amount) FROM @files") == [11]


@pytest.mark.parametrize(
    ("other", "expected"),
    [("9007199254740993", "9007199254740993"), ("0.30000000000000004", 0.1 + 0.2), ("0.10000000000000001", 0.1)],
)
def test_an_exponent_makes_floats_only_of_numbers_that_keep_their_digits(
    db: Connection, tmp_path: Path, other: str, expected: object
) -> None:
    stage(db, tmp_path, {"a.csv": f"n,v\n1,4.5E+12\n2,{other}\n"})
    assert column(db, "SELECT v FROM @files WHERE n = 2") == [expected]


@pytest.mark.parametrize("periods", [("2020", "2021"), ("2024-01-01", "2024-02-01")])
def test_years_and_dates_can_name_columns(db: Connection, tmp_path: Path, periods: tuple[str, str]) -> None:
    stage(db, tmp_path, {"a.csv": f"country,{','.join(periods)}\nDK,1,2\nSE,3,4\n"})
    assert rows(db, f'SELECT count(*), sum("{periods[1]}") FROM @files') == [(2, 6)]


@pytest.mark.parametrize(
    "values", [['"101,102"'], ['"101,102"', '"5,6"'], ['"101,102"', '"101,102,103"'], ["7", '"1,5"']]
)
@pytest.mark.parametrize("other", ["x", "1.5", '"1.234,5"'])
def test_a_list_among_commas_is_not_taken_for_a_number(
    db: Connection, tmp_path: Path, values: list[str], other: str
) -> None:
    stage(db, tmp_path, {"a.csv": "v,w\n" + "".join(f"{value},{other}\n" for value in values)})
    with fails("22P02", "DECIMAL_SEPARATOR", "INFER_TYPES"):
        db.execute("SELECT v FROM @files")
    stage(db, tmp_path, {}, "INFER_TYPES = FALSE")
    assert column(db, "SELECT v FROM @files") == [value.strip('"') for value in values]


@pytest.mark.parametrize(
    ("first", "second", "total"), [("101,102", "1,234,567", "1335669"), ("1,5", "3,05", "4.55"), ("1,5", "-2,5", "-1")]
)
def test_one_value_that_is_no_list_makes_numbers_of_the_rest(
    db: Connection, tmp_path: Path, first: str, second: str, total: str
) -> None:
    stage(db, tmp_path, {"a.csv": f'v,w\n"{first}",x\n"{second}",y\n'})
    assert column(db, "SELECT sum(v) FROM @files") == [Decimal(total)]


@pytest.mark.parametrize("top", [("name", "city"), ("country", "2020")])
def test_a_header_that_names_no_column_is_not_loaded_as_a_row(
    db: Connection, tmp_path: Path, top: tuple[str, str]
) -> None:
    last = "2021" if top[1].isdigit() else "size"
    stage(db, tmp_path, {"a.csv": f"{','.join(top)},{last}\nAnn,1,2\n"})
    db.execute("CREATE TABLE t (a text, b text, c text)")
    with fails("22P04", top[0], "SKIP_HEADER = 1", "HEADER = FALSE"):
        db.execute("COPY INTO t FROM @files")
    db.execute("COPY INTO t FROM @files FILE_FORMAT = (SKIP_HEADER = 1)")
    assert rows(db, "SELECT * FROM t") == [("Ann", "1", "2")]
    db.execute("TRUNCATE t; COPY INTO t FROM @files FILE_FORMAT = (HEADER = FALSE)")
    assert column(db, "SELECT a FROM t ORDER BY a") == ["Ann", top[0]]


@pytest.mark.parametrize("text", ["Ann,Rome\nBo,Rome\n", "Ann,1\nBo,2\n"])
def test_a_first_row_that_is_like_the_others_is_data(db: Connection, tmp_path: Path, text: str) -> None:
    stage(db, tmp_path, {"a.csv": text})
    db.execute("CREATE TABLE t (a text, b text); COPY INTO t FROM @files")
    assert column(db, "SELECT a FROM t ORDER BY a") == ["Ann", "Bo"]


@pytest.mark.parametrize(
    "footer", ["Total,,3", ",TOTAL:,3\n,,\n\n", '"Grand total",,3\r\n', "Total (2 rows),,\n", "Source: the census,,\n"]
)
def test_a_last_row_of_totals_is_neither_loaded_nor_dropped_unasked(
    db: Connection, tmp_path: Path, footer: str
) -> None:
    stage(db, tmp_path, {"a.csv": f"name,city,n\nAnn,Rome,1\nBo,Oslo,2\n{footer}"})
    db.execute("CREATE TABLE t (name text, city text, n int)")
    for statement in ("COPY INTO t FROM @files", "SELECT sum(n) FROM @files"):
        with fails("22P04", "line 4", "SKIP_TOTAL"):
            db.execute(statement)
    for setting, count in [("TRUE", 2), ("FALSE", 3)]:
        db.execute(f"TRUNCATE t; COPY INTO t FROM @files FILE_FORMAT = (SKIP_TOTAL = {setting})")
        assert column(db, "SELECT count(*) FROM t") == [count]


@pytest.mark.parametrize(
    "text",
    ["a,b,n\nTotal,,1\nBP,,2\n", "a,b,n\nBP,,1\nTotal,Paris,2\n", "a,b,n\nUp,,1\nTotal Recall,,2\n"],
)
def test_a_row_that_only_mentions_a_total_is_data(db: Connection, tmp_path: Path, text: str) -> None:
    stage(db, tmp_path, {"a.csv": text}, "SKIP_TOTAL = TRUE")
    assert column(db, "SELECT sum(n) FROM @files") == [3]


@pytest.mark.parametrize("units", [",kg,EUR", "-,(kg),%", "[text],,$", ",-,-"])
def test_a_row_of_units_is_neither_loaded_nor_dropped_unasked(db: Connection, tmp_path: Path, units: str) -> None:
    files: dict[str, str | bytes] = {"a.csv": f"name,weight,price\n{units}\nAnn,1,2.5\nBo,2,3.5\n"}
    stage(db, tmp_path, files)
    with fails("22P04", "SKIP_UNITS"):
        db.execute("SELECT * FROM @files")
    stage(db, tmp_path, {"b.csv": "name,weight,price\nCy,4,1\nDi,8,1\nEd,16,1\n"}, "SKIP_UNITS = TRUE")
    assert column(db, "SELECT sum(weight) FROM @files") == [31]
    stage(db, tmp_path, {}, "SKIP_UNITS = FALSE")
    assert column(db, "SELECT count(*) FROM @files") == [6]


def test_units_are_skipped_above_a_single_row(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "name,weight,price\n,kg,EUR\nAnn,7,2.5\n"}, "SKIP_UNITS = TRUE")
    assert column(db, "SELECT weight FROM @files") == [7]


@pytest.mark.parametrize("first", ["Al,kg,", ",N/A,NA", ",A1,7"])
def test_a_first_row_with_odd_values_is_data(db: Connection, tmp_path: Path, first: str) -> None:
    stage(db, tmp_path, {"a.csv": f"name,code,price\n{first}\nAnn,1,2.5\nBo,2,3.5\n"})
    assert column(db, "SELECT count(*) FROM @files") == [3]


def test_only_the_last_row_of_a_long_file_is_a_total(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "name,n\n" + "Total,1\n" * 300_000}, "SKIP_TOTAL = TRUE")
    assert column(db, "SELECT sum(n) FROM @files") == [299_999]


def test_an_unloaded_row_is_never_a_total(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {})
    db.execute("COPY INTO @files/out/ FROM (SELECT 'Total' AS name, 1 AS n) FILE_FORMAT = (TYPE = CSV)")
    assert rows(db, "SELECT * FROM @files/out/") == [("Total", 1)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [("TRUE", None), ("FALSE", ""), ("FALSE NULL_IF = ('')", None)],
)
def test_an_empty_field_can_be_an_empty_string(
    db: Connection, tmp_path: Path, options: str, expected: str | None
) -> None:
    stage(db, tmp_path, {"a.csv": "k,s,n\n1,,\n"}, f"EMPTY_FIELD_AS_NULL = {options}")
    db.execute("CREATE TABLE t (k int, s text, n int); COPY INTO t FROM @files")
    assert rows(db, "SELECT * FROM t") == [(1, expected, None)]


def test_columns_match_by_name_only_ignoring_case(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": "B,a\n1,2\n"})
    db.execute("CREATE TABLE t (a int, b int)")
    for mode in ("CASE_SENSITIVE", "NONE"):
        with fails("0A000", "MATCH_BY_COLUMN_NAME"):
            db.execute(f"COPY INTO t FROM @files MATCH_BY_COLUMN_NAME = {mode}")
    db.execute("COPY INTO t FROM @files MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE")
    assert rows(db, "SELECT * FROM t") == [(2, 1)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.5", "(17.75)", "2.5-", '"(1,000.25)"'], [Decimal(n) for n in ("1.5", "-17.75", "-2.5", "-1000.25")]),
        (["1985", "1990-", "(1995)"], ["1985", "1990-", "(1995)"]),
        (['"(1,2)"', '"(3,4)"'], ["(1,2)", "(3,4)"]),
    ],
)
def test_negative_amounts_are_read_as_accountants_write_them(
    db: Connection, tmp_path: Path, values: list[str], expected: list[object]
) -> None:
    stage(db, tmp_path, {"a.csv": "n,v\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))})
    assert column(db, "SELECT v FROM @files ORDER BY n") == expected


def test_a_repeated_header_above_only_text_is_neither_loaded_nor_dropped_unasked(
    db: Connection, tmp_path: Path
) -> None:
    stage(db, tmp_path, {"a.csv": "name,city\nAnn,Rome\nname,city\nBo,Oslo\n"})
    with fails("22P04", "line 3", "SKIP_REPEATED_HEADER"):
        db.execute("SELECT * FROM @files")
    for setting, names in [("TRUE", ["Ann", "Bo"]), ("FALSE", ["Ann", "Bo", "name"])]:
        stage(db, tmp_path, {}, f"SKIP_REPEATED_HEADER = {setting}")
        assert sorted(column(db, "SELECT name FROM @files")) == names


def test_a_repeated_header_far_down_is_left_out(db: Connection, tmp_path: Path) -> None:
    stage(db, tmp_path, {"a.csv": ('"name","n"\n' + '"Ann",1\n' * 400_000) * 3})
    assert column(db, "SELECT sum(n) FROM @files") == [1_200_000]


@pytest.mark.parametrize("text", ["word\nand\nword\n", '"word","n"\n"and","1"\n"word","n"\n'])
def test_a_row_like_the_header_is_data_among_words_or_in_an_unload(db: Connection, tmp_path: Path, text: str) -> None:
    stage(db, tmp_path, {"a.csv": text})
    assert column(db, "SELECT word FROM @files ORDER BY word") == ["and", "word"]
