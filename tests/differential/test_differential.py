"""A quick, fixed slice of the random comparison, and checks that it can tell right from wrong."""

from decimal import Decimal

import pytest
from psycopg.conninfo import make_conninfo

from .compare import Row, compare_rows
from .report import SKIPPED_SHARE_ALLOWED
from .rounds import Comparison
from .shrink import optional, shrink


def assert_agreement(comparison: Comparison, seed: int, count: int) -> None:
    outcomes = list(comparison.run(seed, count))
    faults = [str(outcome) for outcome in outcomes if outcome.verdict.is_fault]
    assert not faults, "\n".join(faults)
    skipped = [str(outcome) for outcome in outcomes if outcome.verdict.kind == "skipped"]
    assert len(skipped) <= SKIPPED_SHARE_ALLOWED * count, "\n".join(skipped)


# The seed decides whether a round of queries has large tables.
@pytest.mark.parametrize(
    ("warehouse", "change_share", "seed", "count"),
    [
        pytest.param("embedded", 0, 2, 100, id="selects-embedded"),
        pytest.param("embedded", 0, 1, 50, id="large-embedded"),
        pytest.param("embedded", 0.8, 1, 300, id="changes-embedded"),
        pytest.param("three_workers", 0, 102, 30, id="selects-three_workers"),
        pytest.param("three_workers", 0, 101, 20, id="large-three_workers"),
        pytest.param("three_workers", 0.8, 101, 100, id="changes-three_workers"),
    ],
)
def test_random_statements(
    warehouse: str, seed: int, count: int, change_share: float, reference: str, request: pytest.FixtureRequest
) -> None:
    assert_agreement(Comparison(reference, request.getfixturevalue(warehouse).dsn, change_share), seed, count)


def test_no_answer_depends_on_the_plan_or_the_order_of_rows(reference: str) -> None:
    other_plans = make_conninfo(reference, options="-c enable_hashjoin=off -c enable_hashagg=off")
    assert_agreement(Comparison(reference, other_plans, 0.8, is_postgresql=True), 1, 800)
    assert_agreement(Comparison(reference, other_plans, 0, is_postgresql=True), 1, 50)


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
