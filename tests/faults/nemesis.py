"""The faults. Each lasts a few seconds, and the cluster must recover from it before the next."""

import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

import psycopg

from bench.group import Coordinator, Group, Node
from tests.faults.clients import Clients
from tests.faults.network import FlakyS3, Network
from tests.system.client import PATIENCE_SECONDS

# On both sides of the times after which a statement gives up and a silent worker is dropped.
FAULT_SECONDS = (1, 2, 4, 6, 15)
CALM_SECONDS = 3

Fault = Callable[[], AbstractContextManager[None]]


class Stuck(Exception):
    """The cluster did not recover."""


class Nemesis:
    def __init__(self, group: Group, network: Network, s3: FlakyS3, clients: Clients, seed: int) -> None:
        self._group, self._network, self._s3, self._clients = group, network, s3, clients
        self._random = random.Random(seed)
        self.inflicted: Counter[str] = Counter()
        self.resume_seconds: list[float] = []

    def run(self, seconds: float) -> None:
        for name, fault in self._schedule():
            time.sleep(CALM_SECONDS)
            if self._clients.seconds >= seconds:
                return
            duration = self._random.choice(FAULT_SECONDS)
            self._clients.say(f"{name}, for {duration} s")
            self.inflicted[name] += 1
            with fault():
                time.sleep(duration)
            self.await_recovery()

    def await_recovery(self) -> None:
        for node in self._network.nodes:
            if not node.is_running:
                status = node.service.exit_status()
                self._clients.violation(f"{node.name} exited with status {status}\n{node.service.log_tail()}")
                node.start()
        for node in self._group.coordinators:
            if self._clients.first_write([node]) is None:
                raise Stuck(f"{node.name} takes no write {PATIENCE_SECONDS} s after a fault\n{node.service.log_tail()}")

    def _schedule(self) -> Iterator[tuple[str, Fault]]:
        """Each fault in turn, in a new order every time. The leader dies first, so that a short run measures that."""
        faults: dict[str, Fault] = {
            "kill a follower": lambda: _killed([self._follower()]),
            "kill a worker": lambda: _killed([self._worker()]),
            "kill two coordinators": lambda: _killed([self._leader(), self._follower()]),
            "kill everything": lambda: _killed(self._network.nodes),
            "stop the leader": lambda: _frozen(self._leader()),
            "stop a follower": lambda: _frozen(self._follower()),
            "stop a worker": lambda: _frozen(self._worker()),
            "cut off the leader": lambda: self._parted([self._leader()], self._network.nodes),
            "cut off a follower": lambda: self._parted([self._follower()], self._network.nodes),
            "cut off a worker": lambda: self._parted([self._worker()], self._network.nodes),
            "cut off the leader with a worker": lambda: self._parted(
                [self._leader(), self._worker()], self._network.nodes
            ),
            "part the leader from the followers": lambda: self._parted([self._leader()], self._group.coordinators),
            "part the leader from one follower": lambda: self._parted([self._leader()], [self._follower()]),
            "part a worker from the other workers": lambda: self._parted([self._worker()], self._group.workers),
            "let nobody call the leader": lambda: self._parted(self._network.nodes, [self._leader()], one_way=True),
            "fail some S3 requests": lambda: self._s3.failing(0.3),
            "fail all S3 requests": lambda: self._s3.failing(1),
            "kill the leader and a worker while S3 fails": self._several,
        }
        while True:
            for place, name in enumerate(self._random.sample(list(faults), len(faults))):
                if place % 4 == 0:
                    yield "kill the leader", self._leader_killed
                yield name, faults[name]

    @contextmanager
    def _leader_killed(self) -> Iterator[None]:
        leader = self._leader()
        with _killed([leader]):
            seconds = self._clients.first_write([node for node in self._group.coordinators if node is not leader])
            if seconds is None:
                raise Stuck(f"no write was taken in the {PATIENCE_SECONDS} s after {leader.name} was killed")
            self.resume_seconds.append(seconds)
            self._clients.say(f"writes resumed {seconds:.2f} s after the death of {leader.name}")
            yield

    @contextmanager
    def _several(self) -> Iterator[None]:
        leader, worker = self._leader(), self._worker()
        with self._s3.failing(0.2), _killed([leader, worker]):
            shutil.rmtree(worker.folder)
            yield

    def _parted(
        self, some: Sequence[Node], others: Sequence[Node], *, one_way: bool = False
    ) -> AbstractContextManager[None]:
        cut = {(a.name, b.name) for a in some for b in others if a is not b and (one_way or b not in some)}
        if not one_way:
            cut |= {(b, a) for a, b in cut}
        return self._network.partition(cut, resets=self._random.random() < 0.3)

    def _leader(self) -> Coordinator:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(psycopg.Error):
                if leader := self._group.leader(self._group.coordinators[0]):
                    return leader
            time.sleep(0.2)
        raise Stuck("SHOW COORDINATORS names no leader")

    def _follower(self) -> Coordinator:
        leader = self._leader()
        return self._random.choice([node for node in self._group.coordinators if node is not leader])

    def _worker(self) -> Node:
        return self._random.choice(self._group.workers)


@contextmanager
def _killed(nodes: Sequence[Node]) -> Iterator[None]:
    for node in nodes:
        node.kill()
    yield
    for node in nodes:
        if not node.is_running:
            node.start()


@contextmanager
def _frozen(node: Node) -> Iterator[None]:
    node.freeze()
    yield
    node.thaw()
