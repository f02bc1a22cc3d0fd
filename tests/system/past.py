"""Tables' versions and files, and a server whose clock a test moves."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from bench.server import Running, Server
from bench.sizes import MIB
from tests.system.client import Connection, Row, column, rows, value


def version(db: Connection, table: str) -> int:
    return int(versions(db, table)[0])


def versions(db: Connection, table: str) -> list[Any]:
    return column(db, f"SHOW VERSIONS FOR TABLE {table}")


def ordered(db: Connection, source: str) -> list[Row]:
    return sorted(rows(db, f"SELECT * FROM {source}"), key=repr)


def names(db: Connection, source: str) -> list[str]:
    return [each.name for each in db.execute(f"SELECT * FROM {source}").description or []]


def commit_each(db: Connection, *statements: str) -> None:
    """Sent together, they would be one transaction, and so one version."""
    for statement in statements:
        db.execute(statement)


def now(db: Connection) -> str:
    """The server's time, as a literal."""
    return f"TIMESTAMPTZ '{value(db, 'SELECT now()')}'"


def files(db: Connection, table: str) -> set[str]:
    return set(column(db, f"SELECT path FROM system.micro_partitions WHERE table_name = '{table}'"))


def collect(db: Connection) -> int:
    """Gives how many files were deleted."""
    return int(str(db.execute("ALTER SYSTEM RUN COLLECTOR").statusmessage).removeprefix("COLLECT "))


class TimeMachine:
    """A warehouse under libfaketime. Only its time of day moves: timers run as ever."""

    def __init__(self, binary: Path, folder: Path) -> None:
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        assert library, "libfaketime is missing: apt-get install libfaketime"
        self._offset, self._offset_file = timedelta(), folder / "clock"
        variables = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._offset_file),
            "FAKETIME_NO_CACHE": "1",
            "DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        self.server = Server(binary, folder, 512 * MIB, variables=variables)
        self.bucket = self.server.data_dir / "bucket"
        folder.mkdir(parents=True, exist_ok=True)
        self.advance(timedelta())

    def advance(self, by: timedelta) -> None:
        self._offset += by
        # The server reads it at any moment, so it is replaced whole.
        draft = self._offset_file.with_suffix(".new")
        draft.write_text(f"{int(self._offset.total_seconds()):+d}\n")
        draft.replace(self._offset_file)

    def stored(self) -> set[str]:
        """The paths of all files that tables have, or had."""
        walk = os.walk(self.bucket / "tables")
        return {str(Path(folder, name).relative_to(self.bucket)) for folder, _, found in walk for name in found}

    @contextmanager
    def launch(self) -> Iterator[Running]:
        with ExitStack() as afterwards, self.server.launch() as running:
            # libfaketime leaves these behind, and would refuse to start a later process with the same id.
            for name in ("faketime_shm", "sem.faketime_sem"):
                afterwards.callback(Path(f"/dev/shm/{name}_{running.service.pid}").unlink, missing_ok=True)
            yield running
