"""The side-by-side table."""

from collections.abc import Callable, Iterable
from statistics import geometric_mean
from textwrap import indent, shorten

from bench.measure import Plan, Result
from bench.sizes import format_size

Line = list[str]


def render(plan: Plan, results: list[Result]) -> str:
    """The first result is the base: each ratio is another engine's figure over its figure."""
    setup = plan.setup
    names = [result.engine for result in results]
    lines: list[Line] = []
    if plan.cold:
        lines += [["cold", *names], *_times(plan, results, [result.cold_seconds for result in results]), []]
    lines += [["warm", *names], *_times(plan, results, [result.warm_seconds for result in results]), []]
    lines += [
        ["load time", *_cells([result.load_seconds for result in results], _format_time)],
        ["stored size", *_cells([result.stored_bytes for result in results], format_size)],
        ["peak memory, load", *_cells([result.load_peak_bytes for result in results], format_size)],
        ["peak memory, warm", *_cells([result.query_peak_bytes for result in results], format_size)],
    ]
    heading = (
        f"{setup.dataset.name}, {setup.layout} layout, {format_size(setup.memory_limit_bytes)} for each engine,"
        f" warm median of {plan.runs}. Ratios above 1 favour {names[0]}."
    )
    return "\n\n".join([heading, _align(lines), *(_problems(result) for result in results if not result.passed)])


def _times(plan: Plan, results: list[Result], times: list[dict[int, float]]) -> list[Line]:
    lines = []
    for number in plan.queries:
        cells = _cells([seconds.get(number) for seconds in times], _format_time)
        marks = ["! " if number in result.wrong or number in result.failed else "" for result in results]
        lines.append([f"Q{number}", *(mark + cell for mark, cell in zip(marks, cells, strict=True))])
    # Summaries cover the same queries for every engine, or a failure would flatter it.
    common = [number for number in plan.queries if all(number in seconds for seconds in times if seconds)]
    scope = "" if len(common) == len(plan.queries) else f" of {len(common)}"
    summaries: dict[str, Callable[[Iterable[float]], float]] = {"geometric mean": geometric_mean, "total": sum}
    for label, summary in summaries.items():
        values = [summary(seconds[number] for number in common) if seconds and common else None for seconds in times]
        lines.append([label + scope, *_cells(values, _format_time)])
    return lines


def _cells(values: list[float | None], show: Callable[[float], str]) -> Line:
    base, *others = values
    cells = ["-" if base is None else show(base)]
    for value in others:
        ratio = f"{value / base:.2f}x" if value is not None and base else ""
        cells.append(f"{'-' if value is None else show(value)} {ratio:>7}")
    return cells


def _format_time(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 10 else f"{seconds:.1f} s"


def _align(lines: list[Line]) -> str:
    widths = [max(map(len, column)) for column in zip(*filter(None, lines), strict=True)]
    return "\n".join(
        "   ".join(cell.rjust(widths[i]) if i else cell.ljust(widths[i]) for i, cell in enumerate(line)).rstrip()
        for line in lines
    )


def _problems(result: Result) -> str:
    """Staddle's problems in full, a peer's in a line each."""
    problems = {f"Q{number} failed": text for number, text in result.failed.items()}
    problems |= {f"Q{number} differs from DuckDB": text for number, text in result.wrong.items()}
    if result.aborted:
        problems["stopped early"] = result.aborted
    return "\n".join(
        f"! {result.engine} {what}:"
        + (f"\n{indent(text, '    ')}" if result.engine == "staddle" else f" {shorten(text, 160)}")
        for what, text in problems.items()
    )
