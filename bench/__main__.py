"""The command line."""

import argparse
import math
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from bench import cache
from bench.careless import check_careless
from bench.changes import ROWS_PER_SCALE, check_changes
from bench.check import DEPLOYMENTS, Check
from bench.clients import PARTS, check_clients
from bench.costs import print_costs
from bench.dashboard import check_dashboard
from bench.data import Dataset
from bench.dbt_suite import SYSTEMS, run_dbt_suite
from bench.elasticity import FIGURES, check_elasticity
from bench.engines import ENGINES, Setup
from bench.errors import BenchError
from bench.external import run_suites
from bench.features import check_features
from bench.files import check_files
from bench.history import PARTS as HISTORY_PARTS
from bench.history import Sizes, check_history
from bench.measure import Plan
from bench.policies import check_policies
from bench.processes import isolated, unwind_on_sigterm
from bench.pruning import check_pruning
from bench.queries import read_queries
from bench.reference import reference_answers
from bench.resources import check_scale_out, check_tight
from bench.sizes import parse_size
from bench.suites import LAYOUTS, SUITES
from bench.timing import benchmark
from bench.views import check_views


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def scale(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def absolute(text: str) -> Path:
    return Path(text).resolve()


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f'"{name}" is not one of {", ".join(choices)}')
        return text.split(",")

    return parse


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", epilog="COMMAND --help lists a command's flags.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    timing = commands.add_parser("time", help="time Staddle beside its peers (the default)")
    check = commands.add_parser("check", help="check every answer, embedded and with three workers on SeaweedFS")
    pruning = commands.add_parser("pruning", help="measure the share of a clustered table that one month reads")
    changes = commands.add_parser("changes", help="time a MERGE, one-row UPDATEs and a key's cost to a load")
    history = commands.add_parser("history", help="time clones, upkeep after small commits, and a long history")
    views = commands.add_parser("views", help="time a query through a materialized view, and the view's upkeep")
    policies = commands.add_parser("policies", help="measure what a row policy and a mask add to a query")
    elasticity = commands.add_parser("elasticity", help="measure resizing, resuming, isolation, crowds and a slow S3")
    careless = commands.add_parser("careless", help="time carelessly written queries beside their careful twins")
    dashboard = commands.add_parser("dashboard", help="time small queries beside DuckDB, alone and in a crowd")
    scale_out = commands.add_parser("scale-out", help="time one worker against two, with one core each")
    tight = commands.add_parser("tight", help="measure time and real memory under a small memory limit")
    costs = commands.add_parser("costs", help="measure the cost of one commit, one worker and one file")
    files = commands.add_parser("files", help="time CSV and JSON loads and a query on JSON paths beside DuckDB")
    features = commands.add_parser("features", help="time each kind of statement by each protocol, beside DuckDB")
    data = commands.add_parser("data", help="generate the Parquet files and print their folder")
    suites = commands.add_parser("suites", help="run a folder's run.py suites and dbt_shop against new warehouses")
    clients = commands.add_parser("clients", help="time reads, loads and metadata calls beside PostgreSQL")
    dbt_suite = commands.add_parser("dbt-suite", help="run dbt's own adapter tests against Staddle and PostgreSQL")

    reusing = (timing, careless, dashboard, policies, scale_out, tight)
    for command in (pruning, changes, views, policies, elasticity, careless, dashboard):
        command.set_defaults(suite="tpch")
    for command in (timing, check, data, scale_out, tight):
        command.add_argument("--suite", choices=SUITES, default="tpch", help="default: tpch")
    scales = {check: 1, elasticity: 1, dashboard: 0.1}
    for command in (*reusing, check, pruning, history, views, elasticity, files, data):
        default = scales.get(command, 10)
        command.add_argument("--scale", type=scale, default=default, help="scale factor (default: %(default)s)")
    for command in (timing, check, scale_out, tight):
        command.add_argument("--queries", type=numbers, metavar="1,6", help="default: all")
    for command in reusing:
        command.add_argument("--reuse", action="store_true", help="keep loaded databases, and use those kept before")
        command.add_argument(
            "--layout",
            choices=LAYOUTS,
            default="plain",
            help="of Staddle's tables; where keys sorts them, peers are also timed sorted (default: plain)",
        )
        command.set_defaults(workers=None)
    for command in (timing, scale_out, files):
        command.add_argument("--runs", type=count, default=3, help="timed runs after one to warm up (default: 3)")
    serving = [*reusing, check, pruning, changes, history, views, elasticity, files, suites, clients, dbt_suite]
    serving.append(features)
    for command in (*serving, costs):
        command.add_argument(
            "--binary", type=absolute, default=str(cache.binary("release")), help="default: a release build"
        )
    for command in serving:
        command.add_argument(
            "--memory-limit", type=size, default="10GiB", help="for each engine; workers share it (default: 10GiB)"
        )

    timing.add_argument(
        "--engines",
        type=some_of(ENGINES),
        default="staddle,duckdb,duckdb-parquet,datafusion",
        help=f"any of {', '.join(ENGINES)}; ratios are to the first (default: %(default)s)",
    )
    timing.add_argument("--workers", type=count, help="worker processes (default: one worker, in the server)")
    timing.add_argument("--no-cold", action="store_true", help="leave out the cold runs")
    timing.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    tight.add_argument("--limit", type=size, default="1GiB", help="the small limit (default: 1GiB)")
    check.add_argument(
        "--deployments", type=some_of(DEPLOYMENTS), default=",".join(DEPLOYMENTS), help="default: %(default)s"
    )
    changes.add_argument("--rows", type=count, default=60_000_000, help="in the table, roughly (default: %(default)s)")
    history.add_argument(
        "--only", type=some_of(HISTORY_PARTS), default=",".join(HISTORY_PARTS), help="default: %(default)s"
    )
    history.add_argument("--commits", type=count, default=10_000, help="in the trickle (default: %(default)s)")
    history.add_argument("--versions", type=count, default=100_000, help="and as many files (default: %(default)s)")
    elasticity.add_argument("--only", type=some_of(FIGURES), default=",".join(FIGURES), help="default: %(default)s")
    elasticity.set_defaults(queries=None)
    files.add_argument("--json-bytes", type=size, default="5GB", help="of JSON Lines, roughly (default: 5GB)")
    features.add_argument("--rows", type=count, default=200_000, help="and ten times as many (default: %(default)s)")
    suites.add_argument("folder", type=Path)
    clients.add_argument("--only", type=some_of(PARTS), default=",".join(PARTS), help="default: %(default)s")
    clients.add_argument("--rows", type=count, default=10_000_000, help="to load and read (default: %(default)s)")
    clients.add_argument("--tables", type=count, default=5000, help="in the catalog (default: %(default)s)")
    clients.add_argument(
        "--embedded", action="store_true", help="keep the worker in the coordinator, whose memory then includes it"
    )
    dbt_suite.add_argument("-k", dest="keywords", default="", help="run only the tests that match, as in pytest")
    dbt_suite.add_argument("--systems", type=some_of(SYSTEMS), default=",".join(SYSTEMS), help="default: %(default)s")

    named = words and words[0] in (*commands.choices, "-h", "--help")
    return parser.parse_args(words if named else ["time", *words])


