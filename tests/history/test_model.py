"""Every version that is kept, and every clone, equals the model; and in the end the bucket holds no dead file.

For a long run: HISTORY_STEPS=5000 HISTORY_SEED=2 pytest tests/history -s
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.history.run import Run
from tests.system.past import TimeMachine

STEPS = int(os.environ.get("HISTORY_STEPS", "120"))
SEED = int(os.environ.get("HISTORY_SEED", "1"))


@pytest.mark.timeout(300 + STEPS)
def test_the_warehouse_remembers_what_the_model_does(binary: Path, tmp_path: Path) -> None:
    with ExitStack() as stack:
        run = Run(TimeMachine(binary, tmp_path), SEED, stack)
        try:
            for _ in range(STEPS):
                run.step()
            run.finish()
        except Exception as error:
            (tmp_path / "steps.sql").write_text(";\n".join(run.log))
            error.add_note(f"The statements are in {tmp_path / 'steps.sql'}. The last were:")
            error.add_note("\n".join(run.log[-10:]))
            raise
    print(f"seed {SEED}, {STEPS} steps, {run.today} days: {dict(sorted(run.tally.items()))}")
    assert run.tally["files collected"] > 0
