"""The clients, which carry on through errors, and the record of what they met."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import psycopg

from bench.group import Coordinator
from tests.faults.history import WrongAnswer
from tests.faults.workload import Books
from tests.system.client import PATIENCE_SECONDS, Connection

Action = Callable[[Books, Connection, random.Random], None]

BOOKS_SECONDS = 60
# The mean pause of each coordinator's clients.
PAUSE_SECONDS: dict[Action, float] = {Books.transfer: 1.0, Books.load: 5.0, Books.read: 1.5}
# No fault excuses these classes of SQLSTATE: bad data, a broken key, a refused login, an unknown name.
WRONG_CLASSES = ("22", "23", "28", "3D", "3F", "42")


class Clients:
    def __init__(self, books: list[Books], seed: int) -> None:
        self._books, self._seed = books, seed
        self._started = time.monotonic()
        self._stop = threading.Event()
        self.violations: list[str] = []
        self.errors: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.completed: Counter[str] = Counter()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def books(self) -> Books:
        return self._books[min(int(self.seconds / BOOKS_SECONDS), len(self._books) - 1)]

    def say(self, text: str) -> None:
        print(f"{self.seconds:7.1f}  {text}", flush=True)

    def violation(self, text: str) -> None:
        self.violations.append(text)
        self.say(f"VIOLATION: {text}")

    @contextmanager
    def running(self, coordinators: list[Coordinator]) -> Iterator[None]:
        threads = [
            threading.Thread(target=self._work, args=(node, action), name=f"{action.__name__} on {node.name}")
            for node in coordinators
            for action in PAUSE_SECONDS
        ]
        for thread in threads:
            thread.daemon = True
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
        deadline = time.monotonic() + PATIENCE_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                self.violation(f"the client that does {thread.name} hangs")

    def first_write(self, coordinators: list[Coordinator]) -> float | None:
        """The seconds until one of them acknowledges a write, or None if that takes too long."""
        started, written = time.monotonic(), threading.Event()

        def insist(node: Coordinator) -> None:
            while not written.is_set() and time.monotonic() - started < PATIENCE_SECONDS:
                with self._noting_errors(node), closing(node.connect()) as db:
                    self.books.mark(db)
                    written.set()
                written.wait(0.1)

        for node in coordinators:
            threading.Thread(target=insist, args=(node,), daemon=True).start()
        return time.monotonic() - started if written.wait(PATIENCE_SECONDS) else None

    def _work(self, node: Coordinator, action: Action) -> None:
        chance = random.Random(f"{self._seed} {node.name} {action.__name__}")
        while not self._stop.wait(0.5):
            with self._noting_errors(node), closing(node.connect()) as db:
                db.execute("SET lock_timeout = '10s'")
                while not self._stop.wait(chance.uniform(0, 2 * PAUSE_SECONDS[action])):
                    with self._noting_errors(node):
                        action(self.books, db, chance)
                        self.completed[action.__name__] += 1
                    # The session is kept where it can be, since one that met a fault must go on working.
                    if db.broken:
                        break
                    db.rollback()

    @contextmanager
    def _noting_errors(self, node: Coordinator) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            code = error.sqlstate or "no connection"
            self.errors[code] += 1
            self.examples.setdefault(code, str(error).partition("\n")[0])
            if code.startswith(WRONG_CLASSES):
                self.violation(f"{node.name} answered {code}: {error}")
        except WrongAnswer as error:
            self.violation(f"on {node.name}, {error}")
        except Exception as error:  # Or a client would end unnoticed, and the run would prove less than it says.
            self.violation(f"a client of {node.name} failed: {error!r}")
