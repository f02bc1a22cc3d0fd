"""What the tests of several coordinators, and of several warehouses, ask of them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psycopg

from bench.group import Coordinator, Group
from bench.seaweedfs import Bucket
from tests.system.client import Row, eventually, rows

# What a statement may be told while the leader changes.
NOT_DONE = ("57P03", "40001")
OUTCOME_UNKNOWN = "40003"


@contextmanager
def running_group(binary: Path, folder: Path, size: int, bucket: Bucket | None = None) -> Iterator[Group]:
    """With one worker."""
    with ExitStack() as stack:
        group = Group(binary, folder, stack, bucket)
        group.found(size)
        group.start_worker("worker")
        for node in group.coordinators:
            node.await_health()
        await_members(group.coordinators[0], group.coordinators)
        yield group


def ask(node: Coordinator, sql: str) -> list[Row]:
    with closing(node.connect()) as db:
        cursor = db.execute(sql)
        return cursor.fetchall() if cursor.description else []


def await_members(asked: Coordinator, members: list[Coordinator]) -> None:
    def are_listed() -> bool:
        with suppress(psycopg.OperationalError), closing(asked.connect()) as db:
            listed = rows(db, "SHOW COORDINATORS")
            same = sorted(address for _, address, _ in listed) == sorted(node.address for node in members)
            return same and sum(is_leader for *_, is_leader in listed) == 1
        return False

    eventually(are_listed, f"{asked.name} lists {[node.name for node in members]}, one of them as the leader")


def leader_and_followers(group: Group) -> tuple[Coordinator, list[Coordinator]]:
    running = [node for node in group.coordinators if node.is_running]
    leader = group.leader(running[0])
    assert leader
    return leader, [node for node in running if node is not leader]
