"""Three coordinators and their workers on SeaweedFS, under kill -9, SIGSTOP, partitions and S3 errors.

Clients of every coordinator transfer, load and read throughout, and every read is checked against what the writers
were told. At the end all processes are killed, the workers' caches removed, and every table checked once more.
The seed fixes the order of the faults; how they fall among the statements differs from run to run.
"""

import argparse
import math
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import psycopg

from bench import cache
from bench.errors import BenchError
from bench.group import Group
from bench.processes import unwind_on_sigterm
from bench.seaweedfs import seaweedfs
from tests.faults.clients import BOOKS_SECONDS, PAUSE_SECONDS, Clients
from tests.faults.history import Outcome, WrongAnswer
from tests.faults.nemesis import Nemesis, Stuck
from tests.faults.network import FlakyS3, Network
from tests.faults.workload import Books

COORDINATORS = 3
WORKERS = 3
RESUME_SECONDS_ALLOWED = 3


def soak(binary: Path, folder: Path, seconds: float, seed: int) -> bool:
    with ExitStack() as stack:
        bucket = stack.enter_context(seaweedfs(folder / "seaweedfs"))
        s3 = stack.enter_context(FlakyS3(bucket.port, seed))
        network = Network(stack)
        group = Group(binary, folder, stack, replace(bucket, port=s3.port), network.front)
        group.found(COORDINATORS)
        for number in range(1, WORKERS + 1):
            group.start_worker(f"worker-{number}")
        network.nodes = [*group.coordinators, *group.workers]
        for node in group.coordinators:
            node.await_health()

        books = [Books(f"minute_{number}") for number in range(math.ceil(seconds / BOOKS_SECONDS))]
        with closing(group.coordinators[0].connect()) as db:
            for each in books:
                each.create(db)

        clients = Clients(books, seed)
        nemesis = Nemesis(group, network, s3, clients, seed)
        try:
            with clients.running(group.coordinators):
                nemesis.run(seconds)
            clients.say("restarting everything without caches, to check every table on every coordinator")
            _restart_cold(group)
            nemesis.await_recovery()
            for node in group.coordinators:
                with closing(node.connect()) as db:
                    for each in books:
                        each.audit(db)
        except (Stuck, WrongAnswer, psycopg.Error) as error:
            clients.violation(f"{type(error).__name__}: {error}")

    for log in sorted(folder.glob("*.log")):
        if panic := log.read_text(errors="replace").partition("panicked at")[2]:
            clients.violation(f"{log.name}: panicked at{panic[:300]}")
    for action in PAUSE_SECONDS:
        if not clients.completed[action.__name__]:
            clients.violation(f"no {action.__name__} ever succeeded")
    print(f"\nfaults: {nemesis.inflicted.total()} of {len(nemesis.inflicted)} kinds")
    print(f"traffic held up or reset by partitions: {network.interrupted} times")
    print(f"S3 requests harmed: {dict(s3.injected)}")
    return _report(books, clients, nemesis.resume_seconds)


def _restart_cold(group: Group) -> None:
    nodes = [*group.coordinators, *group.workers]
    for node in nodes:
        node.kill()
    for worker in group.workers:
        shutil.rmtree(worker.folder)
    for node in nodes:
        node.start()


def _report(books: list[Books], clients: Clients, resume_seconds: list[float]) -> bool:
    for kind in ("transfers", "loads", "marks"):
        tally: Counter[Outcome] = sum((getattr(each, kind).tally() for each in books), Counter())
        print(f"{kind}: {', '.join(f'{tally[outcome]} {outcome.value}' for outcome in Outcome)}")
    print(f"reads checked: {clients.completed['read']}")
    for code, count in clients.errors.most_common():
        print(f"error {code}, {count} times, such as: {clients.examples[code]}")
    late = sum(seconds > RESUME_SECONDS_ALLOWED for seconds in resume_seconds)
    if resume_seconds:
        print(
            f"writes resumed after {len(resume_seconds)} deaths of the leader in"
            f" {statistics.median(resume_seconds):.2f} s in the median and {max(resume_seconds):.2f} s at worst;"
            f" {late} took over {RESUME_SECONDS_ALLOWED} s"
        )
    print(f"violations: {len(clients.violations)}")
    return not clients.violations and not late


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run faults", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--binary", type=Path, default=cache.binary("release"), help="default: a release build")
    options = parser.parse_args()
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be above 0")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not a program: build it, or name another with --binary")

    folder = Path(tempfile.mkdtemp(prefix="faults-", dir=cache.folder("scratch")))
    print(f"seed {options.seed}; logs and data are in {folder}, which is kept unless the run passes", flush=True)
    # A copy, because a build during the run would change what the nodes restart as.
    binary = Path(shutil.copy(options.binary, folder / "staddle"))
    try:
        passed = soak(binary, folder, options.minutes * 60, options.seed)
    finally:
        binary.unlink()
    if passed:
        shutil.rmtree(folder)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    unwind_on_sigterm()
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
