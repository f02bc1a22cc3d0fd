"""The right answers, from DuckDB on the Parquet files.

To learn which rows tie, each query is rewritten on DuckDB's own syntax tree: sort keys that
are not in the output become extra columns, and the limit is raised.

DuckDB divides decimals as floats. The exact answer undoes the two effects that no tolerance
covers, on `round` and on ties. The inexact one leaves them in, as DuckDB itself does.
"""

import hashlib
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import duckdb

from bench import cache, compare
from bench.compare import Answer, Row, tie_groups
from bench.data import Dataset
from bench.engines.duckdb import POSTGRESQL_MEANING, attach_parquet, connect
from bench.errors import BenchError
from bench.queries import Queries

ROWS_PAST_LIMIT = 10_000
# DuckDB's quotient of decimals is a float, so 23.0 / 40 falls just short of 0.575 and would round down.
EXACT_ROUNDING = """
    CREATE OR REPLACE TEMPORARY MACRO round(x, places := 0) AS system.main.round(x::DECIMAL(38, 12), places)
"""
# It also makes floats of both operands first, so 0.3 / 0.1 and 3.0 / 1.0 differ, and get different ranks.
# Whole numbers become floats unharmed, and equal ratios of them give the very same float.
EXACT_DIVISION = r"""
    CREATE OR REPLACE TEMPORARY MACRO scale_of(x) AS
        coalesce(try_cast(regexp_extract(typeof(x), '^DECIMAL.*,(\d+)', 1) AS INTEGER), 0);
    CREATE OR REPLACE TEMPORARY MACRO whole(x, scale) AS system.main.round(x::DOUBLE * 10 ** scale);
    CREATE OR REPLACE TEMPORARY MACRO quotient(a, b) AS CASE
        WHEN scale_of(a) + scale_of(b) > 0 AND NOT regexp_matches(typeof(a) || typeof(b), 'DOUBLE|FLOAT|INTERVAL')
        THEN cast_to_type(
            whole(a, greatest(scale_of(a), scale_of(b))) / whole(b, greatest(scale_of(a), scale_of(b))), a / b
        )
        ELSE a / b
    END
"""

Node = dict[str, Any]


def reference_answers(
    dataset: Dataset, queries: Queries, memory_limit_bytes: int, *, exact: bool = True
) -> dict[int, Answer]:
    """Answers are kept on disk, under a hash of all that decides them."""
    folder = cache.folder("answers", dataset.name)
    method = [duckdb.__version__, POSTGRESQL_MEANING, Path(__file__).read_text(), Path(compare.__file__).read_text()]
    written = [path.stat().st_mtime_ns for path in dataset.files.values()]
    paths = {
        number: folder / hashlib.sha256(repr((method, exact, written, sql)).encode()).hexdigest()
        for number, sql in queries.items()
    }
    if missing := [number for number in queries if not paths[number].exists()]:
        print(f"computing DuckDB's answers for {dataset.name}", file=sys.stderr)
        with connect(":memory:", folder, memory_limit_bytes) as connection:
            attach_parquet(connection, dataset)
            for number in missing:
                partial = paths[number].with_suffix(".partial")
                try:
                    partial.write_bytes(pickle.dumps(answer(connection, queries[number], exact=exact)))
                except duckdb.Error as error:
                    raise BenchError(f"Q{number} has no answer on {dataset.name}: {error}") from None
                partial.replace(paths[number])
    return {number: pickle.loads(path.read_bytes()) for number, path in paths.items()}


def answer(connection: duckdb.DuckDBPyConnection, sql: str, *, exact: bool = True) -> Answer:
    connection.execute(f"{EXACT_ROUNDING}; {EXACT_DIVISION}" if exact else "DROP MACRO IF EXISTS temp.main.round")
    names = [column[0].lower() for column in connection.execute(f"DESCRIBE {sql}").fetchall()]
    serialized = connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0]
    tree = json.loads(serialized, object_hook=_divide_exactly if exact else None)
    query = tree["statements"][0]["node"]
    keys = _expose_sort_keys(query, names)
    limit = _raise_limit(query)
    rewritten = connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]
    rows = connection.execute(rewritten).fetchall()

    row_count = len(rows) if limit is None else min(limit, len(rows))
    groups: list[list[Row]] = []
    covered = 0
    for group in tie_groups(rows, keys):
        if covered >= row_count:
            break
        groups.append([row[: len(names)] for row in group])
        covered += len(group)
    if limit is not None and covered == limit + ROWS_PAST_LIMIT:
        raise BenchError(f"too many rows tie at the limit to check this query:\n{sql}")
    return Answer(groups, row_count)


def _divide_exactly(node: Node) -> Node:
    if node.get("function_name") not in ("/", "//"):
        return node
    return {**node, "function_name": "quotient", "qualified_name": {"path": ["quotient"]}, "is_operator": False}


def _modifier(query: Node, kind: str) -> Node | None:
    return next((modifier for modifier in query["modifiers"] if modifier["type"] == kind), None)


def _expose_sort_keys(query: Node, names: list[str]) -> list[int]:
    """The output position of each sort key, after appending those that had none."""
    order_by = _modifier(query, "ORDER_MODIFIER")
    keys = []
    width = len(names)
    for order in order_by["orders"] if order_by else ():
        expression = order["expression"]
        name = ".".join(expression.get("column_names", ())).lower()
        if expression["class"] == "CONSTANT":
            keys.append(int(expression["literal"]["text"]) - 1)
        elif names.count(name) == 1:
            keys.append(names.index(name))
        else:
            query["select_list"].append({**expression, "alias": f"sort_key_{width}"})
            keys.append(width)
            width += 1
    return keys


def _raise_limit(query: Node) -> int | None:
    """Returns the limit as it was written."""
    modifier = _modifier(query, "LIMIT_MODIFIER")
    if modifier is None:
        return None
    if modifier["offset"] is not None:
        raise BenchError("a query with OFFSET cannot be checked")
    literal = modifier["limit"]["literal"]
    limit = int(literal["text"])
    literal["text"] = str(limit + ROWS_PAST_LIMIT)
    return limit
