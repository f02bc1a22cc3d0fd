"""A quick, fixed slice of the random comparison, and checks that it can tell right from wrong."""

from collections.abc import Iterator
from decimal import Decimal

import pytest
from psycopg.conninfo import make_conninfo

from bench.postgres import postgres

from .compare import Row, compare_rows
from .report import SKIPPED_SHARE_ALLOWED
from .rounds import Comparison
from .shrink import optional, shrink


@pytest.fixture(scope="module")
def reference() -> Iterator[str]:
    with postgres() as dsn:
        yield dsn


def assert_agreement(comparison: Comparison, seed: int, count: int) -> None:
    outcomes = list(comparison.run(seed, count))
    faults = [str(outcome) for outcome in outcomes if outcome.verdict.is_fault]
    assert not faults, "\n".join(faults)
    skipped = [str(outcome) for outcome in outcomes if outcome.verdict.kind == "skipped"]
    assert len(skipped) <= SKIPPED_SHARE_ALLOWED * count, "\n".join(skipped)


@pytest.mark.parametrize(("warehouse", "seed", "count"), [("embedded", 1, 300), ("three_workers", 101, 100)])
@pytest.mark.parametrize("change_share", [0, 0.8], ids=["selects", "changes"])
def test_random_statements(
    warehouse: str, seed: int, count: int, change_share: float, reference: str, request: pytest.FixtureRequest
) -> None:
    assert_agreement(Comparison(reference, request.getfixturevalue(warehouse).dsn, change_share), seed, count)


def test_no_answer_depends_on_the_plan_or_the_order_of_rows(reference: str) -> None:
    other_plans = make_conninfo(reference, options="-c enable_hashjoin=off -c enable_hashagg=off")
    assert_agreement(Comparison(reference, other_plans, 0.8, is_postgresql=True), 1, 1000)


@pytest.mark.parametrize(
    ("expected", "got", "is_ordered", "is_fault"),
    [
        ([(1,), (None,)], [(None,), (1,)], False, False),
        ([(1,), (None,)], [(None,), (1,)], True, True),
        ([(1,), (1,)], [(1,)], False, True),
        ([(None,)], [(0.0,)], False, True),
        ([(float("nan"),)], [(float("nan"),)], False, False),
        ([(Decimal("0.33333333333333333333"),)], [(Decimal("0.3333333333333333"),)], False, False),
        ([(Decimal("9223372036854775807"),)], [(Decimal("9223372036854775806"),)], False, True),
        ([(1.0,)], [(1.000001,)], False, True),
    ],
)
def test_comparison(expected: list[Row], got: list[Row], is_ordered: bool, is_fault: bool) -> None:
    assert compare_rows(expected, got, is_ordered=is_ordered).is_fault == is_fault


def test_shrinking_keeps_only_what_fails() -> None:
    condition = optional(f"{optional('a > 1', 'true')} OR {optional('bad', 'true')}", "true")
    assert shrink(f"WHERE {condition}{optional(' LIMIT 1')}", lambda sql: "bad" in sql) == "WHERE bad"
