"""Builds generated C++ and runs its driver, for the benchmark and for the tests."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

STRICT = ["-std=c++17", "-Wall", "-Wextra", "-Werror"]


def build(folder: Path, *flags: str, compiler: str = "g++") -> Path:
    """Compiles every source in `folder` into one program."""
    program = folder / "program"
    subprocess.run([compiler, *STRICT, *flags, *sorted(folder.glob("*.cpp")), "-o", program], check=True)
    return program


def write_raw(folder: Path, arrays: Sequence[NDArray[Any]]) -> list[Path]:
    paths = [folder / f"input{index}.raw" for index in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        array.tofile(path)
    return paths


def outputs_of(
    command: Sequence[str | Path], folder: Path, inputs: Sequence[NDArray[Any]], like: Sequence[NDArray[Any]]
) -> list[NDArray[Any]]:
    """Runs `command` with a file for each input and output. The outputs get the types of `like`."""
    paths = [folder / f"output{index}.raw" for index in range(len(like))]
    subprocess.run([*command, *write_raw(folder, inputs), *paths], check=True)
    return [np.fromfile(path, each.dtype).reshape(each.shape) for path, each in zip(paths, like, strict=True)]
