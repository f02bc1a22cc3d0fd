"""Service accounts, and tokens that expire or are revoked."""

import secrets

import pytest

from bench.server import Running
from tests.system.client import Connection, column, fails, rows
from tests.system.protocols import PROTOCOLS, RefusedError, everywhere, over_wire, post


@pytest.fixture
def robot(db: Connection) -> str:
    name = f"robot_{secrets.token_hex(4)}"
    db.execute(f"CREATE USER {name} TYPE = SERVICE")
    return name


def add_token(db: Connection, user: str, rest: str) -> str:
    [(_, secret, _)] = rows(db, f"ALTER USER {user} ADD TOKEN {rest}")
    return str(secret)


def test_a_token_works_on_every_protocol_until_it_is_removed(warehouse: Running, db: Connection, robot: str) -> None:
    old, new = add_token(db, robot, "old"), add_token(db, robot, "new")
    assert post(warehouse, "/v1/sql", f"Bearer {old}", sql="SELECT current_user")["rows"] == [[robot]]
    with everywhere(warehouse, robot, old, "staddle") as protocols:
        assert [ask("SELECT current_user") for ask in protocols.values()] == [[(robot,)]] * 3
        db.execute(f"ALTER USER {robot} REMOVE TOKEN old")
        for ask in protocols.values():
            with pytest.raises(RefusedError, match="28000"):
                ask("SELECT 1")
    with pytest.raises(RefusedError, match="28P01"):
        post(warehouse, "/v1/sql", f"Bearer {old}", sql="SELECT 1")
    with over_wire(warehouse, robot, new, "staddle") as ask:
        assert [row[1] for row in ask("SHOW TOKENS")] == ["new"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_expired_token_is_refused(warehouse: Running, db: Connection, robot: str, protocol: str) -> None:
    token = add_token(db, robot, "stale VALID UNTIL '2001-01-01'")
    with pytest.raises(RefusedError, match="authentication failed"):
        PROTOCOLS[protocol](warehouse, robot, token, "staddle").__enter__()


def test_a_token_is_listed_with_its_expiry_and_never_shown_again(db: Connection, robot: str) -> None:
    made = [add_token(db, robot, rest) for rest in ("a", "b DAYS_TO_EXPIRY = 2", "c VALID UNTIL '2001-01-01'")]
    listed = rows(db, f"SHOW TOKENS FOR USER {robot}")
    assert [(expires - created).days for _, _, created, expires, _ in listed[:2]] == [30, 2]
    assert [is_expired for *_, is_expired in listed] == [False, False, True]
    assert not any(secret in str(listed) for secret in made)


def test_a_token_cannot_be_traded_for_a_password_or_another_token(
    warehouse: Running, db: Connection, robot: str
) -> None:
    db.execute(f"ALTER USER {robot} TYPE = PERSON PASSWORD 'sesame'")
    with over_wire(warehouse, robot, "sesame", "staddle") as ask:
        [(_, token, _)] = ask(f"ALTER USER {robot} ADD TOKEN own")
    with over_wire(warehouse, robot, token, "staddle") as ask:
        for change in ("ADD TOKEN longer DAYS_TO_EXPIRY = 999", "PASSWORD 'mine'"):
            with pytest.raises(RefusedError, match="42501"):
                ask(f"ALTER USER {robot} {change}")


@pytest.mark.parametrize("change", ["NOLOGIN", "VALID UNTIL '2001-01-01'"])
def test_a_token_is_no_better_than_its_user(warehouse: Running, db: Connection, robot: str, change: str) -> None:
    token = add_token(db, robot, "a")
    db.execute(f"ALTER USER {robot} {change}")
    with pytest.raises(RefusedError, match=r"^28"):
        post(warehouse, "/v1/sql", f"Bearer {token}", sql="SELECT 1")


def test_mistakes_are_refused(db: Connection, robot: str) -> None:
    add_token(db, robot, "a")
    for change, sqlstate in [
        ("PASSWORD 'sesame'", "22023"),
        ("ADD TOKEN a", "42710"),
        ("ADD TOKEN b DAYS_TO_EXPIRY = 0", "22023"),
        ("ADD TOKEN b VALID UNTIL 'soon'", "22007"),
        ("REMOVE TOKEN b", "42704"),
    ]:
        with fails(sqlstate):
            db.execute(f"ALTER USER {robot} {change}")
    assert column(db, f"SHOW TOKENS FOR USER {robot}") == [robot]
