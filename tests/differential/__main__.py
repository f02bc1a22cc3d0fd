"""Compares a running Staddle with PostgreSQL on random statements. Exits with 1 if any answer differs."""

import argparse
import sys

from bench.postgres import postgres
from bench.processes import unwind_on_sigterm

from .report import add_flags, report
from .rounds import Comparison


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("dsn", help="Staddle's connection string")
    parser.add_argument("--postgresql", action="store_true", help="the DSN is a PostgreSQL, to test the generator")
    add_flags(parser, statements=1000)
    options = parser.parse_args()
    with postgres() as reference:
        comparison = Comparison(reference, options.dsn, options.changes, options.postgresql)
        return report(comparison.run(options.seed, options.statements), options)


if __name__ == "__main__":
    unwind_on_sigterm()
    sys.exit(0 if main() else 1)
