"""The test cases that ship in the onnx package, through `lz.load`."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, numpy_helper

import lazulite as lz

DATA = Path(onnx.__file__).parent / "backend/test/data"
PLAIN_TYPES = {
    getattr(TensorProto, name)
    for name in "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE".split()
}
STORED_DRAWS = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
NEED_FIXED_SIZES = re.compile(r"test_(det_|convtranspose_(kernel|output)_shape)")
REFUSED_OPS = {"ImageDecoder", "TreeEnsemble", "Gradient"}


def is_plain(model):
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)


def cases(*groups):
    folders = sorted(folder for group in groups for folder in (DATA / group).iterdir())
    return {
        folder: onnx.load(folder / "model.onnx") for folder in folders if not STORED_DRAWS.match(folder.name)
    }


NODE_CASES = cases("node")
PLAIN_CASES = [folder for folder, model in NODE_CASES.items() if is_plain(model)]
# The version converter does not reshape the slopes of opset 6's PRelu.
MODEL_CASES = {
    folder: model
    for folder, model in cases("simple", "pytorch-converted", "pytorch-operator").items()
    if "multiparam" not in folder.name
}


def stored(folder, role):
    count = len(list(folder.glob(f"test_data_set_0/{role}_*.pb")))
    return [
        numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{role}_{i}.pb"))
        for i in range(count)
    ]


def refused_nodes(model):
    return [node for node in model.graph.node if node.op_type in REFUSED_OPS]


def check(module, folder, inputs):
    results = module(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, expected in zip(results, stored(folder, "output"), strict=True):
        actual = result.numpy()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind != "f":
            assert_array_equal(actual, expected)
        else:
            # The package's own tolerances. The stored float16 results were rounded after every step.
            rtol = 2e-3 if expected.dtype == np.float16 else 1e-3
            # The stored inverse transforms have 2e-7 where the exact result is 0.
            assert_allclose(actual, expected, rtol=rtol, atol=3e-7 if "dft_inverse" in folder.name else 1e-7)


def load_and_check(model, folder):
    if nodes := refused_nodes(model):
        with pytest.raises(lz.FileError, match=f"not supported: .*{nodes[0].op_type} \\(node "):
            lz.load(model.SerializeToString())
    else:
        check(lz.load(model.SerializeToString()), folder, stored(folder, "input"))


@pytest.mark.parametrize("folder", PLAIN_CASES, ids=lambda folder: folder.name)
def test_node_case(folder):
    load_and_check(NODE_CASES[folder], folder)


def test_nearly_all_node_cases_are_supported():
    supported = [folder for folder in PLAIN_CASES if not refused_nodes(NODE_CASES[folder])]
    assert len(PLAIN_CASES) > 1500
    assert len(supported) > 0.99 * len(PLAIN_CASES)


def test_other_types_are_refused_or_read_as_bfloat16():
    for folder, model in NODE_CASES.items():
        if is_plain(model):
            continue
        types = {value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]}
        if types <= PLAIN_TYPES | {TensorProto.BFLOAT16}:
            assert lz.load(folder / "model.onnx").input_names == [value.name for value in model.graph.input]
        else:
            with pytest.raises(lz.Error, match="supported"):
                lz.load(folder / "model.onnx")


@pytest.mark.parametrize(
    "folder",
    [folder for folder, model in MODEL_CASES.items() if is_plain(model)],
    ids=lambda folder: folder.name,
)
def test_model_case(folder):
    model = MODEL_CASES[folder]
    if model.opset_import[0].version < 7 and not model.opset_import[0].domain:
        model = onnx.version_converter.convert_version(model, 7)
    load_and_check(model, folder)


def with_constant_operands(model, folder):
    """As exporters write it: all inputs but the first are initializers, and the first has free sizes."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    inputs = stored(folder, "input")
    for declared, value in zip(changed.graph.input[1:], inputs[1:], strict=True):
        changed.graph.initializer.append(numpy_helper.from_array(value, declared.name))
    for axis in changed.graph.input[0].type.tensor_type.shape.dim if inputs else []:
        axis.Clear()
    return changed, inputs[:1]


@pytest.mark.parametrize(
    "folder",
    [f for f in PLAIN_CASES if "expanded" not in f.name and not refused_nodes(NODE_CASES[f])],
    ids=lambda folder: folder.name,
)
def test_node_case_with_constant_operands_through_a_file(folder):
    model, inputs = with_constant_operands(NODE_CASES[folder], folder)
    if NEED_FIXED_SIZES.match(folder.name):
        with pytest.raises(lz.Error, match="size must be fixed"):
            lz.load(model.SerializeToString())
    else:
        check(lz.load(lz.save_to_bytes(lz.load(model.SerializeToString()))), folder, inputs)
