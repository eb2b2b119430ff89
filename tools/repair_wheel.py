"""Makes a wheel that was built in the project's environment run without it: repair_wheel.py WHEEL FOLDER.

auditwheel copies the libraries in, but it leaves the C++ runtime to the system, whose own may be too old for
them. So it is shown copies of the libraries that know that runtime by another name.
"""

import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from auditwheel.architecture import Architecture
from auditwheel.elfutils import elf_file_filter, elf_find_versioned_symbols
from auditwheel.libc import Libc
from auditwheel.policy import WheelPolicies
from elftools.elf.elffile import ELFFile

ENVIRONMENT = Path(sys.prefix).resolve()
RUNTIME, PRIVATE_RUNTIME = "libstdc++.so.6", "libstdc++-private.so.6"
# Their headers are compiled into our own binaries.
HEADER_PACKAGES = {"cli11", "dlpack", "flatbuffers", "indicators", "nlohmann_json", "pybind11", "xxhash"}

Package = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def libraries_of(binaries: list[Path]) -> dict[str, Path]:
    """What they load from the environment, under the names by which they ask for it."""
    loaded = re.findall(r"^\t(\S+) => (.+) \(0x", output_of("ldd", *binaries), flags=re.M)
    files = {name: Path(path).resolve() for name, path in loaded}
    return {name: file for name, file in files.items() if file.is_relative_to(ENVIRONMENT)}


def without_unique_symbols(contents: bytes) -> bytes:
    """Makes them weak. The loader keeps one for each process, so two C++ runtimes would share state."""
    entry_size, info_offset, unique, weak = 24, 4, 10, 2
    table = ELFFile(io.BytesIO(contents)).get_section_by_name(".dynsym")
    changed = bytearray(contents)
    for at in range(table["sh_offset"] + info_offset, table["sh_offset"] + table["sh_size"], entry_size):
        if changed[at] >> 4 == unique:
            changed[at] = weak << 4 | changed[at] & 0xF
    return bytes(changed)


def detach(binary: Path, search_path: str) -> None:
    """Cuts a binary's ties to the environment."""
    output_of("strip", "--strip-unneeded", binary)
    output_of("patchelf", "--replace-needed", RUNTIME, PRIVATE_RUNTIME, binary)
    output_of("patchelf", "--force-rpath", "--set-rpath", search_path, binary)
    contents = binary.read_bytes()
    # conda writes its prefix into libraries, and OpenSSL would read its settings from there on any machine.
    prefix = bytes(ENVIRONMENT)
    contents = contents.replace(prefix, b"/dev/null".ljust(len(prefix), b"/")[: len(prefix)])
    # LLVM's OpenMP ends the process if another copy, such as that of conda's PyTorch, has taken this name.
    contents = contents.replace(b"__KMP_REGISTERED_LIB_", b"__KMP_LAZULITES_COPY_")
    binary.write_bytes(without_unique_symbols(contents))


def licence_files(package: Package) -> dict[Path, Path]:
    """Each by its name in the wheel. Most are in conda's cache, and not in the environment."""
    cached = Path(package["extracted_package_dir"], "info", "licenses")
    files = {file.relative_to(cached): file for file in files_in(cached)}
    files |= {
        Path(Path(name).name): ENVIRONMENT / name for name in package["files"] if "share/licenses/" in name
    }
    if not files:
        sys.exit(f"the licence of {package['name']} is not in conda's cache; create the environment anew")
    return files


def add_licences(libraries: list[Path], folder: Path) -> None:
    records = [json.loads(file.read_text()) for file in (ENVIRONMENT / "conda-meta").glob("*.json")]
    packages: dict[str, Package] = {record["name"]: record for record in records}
    paths = {str(library.relative_to(ENVIRONMENT)) for library in libraries}
    owners = {name for name, package in packages.items() if paths.intersection(package["files"])}
    index = "Built into this wheel or bundled with it. conda-forge's recipe of each names its source.\n\n"
    for name in sorted(owners | HEADER_PACKAGES):
        index += f"{name} {packages[name]['version']}: {packages[name]['license']}\n"
        for relative, file in licence_files(packages[name]).items():
            (folder / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name / relative)
    (folder / "INDEX.txt").write_text(index)
    # GCC's libraries bring only their exception to this licence.
    shutil.copyfile(licence_files(packages["binutils"])[Path("COPYING3")], folder / "GPL-3.0.txt")


def platform_of(binaries: list[Path]) -> str:
    """auditwheel's own tag would ask the system for the versions that the private runtime has."""
    versions = {
        version
        for _, elf in elf_file_filter(binaries)
        for library, version in elf_find_versioned_symbols(elf)
        if library != PRIVATE_RUNTIME
    }
    policies = WheelPolicies(libc=Libc.GLIBC, arch=Architecture.detect())
    return str(policies.versioned_symbols_policy({"system": versions}).name)


def repair(wheel: Path, output: Path, scratch: Path) -> None:
    output_of(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
    (tree,) = scratch.iterdir()
    binaries = [file for file in files_in(tree) if file.read_bytes().startswith(b"\x7fELF")]
    libraries = libraries_of(binaries)
    (metadata,) = tree.glob("*.dist-info")
    add_licences(list(libraries.values()), metadata / "licenses" / "bundled")

    copies = scratch / "libraries"
    copies.mkdir()
    for name, library in libraries.items():
        copy = copies / (PRIVATE_RUNTIME if name == RUNTIME else name)
        shutil.copyfile(library, copy)
        detach(copy, "$ORIGIN")
    for binary in binaries:
        folders = output_of("patchelf", "--print-rpath", binary).strip().split(":")
        detach(binary, ":".join([*(each for each in folders if each.startswith("$ORIGIN")), str(copies)]))

    output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", scratch, tree)
    (packed,) = scratch.glob("*.whl")
    # The compiler's start-up code marks the command as x86-64-v2, for which wheels have no tag.
    output_of(
        "auditwheel", "repair", "--disable-isa-ext-check", "-z", "0", "-w", scratch / "repaired", packed
    )
    (repaired,) = (scratch / "repaired").iterdir()
    platform = platform_of([*binaries, *copies.iterdir()])
    name = output_of(sys.executable, "-m", "wheel", "tags", "--platform-tag", platform, repaired).strip()
    output.mkdir(parents=True, exist_ok=True)
    print("wrote", shutil.move(repaired.with_name(name), output / name))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        repair(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
