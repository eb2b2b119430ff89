"""Runs the converters that make ncnn and MNN files."""

import importlib.util
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def _run(command: Sequence[str | Path], result: Path) -> Path:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not result.exists():
        raise RuntimeError(f"{result.name} was not written:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return result


def to_ncnn(traced: Path, *options: str) -> Path:
    """The .param file that pnnx writes beside a TorchScript file."""
    package = importlib.util.find_spec("pnnx")
    assert package is not None and package.origin is not None
    return _run([Path(package.origin).with_name("pnnx"), traced, *options], traced.with_suffix(".ncnn.param"))


def to_mnn(source: Path, target: Path, *options: str) -> Path:
    """Converts an .onnx or .json file. The `mnnconvert` script would report each use to its makers."""
    code = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    files: list[str | Path] = ["--modelFile", source, "--MNNModel", target]
    return _run([sys.executable, "-c", code, "-f", source.suffix[1:].upper(), *files, *options], target)
