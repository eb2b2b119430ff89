"""What the Python sides share: the timing of steps, and the answers to the commands of sides.py."""

import os
import shlex
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Labels have a longer period than inputs, so no step repeats another and the model learns nothing by heart.
INPUT_SETS = 4
LABEL_SETS = 251

Settings = dict[str, str]
Report = dict[str, float]


def megabytes(field: str) -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(field) + 1]) / 1024


def items(text: str) -> list[str]:
    return text.split(",") if text else []


class Training(ABC):
    inputs: list[Any]
    labels: list[Any]
    optimizer: Any

    def __init__(self, settings: Settings) -> None:
        self.shape = tuple(map(int, items(settings["shape"])))
        self.lengths = list(map(int, items(settings["lengths"])))
        self.steps = 0
        self.first_ms = 0.0

    @abstractmethod
    def step(self, optimizer: Any, x: Any, labels: Any) -> float:
        """Returns the loss."""

    def time_step(self) -> float:
        x, labels = self.inputs[self.steps % INPUT_SETS], self.labels[self.steps % LABEL_SETS]
        if self.lengths:
            x = x[:, : self.lengths[self.steps % len(self.lengths)]].contiguous()
        start = time.perf_counter()
        self.step(self.optimizer, x, labels)
        ms = (time.perf_counter() - start) * 1e3
        self.first_ms = self.first_ms or ms
        self.steps += 1
        return ms

    def run(self, settings: Settings) -> Report:
        steps, end = int(settings["steps"]), time.perf_counter() + float(settings["seconds"])
        times: list[float] = []
        while len(times) < steps or time.perf_counter() < end:
            times.append(self.time_step())
        return {
            "ms": statistics.median(times),
            "total_ms": sum(times),
            "first_ms": self.first_ms,
            "peak_mb": megabytes("VmHWM:"),
            "resident_mb": megabytes("VmRSS:"),
        }

    def two_losses(self, optimizer: Any, x: Any, labels: Any) -> Report:
        return {"before": self.step(optimizer, x, labels), "after": self.step(optimizer, x, labels)}


def serve(load: Callable[[Settings], object]) -> None:
    # Libraries may print, also from C.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    loaded = None
    for line in sys.stdin:
        command, *words = shlex.split(line)
        settings = dict(word.split("=", 1) for word in words)
        if command == "load":
            del loaded  # before the next takes its memory
            loaded, report = load(settings), {}
        else:
            report = getattr(loaded, command)(settings)
        print(*(f"{name}={value}" for name, value in report.items()), file=answers, flush=True)
