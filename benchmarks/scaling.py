"""Shows how the CPU time to load, plan and differentiate a graph grows with its size."""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lazulite as lz
from lazulite.nn import functional
from report import Table

# Of the time for each node, from the small graph to the large. The large one outgrows the caches.
MOST_GROWTH = 2.5
PHASES = ("load", "plan", "grad", "step")
BATCH = (2, 4, 4, 4)

random = np.random.default_rng(0)


def weight(*shape: int) -> lz.Variable:
    return lz.parameter(random.normal(0, 0.01, shape).astype(np.float32))


def chain(x: lz.Variable, nodes: int) -> lz.Variable:
    shared = weight(4)
    for _ in range(nodes // 2):
        x = lz.tanh(x + shared)
    return x


def fan_in(x: lz.Variable, nodes: int) -> lz.Variable:
    x = x * weight(4)
    return lz.cat([lz.tanh(x + branch / nodes) for branch in range(nodes // 2)])


def live_values(x: lz.Variable, nodes: int) -> lz.Variable:
    shared, kept = weight(4, 4), []
    for _ in range(nodes // 3):
        x = lz.tanh(x @ shared)
        kept.append(x)
    for earlier in reversed(kept):
        x = x + earlier
    return x


def residual(x: lz.Variable, nodes: int) -> lz.Variable:
    for _ in range(nodes // 4):
        x = x + lz.tanh(x @ weight(4, 4) + weight(4))
    return x


def convolutional(x: lz.Variable, nodes: int) -> lz.Variable:
    norm = lz.nn.BatchNorm2d(4).eval()
    for _ in range(nodes // 5):
        x = x + lz.relu(norm(functional.conv2d(x, weight(4, 4, 3, 3), padding=1))) * 1e-4
    return x


Graph = Callable[[lz.Variable, int], lz.Variable]
GRAPHS: list[Graph] = [chain, fan_in, live_values, residual, convolutional]


def seconds_of(graph: Graph, nodes: int, path: Path) -> list[float]:
    """For each of `PHASES`. Planning is timed with its first run, and a step is AdamW's first."""
    declared = lz.input(BATCH)
    lz.save(lz.extract([declared], [graph(declared, nodes)]), path)
    x = lz.array(random.normal(size=BATCH).astype(np.float32))
    lz.clear_cache()
    marks = [time.process_time()]
    model = lz.load(path)
    marks.append(time.process_time())
    with lz.no_grad():
        model(x).numpy()
    marks.append(time.process_time())
    lz.grad(model(x).mean(), list(model.parameters()))
    marks.append(time.process_time())
    lz.optim.AdamW(model.parameters()).step(model(x).mean())
    marks.append(time.process_time())
    return [float(each) for each in np.diff(marks)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench scaling", description=__doc__)
    parser.add_argument("graphs", nargs="*", help=", ".join(graph.__name__ for graph in GRAPHS))
    parser.add_argument("--nodes", type=int, nargs=2, default=(10_000, 100_000), metavar=("FEW", "MANY"))
    parser.add_argument("--write", action="store_true", help="puts the results into docs/performance.md")
    options = parser.parse_args()
    chosen = [graph for graph in GRAPHS if not options.graphs or graph.__name__ in options.graphs]
    if len(chosen) < len(set(options.graphs)):
        parser.error("there is no such graph")
    few, many = options.nodes
    lz.set_num_threads(1)
    gc.disable()
    table, worst = Table("scaling"), 0.0
    table.columns(f"seconds at {few:,} / {many:,} nodes", *(phase.rjust(14) for phase in PHASES))
    with tempfile.TemporaryDirectory() as folder:
        for graph in chosen:
            small, large = (seconds_of(graph, nodes, Path(folder, "graph.lz")) for nodes in (few, many))
            pairs = list(zip(small, large, strict=True))
            cells = (f"{first:.3f} / {second:.2f}" for first, second in pairs)
            table.add(graph.__name__.replace("_", " "), *cells)
            worst = max(worst, *(second / many / (first / few) for first, second in pairs))
    table.note(f"The time for each node grows at most {worst:.1f} times.")
    if options.write:
        table.write()
    if worst > MOST_GROWTH:
        sys.exit("that is not linear")


if __name__ == "__main__":
    main()
