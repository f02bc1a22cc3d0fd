"""Parameters of every type, as text and in binary."""

from pathlib import Path
from random import Random

from tests.fuzz.campaign import Case, Outcome, case_of_bytes
from tests.fuzz.mutate import mutate
from tests.fuzz.subject import Subject, must
from tests.fuzz.values import texts
from tests.system.every_type import COLUMNS
from tests.system.wire import BINARY, SYNC, TEXT, Reply, Wire, bind, execute, parse, query

# A value that was let in must also survive being printed, converted, compared and stored.
USES = [
    *["SELECT $1::{type}", "SELECT $1::{type}::text::{type}", "SELECT to_jsonb($1::{type})"] * 3,
    "SELECT count(*) FROM t WHERE {column} >= $1",
    "INSERT INTO t ({column}) VALUES ($1) RETURNING {column}",
]


class Parameters:
    def __init__(self, binary: Path, folder: Path) -> None:
        self._subject = Subject(binary, folder, self._prepare, lifetime=200_000)
        self._seeds: dict[tuple[str, int], list[bytes]] = {}
        self._subject.visit(self._collect_seeds)

    def _prepare(self, wire: Wire) -> None:
        must(wire, f"CREATE TABLE t ({', '.join(f'c{index} {name}' for index, name in enumerate(COLUMNS))})")
        must(wire, "INSERT INTO t DEFAULT VALUES")

    def _collect_seeds(self, wire: Wire) -> None:
        for sql_type in COLUMNS:
            self._seeds[sql_type, TEXT] = [text.encode() for text in texts(sql_type)]
            runs = (bind(text, results=[BINARY]) + execute() for text in self._seeds[sql_type, TEXT])
            replies = [wire.ask(parse(f"SELECT $1::{sql_type}"), run, SYNC) for run in runs]
            self._seeds[sql_type, BINARY] = [value for reply in replies for [value] in reply.rows if value is not None]
            assert self._seeds[sql_type, BINARY], sql_type

    def draw(self, random: Random) -> Case:
        index, sent_as = random.randrange(len(COLUMNS)), random.choice([TEXT, BINARY])
        source = COLUMNS[index] if random.random() < 0.9 else random.choice(COLUMNS)
        sql = random.choice(USES).format(type=COLUMNS[index], column=f"c{index}")
        data = mutate(random, random.choice(self._seeds[source, sent_as]))
        return case_of_bytes(data, sql, COLUMNS[index], "binary" if sent_as == BINARY else "text")

    def attempt(self, case: Case) -> Outcome:
        sql, _, form = case.setting
        bound = bind(case.data, sent_as=BINARY if form == "binary" else TEXT, results=[len(case.data) % 2])

        def talk(wire: Wire) -> Reply:
            wire.ask(query("BEGIN"))
            reply = wire.ask(parse(sql), bound, execute(), SYNC)
            wire.ask(query("ROLLBACK"))
            return reply

        return self._subject.attempt(talk)

    def close(self) -> None:
        self._subject.close()
