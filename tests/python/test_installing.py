"""The ways of installing in docs/installing.md. Those marked `installs` build the library anew."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_cpp_package import blocks, run

import lazulite as lz

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = Path(sys.prefix)
SYSTEM_PYTHON = Path("/usr/bin", f"python3.{sys.version_info.minor}")
# The environment comes last, for a system that has no CMake or compiler.
OUTSIDE = ["env", "-i", f"PATH=/usr/bin:{ENVIRONMENT}/bin"]

TUNE_IN_CPP = """
#include <lazulite/lazulite.hpp>
int main(int, char** words) {
  const auto model = lz::Module::load(words[1]);
  model->setIsTraining(true);
  const lz::VARP images = lz::constant(lz::randomNormal({6, 3, 16, 16}).read());
  const lz::VARP labels = lz::constant<int64_t>({0, 1, 2, 0, 1, 2}, {6});
  lz::AdamW optimizer(model->parameters(), {.lr = 0.02});
  for (int step = 0; step < 60; ++step) optimizer.step(lz::crossEntropy(model->forward(images), labels));
  lz::save(*model, words[2]);
  return lz::crossEntropy(lz::Module::load(words[2])->forward(images), labels).item<float>() < 0.05 ? 0 : 1;
}
"""

TUNE_IN_PYTHON = """
import os
model = lazulite.load("model.onnx").train()
images, labels = numpy.random.default_rng(0).standard_normal((6, 3, 16, 16), "f"), numpy.arange(6) % 3
optimizer = lazulite.optim.AdamW(model.parameters(), lr=0.02)
for _ in range(60):
    optimizer.step(lazulite.nn.functional.cross_entropy(model(images), labels))
lazulite.save(model, "tuned.onnx")
assert lazulite.nn.functional.cross_entropy(lazulite.load("tuned.onnx")(images), labels).item() < 0.05
square = numpy.ones((200, 200))
assert (lazulite.array(square) @ square).tolist() == (square @ square).tolist()
try:
    model(images[0, 0])
except lazulite.ShapeError:
    print(open("/proc/self/maps").read(), flush=True)
if os.fork() == 0:
    os._exit(model(images).argmax(1).tolist() != labels.tolist())
