"""Reading, running and writing `.slt` files."""

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import psycopg

from tests.differential.compare import Connection

LETTERS = {20: "I", 21: "I", 23: "I", 700: "R", 701: "R", 1700: "R"}


@dataclass(frozen=True)
class Record:
    comments: tuple[str, ...]
    # Empty until it is recorded.
    header: str
    sql: str
    rows: tuple[str, ...]

    def __str__(self) -> str:
        answer = ["----", *self.rows] if self.header.startswith("query") else []
        return "\n".join([*self.comments, self.header, self.sql, *answer])


def _parse(block: str) -> Record:
    question, _, answer = block.partition("\n----")
    lines = question.split("\n")
    comments = tuple(takewhile(lambda line: line.startswith("#"), lines))
    lines = lines[len(comments) :]
    header = lines.pop(0) if lines[0].startswith(("statement ", "query ")) else ""
    return Record(comments, header, "\n".join(lines), tuple(answer.split("\n")[1:]))


def read(path: Path) -> list[Record]:
    return [_parse(block) for block in re.split(r"\n{2,}", path.read_text(encoding="utf-8").strip("\n"))]


def write(path: Path, records: list[Record]) -> None:
    path.write_text("\n\n".join(map(str, records)) + "\n", encoding="utf-8")


def _cell(value: bytes | None) -> str:
    return "NULL" if value is None else value.decode() or "(empty)"


def _is_ordered(sql: str) -> bool:
    while (outer := re.sub(r"\([^()]*\)", "", sql)) != sql:
        sql = outer
    return "ORDER BY" in sql


def observe(connection: Connection, record: Record) -> tuple[Record, str]:
    """The record with the answer that this server gives, and its error message if there is one."""
    try:
        cursor = connection.execute(record.sql.encode())
    except psycopg.Error as error:
        if connection.broken:
            raise
        return replace(record, header=f"statement error ({error.sqlstate})", rows=()), str(error)
    result = cursor.pgresult
    if result is None or not result.nfields:
        header = f"statement count {cursor.rowcount}" if cursor.rowcount >= 0 else "statement ok"
        return replace(record, header=header, rows=()), ""
    fields = range(result.nfields)
    rows = [" ".join(_cell(result.get_value(row, field)) for field in fields) for row in range(result.ntuples)]
    letters = "".join(LETTERS.get(result.ftype(field), "T") for field in fields)
    if _is_ordered(record.sql):
        return replace(record, header=f"query {letters} nosort", rows=tuple(rows)), ""
    return replace(record, header=f"query {letters} rowsort", rows=tuple(sorted(rows))), ""


def failures(connection: Connection, records: list[Record]) -> list[str]:
    outcomes = ((record, *observe(connection, record)) for record in records)
    return [
        "\n".join([str(expected), f"==== but got {got.header} {message}", *got.rows])
        for expected, got, message in outcomes
        if got != expected
    ]
