"""On every protocol, a statement runs with what it needs, and with everything but one of those it is refused."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.server import Server
from tests.conftest import WORKER_MEMORY_BYTES
from tests.system.client import Connection, connect
from tests.system.needs import FRESH, NEEDS, OBJECTS
from tests.system.protocols import Ask, RefusedError, everywhere

ATTRIBUTES = ("SUPERUSER", "CREATEDB", "CREATEROLE")
ALL = sorted({each for needs in NEEDS.values() for need in needs for each in need.split("|")})
# A role holds each, and Ann is made a member.
HOLDERS = {need: f'"{need}"' for need in ALL if need not in ATTRIBUTES}
# The others imply more than themselves.
PLAIN = {need for need in ALL if not need.startswith(("OWNERSHIP", "SUPERUSER"))}


@dataclass(frozen=True)
class World:
    admin: Connection
    protocols: dict[str, Ask]
    folder: Path

    def leave_ann_with(self, needs: Iterable[str]) -> None:
        attributes = " ".join(name if name in needs else f"NO{name}" for name in ATTRIBUTES)
        roles = ", ".join(["nothing", *(HOLDERS[need] for need in needs if need in HOLDERS)])
        taken = ", ".join(HOLDERS.values())
        self.admin.execute(f"REVOKE {taken} FROM ann; GRANT {roles} TO ann; ALTER ROLE ann {attributes}")

    def refusals(self, statement: str) -> dict[str, RefusedError]:
        """By protocol. What it does is rolled back."""
        refusals = {}
        for name, ask in self.protocols.items():
            ask("BEGIN")
            try:
                ask(statement.format(folder=self.folder.as_uri()).replace(FRESH, f"x{secrets.token_hex(4)}"))
            except RefusedError as error:
                refusals[name] = error
            ask("ROLLBACK")
        return refusals


@pytest.fixture(scope="module")
def world(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[World]:
    folder = tmp_path_factory.mktemp("stage")
    (folder / "k.csv").write_text("k\n1\n")
    server = Server(binary, tmp_path_factory.mktemp("privileges"), WORKER_MEMORY_BYTES)
    with server.launch() as running, closing(connect(running.dsn)) as admin:
        admin.execute(OBJECTS.format(folder=folder.as_uri()))
        grants = (
            f"CREATE ROLE {role}; GRANT {need.removeprefix('MEMBER OF')} TO {role}" for need, role in HOLDERS.items()
        )
        admin.execute(f"CREATE USER ann PASSWORD 'sesame'; CREATE ROLE nothing; {'; '.join(grants)}")
        admin.execute("DROP TABLE gone")
        with everywhere(running, "ann", "sesame", "staddle") as protocols:
            yield World(admin, protocols, folder)


def naming(need: str) -> str:
    """The pattern of a refusal for want of it."""
    first, last = need.split()[0], need.split()[-1]
    patterns = {"OWNERSHIP": f"must be owner of .*{last}", "MEMBER": f'role "{last}"|default privileges'}
    return patterns.get(first, f"{first} attribute" if first in ATTRIBUTES else f"(?s){last}.*the {first} privilege")


@pytest.mark.parametrize("statement", NEEDS)
def test_a_statement_needs_exactly_its_privileges(world: World, statement: str) -> None:
    choices = [need.split("|") for need in NEEDS[statement]]
    enough = {alternatives[0] for alternatives in choices}
    for missing in choices:
        # Only its owner gets as far as being asked for the attribute.
        owner = {"OWNERSHIP ON ROLE friend"} if statement.endswith("friend SUPERUSER") else set()
        world.leave_ann_with((PLAIN | enough | owner) - set(missing))
        refusals = world.refusals(statement)
        assert list(refusals) == list(world.protocols), f"allowed without {missing}"
        for error in refusals.values():
            assert error.sqlstate == "42501" and re.search(naming(missing[0]), str(error)), error
    world.leave_ann_with(enough)
    assert world.refusals(statement) == {}