assert os.wait()[1] == 0
"""


@pytest.fixture(autouse=True)
def _model_and_photos(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    nn = lz.nn
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 7 * 7, 3))
    for name in ("model.onnx", "model.lz"):
        lz.save(model, name, inputs=[lz.input((-1, 3, 16, 16))])
    for name, colour in {"red": (200, 50, 50), "blue": (50, 50, 200)}.items():
        Path("photos", name).mkdir(parents=True)
        for number in range(10):
            pixels = rng.normal(colour, 10, (16, 16, 3)).astype(np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{number}.{'jpg' if number % 2 else 'png'}")


def configure(source, build, *options):
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)


def hidden(*packages):
    return [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages]


def user_project(folder, as_subdirectory=False, target="lazulite::lazulite"):
    whole, replacement = blocks("installing.md", "cmake")
    folder.mkdir()
    if as_subdirectory:
        whole = re.sub(r"find_package.*\n", replacement, whole)
        (folder / "lazulite").symlink_to(ROOT)
    (folder / "CMakeLists.txt").write_text(whole.replace("lazulite::lazulite", target))
    (folder / "main.cpp").write_text(TUNE_IN_CPP)
    return folder


def assert_tunes(build, extension):
    """Returns the names of the libraries that the program loads."""
    run(build / "tune", f"model.{extension}", f"tuned.{extension}")
    return set(re.findall(r"^\t(\w+)\.so", run("ldd", build / "tune"), flags=re.M))


def assert_command_tunes(command):
    words = "finetune model.onnx --data photos --output photos.onnx --json --restart".split()
    assert json.loads(run("env", "-i", command, *words))["accuracy"] == 1
    assert subprocess.run([command, "info"], capture_output=True, check=False).returncode == 2


def files_mapped_while_tuning(python, imports):
    return run("env", "-i", python, "-c", f"import {imports}\n{TUNE_IN_PYTHON}")


def test_the_missing_libraries_are_named_at_once():
    command = ["cmake", "-S", ROOT, "-B", "build", *hidden("dnnl", "Protobuf", "PNG", "Python")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    named = set(re.findall(r"conda-forge's (\w+)", result.stderr))
    assert named == {"onednn", "libprotobuf", "libonnx", "libpng", "python", "pybind11"}
    assert "--file environment.yml" in result.stderr


def test_a_subdirectory_is_optimised_and_joined_and_needs_no_formats(tmp_path):
    project = user_project(tmp_path / "my project", as_subdirectory=True, target="lazulite::runtime")
    options = ["-DLAZULITE_FORMATS=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_CXX_FLAGS="]
    configure(project, "build", *options, *hidden("ONNX", "Protobuf", "ICU", "Python", "GTest", "CLI11"))
    units = json.loads(Path("build/compile_commands.json").read_text())
    assert [Path(unit["file"]).name for unit in units if " -O2 " not in unit["command"]] == ["main.cpp"]
    assert any("Unity" in unit["file"] for unit in units)
    assert "BUILD_SHARED_LIBS" not in Path("build/CMakeCache.txt").read_text()


@pytest.mark.installs
def test_a_subdirectory_tunes_as_static_and_as_shared(tmp_path):
    project = user_project(tmp_path / "my project", as_subdirectory=True)
    for shared in (False, True):
        configure(project, "build", f"-DBUILD_SHARED_LIBS={shared}")
        run("cmake", "--build", "build")
        assert ("liblazulite" in assert_tunes(tmp_path / "build", "onnx")) == shared


@pytest.mark.installs
def test_an_installed_library_tunes_under_the_systems_compiler(tmp_path):
    """One build folder serves every variant, since they have the same objects."""
    fronts = [f"-DLAZULITE_{name}=OFF" for name in ("CLI", "PYTHON", "EXAMPLES", "TESTS")]
    for target, extension in (("lazulite", "onnx"), ("runtime", "lz")):
        project = user_project(tmp_path / target, target=f"lazulite::{target}")
        formats = target == "lazulite"
        for shared in (False, True):
            prefix, build = tmp_path / f"{target} {shared}", project / str(shared)
            configure(
                ROOT, "build", *fronts, f"-DLAZULITE_FORMATS={formats}", f"-DBUILD_SHARED_LIBS={shared}"
            )
            run("cmake", "--build", "build")
            run("cmake", "--install", "build", "--prefix", prefix, "--strip")
            run(*OUTSIDE, "cmake", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
            run(*OUTSIDE, "cmake", "--build", build)
            loaded = assert_tunes(build, extension)
            assert any(name.startswith("liblazulite") for name in loaded) == shared
            assert bool(loaded & {"libonnx", "libprotobuf", "libicuuc"}) == formats


@pytest.mark.installs
def test_pip_installs_the_last_commit_beside_the_environments_packages(tmp_path):
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
    run(python, "-m", "pip", "install", f"git+{ROOT.as_uri()}")
    assert str(tmp_path / "venv") in files_mapped_while_tuning(python, "torch, numpy, lazulite")
    assert_command_tunes(python.with_name("lazulite"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """LAZULITE_WHEEL may give the full path of one that is built already."""
    if given := os.environ.get("LAZULITE_WHEEL"):
        return Path(given)
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "run", "wheel", folder)
    (made,) = folder.iterdir()
    return made


@pytest.mark.installs
def test_the_wheel_has_one_library_its_licences_and_no_path_of_this_machine(wheel):
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        paths = re.compile(
            b"|".join(re.escape(bytes(each)) + b"/" for each in (ROOT, ENVIRONMENT, Path.home()))
        )
        assert [name for name in names if paths.search(archive.read(name))] == []
    assert sum("liblazulite" in name for name in names) == 1
    licensed = set(re.findall(r"licenses/bundled/([^/\s]+)/\S", "\n".join(names)))
    assert licensed >= {"onednn", "libopenblas", "libstdcxx", "llvm-openmp", "libexif", "cli11", "icu"}


@pytest.mark.installs
@pytest.mark.skipif(not SYSTEM_PYTHON.exists(), reason="the system's Python is of another version")
def test_the_wheel_tunes_under_the_systems_python(wheel, tmp_path):
    python = tmp_path / "bare venv/bin/python"
    run(SYSTEM_PYTHON, "-m", "venv", "--without-pip", "bare venv")
    run(sys.executable, "-m", "pip", "--python", python, "install", wheel)
    installed = {path.name.split("-")[0] for path in Path("bare venv").glob("lib/*/*/*.dist-info")}
    assert installed == {"lazulite", "numpy"}
    for imports in ("numpy, lazulite", "lazulite, numpy"):
        mapped = files_mapped_while_tuning(python, imports)
        assert "libstdc++-private" in mapped
        assert str(ENVIRONMENT) not in mapped
    assert_command_tunes(python.with_name("lazulite"))


@pytest.mark.installs
def test_the_wheel_tunes_beside_another_copy_of_openmp(wheel):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", ".", wheel)
    for imports in ("torch, numpy, lazulite", "lazulite, numpy, torch"):
        mapped = files_mapped_while_tuning(sys.executable, f"{imports}; torch.ones(10**6).sum()")
        assert "lazulite.libs/libgomp" in mapped
        assert "libomp.so" in mapped
