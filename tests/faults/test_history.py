"""The soak's checker notices each kind of wrong answer."""

import pytest

from tests.faults.history import History, Outcome, WrongAnswer


@pytest.fixture
def history() -> History:
    """Write 0 was acknowledged, 1 refused, and of 2 nothing is known."""
    history = History("t")
    for outcome in Outcome:
        history.end(history.begin(), outcome)
    return history


@pytest.mark.parametrize(
    ("shown", "problem"), [([], "lost"), ([0, 0], "doubled"), ([0, 1], "refused"), ([0, 3], "never written")]
)
def test_a_wrong_read(history: History, shown: list[int], problem: str) -> None:
    with pytest.raises(WrongAnswer, match=problem):
        history.check(history.owed(), shown)


def test_an_unknown_write_may_appear_late_and_must_then_stay(history: History) -> None:
    earlier = history.owed()
    history.check(history.owed(), [0])
    history.check(history.owed(), [0, 2])
    history.check(earlier, [0])
    with pytest.raises(WrongAnswer, match="stale"):
        history.check(history.owed(), [0])


def test_a_write_that_was_read_cannot_be_refused(history: History) -> None:
    history.check(history.owed(), [0, 2])
    with pytest.raises(WrongAnswer, match="refused"):
        history.end(2, Outcome.REFUSED)
