"""Runs the sides of a comparison in turns, and checks that they compute the same."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cases import Case, picks
from sides import Side, load

# A peer that takes this much longer than the best gets no further turns.
CLEARLY_SLOWER = 1.3
# Small enough that rounding does not steer the check's second loss.
CHECK_RATE = 1e-6


@dataclass
class Bench:
    threads: int
    rounds: int
    seconds: float
    budget: float
    batch: int | None
    filters: Sequence[str]
    pythons: Sequence[str]
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    sides: dict[object, Side] = field(default_factory=dict)

    @property
    def build(self) -> Path:
        return Path(self.environment["LAZULITE_BUILD"])

    def chosen(self, cases: Iterable[Case]) -> list[Case]:
        return [
            replace(case.with_batch(self.batch or case.shape[0]), threads=self.threads)
            for case in cases
            if not self.filters or any(picks(part, case.workload) for part in self.filters)
        ]

    def cpp(self, number: int = 0) -> Side:
        return self.sides.setdefault(number, Side([str(self.build / "bin" / "train_step")], self.environment))

    def python(self) -> Side:
        command = [sys.executable, str(Path(__file__).with_name("python_step.py"))]
        return self.sides.setdefault("python", Side(command, self.environment))

    def peers(self, case: Case) -> list[Side]:
        """Each build of PyTorch, in each layout."""
        script = str(Path(__file__).with_name("torch_step.py"))
        return [
            self.sides.setdefault(
                (python, last), Side([python, script], self.environment, channels_last=last)
            )
            for python in self.pythons
            for last in ((True, False) if case.takes_images else (False,))
        ]

    def stop(self) -> None:
        for side in self.sides.values():
            side.stop()

    def take_turns(self, ours: Sequence[Side], peers: Sequence[Side] = (), least: int = 1) -> None:
        """A first step each, and then rounds: `least` of them even if the budget is spent."""
        end = time.perf_counter() + self.budget
        for side in (*ours, *peers):
            side.ask("run", seconds=0, steps=1)
        for done in range(self.rounds):
            if done >= least and time.perf_counter() > end:
                break
            for side in (*ours, *peers):
                side.take_turn(self.seconds)
            best = [min(turn["ms"] for turn in peer.turns) for peer in peers]
            peers = [peer for peer, ms in zip(peers, best, strict=True) if ms < CLEARLY_SLOWER * min(best)]

    def against_pytorch(self, case: Case, ours: Sequence[Side], least: int = 1) -> Side:
        """Returns the fastest peer."""
        peers = self.peers(case)
        load(*((side, case) for side in (*ours, *peers)))
        self.take_turns(ours, peers, least)
        return min(peers, key=lambda peer: peer.ms)


def same_loss(case: Case, peer: Side, ours: Sequence[Side]) -> str:
    """Compares the loss on one batch before and after a step. A model file has PyTorch's first weights."""
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "data": f"{folder}/data.safetensors",
            "weights": "" if case.file else f"{folder}/w.safetensors",
        }
        expected, *found = (side.ask("check", rate=CHECK_RATE, **files) for side in (peer, *ours))
    rounding = (5e-2 if case.bf16 else 2e-4) * max(expected["before"], 0.1)
    allowed = {"before": rounding, "after": rounding + 0.05 * abs(expected["before"] - expected["after"])}
    for losses in found:
        for moment, limit in allowed.items():
            if not abs(losses[moment] - expected[moment]) <= limit:
                return f"NO: {losses[moment]:.5g}, not {expected[moment]:.5g}, {moment} a step"
    return "yes"


def geometric_mean(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}"
