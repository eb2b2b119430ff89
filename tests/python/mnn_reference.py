"""Runs a model in the MNN package, in float32."""

import MNN
import numpy as np


def run_mnn(path, model, layout=MNN.expr.NCHW):
    """A function from inputs to outputs, in the order in which the loaded `model` has them."""
    runtime = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": 1},))
    runtime.set_external(f"{path}.weight")
    module = MNN.nn.load_module_from_file(
        str(path), model.input_names, model.output_names, runtime_manager=runtime
    )

    def variable(x):
        dtype = MNN.expr.float if x.dtype.kind == "f" else MNN.expr.int
        return MNN.expr.const(np.ascontiguousarray(x), list(x.shape), layout, dtype)

    def plain(y):
        y = MNN.expr.convert(y, MNN.expr.NCHW) if y.data_format == MNN.expr.NC4HW4 else y
        return np.array(y.read()).reshape(y.shape)

    return lambda inputs: [plain(y) for y in module.forward([variable(x) for x in inputs])]
