"""A data folder with one file damaged. The server may refuse to start, or to answer, but may not answer wrongly.

The folder has no stage, so no damage can name another place. Files' paths and counts of workers are spared too: the
first might lead out of the folder, and the second would start processes.
"""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from random import Random

import psycopg

from bench.errors import BenchError
from bench.server import Running, Server, environment
from bench.sizes import MIB
from tests.fuzz.campaign import Case, Outcome
from tests.fuzz.findings import Finding, in_log, in_message
from tests.fuzz.mutate import overwrite
from tests.fuzz.subject import error_of
from tests.system.client import connect
from tests.system.wire import logged_in, query

SPARED = re.compile(rb"(?s)..(tables|journals)/[\w/.-]+|(workers|clusters).{3}|.local")
FIRST = [
    """CREATE TABLE t (id int PRIMARY KEY, name text, amount numeric(9, 2), day date, tags int[], doc jsonb)
       DISTRIBUTED BY (id) CLUSTER BY (day)""",
    "ALTER TABLE t SUSPEND RECLUSTER",
    """INSERT INTO t SELECT n, 'n' || n, n / 4.0, date '2030-01-01' + n, ARRAY[n], jsonb_build_object('a', n)
       FROM generate_series(1, 20) AS s (n)""",
    "DELETE FROM t WHERE id = 7",
    # Its deletion vector is large enough for a file of its own.
    "CREATE TABLE long AS SELECT n FROM generate_series(1, 20000) AS s (n)",
    "ALTER TABLE long SUSPEND RECLUSTER",
    "DELETE FROM long WHERE n % 11 = 0",
    "CREATE VIEW v AS SELECT id + 100 AS shifted FROM t WHERE amount > 2",
    "CREATE TABLE busy (n int)",
    "ALTER TABLE busy SUSPEND RECLUSTER",
]
LATER = [
    "INSERT INTO t (id, name, day) VALUES (30, 'late', '2031-01-01')",
    "UPDATE t SET name = 'changed' WHERE id = 3",
    "ALTER TABLE t ADD COLUMN extra int DEFAULT 5",
    "CREATE TABLE twin CLONE t",
    "INSERT INTO busy VALUES (0)",
]
QUESTIONS = [
    "SELECT * FROM t ORDER BY id",
    "SELECT count(*), min(id), max(day) FROM t",
    "SELECT id FROM t WHERE id IN (1, 20, 30) ORDER BY id",
    "SELECT id FROM t WHERE day > '2030-01-20' OR name = 'n1' OR amount = 5 ORDER BY id",
    "SELECT sum(doc:a::int) FROM twin WHERE doc:a::int >= 20",
    "SELECT count(*), sum(n) FROM long",
    "SELECT count(*), sum(n) FROM busy",
    "SELECT count(*) FROM busy AT (VERSION => 2)",
    "SELECT sum(shifted) FROM v",
    "SELECT _change, id FROM t CHANGES (SINCE VERSION => 2) ORDER BY 1, 2",
]
COMMITS_FOR_A_SEGMENT = 170


class Stored:
    def __init__(self, binary: Path, folder: Path, is_quick: bool = False) -> None:
        """A quick one has no archived history, and only the first snapshot of its catalog."""
        self._whole = Server(binary, folder / "whole", 256 * MIB)
        self._damaged = replace(self._whole, folder=folder / "damaged")
        commits = [f"INSERT INTO busy VALUES ({n})" for n in range(1 if is_quick else COMMITS_FOR_A_SEGMENT)]
        self._write(FIRST[-2:] + commits + FIRST[:-2])
        if not is_quick:
            # A restore puts the whole catalog in the snapshot.
            self._whole.catalog.unlink()
            command = [str(binary), "restore", f"--data-dir={self._whole.data_dir}"]
            subprocess.run(command, env=environment({}), check=True, capture_output=True)
        self._write(LATER)
        self._whole.drop_caches()
        self._kinds: dict[str, list[Path]] = {}
        for file in [self._whole.catalog, *sorted(self._whole.data_dir.glob("bucket/tables/*/*"))]:
            self._kinds.setdefault(file.suffix, []).append(file.relative_to(self._whole.data_dir))
        self._copy()
        with self._damaged.launch() as running, logged_in(running.dsn) as wire:
            self._answers = [wire.ask(query(sql)).rows for sql in QUESTIONS]
        assert all(self._answers), self._answers

    def _write(self, statements: list[str]) -> None:
        with self._whole.launch() as running, connect(running.dsn) as db:
            for sql in statements:
                db.execute(sql)

    def _copy(self) -> None:
        shutil.rmtree(self._damaged.folder, ignore_errors=True)
        self._whole.cloned(self._damaged.folder)

    def draw(self, random: Random) -> Case:
        while True:
            files = self._kinds[random.choice([*self._kinds, ".redb", ".manifest"])]
            # The newest files of `busy` and all of the other tables' are read. Most of the rest are not.
            name = random.choice(files[-12:] if random.random() < 0.9 else files)
            data = (self._whole.data_dir / name).read_bytes()
            if random.random() < 0.1:
                return Case((str(name), f"cut at {random.randrange(len(data))}"), ())
            at = random.choice([found.start() for found in re.finditer(rb"[^\0\xff]{1,8}", data)]) + random.randrange(8)
            at = min(at, len(data) - 1)
            new = overwrite(random, data[at : at + 8], 0)
            near = SPARED.finditer(data, max(at - 100, 0), at + 100)
            if new != data[at : at + 8] and not any(at - 8 < each.end() and each.start() < at + 8 for each in near):
                return Case((str(name), f"write at {at}", new.hex(), f"in {data[max(at - 24, 0) : at + 8]!r}"), ())

    def attempt(self, case: Case) -> Outcome:
        self._copy()
        name, action, *rest = case.setting
        file, at = self._damaged.data_dir / name, int(action.split()[-1])
        data, new = file.read_bytes(), bytes.fromhex(rest[0]) if rest else None
        file.unlink()  # It is a link to the original.
        file.write_bytes(data[:at] if new is None else data[:at] + new + data[at + len(new) :])
        try:
            with self._damaged.launch() as running:
                try:
                    outcome = self._read(running, file.suffix)
                finally:
                    running.service.kill()
        except TimeoutError:
            outcome = Outcome(True, Finding("hang", "no answer"))
        except BenchError as error:
            is_refusal = "exited with status 1\n" in str(error)
            reason = str(error).splitlines()[-1]
            outcome = Outcome(True, in_message(None, reason) if is_refusal else Finding("no start", str(error)))
        log = (self._damaged.folder / "staddle.log").read_text(errors="replace")
        return replace(outcome, finding=in_log(log) or outcome.finding)

    def _read(self, running: Running, suffix: str) -> Outcome:
        try:
            with logged_in(running.dsn) as wire:
                replies = [wire.ask(query(sql)) for sql in QUESTIONS]
        except psycopg.OperationalError as error:
            return Outcome(True, in_message(None, str(error)))
        finding = None
        for sql, reply, answer in zip(QUESTIONS, replies, self._answers, strict=True):
            if reply.sqlstates:
                finding = finding or in_message(*error_of(reply.bodies("E")[0]))
            elif not reply.kinds.endswith("Z"):
                return Outcome(True, Finding("death", "the connection closed without an error"))
            elif reply.rows != answer:
                return Outcome(False, Finding(f"wrong answer from a damaged {suffix}", f'"{sql}"'))
        return Outcome(any(reply.sqlstates for reply in replies), finding)

    def close(self) -> None:
        """No server outlives an attempt."""
