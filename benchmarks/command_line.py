"""The options that train.py and infer.py share, and the loop over the chosen suites."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from bench import Bench
from report import Table

SomeBench = TypeVar("SomeBench", bound=Bench)


def make_parser(name: str, description: str | None, suites: Mapping[str, object]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"./run bench {name}",
        description=description,
        epilog="suites:\n" + "\n".join(f"  {name:12}{suite.__doc__}" for name, suite in suites.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="part of a workload's name")
    add(
        "--suite",
        default=next(iter(suites)),
        help="names from the list below with commas between them, or all",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--batch", type=int, help="instead of each workload's own")
    add("--rounds", type=int, default=5, help="the most turns that a side gets")
    add("--seconds", type=float, default=0.3, help="the least length of a turn")
    add("--budget", type=float, default=15, help="seconds after which a row starts no further round")
    add("--write", action="store_true", help="puts the results into docs/performance.md")
    return parser


def parse(
    parser: argparse.ArgumentParser, suites: Collection[str], workloads: Collection[str]
) -> argparse.Namespace:
    options = parser.parse_args()
    options.suites = list(suites) if options.suite == "all" else options.suite.split(",")
    for name in options.suites:
        if name not in suites:
            parser.error(f"there is no suite {name!r}; there are {', '.join(suites)}")
    for part in options.filters:
        if not any(part in name for name in workloads):
            parser.error(f"no workload matches {part!r}; there are {', '.join(workloads)}")
    if min(options.threads, options.rounds, 1 if options.batch is None else options.batch) < 1:
        parser.error("--threads, --rounds and --batch must be at least 1")
    return options


def run_suites(
    bench: SomeBench, suites: Mapping[str, Callable[[SomeBench, Table], None]], options: argparse.Namespace
) -> bool:
    """Returns whether the sides agreed in every row."""
    agrees = True
    try:
        for name in options.suites:
            print(f"\n{name}: {suites[name].__doc__}\n")
            start, table = time.perf_counter(), Table(name)
            suites[name](bench, table)
            print(f"({time.perf_counter() - start:.0f} s)")
            agrees &= not any(row[-1].startswith("NO") for row in table.rows)
            if options.write:
                table.write()
    except (ChildProcessError, BrokenPipeError) as error:
        sys.exit(str(error))
    finally:
        bench.stop()
    return agrees
