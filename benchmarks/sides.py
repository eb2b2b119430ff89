"""The processes that a comparison times in turns.

Each reads lines of a command and NAME=VALUE words, and answers each with a line of NAME=NUMBER words:

load    builds the model, the optimizer and the data of a case
run     takes at least `steps` steps, for at least `seconds`
check   takes two steps without dropout on the batch in `data`, from `weights` if given, and tells both
        losses; PyTorch writes the files first
count   PyTorch tells the GFLOP of a step's direct arithmetic
export  PyTorch writes the model to the ONNX file `path`

For inference, `load` opens `file` and answers once, `run` calls the model for `seconds`, and `callers` does
so from `count` threads.
"""

import dataclasses
import json
import signal
import statistics
import subprocess
from collections.abc import Mapping, Sequence

from cases import Case

Report = dict[str, float]


def word(name: str, value: object) -> str:
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    return json.dumps(f"{name}={int(value) if isinstance(value, bool) else value}", ensure_ascii=False)


class Side:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], **settings: object) -> None:
        """`settings` go with every case."""
        self.command, self.environment, self.settings = command, environment, settings
        self.process: subprocess.Popen[str] | None = None
        self.turns: list[Report] = []

    def send(self, command: str, **settings: object) -> None:
        if self.process is None:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=self.environment
            )
        self.process.send_signal(signal.SIGCONT)
        print(command, *(word(*item) for item in settings.items()), file=self.process.stdin, flush=True)

    def receive(self) -> Report:
        assert self.process and self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise ChildProcessError(f"{' '.join(self.command)} stopped with status {self.process.wait()}")
        # Or its idle threads would spin into the next side's turn.
        self.process.send_signal(signal.SIGSTOP)
        return {name: float(value) for name, value in (item.split("=") for item in line.split())}

    def ask(self, command: str, **settings: object) -> Report:
        self.send(command, **settings)
        return self.receive()

    def start_loading(self, case: Case) -> None:
        self.turns = []
        self.send("load", **dataclasses.asdict(case), **self.settings)

    def take_turn(self, seconds: float, steps: int = 1) -> None:
        self.turns.append(self.ask("run", seconds=seconds, steps=steps))

    def stop(self) -> None:
        """The next command starts a new process."""
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None

    @property
    def ms(self) -> float:
        return statistics.median(turn["ms"] for turn in self.turns)

    @property
    def timing(self) -> str:
        times = [turn["ms"] for turn in self.turns]
        return f"{self.ms:.{3 if self.ms < 10 else 1}f} ±{(max(times) - min(times)) / 2 / self.ms:.0%}"


def load(*pairs: tuple[Side, Case]) -> None:
    """All at once, since nothing is timed meanwhile."""
    for side, case in pairs:
        side.start_loading(case)
    for side, _ in pairs:
        side.receive()
