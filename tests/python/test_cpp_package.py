"""The manual's C++ examples build against the installed package, and run."""

import os
import re
import subprocess
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), flags=re.M | re.S)


def as_program(fragments):
    body = "".join(fragments)
    return f"#include <iostream>\n#include <lazulite/lazulite.hpp>\nint main() {{\n{body}}}\n"


def run(*command, folder=None):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_examples_build_with_find_package_and_run(tmp_path):
    prefix, project = tmp_path / "installed here", tmp_path / "project"
    run("cmake", "--install", os.environ["LAZULITE_BUILD"], "--prefix", prefix, "--component", "library")
    project.mkdir()
    (readme,) = blocks("../README.md", "cpp")
    (serving,) = blocks("serving.md", "cpp")
    first, *later = blocks("getting-started-cpp.md", "cpp")
    (project / "main.cpp").write_text(first)
    (project / "training.cpp").write_text(
        as_program([f"{{{readme}}}", *later, *blocks("training.md", "cpp"), f"{{{serving}}}"])
    )
    listed = 'return lz::convertedOps("onnx").contains("acme::SoftCap") ? 0 : 1;'
    (project / "converter.cpp").write_text(as_program([*blocks("onnx-reader.md", "cpp"), listed]))
    (project / "CMakeLists.txt").write_text(
        blocks("getting-started-cpp.md", "cmake")[0]
        + "add_executable(training training.cpp)\ntarget_link_libraries(training PRIVATE lazulite::runtime)\n"
        + "add_executable(converter converter.cpp)\n"
        + "target_link_libraries(converter PRIVATE lazulite::lazulite)\n"
    )
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build")
    assert run(project / "build" / "app", folder=project) == blocks("getting-started-cpp.md", "text")[0]
    assert blocks("training.md", "text")[0] in run(project / "build" / "training", folder=project)
    run(project / "build" / "converter")


def test_one_header_brings_in_all_the_others():
    folder = DOCS.parent / "include"
    used = run(
        os.environ.get("CXX", "c++"),
        "-std=c++20",
        "-MM",
        "-Iinclude",
        "include/lazulite/lazulite.hpp",
        folder=DOCS.parent,
    )
    headers = [str(path.relative_to(folder)) for path in folder.rglob("*.hpp")]
    assert [header for header in headers if header not in used] == []
