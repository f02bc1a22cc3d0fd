"""What a row policy and a mask add to TPC-H's Q1 and Q6, and whether pruning survives them.

The row policy reads a column that neither query does. One shows a quarter of the rows, and the others hide under 4%,
so they save little. Each case is also timed with the policies written into the query, which tells their own work from
that of enforcing them.
"""

import re
import statistics
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.compare import Answer
from bench.engines import Setup
from bench.measure import checked_seconds, loaded_server
from bench.processes import isolated
from bench.queries import read_queries
from bench.reference import reference_answers
from bench.server import Session

RATIO_ALLOWED = 1.1
FEWEST_RUNS, MOST_RUNS, SECONDS_PER_CASE = 5, 101, 5
Q6_COLUMNS = "l_shipdate, l_discount, l_quantity, l_extendedprice, l_suppkey"


@dataclass(frozen=True)
class Mask:
    column: str
    type: str
    value: str
    # What the row policy reads.
    key: str
    passes: str = "{} <> 7"

    def protect(self, table: str, clone: str) -> list[str]:
        body = f"CASE WHEN is_role_in_session('finance') THEN v ELSE {self.value.format('v')} END"
        passes = f"is_role_in_session('finance') OR {self.passes.format('k')}"
        return [
            f"CREATE TABLE {clone} CLONE {table}",
            f"CREATE MASKING POLICY {clone} AS (v {self.type}) RETURNS {self.type} -> {body}",
            f"ALTER TABLE {clone} ALTER COLUMN {self.column} SET MASKING POLICY {clone}",
            f"CREATE ROW ACCESS POLICY {clone}_rows AS (k bigint) RETURNS boolean -> {passes}",
            f"ALTER TABLE {clone} ADD ROW ACCESS POLICY {clone}_rows ON ({self.key})",
            f"GRANT SELECT ON {table}, {clone} TO reader",
        ]

    def by_hand(self, table: str) -> str:
        replaced = f"{self.value.format(self.column)} AS {self.column}"
        return f"(SELECT * REPLACE ({replaced}) FROM {table} WHERE {self.passes.format(self.key)}) AS lineitem"


# By the name of the clone that has it. Both queries read the price, and neither the comment.
# The line number stands for a code with few values, such as a region's, and the supplier for a key with many.
MASKS = {
    "own_and_comment": Mask("l_comment", "text", "'***'", "l_linenumber", "{} = 1"),
    "code_and_comment": Mask("l_comment", "text", "'***'", "l_linenumber"),
    "key_and_comment": Mask("l_comment", "text", "'***'", "l_suppkey"),
    "key_and_price": Mask("l_extendedprice", "numeric", "round({})", "l_suppkey"),
}


def _reading(sql: str, relation: str) -> str:
    return re.sub(r"\blineitem\b", relation, sql)


def check_policies(setup: Setup, *, reuse: bool) -> bool:
    queries = read_queries(setup.dataset.suite, [1, 6])
    by_hand = [_reading(sql, mask.by_hand("lineitem")) for sql in queries.values() for mask in MASKS.values()]
    texts = dict(enumerate([*queries.values(), *by_hand]))
    answered = isolated(partial(reference_answers, setup.dataset, texts, setup.memory_limit_bytes))
    answers = {sql: answered[number] for number, sql in texts.items()}
    with loaded_server(setup, reuse=reuse) as server, server.start() as session:
        statements = ["CREATE ROLE reader"]
        statements += [sql for clone, mask in MASKS.items() for sql in mask.protect("lineitem", clone)]
        session.execute_all([*statements, "SET use_result_cache = off", "SET ROLE reader"])
        print(f"{setup.dataset.name:20}{'plain':>12}{'by hand':>12}{'policies':>12}   (limit {RATIO_ALLOWED}x plain)")
        passed = [
            _check_cost(session, f"Q{number}", sql, clone, answers)
            for number, sql in queries.items()
            for clone in MASKS
        ]
        return _check_pruning(session, queries[6]) and all(passed)


def _check_cost(session: Session, name: str, sql: str, clone: str, answers: dict[str, Answer]) -> bool:
    written = _reading(sql, MASKS[clone].by_hand("lineitem"))
    ways = [(sql, answers[sql]), (written, answers[written]), (_reading(sql, clone), answers[written])]

    def each() -> list[float]:
        return [checked_seconds(session.execute, text, answer) for text, answer in ways]

    each()
    runs = [each()]
    while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and sum(map(sum, runs)) < SECONDS_PER_CASE):
        runs.append(each())
    medians: list[float] = [statistics.median(times) for times in zip(*runs, strict=True)]
    ratio, times = medians[2] / medians[0], "".join(f"{seconds * 1000:9.1f} ms" for seconds in medians)
    print(f"{name} {clone:17}{times}{ratio:7.2f}x{'' if ratio <= RATIO_ALLOWED else '   MISSED'}", flush=True)
    return ratio <= RATIO_ALLOWED


def _check_pruning(session: Session, q6: str) -> bool:
    """Figures are shown, since the session's login owns the policies."""
    create = f"CREATE TABLE by_day CLUSTER BY (l_shipdate) AS SELECT {Q6_COLUMNS} FROM lineitem"
    session.execute_all(["RESET ROLE", create, *MASKS["key_and_price"].protect("by_day", "masked"), "SET ROLE reader"])
    whole = _row_groups_read(session.explain("SELECT sum(l_discount) FROM by_day", "ANALYZE")["Plan"])
    plain, protected = (
        _row_groups_read(session.explain(_reading(q6, table), "ANALYZE")["Plan"]) for table in ("by_day", "masked")
    )
    # Q6 wants one year of seven. A table of one or two row groups may have none to skip.
    prunes = 0 < protected <= plain and (plain < whole or whole <= 2)
    figures = f"{protected} of {whole} row groups with the policies, and {plain} without"
    print(f"Q6, clustered by day, reads {figures}{'' if prunes else '   MISSED'}")
    return prunes


def _row_groups_read(step: dict[str, Any]) -> int:
    return int(step.get("Row Groups Read", 0)) + sum(map(_row_groups_read, step["Plans"]))
