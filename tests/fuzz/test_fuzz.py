"""A slice of each fuzzer, and checks that they can find what they look for."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import pytest

from tests.fuzz.campaign import Campaign, Case, Outcome, Target, case_of_bytes
from tests.fuzz.copy import Copy
from tests.fuzz.findings import Finding, in_log, in_message
from tests.fuzz.parameters import Parameters
from tests.fuzz.sql import Sql, is_confined
from tests.fuzz.stored import Stored


def assert_clean(target: Target, inputs: int) -> None:
    campaign = Campaign(target, Random(1))
    assert list(campaign.run(lambda: campaign.tried < inputs)) == []
    assert campaign.refused > 0


def test_sql(binary: Path, tmp_path: Path) -> None:
    with closing(Sql(binary, tmp_path)) as target:
        # A seed that is refused as it stands would test only the refusal.
        cases = [target.case(seed, is_undone=True) for seed in target.seeds]
        assert [str(case) for case in cases if target.attempt(case) != Outcome(refused=False)] == []
        assert_clean(target, 100)


@pytest.mark.parametrize(
    ("start", "inputs"),
    [(Copy, 100), (Parameters, 300), (partial(Stored, is_quick=True), 3)],
    ids=["copy", "parameters", "stored"],
)
def test_bytes(binary: Path, tmp_path: Path, start: Callable[[Path, Path], Target], inputs: int) -> None:
    with closing(start(binary, tmp_path)) as target:
        assert_clean(target, inputs)


def test_faults_are_recognized() -> None:
    assert in_message("XX000", "anything")
    assert in_message("42804", "cannot compare Utf8View with Int64")
    assert in_message("XX001", "invalid type: integer `1`, expected struct Manifest")
    assert not in_message("22P02", 'invalid input syntax for type integer: "x"')
    assert in_log("thread 'main' panicked at engine/src/lib.rs:1:1:\nindex out of bounds")
    assert not is_confined(b"CREATE STAGE s url = 'x'")


def test_a_finding_is_shrunk_and_told_once() -> None:
    class Fragile:
        def draw(self, random: Random) -> Case:
            return case_of_bytes(b"abc!defgh")

        def attempt(self, case: Case) -> Outcome:
            return Outcome(True, Finding("panic", f"at byte {case.data.index(b'!')}") if b"!" in case.data else None)

        def close(self) -> None:
            pass

    campaign = Campaign(Fragile(), Random(1))
    assert list(campaign.run(lambda: campaign.tried < 3)) == ["panic, at input 1: at byte 3\n  input: b'!'"]
