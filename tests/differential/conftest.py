from collections.abc import Iterator

import pytest

from bench.postgres import postgres


@pytest.fixture(scope="package")
def reference() -> Iterator[str]:
    with postgres() as dsn:
        yield dsn
