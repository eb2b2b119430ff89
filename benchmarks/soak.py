"""Mixes training, saving, loading and inference at changing shapes, and shows whether memory stays flat."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import lazulite as lz
from lazulite import nn
from python_step import Classifier
from report import Table
from step_server import megabytes

CLASSES = 10
WORDS = 1000
PERIODS = 10
# Of the last three periods' peak over that of the three before. The caches fill before those.
MOST_GROWTH = 1.03

random = np.random.default_rng(0)


def between(least: int, most: int) -> int:
    return int(random.integers(least, most + 1))


def floats(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


@dataclass
class Subject:
    model: nn.Module
    declared: lz.Variable
    draw: Callable[[], np.ndarray]

    def __post_init__(self) -> None:
        self.optimizer = lz.optim.AdamW(self.model.parameters(), lr=1e-4)


def subjects() -> list[Subject]:
    def block(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]

    layers = [*block(3, 16, 3, 2), *block(16, 32, 3), *block(32, 32, 3, 2, 32), *block(32, 64, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, CLASSES)]
    encoder = lz.models.bert(
        vocab_size=WORDS,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=128,
        add_pooling_layer=False,
    )
    return [
        Subject(
            nn.Sequential(*layers, *head),
            lz.input((None, 3, None, None)),
            lambda: floats(between(2, 8), 3, between(16, 64), between(16, 64)),
        ),
        Subject(
            Classifier(encoder, 64, 0, CLASSES),
            lz.input((None, None), lz.int64),
            lambda: random.integers(WORDS, size=(between(1, 8), between(4, 128))),
        ),
        Subject(
            Classifier(nn.LSTM(16, 32, batch_first=True), 32, -1, CLASSES),
            lz.input((None, None, 16)),
            lambda: floats(between(1, 16), between(2, 64), 16),
        ),
    ]


def step(model: nn.Module, optimizer: lz.optim.Optimizer, x: np.ndarray, label: int = 0) -> None:
    loss = nn.functional.cross_entropy(model(x), np.full(len(x), label))
    if between(0, 1):
        loss.item()
    optimizer.step(loss)


def one_round(subject: Subject, folder: Path) -> None:
    for _ in range(3):
        step(subject.model, subject.optimizer, subject.draw(), between(0, CLASSES - 1))
    with contextlib.suppress(IndexError):
        step(subject.model, subject.optimizer, subject.draw(), CLASSES)
    lz.save_checkpoint(folder / "state.lz", subject.model, subject.optimizer)
    lz.load_checkpoint(folder / "state.lz", subject.model, subject.optimizer)

    path = folder / str(random.choice(["model.lz", "model.onnx"]))
    lz.save(subject.model, path, inputs=[subject.declared])
    loaded = lz.load(path)
    loaded(subject.draw()).numpy()
    with ThreadPoolExecutor(2) as callers:
        list(callers.map(lz.ServedModel(loaded).run, [subject.draw() for _ in range(4)]))
    step(loaded.train(), lz.optim.SGD(loaded.parameters(), lr=1e-3, momentum=0.9), subject.draw())


def soak(seconds: float, table: Table) -> float:
    """Returns the growth that `MOST_GROWTH` bounds."""
    table.columns("minutes", "rounds", "plans made", "peak MB", "open files", "mappings")
    every, rounds, peaks, start = subjects(), 0, [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for period in range(1, PERIODS + 1):
            peak = 0.0
            while peak == 0 or time.monotonic() - start < seconds * period / PERIODS:
                one_round(every[rounds % len(every)], Path(folder))
                rounds += 1
                peak = max(peak, megabytes("VmRSS:"))
            peaks.append(peak)
            files, mappings = os.listdir("/proc/self/fd"), Path("/proc/self/maps").read_text().splitlines()
            counts = rounds, lz.statistics()["plans_built"], round(peak), len(files), len(mappings)
            table.add(f"{(time.monotonic() - start) / 60:.0f}", *map(str, counts))
    return max(peaks[-3:]) / max(peaks[-6:-3])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--write", action="store_true", help="puts the results into docs/performance.md")
    options = parser.parse_args()
    table = Table("soak")
    growth = soak(60 * options.minutes, table)
    if options.write:
        table.write()
    if growth > MOST_GROWTH:
        sys.exit(f"memory was still growing, by {growth - 1:.0%} over the last three rows")


if __name__ == "__main__":
    main()