def setup_of(options: argparse.Namespace, dataset: Dataset) -> Setup:
    return Setup(dataset, options.memory_limit, options.binary, options.layout, options.workers)


def run(options: argparse.Namespace) -> bool:
    if options.command == "suites":
        return run_suites(options.folder, options.binary, options.memory_limit)
    if options.command == "costs":
        return print_costs(options.binary)
    if options.command == "files":
        return check_files(options.scale, options.json_bytes, options.binary, options.memory_limit, options.runs)
    if options.command == "features":
        return check_features(options.rows, options.binary, options.memory_limit)
    if options.command == "clients":
        return check_clients(
            options.binary, options.memory_limit, options.only, options.rows, options.tables, embedded=options.embedded
        )
    if options.command == "history":
        sizes = Sizes(Dataset(SUITES["tpch"], options.scale), options.commits, options.versions)
        return check_history(sizes, options.binary, options.memory_limit, options.only)
    if options.command == "dbt-suite":
        return run_dbt_suite(options.binary, options.memory_limit, options.systems, options.keywords)

    factor = options.rows / ROWS_PER_SCALE if options.command == "changes" else options.scale
    dataset = Dataset(SUITES[options.suite], factor)
    dataset.generate()
    if options.command == "data":
        print(dataset.folder)
        return True

    if options.command == "pruning":
        return check_pruning(dataset, options.binary, options.memory_limit)
    if options.command == "changes":
        return check_changes(dataset, options.binary, options.memory_limit)
    if options.command == "views":
        return check_views(dataset, options.binary, options.memory_limit)
    if options.command == "careless":
        return check_careless(setup_of(options, dataset), reuse=options.reuse)
    if options.command == "policies":
        return check_policies(setup_of(options, dataset), reuse=options.reuse)
    if options.command == "dashboard":
        return check_dashboard(setup_of(options, dataset), reuse=options.reuse)

    queries = read_queries(dataset.suite, options.queries)
    answers = isolated(partial(reference_answers, dataset, queries, options.memory_limit))
    if options.command == "elasticity":
        return check_elasticity(dataset, queries, answers, options.binary, options.memory_limit, options.only)
    if options.command == "check":
        return Check(dataset, queries, answers, options.binary, options.memory_limit).run(options.deployments)

    setup = setup_of(options, dataset)
    if options.command == "scale-out":
        return check_scale_out(Plan(setup, queries, answers, options.runs, cold=False, reuse=options.reuse))
    if options.command == "tight":
        return check_tight(Plan(setup, queries, answers, runs=1, cold=True, reuse=options.reuse), options.limit)
    plan = Plan(setup, queries, answers, options.runs, cold=not options.no_cold, reuse=options.reuse)
    return benchmark(plan, options.engines, options.json)


if __name__ == "__main__":
    unwind_on_sigterm()
    try:
        sys.exit(0 if run(parse_arguments(sys.argv[1:])) else 1)
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
