"""Starts the sides of an inference comparison on their files, and checks their answers."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import Bench
from cases import Case
from infer_files import Files
from sides import Report, Side

# Errors are distances from PyTorch's float32 answer, relative to its length. Peers may approximate more.
OUR_ERROR = 1e-3
PEER_ERROR = 3e-2


@dataclass(frozen=True)
class Runtime:
    title: str
    # The Python package, or nothing for our C++ program.
    package: str
    # The ending of its own format.
    kind: str = "onnx"


OURS = {"cpp": Runtime("C++", ""), "python": Runtime("Python", "lazulite")}
PEERS = {
    "onnxruntime": Runtime("ONNX Runtime", "onnxruntime"),
    "openvino": Runtime("OpenVINO", "openvino", "xml"),
    "ncnn": Runtime("ncnn", "ncnn", "ncnn.param"),
    "mnn": Runtime("MNN", "MNN", "mnn"),
}


@dataclass
class InferenceBench(Bench):
    files: Files = field(kw_only=True)
    names: Sequence[str] = field(kw_only=True)

    def exported(self, cases: Iterable[Case], batch: int) -> list[Case]:
        chosen = self.chosen(case.with_batch(batch) for case in cases)
        self.files.export(chosen)
        return chosen

    def among(self, runtimes: dict[str, Runtime], *names: str) -> list[Runtime]:
        return [runtimes[name] for name in names or runtimes if name in self.names]

    def start(self, runtime: Runtime, case: Case, file: Path, **settings: object) -> tuple[Side, Report]:
        """A new process that has loaded `file` and answered twice."""
        script = [sys.executable, str(Path(__file__).with_name("infer_runtimes.py"))]
        command = script if runtime.package else [str(self.build / "bin" / "infer_call")]
        side = self.sides[len(self.sides)] = Side(command, self.environment)
        data = self.files.path(case, "safetensors")
        side.ask(
            "load",
            runtime=runtime.package,
            file=file,
            data=data,
            threads=case.threads,
            bf16=case.bf16,
            **settings,
        )
        return side, side.ask("run", seconds=0)

    def start_peer(self, runtime: Runtime, case: Case, kind: str = "") -> tuple[Side, Report] | str:
        """On its own format unless `kind` is given. A text says why it takes no part."""
        # ncnn's models describe one sample, whatever the batch.
        file = self.files.converted(
            case.with_batch(1) if runtime.package == "ncnn" else case, kind or runtime.kind
        )
        if file is None:
            return "cannot convert"
        try:
            side, report = self.start(runtime, case, file)
        except ChildProcessError:
            return "cannot run"
        if kind or case.bf16 or report["error"] <= PEER_ERROR:
            return side, report
        return "wrong answer"

    def stop(self) -> None:
        super().stop()
        self.sides.clear()


def verdict(ours: Sequence[float], rounded_peers: Sequence[float] = ()) -> str:
    """In bfloat16 and int8 our error may be twice the largest of the peers'."""
    allowed = max([OUR_ERROR, *(2 * error for error in rounded_peers)])
    text = " / ".join(f"{error:.1e}" for error in (*ours[:1], *rounded_peers))
    return text if all(error <= allowed for error in ours) else f"NO: {text}"
