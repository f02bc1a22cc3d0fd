"""Writes fixtures/<version>.tar.xz, a small data folder that uses every feature which stores anything.

The features are stored twice: the database `snapshotted` is in the log's snapshot, and `logged` in its entries.
What they must give is in fixtures/<version>.slt. For a new release, start that as a copy of the last one.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from bench import cache
from bench.server import Server
from tests.formats.folder import FIXTURES, pack, server_in, start_restoring
from tests.system.client import connect, eventually

MAX_BYTES = 300_000
COMMITS_FOR_A_SEGMENT = 170
STORED_KINDS = {".parquet", ".manifest", ".deletes", ".history"}


def store_features(server: Server, database: str) -> None:
    script = (Path(__file__).parent / "features.sql").read_text().replace("$db", database)
    with server.launch() as running:
        with connect(running.dsn) as db:
            db.execute(f"CREATE DATABASE {database}")
        with connect(running.dsn, dbname=database) as db:
            for statement in script.split(";\n"):
                db.execute(statement)
            for n in range(COMMITS_FOR_A_SEGMENT):
                db.execute(f"INSERT INTO busy VALUES ({n})")
            [(table,)] = db.execute("SELECT 'busy'::regclass::oid")
            eventually(lambda: list(server.data_dir.glob(f"bucket/tables/{table}/*.history")), "history is archived")
            # Reading a journal stores it.
            db.execute("SELECT count(*) FROM system.query_history")
            db.execute("ALTER SYSTEM RUN COLLECTOR")


def write(binary: Path, folder: Path) -> Path:
    server = server_in(folder, binary)
    (folder / "files").mkdir()
    (folder / "files/arrived.csv").write_text("id,name\n1,one\nx,bad\n3,three\n")
    store_features(server, "snapshotted")
    assert start_restoring(server).wait() == 0
    store_features(server, "logged")
    assert {file.suffix for file in server.data_dir.glob("bucket/tables/*/*")} == STORED_KINDS

    archive = FIXTURES / f"{subprocess.check_output([binary, '--version'], text=True).split()[-1]}.tar.xz"
    pack(folder, archive)
    assert archive.stat().st_size < MAX_BYTES, f"{archive} has {archive.stat().st_size:,} bytes"
    return archive


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.formats.write", description=__doc__)
    parser.add_argument("--binary", type=Path, default=cache.binary("release"))
    with tempfile.TemporaryDirectory(prefix="staddle-formats-") as folder:
        archive = write(parser.parse_args().binary.resolve(), Path(folder))
    print(f"wrote {archive}: {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
