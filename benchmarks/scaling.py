"""Shows how the CPU time to load, plan and differentiate a graph grows with its size."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import lazulite as lz
from growth import compare_sizes
from lazulite.nn import functional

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


def seconds_of(graph: Graph, nodes: int, folder: Path) -> list[float]:
    """For each of `PHASES`. Planning is timed with its first run, and a step is AdamW's first."""
    declared, path = lz.input(BATCH), folder / "graph.lz"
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


if __name__ == "__main__":
    compare_sizes("scaling", __doc__, PHASES, {each.__name__: partial(seconds_of, each) for each in GRAPHS})
