"""Saves a module as ONNX, checks the file, and compares ONNX Runtime's answers with the module's."""

import numpy as np
import onnx
import onnxruntime

import lazulite as lz


class Function(lz.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_arrays(results):
    return [each.numpy() for each in (results if isinstance(results, tuple | list) else [results])]


def open_checked(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def run(session, *arrays):
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)})


def assert_same(actual, expected, tolerance=2e-5):
    for own, other in zip(actual, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        if other.dtype.kind == "f":
            scale = np.abs(other[np.isfinite(other)]).max(initial=0.1)
            np.testing.assert_allclose(own, other, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(own, other)
