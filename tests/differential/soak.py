"""Compares new warehouses of one worker and of three with PostgreSQL. Exits with 1 on any difference or panic."""

import argparse
import math
import sys
import tempfile
from pathlib import Path

from bench import cache
from bench.postgres import postgres
from bench.processes import unwind_on_sigterm
from bench.server import Server
from bench.sizes import MIB

from .report import add_flags, report
from .rounds import STATEMENTS_PER_ROUND, Comparison

WAREHOUSES = {"one worker": None, "three workers": 3}
MEMORY_BYTES = 3072 * MIB


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("--binary", type=Path, default=cache.binary("release"), help="default: a release build")
    add_flags(parser, statements=100_000)
    options = parser.parse_args()
    statements = math.ceil(options.statements / len(WAREHOUSES))
    passed = True
    with postgres() as reference:
        for index, (name, workers) in enumerate(WAREHOUSES.items()):
            seed = options.seed + index * math.ceil(statements / STATEMENTS_PER_ROUND)
            print(f"{name}: {statements} statements from seed {seed}", flush=True)
            with (
                tempfile.TemporaryDirectory(dir=cache.folder("scratch")) as scratch,
                Server(options.binary.resolve(), Path(scratch), MEMORY_BYTES, workers).launch() as running,
            ):
                passed &= report(Comparison(reference, running.dsn, options.changes).run(seed, statements), options)
                # A panic in the background fails no statement.
                for line in running.service.output().splitlines():
                    if "panicked" in line:
                        print(line)
                        passed = False
    return passed


if __name__ == "__main__":
    unwind_on_sigterm()
    sys.exit(0 if main() else 1)
