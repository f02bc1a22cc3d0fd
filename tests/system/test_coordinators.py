"""Three coordinators are one catalog, whichever of them a client talks to and whichever of them fails."""

import itertools
import shutil
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest

from bench.group import Coordinator, Group, addresses
from tests.system.client import Connection, column, connect, eventually, fails, rows, value
from tests.system.concurrency import finished, in_background, waiting
from tests.system.groups import NOT_DONE, OUTCOME_UNKNOWN, ask, await_members, leader_and_followers, running_group

NUMBERS = "SELECT n FROM t ORDER BY n"


@pytest.fixture(scope="module")
def unharmed(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Group]:
    with running_group(binary, tmp_path_factory.mktemp("coordinators"), 3) as group:
        yield group


@pytest.fixture
def sessions(unharmed: Group) -> Iterator[list[Connection]]:
    """One on each coordinator."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(node.connect())) for node in unharmed.coordinators]


@pytest.fixture
def group(binary: Path, tmp_path: Path) -> Iterator[Group]:
    with running_group(binary, tmp_path, 3) as group:
        ask(group.coordinators[0], "CREATE TABLE t AS SELECT 0 AS n")
        yield group


def insert(node: Coordinator, n: int) -> None:
    """Exactly once, trying again only when told that nothing was written."""

    def is_done() -> bool:
        try:
            ask(node, f"INSERT INTO t VALUES ({n})")
        except psycopg.Error as error:
            if error.sqlstate == OUTCOME_UNKNOWN:
                return (n,) in ask(node, NUMBERS)
            assert error.sqlstate in NOT_DONE, f"{error.sqlstate}: {error}"
            return False
        return True

    eventually(is_done, f"{node.name} takes a write")


def test_each_reads_the_writes_of_the_others_at_once(sessions: list[Connection]) -> None:
    for number, writer in enumerate(sessions):
        writer.execute(f"CREATE TABLE fresh_{number} (n int)")
        for count, (inserter, reader) in enumerate(itertools.permutations(sessions, 2), 1):
            inserter.execute(f"INSERT INTO fresh_{number} VALUES (1)")
            assert value(reader, f"SELECT count(*) FROM fresh_{number}") == count


def test_a_new_user_and_a_revoked_privilege_hold_everywhere(unharmed: Group, sessions: list[Connection]) -> None:
    sessions[0].execute("CREATE TABLE guarded AS SELECT 1 AS n; CREATE USER ann PASSWORD 'sesame'")
    for node, elsewhere in zip(unharmed.coordinators, sessions[1:] + sessions[:1], strict=True):
        with connect(node.dsn, user="ann", password="sesame") as hers:
            elsewhere.execute("GRANT USAGE ON SCHEMA public TO ann; GRANT SELECT ON guarded TO ann")
            assert value(hers, "TABLE guarded") == 1
            elsewhere.execute("REVOKE SELECT ON guarded FROM ann")
            with fails("42501"):
                hers.execute("TABLE guarded")


def test_no_update_is_lost(sessions: list[Connection]) -> None:
    def add(db: Connection) -> None:
        for _ in range(8):
            db.execute("UPDATE counter SET n = n + 1")

    sessions[0].execute("CREATE TABLE counter AS SELECT 0 AS n")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, sessions))
    assert [value(db, "TABLE counter") for db in sessions] == [24] * 3


def test_an_update_waits_for_a_transaction_on_another_coordinator(sessions: list[Connection]) -> None:
    first, second, third = sessions
    first.execute("CREATE TABLE held AS SELECT 1 AS n")
    second.execute("BEGIN; UPDATE held SET n = n + 1")
    update = waiting(third, "UPDATE held SET n = n * 10")
    second.execute("COMMIT")
    assert finished(update) == "UPDATE 1"
    assert value(first, "TABLE held") == 20


def test_a_sequence_repeats_no_value(sessions: list[Connection]) -> None:
    def draw(db: Connection) -> list[int]:
        return [n for size in (1, 2000, 1) for n in column(db, f"SELECT nextval('s') FROM generate_series(1, {size})")]

    sessions[0].execute("CREATE SEQUENCE s")
    with ThreadPoolExecutor(3) as pool:
        assert len({n for drawn in pool.map(draw, sessions) for n in drawn}) == 3 * 2002


def test_one_insert_of_a_key_wins(sessions: list[Connection]) -> None:
    sessions[0].execute("CREATE TABLE keyed (k int PRIMARY KEY)")
    for key in range(5):
        inserts = [in_background(db, f"INSERT INTO keyed VALUES ({key})") for db in sessions]
        outcomes = [getattr(insert.exception(), "sqlstate", "inserted") for insert in inserts]
        assert sorted(outcomes) == ["23505", "23505", "inserted"]
    assert column(sessions[1], "SELECT k FROM keyed ORDER BY k") == list(range(5))


def test_temporary_tables_of_different_coordinators_stay_apart(sessions: list[Connection]) -> None:
    for number, db in enumerate(sessions):
        db.execute(f"CREATE TEMP TABLE mine AS SELECT {number} AS n")
    assert [value(db, "TABLE mine") for db in sessions] == [0, 1, 2]


def test_the_others_carry_on_when_the_leader_is_killed(group: Group) -> None:
    leader, followers = leader_and_followers(group)
    with closing(leader.connect()) as doomed:
        doomed.execute("INSERT INTO t VALUES (1)")
        doomed.execute("BEGIN; UPDATE t SET n = -1")
        leader.kill()
    insert(followers[0], 2)
    # The dead transaction's locks went with it.
    ask(followers[1], "UPDATE t SET n = n + 10")
    leader.start()
    leader.await_health()
    assert [ask(node, NUMBERS) for node in group.coordinators] == [[(10,), (11,), (12,)]] * 3


def test_a_minority_neither_reads_nor_writes(group: Group) -> None:
    leader, followers = leader_and_followers(group)
    with closing(leader.connect()) as reader, closing(leader.connect()) as writer:
        assert rows(reader, NUMBERS) == [(0,)]
        for node in followers:
            node.kill()
        write = in_background(writer, "INSERT INTO t VALUES (1)")
        with fails("57P03"):
            reader.execute(NUMBERS)
        with pytest.raises(psycopg.Error) as refusal:
            finished(write)
        assert refusal.value.sqlstate in ("57P03", OUTCOME_UNKNOWN)

        followers[0].start()
        followers[0].await_health()
        insert(leader, 2)
        allowed = [[0, 2], [0, 1, 2]] if refusal.value.sqlstate == OUTCOME_UNKNOWN else [[0, 2]]
        assert column(reader, NUMBERS) in allowed


def test_every_disk_is_lost_in_turn(group: Group) -> None:
    for n, node in enumerate(group.coordinators, 1):
        node.kill()
        shutil.rmtree(node.folder)
        node.start()
        node.await_health()
        await_members(node, group.coordinators)
        insert(node, n)
    assert [ask(node, NUMBERS) for node in group.coordinators] == [[(0,), (1,), (2,), (3,)]] * 3


def test_a_member_with_an_old_copy_of_its_folder_stops_and_says_why(group: Group, tmp_path: Path) -> None:
    leader, (node, _) = leader_and_followers(group)
    node.kill()
    shutil.copytree(node.folder, tmp_path / "old")
    node.start()
    node.await_health()
    insert(node, 1)
    assert ask(node, NUMBERS) == [(0,), (1,)]
    node.kill()
    shutil.rmtree(node.folder)
    shutil.move(tmp_path / "old", node.folder)
    node.start()
    assert node.service.exit_status() == 1
    assert "start with an empty folder" in node.service.output() and "panicked" not in node.service.output()
    insert(leader, 2)


def test_a_member_is_added_and_another_dropped(group: Group) -> None:
    leader, (kept, dropped) = leader_and_followers(group)
    added = group.new_coordinator("added")
    added.start(f"--peers={addresses([kept])}")
    # The worker was never told of it.
    added.await_health()
    await_members(added, group.coordinators)
    assert ask(added, NUMBERS) == [(0,)]

    ask(added, f"ALTER SYSTEM DROP COORDINATOR '{dropped.address}'")
    await_members(kept, [leader, kept, added])
    # Two of three are a majority, where two of four would not be.
    dropped.kill()
    leader.kill()
    insert(added, 1)
    assert ask(kept, NUMBERS) == [(0,), (1,)]


def test_a_worker_still_rejoins_after_a_member_is_dropped(group: Group) -> None:
    first, members = group.coordinators[0], list(group.coordinators)
    added = group.new_coordinator("added")
    added.start(f"--peers={addresses(members)}")
    added.await_health()
    added.kill()
    ask(first, f"ALTER SYSTEM DROP COORDINATOR '{added.address}'")
    for node in members:
        await_members(node, members)

    first.service.stop()
    first.start()
    first.await_health()


def test_one_whose_client_port_is_taken_does_not_join(group: Group) -> None:
    members = list(group.coordinators)
    added = group.new_coordinator("added")
    with socket.create_server(("127.0.0.1", added.http_port)):
        added.start(f"--peers={addresses(members)}")
        assert added.service.exit_status() == 1
    await_members(members[0], members)


def test_a_rolling_restart_loses_no_write(group: Group) -> None:
    def write(node: Coordinator, stop: threading.Event) -> None:
        while not stop.wait(0.05):
            insert(node, len(written))
            written.append(len(written))

    written = [0]
    for node, elsewhere in itertools.pairwise([*group.coordinators, group.coordinators[0]]):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write, elsewhere, stop)
            try:
                node.service.stop()
                assert node.service.exit_status() == 0
                node.start()
                node.await_health()
            finally:
                stop.set()
            writer.result()
    assert len(written) > 1
    assert [ask(node, NUMBERS) for node in group.coordinators] == [[(n,) for n in written]] * 3
