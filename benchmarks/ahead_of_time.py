"""Times generated C++ beside the runtime on one thread, and compares its arena with its live tensors."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import lazulite as lz
from generated_program import build, write_raw
from infer_files import Files
from infer_suites import WORKLOADS
from report import Table

MODELS = ["lenet", "mobilenet_v2", "resnet18", "minilm"]
# Takes the parameters, the input, the output and the seconds to run for, and prints each call's milliseconds.
TIMER = """#include <chrono>
#include <cstdio>
#include <cstdlib>
#include "net.h"
static compiled::net::Model model;
static compiled::net::Model::Params params;
int main(int, char** words) {
  using Clock = std::chrono::steady_clock;
  if (model.load(words[1], params) != compiled::net::Status::Ok) return 1;
  if (std::fread(&model.inputs.x, sizeof(model.inputs.x), 1, std::fopen(words[2], "rb")) != 1) return 1;
  const auto end = Clock::now() + std::chrono::duration<double>(std::atof(words[4]));
  for (auto start = Clock::now(); start < end; start = Clock::now()) {
    if (model.run() != compiled::net::Status::Ok) return 1;
    std::printf("%f\\n", std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  return std::fwrite(&model.outputs.y, sizeof(model.outputs.y), 1, std::fopen(words[3], "wb")) != 1;
}
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(path: Path, folder: Path, rounds: int, seconds: float) -> list[str]:
    model = lz.load(path)
    x = lz.load_safetensors(path.with_suffix(".safetensors"))["x"].numpy()
    compiled = lz.compile_to_cpp(model, folder, name="net")
    (folder / "timer.cpp").write_text(TIMER)
    start = time.perf_counter()
    program = build(folder, "-O3", "-march=native")
    build_seconds = time.perf_counter() - start

    result = folder / "y.raw"
    generated: list[str | Path] = [
        program,
        folder / "net.params",
        *write_raw(folder, [x]),
        result,
        str(seconds),
    ]
    runtime = [Path(os.environ["LAZULITE_BUILD"], "bin", "infer_call"), path]
    settings = [f"data={path.with_suffix('.safetensors')}", "threads=1", f"seconds={seconds}"]
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(statistics.median(map(float, output_of(*generated).split())))
        theirs.append(float(dict(pair.split("=") for pair in output_of(*runtime, *settings).split())["ms"]))
    expected = model(x).numpy().ravel()
    error = np.abs(np.fromfile(result, np.float32) - expected).max() / np.abs(expected).max()
    if not error < 1e-4:
        sys.exit(f"{path.name}: generated code is {error:.1e} from the runtime")
    return [
        f"{statistics.median(theirs):.3f}",
        f"{statistics.median(ours):.3f}",
        f"{statistics.median(ours) / statistics.median(theirs):.2f}",
        f"{compiled.arena_bytes / 1024:.0f}",
        f"{compiled.arena_bytes / compiled.live_bytes:.3f}",
        f"{error:.0e}",
        f"{build_seconds:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench ahead_of_time", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=MODELS, help="by default %(default)s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each side in each round")
    parser.add_argument(
        "--files", type=Path, default=Path(os.environ["LAZULITE_BUILD"], "benchmarks", "infer")
    )
    parser.add_argument("--write", action="store_true", help="put the table into docs/performance.md")
    options = parser.parse_args()
    files = Files(options.files.absolute())
    cases = [WORKLOADS[workload].with_batch(1) for workload in options.workloads]
    files.export(cases)
    table = Table("ahead_of_time")
    table.columns(
        "batch 1, one thread",
        "runtime ms",
        "generated ms",
        "ratio",
        "arena KiB",
        "arena / live",
        "difference",
        "build s",
    )
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            table.add(
                case.workload,
                *measure(files.path(case, "onnx"), Path(folder), options.rounds, options.seconds),
            )
    if options.write:
        table.write()


if __name__ == "__main__":
    main()
