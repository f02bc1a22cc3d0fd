"""Rewrites `.slt` files with the answers of a PostgreSQL that it starts."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from bench.postgres import postgres
from tests.differential.compare import Connection, scratch_schema

from .script import Record, observe, read, write

LAYOUT = re.compile(r"\s(DISTRIBUTED REPLICATED|DISTSTYLE ALL|(DISTRIBUTED BY|CLUSTER BY|DISTKEY|SORTKEY) \([^)]*\))")


def answered(connection: Connection, record: Record) -> Record:
    got, _ = observe(connection, replace(record, sql=LAYOUT.sub("", record.sql)))
    return replace(got, sql=record.sql)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.sql", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    files = parser.parse_args().files
    with postgres() as dsn:
        for path in files:
            with scratch_schema(dsn) as connection:
                write(path, [answered(connection, record) for record in read(path)])


if __name__ == "__main__":
    main()
