import pytest

# So that a failed comparison shows its two sides.
pytest.register_assert_rewrite("tests.history.run")
