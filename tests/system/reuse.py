"""Whether an answer came from a materialized view or the result cache, and what it is without them."""

import re

from psycopg.abc import Params

from tests.system.client import Connection, rows, value
from tests.system.plans import explain


def answer(db: Connection, query: str, parameters: Params | None = None) -> list[str]:
    """In no order. As text, so that 1.0 differs from 1.00 and an integer from a numeric."""
    return sorted(map(repr, rows(db, query, parameters)))


def afresh(db: Connection, query: str) -> list[str]:
    db.execute("SET use_materialized_views = off; SET use_result_cache = off")
    found = answer(db, query)
    db.execute("SET use_materialized_views = on; SET use_result_cache = on")
    return found


def scanned(db: Connection, query: str) -> set[str]:
    return set(re.findall(r"Scan (\w+)", explain(db, query)))


def was_cached(db: Connection) -> bool:
    """Of the connection's last statement."""
    is_cached: bool = value(db, "SELECT from_cache FROM system.query_history WHERE query_id = last_query_id()")
    return is_cached
