"""The flags and the output that the two commands share."""

import argparse
from collections import Counter
from collections.abc import Iterable

from .rounds import Outcome

# Beyond this, agreement says little: a whole kind of statement may be refused.
SKIPPED_SHARE_ALLOWED = 0.1
PROGRESS_STATEMENTS = 5000


def add_flags(parser: argparse.ArgumentParser, *, statements: int) -> None:
    parser.add_argument("--seed", type=int, default=1, help="of the first round; each later round takes the next")
    parser.add_argument("--statements", type=int, default=statements, help="default: %(default)s")
    parser.add_argument("--changes", type=float, default=0.5, help="their share; 0 for queries alone (default: 0.5)")
    parser.add_argument("--tables", action="store_true", help="print the statements that make a fault's tables")
    parser.add_argument("--skipped", action="store_true", help="also print the statements that were not compared")


def report(outcomes: Iterable[Outcome], options: argparse.Namespace) -> bool:
    """Prints faults as they come, then the counts. Returns whether the servers agreed."""
    counts: Counter[str] = Counter()
    faults = 0
    for outcome in outcomes:
        if counts and counts.total() % PROGRESS_STATEMENTS == 0:
            _print_counts(counts)
        counts[outcome.verdict.kind] += 1
        faults += outcome.verdict.is_fault
        if outcome.verdict.is_fault and options.tables:
            print(*outcome.history, "", sep=";\n")
        if outcome.verdict.is_fault or (options.skipped and outcome.verdict.kind == "skipped"):
            print(outcome, flush=True)
    _print_counts(counts)
    if counts["skipped"] > SKIPPED_SHARE_ALLOWED * counts.total():
        print("too many were skipped: --skipped shows them")
        return False
    return faults == 0


def _print_counts(counts: Counter[str]) -> None:
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()), flush=True)
