"""Looking into a loaded model, and running its file in ONNX Runtime."""

import re
from collections import Counter

import numpy as np
import onnxruntime

import lazulite as lz


def as_list(outputs):
    return [output.numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def ops_of(model):
    """How often each op occurs in the model's graph."""
    outputs = model(*[lz.input(shape, dtype) for shape, dtype in model.input_types.values()])
    return Counter(
        re.findall(r'label="(\w+)', lz.to_dot(outputs if isinstance(outputs, tuple) else [outputs]))
    )


def runtime_for(source):
    """A function from named arrays to ONNX Runtime's outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source if isinstance(source, bytes) else str(source), options)
    return lambda inputs: session.run(None, inputs)


def assert_all_close(actual, expected, tolerance=1e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-6)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)


def sample_by_sample(run, inputs):
    """What a model for one sample gives for each of a batch, joined."""
    count = len(next(iter(inputs.values())))
    results = [run({name: value[i : i + 1] for name, value in inputs.items()}) for i in range(count)]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]
