"""The folder of model files, each made when it is first needed and then kept.

WORKLOAD_BATCH.onnx is PyTorch's export, and .safetensors has an input with PyTorch's answer. From the export
come .qdq.onnx, OpenVINO's .xml, .ncnn.param and .mnn. A conversion that fails leaves its messages in a file
that ends in .failed.
"""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from cases import Case

CONVERT = [sys.executable, str(Path(__file__).with_name("infer_convert.py"))]


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, case: Case, kind: str) -> Path:
        return self.folder / f"{case.workload}_{case.shape[0]}.{kind}"

    def export(self, cases: Iterable[Case]) -> None:
        """All in one process, since importing PyTorch takes longer than most exports."""
        missing = [path for case in cases if not (path := self.path(case, "onnx")).exists()]
        if missing:
            print(f"Exporting {', '.join(path.name for path in missing)}", file=sys.stderr)
            self.folder.mkdir(parents=True, exist_ok=True)
            subprocess.run([*CONVERT, *missing], check=True)

    def converted(self, case: Case, kind: str) -> Path | None:
        self.export([case])
        path, failure = self.path(case, kind), self.path(case, f"{kind}.failed")
        if not path.exists() and not failure.exists():
            print(f"Making {path.name}", file=sys.stderr)
            done = subprocess.run([*CONVERT, path], capture_output=True, check=False)
            if not path.exists():
                failure.write_bytes(done.stdout + done.stderr)
        return path if path.exists() else None
