"""Decides whether an engine's rows are a right answer.

SQL leaves the order of rows that tie under ORDER BY open, and with it which of them survive a
LIMIT. So the expected answer is a list of groups of tied rows, the last one whole even if the
limit cuts through it. A right answer takes the groups in order, each row at most once.

Values must be equal, except where DuckDB's is a float, which is how it returns averages and
quotients. Engines round those differently, so they may be off by one part in 10^9, or by one in
the sixth decimal place. Sums of decimals, counts, dates and text get no tolerance.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-6
PROBLEMS_SHOWN = 5

Row = tuple[object, ...]


@dataclass(frozen=True)
class Answer:
    groups: list[list[Row]]
    row_count: int


def same_value(expected: object, actual: object) -> bool:
    if isinstance(expected, float) and isinstance(actual, int | float | Decimal):
        return math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
    return expected == actual


def same_row(expected: Row, actual: Row) -> bool:
    return len(expected) == len(actual) and all(map(same_value, expected, actual))


def tie_groups(rows: list[Row], keys: Sequence[int]) -> list[list[Row]]:
    """Splits rows sorted on the columns `keys` into the runs whose inner order is open."""
    if not keys:
        return [rows] if rows else []
    key = keys[0]
    runs: list[list[Row]] = []
    for row in rows:
        if runs and same_value(runs[-1][0][key], row[key]):
            runs[-1].append(row)
        else:
            runs.append([row])
    groups = []
    for run in runs:
        # Where only rounding separates the values, it chose the order and the later keys had no say.
        exact = all(row[key] == run[0][key] for row in run)
        groups += tie_groups(run, keys[1:]) if exact else [run]
    return groups


def difference(answer: Answer, rows: list[Row]) -> str | None:
    """What is wrong with `rows`, or None if they are a right answer."""
    problems = list(islice(_problems(answer, rows), PROBLEMS_SHOWN + 1))
    if len(problems) > PROBLEMS_SHOWN:
        problems[-1] = "and more"
    return "\n".join(problems) or None


def _problems(answer: Answer, rows: list[Row]) -> Iterator[str]:
    if len(rows) != answer.row_count:
        yield f"expected {answer.row_count} rows, got {len(rows)}"
    start = 0
    for group in answer.groups:
        unused = Counter(group)
        strays = [
            (position, row)
            for position, row in enumerate(rows[start : start + len(group)], start + 1)
            if not _take(unused, row)
        ]
        for position, row in strays:
            nearest = max(unused, key=lambda expected: sum(map(same_value, expected, row)))
            yield f"row {position}: expected {_show(nearest)}\n{' ' * len(f'row {position}:')}      got {_show(row)}"
        start += len(group)


def _take(unused: Counter[Row], row: Row) -> bool:
    match = row if row in unused else next((expected for expected in unused if same_row(expected, row)), None)
    if match is None:
        return False
    unused[match] -= 1
    if unused[match] == 0:
        del unused[match]
    return True


def _show(row: Row) -> str:
    return " | ".join(
        "NULL" if value is None else repr(value) if isinstance(value, str) else str(value) for value in row
    )
