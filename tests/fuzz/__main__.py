"""Gives mutated input to a server of its own, and prints each new kind of fault. Exits with 1 if there is any."""

import argparse
import secrets
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from random import Random

from bench import cache
from bench.processes import unwind_on_sigterm
from tests.fuzz.campaign import Campaign, Target
from tests.fuzz.copy import Copy
from tests.fuzz.parameters import Parameters
from tests.fuzz.sql import Sql
from tests.fuzz.stored import Stored

TARGETS: dict[str, Callable[[Path, Path], Target]] = {
    "sql": Sql,
    "copy": Copy,
    "parameters": Parameters,
    "stored": Stored,
}


def fuzz(name: str, binary: Path, seed: int, minutes: float) -> bool:
    print(f"{name}: seed {seed}", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="staddle-fuzz-") as folder,
        closing(TARGETS[name](binary, Path(folder))) as target,
    ):
        campaign, deadline = Campaign(target, Random(seed)), time.monotonic() + 60 * minutes
        for description in campaign.run(lambda: time.monotonic() < deadline):
            print(description, flush=True)
    print(f"{name}: {campaign.tried:,} inputs, {campaign.refused:,} refused, {len(campaign.counts)} findings")
    for signature, count in campaign.counts.most_common():
        print(f"{count:8,}  {signature!r}")
    return not campaign.counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run fuzz", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, action="append", help="default: each in turn")
    parser.add_argument("--minutes", type=float, default=20, help="for each target (default: 20)")
    parser.add_argument("--binary", type=Path, default=cache.binary("release"))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a random one")
    flags = parser.parse_args()
    unwind_on_sigterm()
    clean = [fuzz(name, flags.binary.resolve(), flags.seed, flags.minutes) for name in flags.target or TARGETS]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
