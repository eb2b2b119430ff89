"""Times single ops in Lazulite and in PyTorch, in turns in one process, from call to computed result."""

import argparse
import importlib
import itertools
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

import lazulite as lz
from ops_case import Case, Input

Work = Callable[[], object]
Tree = int | tuple["Tree", "Tree"]

# A ratio above this is marked.
SLOW = 1.2
NAME_WIDTH, CELL_WIDTH = 28, 25


def all_cases() -> Iterator[Case]:
    for path in sorted(Path(__file__).parent.glob("ops_*.py")):
        yield from getattr(importlib.import_module(path.stem), "CASES", [])


def variable(library: ModuleType, given: Input, seed: int, trainable: bool) -> Any:
    data = (
        np.random.default_rng(seed).standard_normal(given, np.float32) if isinstance(given, tuple) else given
    )
    return library.tensor(data, requires_grad=trainable and isinstance(given, tuple))


def activation(library: ModuleType, given: Input, seed: int, trainable: bool) -> Any:
    """A computed value. Given a parameter instead, Lazulite would keep the work on it from call to call."""
    x = variable(library, given, seed, trainable)
    if library is lz:
        x = x.clone()
        lz.read(x)
    return x


def op_work(library: ModuleType, case: Case, inputs: list[Input], backward: bool) -> Work:
    """The op alone, or with the gradients of its first result by every trainable input."""
    variables = [activation(library, given, seed, backward) for seed, given in enumerate(inputs)]

    def results() -> list[Any]:
        result = case.function(library, *variables)
        return list(result) if isinstance(result, tuple | list) else [result]

    if not backward:
        return (lambda: lz.read(results())) if library is lz else results

    trained = [x for x, given in zip(variables, inputs, strict=True) if isinstance(given, tuple)]
    first = results()[0]
    seed = activation(library, tuple(first.shape), len(inputs), False).to(first.dtype)
    if library is torch:
        return lambda: torch.autograd.grad(results()[0], trained, seed)
    lz.read(seed)

    def both_passes() -> None:
        outputs = results()
        lz.read([*outputs, *lz.grad(outputs[0], trained, seed)])

    return both_passes


def building_work(library: ModuleType) -> Work:
    """A hundred ops on a tiny variable. Lazulite only builds them; PyTorch cannot but compute them too."""
    x = variable(library, (4,), 0, True)

    def build() -> object:
        y = x
        for _ in range(50):
            y = (y + x).tanh()
        return y

    return build


def random_tree(generator: random.Random, leaves: int) -> Tree:
    if leaves == 1:
        return generator.randrange(100)
    left = generator.randrange(1, leaves)
    return random_tree(generator, left), random_tree(generator, leaves - left)


def tree_work(library: ModuleType) -> Work:
    """One SGD step of a recursive network on a tree that it has not seen before."""
    width = 64
    shapes = [(100, width), (2 * width, width), (width,), (width, 5)]
    words, weight, bias, head = parameters = [variable(library, shape, 0, True) for shape in shapes]
    optimizer = library.optim.SGD(parameters, lr=1e-3)
    label = variable(library, np.array([3]), 0, False)
    seeds = itertools.count()

    def encode(tree: Tree) -> Any:
        if isinstance(tree, int):
            return words[tree : tree + 1]
        return (library.cat([encode(tree[0]), encode(tree[1])], 1) @ weight + bias).tanh()

    def step() -> object:
        generator = random.Random(next(seeds))
        logits = encode(random_tree(generator, generator.randrange(10, 30))) @ head
        loss = library.nn.functional.cross_entropy(logits, label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def turn(work: Work, seconds: float) -> float:
    """The median time of the calls that fit."""
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        work()
        end = time.perf_counter()
        times.append(end - start)
        if end > deadline:
            return statistics.median(times)


class Table:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.ratios: list[float] = []

    def wants(self, name: str) -> bool:
        return not self.options.filters or any(part in name for part in self.options.filters)

    def measure(self, ours: Work, theirs: Work) -> tuple[float, float]:
        """Microseconds a call."""
        for work in (ours, theirs, ours, theirs):
            work()
        turns = [
            [turn(work, self.options.seconds) for work in (ours, theirs)] for _ in range(self.options.rounds)
        ]
        own, other = (statistics.median(side) * 1e6 for side in zip(*turns, strict=True))
        return own, other

    def cell(self, case: Case, inputs: list[Input], backward: bool) -> str:
        if backward and not case.backward:
            return ""
        own, other = self.measure(op_work(lz, case, inputs, backward), op_work(torch, case, inputs, backward))
        self.ratios.append(own / other)
        return f"{own:.1f} / {other:.1f} = {own / other:.2f}{'!' if own / other > SLOW else ' '}"


def print_row(name: str, cells: list[str]) -> None:
    print(
        "|",
        " | ".join([name.ljust(NAME_WIDTH), *(cell.rjust(CELL_WIDTH) for cell in cells)]),
        "|",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench ops", description=__doc__)
    parser.add_argument(
        "filters", nargs="*", metavar="FILTER", help="part of a row's name, 'building' or 'tree'"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=0.02, help="the least length of a turn")
    options = parser.parse_args()
    if options.threads < 1 or options.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")
    lz.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    table = Table(options)
    cases = [case for case in all_cases() if table.wants(case.name)]
    if not (cases or table.wants("building") or table.wants("tree")):
        parser.error("no row matches")

    print(
        f"Microseconds a call on {options.threads} threads: Lazulite / PyTorch {torch.__version__} = ratio."
    )
    if cases:
        print(f'"Backward" includes the forward pass. "!" marks a ratio above {SLOW}.\n')
        print_row("op", ["small forward", "small backward", "large forward", "large backward"])
        print_row("-" * NAME_WIDTH, ["-" * CELL_WIDTH] * 4)
        for case in cases:
            settings = itertools.product((case.small, case.large), (False, True))
            print_row(case.name, [table.cell(case, list(inputs), backward) for inputs, backward in settings])
        slow = sum(ratio > SLOW for ratio in table.ratios)
        print(f"\n{slow} of {len(table.ratios)} ratios are above {SLOW}")
        print(f"geometric mean of the ratios: {statistics.geometric_mean(table.ratios):.2f}")
    if table.wants("building"):
        own, other = table.measure(building_work(lz), building_work(torch))
        print(f"building and dropping one op: {own / 100:.2f} / {other / 100:.2f} = {own / other:.2f}")
    if table.wants("tree"):
        own, other = table.measure(tree_work(lz), tree_work(torch))
        print(f"a training step on a new tree: {own:.0f} / {other:.0f} = {own / other:.2f}")


if __name__ == "__main__":
    main()
