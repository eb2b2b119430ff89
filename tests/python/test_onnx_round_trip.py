"""The onnx package's node cases, read and written again, give their stored results in ONNX Runtime."""

import re

import pytest
from onnx_export import open_checked, run
from test_onnx_cases import NODE_CASES, PLAIN_CASES, check, refused_nodes, stored, with_constant_operands

import lazulite as lz

CASES = [folder for folder in PLAIN_CASES if not refused_nodes(NODE_CASES[folder])]
# The expanded cases, and those that the reader takes at fixed sizes only.
LEFT_FIXED = re.compile(r"expanded|test_(det_|dft|stft|convtranspose_(kernel|output)_shape)")
RUNTIME_DIFFERS = {
    # It aligns the corners over the rounded size, and fails these cases as they are stored too.
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
    # It refuses a remainder by a constant 0 in the branch for an axis that is not chosen.
    "test_dft_irfft",
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trip") / "model.onnx"


def round_trip(model, folder, inputs, path):
    module = lz.load(model.SerializeToString())
    if "_not_larger" in folder.name or "_not_smaller" in folder.name:
        with pytest.raises(lz.Error, match="cannot express resize that keeps the aspect ratio"):
            lz.save(module, path)
        return
    lz.save(module, path)
    if folder.name not in RUNTIME_DIFFERS:
        session = open_checked(path)
        check(lambda *arrays: tuple(map(lz.array, run(session, *arrays))), folder, inputs)
    check(lz.load(path), folder, inputs)


def as_parameter(folder):
    """An expanded case is a long graph of ops that have cases of their own."""
    return pytest.param(folder, id=folder.name, marks=pytest.mark.models if "expanded" in folder.name else ())


@pytest.mark.parametrize("folder", [as_parameter(folder) for folder in CASES])
def test_node_case(folder, path):
    round_trip(NODE_CASES[folder], folder, stored(folder, "input"), path)


@pytest.mark.models
@pytest.mark.parametrize("folder", [f for f in CASES if not LEFT_FIXED.search(f.name)], ids=lambda f: f.name)
def test_node_case_with_constant_operands_and_free_sizes(folder, path):
    model, inputs = with_constant_operands(NODE_CASES[folder], folder)
    round_trip(model, folder, inputs, path)
