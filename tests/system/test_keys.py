"""Keys hold in bulk loads: one repeat fails the whole load, and is named."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.system.client import ON_BOTH, Connection, copy_in, fails, value

pytestmark = ON_BOTH

ROWS = 20_000
Load = Callable[[list[int]], None]


@pytest.fixture(params=["", "DISTRIBUTED BY (k)", "DISTRIBUTED BY (v) CLUSTER BY (k)"], autouse=True)
def table(request: pytest.FixtureRequest, db: Connection) -> None:
    db.execute(f"CREATE TABLE t (k int PRIMARY KEY, v int) {request.param}")
    db.execute("INSERT INTO t VALUES (-7, -1)")


@pytest.fixture(params=["COPY FROM STDIN", "COPY INTO"])
def load(request: pytest.FixtureRequest, db: Connection, tmp_path: Path) -> Load:
    """Loads a row for each key. From a stage, the first and the last are in different files."""

    def from_client(keys: list[int]) -> None:
        copy_in(db, "COPY t FROM STDIN", b"".join(b"%d\t%d\n" % (key, n) for n, key in enumerate(keys)))

    def from_stage(keys: list[int]) -> None:
        rows, step = pa.table({"k": keys, "v": range(len(keys))}), len(keys) // 3 + 1
        for start in range(0, len(keys), step):
            pq.write_table(rows.slice(start, step), tmp_path / f"{start // step}.parquet")
        db.execute(f"CREATE OR REPLACE STAGE files URL = '{tmp_path.as_uri()}/'")
        db.execute("COPY INTO t FROM @files")

    return from_stage if request.param == "COPY INTO" else from_client


@pytest.mark.parametrize("repeat", [12, -7], ids=["within the load", "of a stored row"])
def test_a_repeated_key_loads_nothing(db: Connection, load: Load, repeat: int) -> None:
    with fails("23505", '"t_pkey"', f"(k)=({repeat})"):
        load([*range(ROWS), repeat])
    assert value(db, "SELECT count(*) FROM t") == 1
    load(list(range(ROWS)))
    assert value(db, "SELECT count(*) FROM t") == ROWS + 1
