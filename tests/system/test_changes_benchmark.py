"""The benchmark of changes runs, and verifies its result. Its timings mean nothing at this size."""

from pathlib import Path

from bench.changes import prepare, time_changes
from bench.data import Dataset
from bench.server import Server
from bench.sizes import MIB


def test_a_merge_and_updates_of_lineitem_agree_with_duckdb(binary: Path, tmp_path: Path, tpch: Dataset) -> None:
    (tmp_path / "changes").mkdir()
    workload = prepare(tpch, tmp_path / "changes", 512 * MIB)
    with Server(binary, tmp_path / "server", 3 * 512 * MIB, 3).start() as session:
        time_changes(session, workload, has_key=True)
