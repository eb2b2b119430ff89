"""Runs clang-format, clang-tidy, ruff and mypy on the given files and folders, or on the whole project.

Most of clang-tidy's time goes into headers, so it gets the sources that share compiler flags as one unit.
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
UNIT_SIZE = 12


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


def units_of(sources: list[Path]) -> list[Unit]:
    """Leaves out a source that the build does not compile."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in entries}
    groups = defaultdict(list)
    for source in sources:
        if source in commands:
            words = commands[source]
            # A Highway source includes itself, so it stands alone.
            alone = source if "HWY_TARGET_INCLUDE" in source.read_text() else None
            flags = [
                word
                for word in words[: words.index("-o")]
                # Another compiler cannot read the precompiled header, and without it a missing include shows.
                if not word.startswith(("-Werror", "-flto", "-fno-fat", "-include"))
                and "cmake_pch" not in word
            ]
            groups[tuple(flags), alone].append(source)
    return [
        Unit(compiler, group[start : start + UNIT_SIZE])
        for (compiler, _), group in groups.items()
        for start in range(0, len(group), UNIT_SIZE)
    ]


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
    if result.returncode == 0:
        return ""
    broken = {
        Path(name) for name in re.findall(r"^(.+?):\d+:\d+: .*\[clang-diagnostic-error", result.stdout, re.M)
    }
    if not broken or len(unit.sources) == 1:
        return result.stdout or result.stderr
    # Private names of two sources can clash in a unit. Those that failed are tried again without the others.
    apart = [source for source in unit.sources if source in broken]
    if len(apart) in (0, len(unit.sources)):
        apart = unit.sources[::2]
    rest = [source for source in unit.sources if source not in apart]
    return tidy(Unit(unit.compiler, apart)) + tidy(Unit(unit.compiler, rest))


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
