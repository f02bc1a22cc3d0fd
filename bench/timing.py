"""The benchmark: the engines take turns, then their figures are printed side by side."""

import json
from dataclasses import asdict
from pathlib import Path

from bench.engines import with_sorted_twins
from bench.measure import Plan, measure
from bench.report import render


def benchmark(plan: Plan, engines: list[str], json_file: Path | None) -> bool:
    """Passes if every engine had its turn and Staddle was always right. A peer's wrong answer is only marked."""
    results = [measure(engine, plan) for engine in with_sorted_twins(engines, plan.setup)]
    print(render(plan, results))
    if json_file:
        document = {
            "suite": plan.setup.dataset.suite.name,
            "scale": plan.setup.dataset.scale,
            "layout": plan.setup.layout,
            "workers": plan.setup.workers,
            "memory_limit_bytes": plan.setup.memory_limit_bytes,
            "runs": plan.runs,
            "results": [asdict(result) for result in results],
        }
        json_file.write_text(json.dumps(document, indent=2) + "\n")
    return all(result.passed if result.engine == "staddle" else not result.aborted for result in results)
