"""Looking into a loaded model, and running its file in ONNX Runtime."""

import re
from collections import Counter

import numpy as np
from comparing import as_tuple
from onnx_export import open_session

import lazulite as lz


def ops_of(model):
    """How often each op occurs in the model's graph."""
    outputs = model(*[lz.input(shape, dtype) for shape, dtype in model.input_types.values()])
    return Counter(re.findall(r'label="(\w+)', lz.to_dot(as_tuple(outputs))))


def runtime_for(source):
    """A function from named arrays to ONNX Runtime's outputs."""
    session = open_session(source, optimize=False)
    return lambda inputs: session.run(None, inputs)


def sample_by_sample(run, inputs):
    """What a model for one sample gives for each of a batch, joined."""
    count = len(next(iter(inputs.values())))
    results = [run({name: value[i : i + 1] for name, value in inputs.items()}) for i in range(count)]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]
