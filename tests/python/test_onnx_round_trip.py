"""The onnx package's node cases, read and written again, give their stored results in ONNX Runtime."""

import numpy as np
import pytest
from onnx_export import open_checked, run
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel
from test_onnx_cases import NODE_CASES, PLAIN_CASES, check, refused_nodes, stored, with_constant_operands

import lazulite as lz


@pytest.mark.parametrize("form", ["as stored", "constant operands"])
@pytest.mark.parametrize("folder", [f for f in PLAIN_CASES if not refused_nodes(NODE_CASES[f])], ids=lambda f: f.name)
def test_node_case(folder, form, tmp_path):
    model, inputs = NODE_CASES[folder], stored(folder, "input")
    if form == "constant operands":
        if "expanded" in folder.name:
            return
        model, inputs = with_constant_operands(model, folder)
    path = tmp_path / "model.onnx"
    lz.save(lz.load(model.SerializeToString()), path)
    check(lz.load(path), folder, inputs)
    session = open_checked(path)
    check(lambda *arrays: tuple(map(lz.array, run(session, *arrays))), folder, inputs)
