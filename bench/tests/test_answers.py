"""The answer check must accept every right answer and nothing else."""

import tempfile
import unittest
from datetime import date
from decimal import Decimal
from pathlib import Path

from bench.compare import Row, difference
from bench.engines.duckdb import connect
from bench.errors import BenchError
from bench.measure import Result, excuse
from bench.reference import answer

SCORES = "(VALUES ('a', 9), ('b', 7), ('c', 7), ('d', 7), ('e', 1)) AS s (name, score)"


def problem(sql: str, rows: list[Row]) -> str | None:
    with tempfile.TemporaryDirectory() as scratch, connect(":memory:", Path(scratch), 2**28) as connection:
        return difference(answer(connection, sql), rows)


class AnswerTest(unittest.TestCase):
    def check(self, sql: str, *, right: list[list[Row]], wrong: list[list[Row]]) -> None:
        for rows in right:
            with self.subTest(right=rows):
                self.assertIsNone(problem(sql, rows))
        for rows in wrong:
            with self.subTest(wrong=rows):
                self.assertIsNotNone(problem(sql, rows))

    def test_a_decimal_sum_is_exact_to_the_cent(self) -> None:
        self.check(
            "SELECT sum(x) FROM (VALUES (123456789012.34)) AS v (x)",
            right=[[(Decimal("123456789012.3400"),)]],
            wrong=[[(Decimal("123456789012.35"),)], [(None,)], [("123456789012.34",)]],
        )

    def test_an_average_may_be_rounded_to_six_places(self) -> None:
        self.check(
            "SELECT avg(x) FROM (VALUES (0.00), (0.00), (2.00)) AS v (x)",
            right=[[(Decimal("0.666666"),)], [(Decimal("0.666667"),)], [(2 / 3,)]],
            wrong=[[(Decimal("0.6667"),)], [(float("nan"),)], [(None,)], [("0.666667",)]],
        )

    def test_a_large_quotient_has_a_relative_tolerance(self) -> None:
        self.check("SELECT 7000000000.0 / 7.0", right=[[(1e9 + 0.5,)]], wrong=[[(1e9 + 2,)]])

    def test_text_dates_and_nulls_are_exact(self) -> None:
        day = date(1995, 3, 1)
        self.check(
            "SELECT 'a', DATE '1995-03-01', NULL",
            right=[[("a", day, None)]],
            wrong=[[("a ", day, None)], [("a", date(1995, 3, 2), None)], [("a", day, 0)]],
        )

    def test_rows_and_columns_are_counted(self) -> None:
        self.check("SELECT 1, 2", right=[[(1, 2)]], wrong=[[], [(1, 2), (1, 2)], [(1,)], [(1, 2, 3)]])
        self.check("SELECT 1 WHERE false", right=[[]], wrong=[[(1,)]])

    def test_without_order_by_rows_are_a_multiset(self) -> None:
        self.check("FROM (VALUES (1), (1), (2))", right=[[(2,), (1,), (1,)]], wrong=[[(1,), (2,), (2,)]])

    def test_any_tied_row_may_fill_the_limit(self) -> None:
        a, b, c, d, e = ("a", 9), ("b", 7), ("c", 7), ("d", 7), ("e", 1)
        for key in ("score", "2", "s.score", "score + 1"):
            self.check(
                f"SELECT name, score FROM {SCORES} ORDER BY {key} DESC LIMIT 3",
                right=[[a, b, c], [a, d, b]],
                wrong=[[b, a, c], [a, b, b], [a, b, e], [b, c, d], [a, b, ("x", 7)], [a, b], [a, b, c, d]],
            )

    def test_a_sort_key_need_not_be_in_the_output(self) -> None:
        self.check(
            f"SELECT name FROM {SCORES} ORDER BY score LIMIT 2",
            right=[[("e",), ("b",)], [("e",), ("d",)]],
            wrong=[[("e",), ("a",)], [("b",), ("e",)]],
        )

    def test_a_later_key_breaks_a_tie(self) -> None:
        self.check(
            f"SELECT name FROM {SCORES} ORDER BY score, name DESC LIMIT 2",
            right=[[("e",), ("d",)]],
            wrong=[[("e",), ("b",)]],
        )

    def test_rounding_noise_does_not_decide_the_order(self) -> None:
        self.check(
            "SELECT n FROM (VALUES (2, 0.3e0), (1, 0.1e0 + 0.2e0), (0, 0.4e0)) AS v (n, x) ORDER BY x, n",
            right=[[(1,), (2,), (0,)], [(2,), (1,), (0,)]],
            wrong=[[(0,), (1,), (2,)]],
        )

    def test_the_meaning_is_postgresqls(self) -> None:
        self.check(
            "SELECT x / 2 FROM (VALUES (7), (NULL)) AS v (x) ORDER BY x DESC",
            right=[[(None,), (3,)]],
            wrong=[[(3,), (None,)], [(None,), (3.5,)]],
        )

    def test_a_quotient_rounds_as_a_decimal_does(self) -> None:
        self.check("SELECT round(23.00 / 40, 2)", right=[[(Decimal("0.58"),)]], wrong=[[(Decimal("0.57"),)]])

    def test_equal_ratios_tie(self) -> None:
        self.check(
            "SELECT rank() OVER (ORDER BY a / b) FROM (VALUES (0.3, 0.1), (3.0, 1.0), (3.1, 1.0)) AS v (a, b)",
            right=[[(1,), (1,), (3,)]],
            wrong=[[(1,), (2,), (3,)], [(1,), (1,), (1,)]],
        )

    def test_a_peer_is_excused_only_for_dividing_as_floats(self) -> None:
        with tempfile.TemporaryDirectory() as scratch, connect(":memory:", Path(scratch), 2**28) as connection:
            inexact = answer(connection, "SELECT round(23.00 / 40, 2)", exact=False)
        result = Result("peer", wrong={1: "", 2: ""}, disputed={1: [[(0.57,)]], 2: [[(0.57,)], [(0.56,)]]})
        excuse(result, {1: inexact, 2: inexact})
        self.assertEqual(list(result.wrong), [2])

    def test_a_tie_too_long_to_see_is_refused(self) -> None:
        with self.assertRaises(BenchError):
            problem("SELECT * FROM range(100000) LIMIT 1", [(0,)])

    def test_the_difference_shows_both_rows(self) -> None:
        self.assertEqual(problem("SELECT 'a', 1", [("a", None)]), "row 1: expected 'a' | 1\n            got 'a' | NULL")
