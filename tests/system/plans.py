"""What EXPLAIN says about a query."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tests.system.client import Connection, column, value


@dataclass(frozen=True)
class Profile:
    bytes_read: int
    bytes_shuffled: int
    bytes_broadcast: int
    steps: list[dict[str, Any]]

    def step(self, title: str) -> dict[str, Any]:
        [only] = [step for step in self.steps if step["Node Type"].startswith(title)]
        return only


def explain(db: Connection, query: str) -> str:
    return "\n".join(column(db, f"EXPLAIN {query}"))


def profile(db: Connection, query: str) -> Profile:
    explained = value(db, f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")
    # The driver has parsed it already if the column's type is json.
    [root] = json.loads(explained) if isinstance(explained, str) else explained
    return Profile(root["Bytes Read"], root["Bytes Shuffled"], root["Bytes Broadcast"], list(_steps(root["Plan"])))


def _steps(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield step
    for below in step["Plans"]:
        yield from _steps(below)
