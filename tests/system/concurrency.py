"""Statements that run at once, or wait for each other."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from typing import TypeVar

import pytest

from tests.system.client import PATIENCE_SECONDS, Connection, connect

CLIENTS = 8
# Long enough for a small statement to have ended, if nothing held it up.
WAITING_SECONDS = 0.7
# For tests in which a fault could leave the main thread waiting for a lock.
NO_HANG = pytest.mark.timeout(PATIENCE_SECONDS, func_only=True)

T = TypeVar("T")


def _started(function: Callable[[], T]) -> Future[T]:
    """A pool would join its threads at exit, and so hang on one that is stuck."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_background(db: Connection, sql: str) -> Future[str | None]:
    """Its result is the command tag."""
    return _started(lambda: db.execute(sql).statusmessage)


def waiting(db: Connection, sql: str) -> Future[str | None]:
    """Starts a statement that must not end yet."""
    running = in_background(db, sql)
    wait([running], WAITING_SECONDS)
    assert not running.done(), f"it did not wait, and gave {running.exception() or running.result()}"
    return running


def finished(running: Future[T]) -> T:
    return running.result(PATIENCE_SECONDS)


def clients(dsn: str, work: Callable[[Connection, int], T]) -> list[Future[T]]:
    """Calls `work` with a connection and a number for each client, once all have connected."""
    connected = threading.Barrier(CLIENTS, timeout=PATIENCE_SECONDS)

    def client(number: int) -> T:
        with closing(connect(dsn)) as db:
            connected.wait()
            return work(db, number)

    return [_started(partial(client, number)) for number in range(CLIENTS)]


def together(dsn: str, work: Callable[[Connection, int], T]) -> list[T]:
    return [finished(running) for running in clients(dsn, work)]
