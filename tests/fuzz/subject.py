"""The server under test, started afresh when it is harmed or has been used for long.

It is a coordinator and one worker: under `staddle start`, a mutated `CREATE WAREHOUSE` could start many processes.
"""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tests.fuzz.campaign import Outcome
from tests.fuzz.findings import Finding, in_log, in_message
from tests.system.roles import Cluster
from tests.system.wire import Reply, Wire, logged_in, message, query

COPY_DONE = message("c")
# Far below the wire's patience, so a statement that gives no answer has also ignored its timeout.
TIMEOUT = "SET statement_timeout = '5s'"


def error_of(body: bytes) -> tuple[str, str]:
    """The SQLSTATE, and the message with its detail and hint."""
    fields = {chr(field[0]): field[1:].decode(errors="replace") for field in body.split(b"\0") if field}
    return fields["C"], " / ".join(fields[kind] for kind in "MDH" if kind in fields)


class Subject:
    def __init__(self, binary: Path, folder: Path, prepare: Callable[[Wire], None], lifetime: int) -> None:
        self._binary, self._folder, self._prepare, self._lifetime = binary, folder, prepare, lifetime
        self._stack = ExitStack()
        self._uses_left = 0

    def attempt(self, talk: Callable[[Wire], Reply]) -> Outcome:
        """`talk` gives the reply to be judged."""
        if self._uses_left <= 0:
            self._start()
        self._uses_left -= 1
        try:
            reply = talk(self._wire)
        except TimeoutError:
            self.retire()
            return Outcome(True, self._in_logs() or Finding("hang", "no answer"))
        finding = self._in_logs()
        if not reply.kinds.endswith("Z"):
            self.retire()
            if not reply.sqlstates:
                finding = finding or Finding("death", "the connection closed without an error")
        for body in reply.bodies("E"):
            finding = finding or in_message(*error_of(body))
        return Outcome(bool(reply.sqlstates), finding)

    def visit(self, talk: Callable[[Wire], None]) -> None:
        """For a target that is still being made, and so would not be closed if this failed."""
        try:
            self._start()
            talk(self._wire)
        except BaseException:
            self.close()
            raise

    def retire(self) -> None:
        self._uses_left = 0

    def close(self) -> None:
        self._stack.close()

    def _in_logs(self) -> Finding | None:
        return in_log("".join(log.read() for log in self._logs))

    def _start(self) -> None:
        self.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        cluster = Cluster(self._binary, self._folder, self._stack)
        coordinator = cluster.start_coordinator()
        self._stack.callback(coordinator.service.kill)
        self._stack.callback(cluster.start_worker("worker").kill)
        cluster.connect()
        self._wire = self._stack.enter_context(logged_in(coordinator.dsn))
        self._logs = [self._stack.enter_context(log.open(errors="replace")) for log in self._folder.glob("*.log")]
        self._prepare(self._wire)
        must(self._wire, TIMEOUT)
        self._uses_left = self._lifetime


def must(wire: Wire, sql: str) -> Reply:
    reply = wire.ask(query(sql))
    assert reply.kinds.endswith("Z") and not reply.sqlstates, f"{sql}: {list(map(error_of, reply.bodies('E')))}"
    return reply
