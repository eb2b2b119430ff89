"""Times AdamW steps in Lazulite and in PyTorch, in turns, each side in a process of its own."""

import argparse
import os
import sys
import time

from bench import Bench
from cases import UNTUNED
from report import Table
from suites import SUITES, TUNED


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench train",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:12}{suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("filters", nargs="*", metavar="FILTER", help="part of a workload's name")
    add("--suite", default="main", help="names from the list below with commas between them, or all")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--batch", type=int, help="instead of each workload's own")
    add("--rounds", type=int, default=5, help="the most turns that a side gets")
    add("--seconds", type=float, default=0.3, help="the least length of a turn")
    add("--budget", type=float, default=15, help="seconds after which a row starts no further round")
    add(
        "--peer-python",
        action="append",
        default=[],
        help="a Python with another build of PyTorch, also tried",
    )
    add("--write", action="store_true", help="puts the tables and the chart into docs/performance.md")
    options = parser.parse_args()
    options.suites = list(SUITES) if options.suite == "all" else options.suite.split(",")
    for name in options.suites:
        if name not in SUITES:
            parser.error(f"there is no suite {name!r}; there are {', '.join(SUITES)}")
    for part in options.filters:
        if not any(part in name for name in TUNED | UNTUNED):
            parser.error(f"no workload matches {part!r}; there are {', '.join(TUNED | UNTUNED)}")
    if min(options.threads, options.rounds, 1 if options.batch is None else options.batch) < 1:
        parser.error("--threads, --rounds and --batch must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    pythons = [*options.peer_python, sys.executable]
    bench = Bench(
        options.threads,
        options.rounds,
        options.seconds,
        options.budget,
        options.batch,
        options.filters,
        pythons,
    )
    print("Times are the median of the turns' medians, ± half their range, for PyTorch's fastest variant.")
    agrees = True
    try:
        for name in options.suites:
            print(f"\n{name}: {SUITES[name].__doc__}\n")
            start, table = time.perf_counter(), Table(name)
            SUITES[name](bench, table)
            print(f"({time.perf_counter() - start:.0f} s)")
            agrees &= not any(row[-1].startswith("NO") for row in table.rows)
            if options.write:
                table.write()
    except (ChildProcessError, BrokenPipeError) as error:
        sys.exit(str(error))
    finally:
        bench.stop()
    if not agrees:
        sys.exit("the two sides did not compute the same loss")


if __name__ == "__main__":
    main()
