"""The command line and the table of a benchmark that times graphs at two sizes."""

import argparse
import gc
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import lazulite as lz
from report import Table

# Of the time for each node, from the small graph to the large. The large one outgrows the caches.
MOST_GROWTH = 2.5

# From a count of nodes and a scratch folder to the seconds of each phase.
Timer = Callable[[int, Path], Sequence[float]]


def compare_sizes(
    name: str, description: str | None, phases: Sequence[str], timers: dict[str, Timer]
) -> None:
    parser = argparse.ArgumentParser(prog=f"./run bench {name}", description=description)
    parser.add_argument("graphs", nargs="*", help=", ".join(timers))
    parser.add_argument("--nodes", type=int, nargs=2, default=(10_000, 100_000), metavar=("FEW", "MANY"))
    parser.add_argument("--write", action="store_true", help="puts the results into docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.graphs) - set(timers):
        parser.error(f"there is no graph {min(unknown)!r}; there are {', '.join(timers)}")
    few, many = options.nodes
    lz.set_num_threads(1)
    gc.disable()
    table, worst = Table(name), 0.0
    table.columns(f"seconds at {few:,} / {many:,} nodes", *(phase.rjust(14) for phase in phases))
    with tempfile.TemporaryDirectory() as folder:
        for graph in options.graphs or timers:
            small, large = (timers[graph](nodes, Path(folder)) for nodes in (few, many))
            pairs = list(zip(small, large, strict=True))
            table.add(graph.replace("_", " "), *(f"{first:.3f} / {second:.2f}" for first, second in pairs))
            worst = max(worst, *(second / many / (first / few) for first, second in pairs))
    table.note(f"The time for each node grows at most {worst:.1f} times.")
    if options.write:
        table.write()
    if worst > MOST_GROWTH:
        sys.exit("that is not linear")
