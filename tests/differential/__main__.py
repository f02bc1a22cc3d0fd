"""Compares a running Staddle with PostgreSQL on random SELECTs. Exits with 1 if any answer differs."""

import argparse
import sys
from collections import Counter

from bench.processes import unwind_on_sigterm

from .compare import run
from .postgres import postgres


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("dsn", help="Staddle's connection string")
    parser.add_argument("--seed", type=int, default=1, help="of the first round; each later round takes the next")
    parser.add_argument("--statements", type=int, default=1000)
    parser.add_argument("--tables", action="store_true", help="print the statements that make a fault's tables")
    parser.add_argument("--skipped", action="store_true", help="also print the statements that were not compared")
    options = parser.parse_args()
    unwind_on_sigterm()
    counts: Counter[str] = Counter()
    faults = 0
    with postgres() as reference:
        for outcome in run(reference, options.dsn, options.seed, options.statements):
            counts[outcome.verdict.kind] += 1
            faults += outcome.verdict.is_fault
            if outcome.verdict.is_fault and options.tables:
                print(*outcome.setup, "", sep=";\n")
            if outcome.verdict.is_fault or (options.skipped and outcome.verdict.kind == "skipped"):
                print(outcome, flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
