"""Times the same ONNX files in Lazulite and in its peers, in turns, each side in a process of its own."""

import os
import sys
from pathlib import Path

from cases import UNTUNED
from command_line import make_parser, parse, run_suites
from infer_bench import OURS, PEERS, InferenceBench
from infer_files import Files
from infer_suites import SUITES, WORKLOADS


def main() -> None:
    parser = make_parser("infer", __doc__, SUITES)
    parser.set_defaults(seconds=0.25, budget=8)
    parser.add_argument("--sides", default=",".join(OURS | PEERS), help="some of %(default)s")
    parser.add_argument(
        "--files", type=Path, help="where model files are kept; by default in the build folder"
    )
    options = parse(parser, SUITES, WORKLOADS | UNTUNED)
    names = options.sides.split(",")
    for name in names:
        if name not in OURS | PEERS:
            parser.error(f"there is no side {name!r}; there are {', '.join(OURS | PEERS)}")
    if options.seconds <= 0:
        parser.error("--seconds must be more than 0")
    folder = options.files or Path(os.environ["LAZULITE_BUILD"], "benchmarks", "infer")
    bench = InferenceBench(
        options.threads,
        options.rounds,
        options.seconds,
        options.budget,
        options.batch,
        options.filters,
        pythons=[],
        files=Files(folder.absolute()),
        names=names,
    )
    print("Latencies are medians, with the 99th percentile in brackets. Speed-ups are over the fastest peer.")
    if not run_suites(bench, SUITES, options):
        sys.exit("Lazulite's answer is too far from PyTorch's")


if __name__ == "__main__":
    main()
