"""Times one AdamW training step in Lazulite and in PyTorch, in turns, each in a process of its own."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from torch_workloads import WORKLOADS

# Long enough for the last side's threads to stop spinning.
PAUSE_SECONDS = 0.25

COLUMNS = (
    "workload (batch)",
    "Lazulite ms",
    "PyTorch ms",
    "speed-up",
    "first step ms",
    "peak MB",
    "plans",
    "allocations",
)
WIDTHS = (24, 15, 15, 8, 13, 11, 5, 11)


class Side:
    """A process that steps for as long as it is told to, and then reports."""

    def __init__(self, command: list[str], stack: contextlib.ExitStack) -> None:
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.reports: list[dict[str, float]] = []
        self.run(0)
        self.reports.clear()

    def run(self, seconds: float) -> None:
        assert self.process.stdin and self.process.stdout
        print(seconds, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{self.process.args!r} stopped with status {self.process.wait()}")
        self.reports.append(json.loads(line))
        time.sleep(PAUSE_SECONDS)

    def median(self) -> float:
        return statistics.median(report["ms"] for report in self.reports)

    def timing(self) -> str:
        times = [report["ms"] for report in self.reports]
        digits = 3 if self.median() < 10 else 1
        return f"{self.median():.{digits}f} ±{(max(times) - min(times)) / 2 / self.median():.0%}"


def print_row(*cells: str) -> None:
    padded = [cell.rjust(width) for cell, width in zip(cells[1:], WIDTHS[1:], strict=True)]
    print("|", " | ".join([cells[0].ljust(WIDTHS[0]), *padded]), "|", flush=True)


def compare(name: str, options: argparse.Namespace) -> float:
    """Prints the workload's row and returns its speed-up."""
    shape = WORKLOADS[name].shape
    batch = options.batch or shape[0]
    arguments = [name, str(options.threads), str(batch)]
    peer = [options.peer_python, str(Path(__file__).with_name("torch_step.py")), *arguments]
    with contextlib.ExitStack() as stack:
        ours = Side([str(Path(os.environ["LAZULITE_BUILD"], "bin", "train_step")), *arguments], stack)
        peers = [Side(peer, stack)]
        if len(shape) == 4:
            peers.append(Side([*peer, "--channels-last"], stack))
        for _ in range(options.rounds):
            for side in (ours, *peers):
                side.run(options.seconds)
    best = min(peers, key=Side.median)
    speed_up = best.median() / ours.median()
    own, theirs = ours.reports[-1], best.reports[-1]
    print_row(
        f"{name} ({batch})",
        ours.timing(),
        best.timing(),
        f"{speed_up:.2f}",
        *(f"{own[key]:.0f} / {theirs[key]:.0f}" for key in ("first_ms", "peak_mb")),
        *(f"{own[key]:.0f}" for key in ("plans", "allocations")),
    )
    return speed_up


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="part of a workload's name")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, help="instead of each workload's own")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=1.0, help="the least length of a turn")
    parser.add_argument(
        "--peer-python", default=sys.executable, help="a Python with another build of PyTorch"
    )
    options = parser.parse_args()
    names = [
        name for name in WORKLOADS if not options.filters or any(part in name for part in options.filters)
    ]
    if not names:
        parser.error(f"no workload matches; there are {', '.join(WORKLOADS)}")
    if options.threads < 1 or options.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")

    print(
        f"One float32 AdamW step on {options.threads} threads: the median of {options.rounds} turns' medians,"
    )
    print("± half their range. On images PyTorch gets the faster of its two layouts. Pairs are Lazulite /")
    print("PyTorch. Plans built and allocations from the system are Lazulite's, after warm-up.\n")
    print_row(*COLUMNS)
    print_row(*("-" * width for width in WIDTHS))
    speed_ups = [compare(name, options) for name in names]
    print(f"\ngeometric mean of the speed-ups: {statistics.geometric_mean(speed_ups):.2f}")


if __name__ == "__main__":
    main()
