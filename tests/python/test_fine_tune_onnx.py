"""examples/fine_tune_onnx.cpp takes a default export of ResNet-18 to 90% on Fashion-MNIST."""

import gzip
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from comparing import assert_all_close
from loaded_graphs import runtime_for

import lazulite as lz


def read_idx(path, header_bytes):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


@pytest.mark.models
def test_the_tuned_file_is_accurate_in_onnx_runtime(tmp_path):
    import timm

    source, tuned = tmp_path / "resnet18.onnx", tmp_path / "tuned.onnx"
    torch.onnx.export(
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), torch.zeros(1, 3, 64, 64), source
    )
    data = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    program = Path(os.environ["LAZULITE_BUILD"], "bin", "fine_tune_onnx")
    printed = subprocess.run(
        [program, source, data, tuned], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    print(printed)
    accuracy = float(re.search(r"test accuracy: ([\d.]+)%", printed)[1])
    assert accuracy >= 90

    onnx.checker.check_model(tuned, full_check=True)
    grey = torch.tensor(read_idx(data / "t10k-images-idx3-ubyte.gz", 16)).view(-1, 1, 28, 28)
    model, run, answers = lz.load(tuned), runtime_for(tuned), []
    for batch in grey.split(500):
        images = torch.nn.functional.interpolate((batch / 255 - 0.29) / 0.35, 64, mode="bilinear")
        inputs = {model.input_names[0]: images.repeat(1, 3, 1, 1).numpy()}
        answers += run(inputs)
    assert_all_close([model(inputs).numpy()], answers[-1:])
    labels = read_idx(data / "t10k-labels-idx1-ubyte.gz", 8)
    assert 100 * np.mean(np.concatenate(answers).argmax(1) == labels) == pytest.approx(accuracy, abs=0.05)
