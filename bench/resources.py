"""Shows how a suite's time follows what it is given: a second worker, or very little memory."""

import shutil
import statistics
from contextlib import ExitStack
from dataclasses import replace

from bench.errors import BenchError
from bench.group import Group, one_core_each
from bench.measure import Plan, Result, loaded_server, time_once, time_warm
from bench.processes import family, peak_memory_bytes
from bench.report import side_by_side
from bench.sizes import format_size

SPEEDUP_WANTED = 1.7
TIGHT_RATIO_ALLOWED = 3
MEMORY_RATIO_ALLOWED = 1.3


def check_scale_out(plan: Plan) -> bool:
    """Each worker has one core and the whole memory limit, as a machine of its own would. The coordinator floats."""
    launchers = one_core_each(2)
    one, two = Result("one worker"), Result("two workers")
    with loaded_server(plan.setup, reuse=plan.reuse) as server, ExitStack() as stack:
        group = Group(server.binary, server.data_dir, stack, password=server.password())
        coordinator = group.new_coordinator("coordinator")
        coordinator.folder.mkdir()
        shutil.move(server.catalog, coordinator.folder)
        coordinator.start()
        for count, (result, launcher) in enumerate(zip((one, two), launchers, strict=True), 1):
            group.start_worker(f"worker-{count}", memory_bytes=server.memory_limit_bytes, launcher=launcher)
            with coordinator.session() as session:
                session.await_workers("default", count)
                time_warm(session.execute, plan, result)

    print(side_by_side(plan, "warm", [two, one], [two.warm_seconds, one.warm_seconds]))
    if not (one.passed and two.passed):
        return False
    speedup = statistics.geometric_mean(one.warm_seconds[n] / two.warm_seconds[n] for n in plan.queries)
    print(f"\ntwo workers are {speedup:.2f}x as fast as one by geometric mean (at least {SPEEDUP_WANTED}x)")
    return speedup >= SPEEDUP_WANTED


def check_tight(plan: Plan, limit_bytes: int) -> bool:
    """The limited worker starts without caches and runs the whole suite once, so memory that it keeps adds up.

    It is compared with the usual cold runs, which have a restart before each query and the ordinary memory limit.
    """
    roomy, tight = Result(f"{format_size(plan.setup.memory_limit_bytes)}, cold"), Result(format_size(limit_bytes))
    with loaded_server(replace(plan.setup, workers=1), reuse=plan.reuse) as server:
        for number in plan.queries:
            server.drop_caches()
            with server.start() as session:
                session.await_workers("default", 1)
                time_once(session.execute, number, plan, roomy)
        server.drop_caches()
        with replace(server, memory_limit_bytes=limit_bytes).start() as session:
            session.await_workers("default", 1)
            _, worker = processes = family(session.service.pid)
            for number in plan.queries:
                time_once(session.execute, number, plan, tight)
            if family(session.service.pid) != processes:
                raise BenchError(f"the worker did not last the run\n{session.service.log_tail()}")
            peak_bytes = peak_memory_bytes(worker)

    print(side_by_side(plan, "once", [roomy, tight], [roomy.cold_seconds, tight.cold_seconds]))
    print(
        f"\nthe worker's memory peaked at {format_size(peak_bytes)}:"
        f" {peak_bytes / limit_bytes:.2f}x its limit (at most {MEMORY_RATIO_ALLOWED}x)"
    )
    if not (roomy.passed and tight.passed):
        return False
    ratio = sum(tight.cold_seconds.values()) / sum(roomy.cold_seconds.values())
    print(f"the suite took {ratio:.2f}x its cold time (at most {TIGHT_RATIO_ALLOWED}x)")
    return ratio <= TIGHT_RATIO_ALLOWED and peak_bytes <= MEMORY_RATIO_ALLOWED * limit_bytes
