"""Times AdamW steps in Lazulite and in PyTorch, in turns, each side in a process of its own."""

import sys

from bench import Bench
from cases import UNTUNED
from command_line import make_parser, parse, run_suites
from suites import SUITES, TUNED


def main() -> None:
    parser = make_parser("train", __doc__, SUITES)
    parser.add_argument(
        "--peer-python",
        action="append",
        default=[],
        help="a Python with another build of PyTorch, also tried",
    )
    options = parse(parser, SUITES, TUNED | UNTUNED)
    bench = Bench(
        options.threads,
        options.rounds,
        options.seconds,
        options.budget,
        options.batch,
        options.filters,
        [*options.peer_python, sys.executable],
    )
    print("Times are the median of the turns' medians, ± half their range, for PyTorch's fastest variant.")
    if not run_suites(bench, SUITES, options):
        sys.exit("the two sides did not compute the same loss")


if __name__ == "__main__":
    main()
