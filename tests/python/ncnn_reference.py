"""Runs a model in the ncnn package, in float32."""

import ncnn
import numpy as np


def run_ncnn(path):
    """A function from one sample's inputs to its outputs, all with a leading axis of 1."""
    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    assert net.load_param(str(path)) == 0
    assert net.load_model(str(path.with_suffix(".bin"))) == 0

    def run(inputs):
        with net.create_extractor() as extractor:
            for name, x in zip(net.input_names(), inputs, strict=True):
                blob = np.ascontiguousarray(x[0], np.int32 if x.dtype.kind == "i" else np.float32)
                extractor.input(name, ncnn.Mat(blob).clone())
            results = [extractor.extract(name) for name in sorted(net.output_names())]
            assert not any(status for status, _ in results)
            return [np.array(blob)[None] for _, blob in results]

    return run
