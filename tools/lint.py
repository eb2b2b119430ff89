"""Runs clang-format, clang-tidy, ruff and mypy on the given files and folders, or on the whole project.

Most of clang-tidy's time goes into headers, so it gets each folder as one unit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["LAZULITE_BUILD"])


@dataclass(frozen=True)
class Unit:
    compiler: tuple[str, ...]
    sources: list[Path]


def files_under(paths: list[Path]) -> list[Path]:
    found = []
    for path in paths:
        if not path.exists():
            sys.exit(f"lint: there is no {path}")
        if path.is_file():
            found.append(path)
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if name not in ("build", "dist") and name[0] != "."]
            found += [Path(folder, name) for name in names]
    return sorted(found)


def compilers_by_source() -> dict[Path, tuple[str, ...]]:
    compilers = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = tuple(
            word
            for word in words[: words.index("-o")]
            # Another compiler cannot read the precompiled header.
            if not word.startswith(("-Werror", "-flto", "-fno-fat", "-include")) and "cmake_pch" not in word
        )
        file = Path(entry["file"])
        joined = re.findall(r'#include "(.*)"', file.read_text()) if file.parent.name == "Unity" else [file]
        compilers.update({Path(source).resolve(): flags for source in joined})
    return compilers


def units_of(sources: list[Path]) -> list[Unit]:
    """Leaves out a source that the build does not compile."""
    compilers = compilers_by_source()
    groups = defaultdict(list)
    for source in sources:
        if source in compilers:
            # A Highway source includes itself, and a program has private names of its own.
            alone = re.search(r"HWY_TARGET_INCLUDE|^int main\(", source.read_text(), re.M)
            groups[compilers[source], source if alone else source.parent].append(source)
    return [Unit(compiler, group) for (compiler, _), group in groups.items()]


def tidy(unit: Unit) -> str:
    """Returns the findings."""
    with tempfile.TemporaryDirectory() as folder:
        main = unit.sources[0]
        if len(unit.sources) > 1:
            main = Path(folder, "unit.cpp")
            main.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in unit.sources))
        # One instruction set's copy of a Highway kernel is enough to read.
        arguments = [*unit.compiler, "-w", "-DHWY_COMPILE_ONLY_STATIC", "-c", str(main)]
        entry = {"directory": str(BUILD), "file": str(main), "arguments": arguments}
        Path(folder, "compile_commands.json").write_text(json.dumps([entry]))
        result = subprocess.run(
            ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "-p", folder, str(main)],
            capture_output=True,
            text=True,
            check=False,
        )
    return "" if result.returncode == 0 else result.stdout or result.stderr


def passes_tidy(sources: list[Path]) -> bool:
    units = sorted(units_of(sources), key=lambda unit: -len(unit.sources))
    clean = True
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(tidy, units):
            print(findings, end="", flush=True)
            clean = clean and not findings
    return clean


def passes(command: list[str], files: list[Path] | list[str]) -> bool:
    return not files or subprocess.run([*command, *map(str, files)], cwd=ROOT, check=False).returncode == 0


def main() -> None:
    files = files_under([Path(name).resolve() for name in sys.argv[1:]] or [ROOT])
    cpp = [file for file in files if file.suffix in (".cpp", ".hpp")]
    python = [file for file in files if file.suffix in (".py", ".pyi")]
    package = [file for file in python if file.is_relative_to(ROOT / "python" / "lazulite")]
    scripts = [file for file in python if file not in package and not file.is_relative_to(ROOT / "tests")]
    # The package is checked as it is built, beside the stubs of its extension.
    os.environ["MYPYPATH"] = str(BUILD / "python")
    os.environ.pop("PYTHONPATH", None)
    mypy = ["mypy", "--no-error-summary"]
    results = {
        "clang-format": passes(["clang-format", "--dry-run", "--Werror"], cpp),
        "ruff format": passes(["ruff", "format", "--quiet", "--check"], python),
        "ruff": passes(["ruff", "check", "--quiet"], python),
        "mypy": passes(mypy, scripts) & passes([*mypy, "-p"], ["lazulite"] if package else []),
        "clang-tidy": passes_tidy([file for file in cpp if file.suffix == ".cpp"]),
    }
    if failed := [tool for tool, passed in results.items() if not passed]:
        sys.exit(f"lint: {', '.join(failed)} found faults")
    print(f"lint: {len(cpp)} C++ and {len(python)} Python files are clean")


if __name__ == "__main__":
    main()
