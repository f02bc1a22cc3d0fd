"""The side-by-side table."""

from collections.abc import Callable, Iterable, Iterator
from statistics import geometric_mean
from textwrap import indent, shorten

from bench.engines import ENGINES, SORTED
from bench.measure import Plan, Result
from bench.sizes import format_size

SLOWDOWN_ALLOWED = 1.5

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
    verdict = "\n".join(_verdict(results))
    return "\n\n".join(filter(None, [heading, _align(lines), verdict, *map(_problems, results)]))


def side_by_side(plan: Plan, title: str, results: list[Result], times: list[dict[int, float]]) -> str:
    """One set of times alone, with ratios to the first."""
    lines = [[title, *(result.engine for result in results)], *_times(plan, results, times)]
    return "\n\n".join(filter(None, [_align(lines), *map(_problems, results)]))


def _verdict(results: list[Result]) -> Iterator[str]:
    """Staddle's warm times against the fastest peer's, and against DuckDB's in its better order for the suite."""
    ours, *others = results
    if ours.engine != "staddle":
        return
    ratios = {
        peer.engine: {
            number: peer.warm_seconds[number] / seconds
            for number, seconds in ours.warm_seconds.items()
            if number in peer.warm_seconds
        }
        for peer in others
    }
    means = {peer: geometric_mean(each.values()) for peer, each in ratios.items() if each}
    if not means:
        return
    fastest = min(means, key=means.__getitem__)
    yield (
        f"The fastest peer is {fastest}. Staddle is {means[fastest]:.2f}x as fast,"
        f" by the geometric mean of {len(ratios[fastest])} warm queries."
    )
    if duckdb := min(means.keys() & {"duckdb", SORTED["duckdb"]}, key=means.__getitem__, default=None):
        worst_first = sorted(ratios[duckdb].items(), key=lambda item: item[1])
        slow = [f"Q{number} {1 / ratio:.2f}x" for number, ratio in worst_first if 1 / ratio > SLOWDOWN_ALLOWED]
        yield f"More than {SLOWDOWN_ALLOWED}x slower than {duckdb}: {', '.join(slow) or 'none'}."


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
    is_peer = result.engine in ENGINES and result.engine != "staddle"
    problems = {f"Q{number} failed": text for number, text in result.failed.items()}
    problems |= {f"Q{number} differs from DuckDB": text for number, text in result.wrong.items()}
    if result.aborted:
        problems["stopped early"] = result.aborted
    return "\n".join(
        f"! {result.engine} {what}:" + (f" {shorten(text, 160)}" if is_peer else f"\n{indent(text, '    ')}")
        for what, text in problems.items()
    )
