"""Times packages from image to result beside mmdeploy-runtime, and measures what dynamic batching gains.

mmdeploy-runtime has no setting for threads, so both sides use every core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import lazulite as lz
from report import Table
from sides import Side

HERE = Path(__file__).parent
TASKS = {
    "resnet18": "Classifier",
    "mobilenet_v2": "Classifier",
    "ssdlite": "Detector",
    "retinanet_r18": "Detector",
    "lraspp": "Segmentor",
    "deeplabv3": "Segmentor",
}
BATCHED = {"mlp_256": (1, 784), "mlp_1024": (1, 784), "resnet18_32px": (1, 3, 32, 32)}
NAMES = [*TASKS, *BATCHED]
CALLERS = 16


def agreement(task: str, ours: list[Any], theirs: list[Any]) -> float:
    """The share of pixels, labels or boxes that are the same. Nearly equal scores may change places."""
    if task == "Segmentor":
        return float(np.mean(np.equal(ours, theirs)))
    same = sum(
        any(np.allclose(row, other, rtol=1e-3, atol=0.01 if task == "Detector" else 0) for other in expected)
        for found, expected in zip(ours, theirs, strict=True)
        for row in found
    )
    return same / max(sum(map(len, ours)), sum(map(len, theirs)))


def compare(table: Table, package: Path, options: argparse.Namespace) -> None:
    task, results = TASKS[package.name], []
    sides = {
        name: Side([sys.executable, str(HERE / "pipelines_side.py")], os.environ)
        for name in ("lazulite", "mmdeploy")
    }
    try:
        for name, side in sides.items():
            side.ask("load", side=name, task=task, package=package)
            with tempfile.NamedTemporaryFile() as file:
                side.ask("check", path=file.name)
                results.append(json.load(file))
        for _ in range(options.rounds):
            for side in sides.values():
                side.take_turn(options.seconds, steps=3)
    finally:
        for side in sides.values():
            side.stop()
    ours, theirs = sides.values()
    table.add(
        f"{task}: {package.name}",
        ours.timing,
        theirs.timing,
        f"{theirs.ms / ours.ms:.2f}",
        f"{agreement(task, *results):.2%}",
    )


def throughput(pipeline: lz.Pipeline, sample: Any, callers: int, seconds: float) -> float:
    """Calls a second."""

    def call_until(end: float) -> int:
        calls = 0
        while time.perf_counter() < end:
            pipeline(sample)
            calls += 1
        return calls

    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(call_until, [start + seconds] * callers)) / (time.perf_counter() - start)


def gain(table: Table, package: Path, options: argparse.Namespace) -> None:
    sample = {"input": np.random.default_rng(0).standard_normal(BATCHED[package.name], np.float32)}
    plain, batched = (
        lz.Pipeline(package),
        lz.Pipeline(package, batching=lz.DynamicBatching(max_batch=CALLERS)),
    )
    # Each size of batch is planned once.
    for count in range(1, CALLERS + 1):
        batched([sample] * count)
    plain(sample)
    ways = (plain, 1), (plain, CALLERS), (batched, CALLERS)
    turns = [
        [throughput(pipeline, sample, callers, options.seconds) for pipeline, callers in ways]
        for _ in range(options.rounds)
    ]
    alone, together, joined = np.median(turns, 0)
    table.add(
        package.name,
        *(f"{rate:.0f}" for rate in (alone, together, joined)),
        f"{joined / max(alone, together):.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench pipelines", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that a side gets")
    parser.add_argument("--seconds", type=float, default=0.3, help="the least length of a turn")
    parser.add_argument("--files", type=Path, help="where packages are kept; by default in the build folder")
    parser.add_argument("--write", action="store_true", help="puts the results into docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no {', '.join(unknown)}")
    folder = options.files or Path(os.environ["LAZULITE_BUILD"], "benchmarks", "pipelines")
    packages = [folder / name for name in options.names or NAMES]
    if missing := [package for package in packages if not (package / "end2end.onnx").exists()]:
        subprocess.run([sys.executable, HERE / "pipelines_packages.py", *missing], check=True)
    for suite, names, measure, titles in [
        (
            "pipelines",
            list(TASKS),
            compare,
            ("image to result", "Lazulite, ms", "mmdeploy, ms", "speed-up", "same results"),
        ),
        (
            "batching",
            list(BATCHED),
            gain,
            ("calls a second", "1 caller", f"{CALLERS} callers", f"{CALLERS}, batched", "over the better"),
        ),
    ]:
        if chosen := [package for package in packages if package.name in names]:
            print()
            table = Table(suite)
            table.columns(*titles)
            for package in chosen:
                measure(table, package, options)
            if options.write:
                table.write()


if __name__ == "__main__":
    main()
