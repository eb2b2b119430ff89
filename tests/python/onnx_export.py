"""Makes a module of a function, and checks and runs ONNX files in ONNX Runtime."""

import onnx
import onnxruntime

import lazulite as lz


class Function(lz.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def open_session(source, optimize=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source if isinstance(source, bytes) else str(source), options)


def open_checked(path):
    onnx.checker.check_model(path, full_check=True)
    return open_session(path)


def run(session, *arrays):
    return session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)})
