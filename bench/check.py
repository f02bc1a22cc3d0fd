"""Checks every answer of a suite, untimed, in each way of running Staddle and each table layout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from bench import cache
from bench.compare import Answer, difference
from bench.data import Dataset
from bench.errors import BenchError, QueryError
from bench.loading import load_statements
from bench.queries import Queries
from bench.seaweedfs import seaweedfs
from bench.server import Server, Session

DEPLOYMENTS = ("embedded", "seaweedfs")
LAYOUTS = ("plain", "keys")
SEAWEEDFS_WORKERS = 3


@dataclass(frozen=True)
class Check:
    dataset: Dataset
    queries: Queries
    answers: dict[int, Answer]
    binary: Path
    memory_limit_bytes: int

    def run(self, deployments: list[str]) -> bool:
        passed = sum(self._run_deployment(deployment) for deployment in deployments)
        # Counted from the plan, so a query that never ran has failed.
        failed = len(deployments) * len(LAYOUTS) * len(self.queries) - passed
        print(f"{passed} passed, {failed} failed")
        return failed == 0

    def _run_deployment(self, deployment: str) -> int:
        passed = 0
        try:
            with self._server(deployment) as server, server.start() as session:
                for layout in LAYOUTS:
                    self._load(server, session, layout)
                    right = sum(self._passes(session, number, f"{deployment}, {layout}") for number in self.queries)
                    print(f"{deployment}, {layout}: {right} of {len(self.queries)} right", flush=True)
                    passed += right
        except BenchError as error:
            _report(deployment, str(error))
        return passed

    @contextmanager
    def _server(self, deployment: str) -> Iterator[Server]:
        with ExitStack() as stack:
            folder = stack.enter_context(cache.scratch())
            if deployment == "embedded":
                yield Server(self.binary, folder, self.memory_limit_bytes)
            else:
                bucket = stack.enter_context(seaweedfs(folder / "seaweedfs"))
                yield Server(self.binary, folder, self.memory_limit_bytes, SEAWEEDFS_WORKERS, bucket)

    def _load(self, server: Server, session: Session, layout: str) -> None:
        schema = f"{self.dataset.suite.name}_{layout}"
        before = server.stored_bytes()
        session.execute_all([f"CREATE SCHEMA {schema}", f"SET search_path = {schema}"])
        session.execute_all(load_statements(self.dataset, layout))
        if server.stored_bytes() <= before:
            raise BenchError("the load wrote nothing to the bucket")

    def _passes(self, session: Session, number: int, where: str) -> bool:
        try:
            problem = difference(self.answers[number], session.execute(self.queries[number]))
        except QueryError as error:
            problem = str(error)
        if problem:
            _report(f"{where}, Q{number}", problem)
        return problem is None


def _report(what: str, problem: str) -> None:
    print(f"FAILED {what}\n{indent(problem, '    ')}", flush=True)
