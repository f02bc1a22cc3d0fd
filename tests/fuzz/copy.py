"""The bytes of `COPY FROM STDIN`, and of files in a stage. Only the bytes are mutated, never the statement."""

import gzip
from pathlib import Path
from random import Random

from tests.fuzz.campaign import Case, Outcome, case_of_bytes
from tests.fuzz.mutate import mutate
from tests.fuzz.subject import COPY_DONE, Subject, must
from tests.fuzz.values import texts
from tests.system.every_type import COLUMNS
from tests.system.wire import Reply, Wire, message, query

COLUMNS_PER_TABLE = 4
STREAM_OPTIONS = ["FORMAT text", "FORMAT csv, HEADER", "FORMAT csv, DELIMITER ';', ESCAPE '\\'", "FORMAT binary"]
# Files as people make them, for the table `sales` and for inference.
WRITTEN = {
    "csv": [
        b'id,name,amount,sold_on\n1,"Ann, ""A""","1,234.50",2030-01-08\n2,Bo,(17.75),2030-02-09\nTotal,,1216.75,\n',
        b"sep=;\r\nReport 2030\r\nid;name;amount;sold_on\r\n1; Ann ;1.234,50;31.01.2030\r\n;;;\r\n2;Bo;17,75-;NA\r\n",
        b'1|"two\nlines"|1e3|13/01/2030 10:00\n007|\xc3\xa9|+47|01/02/2030 11:30\n',
        "id\tname\tamount\n1\tÅse\t2.5\n".encode("utf-16"),
    ],
    "json": [
        b'{"id": 1, "name": "A\\u00e9", "amount": 2.50, "sold_on": "2030-01-08"}\n{"ID": 2, "name": null}\n',
        b'[{"id": 1, "name": {"a": [1, 2e5, {"b": true}]}},\n {"amount": "3.5", "id": 12345678901}]',
    ],
}
FILE_OPTIONS = {
    "csv": [
        *["", "", "", "SKIP_HEADER = 1", "HEADER = FALSE", "SKIP_TOTAL = TRUE NULL_IF = ('NA')", "QUOTE = NONE"],
        *["DECIMAL_SEPARATOR = ',' DATE_FORMAT = 'DD/MM/YYYY'", "ENCODING = 'shift_jis'", "TRIM_SPACE = TRUE"],
    ],
    "json": ["", "INFER_TYPES = FALSE"],
}


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Copy:
    def __init__(self, binary: Path, folder: Path) -> None:
        self._files = folder / "files"
        self._files.mkdir(parents=True)
        self._streams: list[tuple[str, bytes]] = []
        self._documents = [("sales", kind, data) for kind, files in WRITTEN.items() for data in files] * 4
        self._subject = Subject(binary, folder / "server", self._prepare, lifetime=50_000)
        self._subject.visit(self._collect_seeds)

    def _prepare(self, wire: Wire) -> None:
        must(wire, f"CREATE STAGE files URL = '{self._files.as_uri()}/'")
        must(wire, "CREATE TABLE sales (id int, name text, amount numeric(9, 2), sold_on date)")
        must(wire, "CREATE TABLE documents (payload variant)")
        for table, types in self._tables().items():
            must(wire, f"CREATE TABLE {table} ({', '.join(f'c{index} {name}' for index, name in enumerate(types))})")

    @staticmethod
    def _tables() -> dict[str, list[str]]:
        return {f"t{at}": COLUMNS[at : at + COLUMNS_PER_TABLE] for at in range(0, len(COLUMNS), COLUMNS_PER_TABLE)}

    def _collect_seeds(self, wire: Wire) -> None:
        def written(sql: str, options: str) -> bytes:
            return b"".join(must(wire, f"COPY ({sql}) TO STDOUT ({options})").bodies("d"))

        for table, types in self._tables().items():
            values = (
                ", ".join(f"{literal(texts(name)[row])}::{name} AS c{index}" for index, name in enumerate(types))
                for row in (0, -1)
            )
            rows = " UNION ALL ".join(f"SELECT {row}" for row in values)
            self._streams += [(f"COPY {table} FROM STDIN ({each})", written(rows, each)) for each in STREAM_OPTIONS]
            documents = must(wire, f"SELECT to_jsonb(r) FROM ({rows}) r").rows
            self._documents.append((table, "json", b"\n".join(document or b"" for [document] in documents)))
            self._documents.append((table, "csv", written(rows, "FORMAT csv, HEADER")))

    def draw(self, random: Random) -> Case:
        if random.random() < 0.4:
            sql, data = random.choice(self._streams)
            return case_of_bytes(mutate(random, data), sql, "")
        table, kind, data = random.choice(self._documents)
        name = f"input.{kind}"
        if random.random() < 0.05:
            name, data = f"{name}.gz", gzip.compress(data, mtime=0)
        if kind == "json" and random.random() < 0.3:
            table = "documents"
        load = f"COPY INTO {table} FROM @files/{name} FILE_FORMAT = ({random.choice(FILE_OPTIONS[kind])})"
        sql = random.choice([load, f"{load} ON_ERROR = CONTINUE", f"SELECT * FROM @files/{name}"])
        return case_of_bytes(mutate(random, data), sql, name)

    def attempt(self, case: Case) -> Outcome:
        (sql, name), data = case.setting, case.data

        def talk(wire: Wire) -> Reply:
            wire.ask(query("BEGIN"))
            if name:
                (self._files / name).write_bytes(data)
                reply = wire.ask(query(sql))
            else:
                # A message may end anywhere in a row.
                halves = data[: len(data) // 2], data[len(data) // 2 :]
                reply = wire.ask(query(sql), *(message("d", half) for half in halves), COPY_DONE)
            wire.ask(query("ROLLBACK"))
            return reply

        return self._subject.attempt(talk)

    def close(self) -> None:
        self._subject.close()
