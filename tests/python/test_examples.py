"""The programs in examples/ reach their accuracy."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lazulite as lz
from lazulite.nn import functional as F

ROOT = Path(__file__).resolve().parents[2]


def last_line(*command):
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(output)
    return output.splitlines()[-1]


def test_the_demo_learns_the_new_digits():
    before, after = re.fullmatch(
        r"held-out accuracy: ([\d.]+)% -> ([\d.]+)%", last_line(ROOT / "run", "demo")
    ).groups()
    assert float(before) < 50 and float(after) >= 95


def check_int8_accuracy(model, data):
    def part(prefix):
        return [
            lz.data.read_idx(data / f"{prefix}-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1")
        ]

    def batches(images, labels, size, count):
        for first in range(0, size * count, size):
            grey = (lz.array(np.asarray(images)[first : first + size, None]) / 255 - 0.29) / 0.35
            x = F.interpolate(grey, (64, 64), mode="bilinear").expand(-1, 3, -1, -1)
            yield x.numpy(), np.asarray(labels)[first : first + size].astype(np.int64)

    def accuracy(net):
        return sum(np.sum(net(x).numpy().argmax(1) == y) for x, y in batches(*test, 100, 100)) / 100

    train, test = part("train"), part("t10k")
    samples = [x for x, _ in batches(*train, 64, 4)]
    exact = accuracy(model)
    calibrated = accuracy(lz.quantize(model, activations="static", samples=samples))
    print(f"float32: {exact}%, calibrated: {calibrated}%", flush=True)

    steps = 40
    prepared = lz.prepare_quantization_aware(model, samples)
    optimizer = lz.optim.AdamW(prepared.parameters(), lr=5e-5)
    schedule = lz.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for x, y in batches(*train, 64, steps):
        optimizer.step(F.cross_entropy(prepared(x), y))
        schedule.step()
    trained = accuracy(lz.finish_quantization_aware(prepared))
    print(f"after quantisation-aware training: {trained}%")
    assert calibrated >= exact - 1 and trained >= exact - 0.5


@pytest.mark.models
def test_resnet18_learns_fashion_mnist_and_keeps_it_in_int8(tmp_path):
    from huggingface_hub import hf_hub_download

    data = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    assert data.is_dir(), (
        "install Debian's dataset-fashion-mnist, or set FASHION_MNIST to a folder with its four files"
    )
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    program = Path(os.environ["LAZULITE_BUILD"], "bin", "fashion_mnist")

    def accuracy(*options):
        line = last_line(program, weights, data, tmp_path / "tuned.lz", *options)
        return float(re.fullmatch(r"test accuracy: ([\d.]+)%", line)[1])

    exact = accuracy()
    assert exact >= 90
    check_int8_accuracy(lz.load(tmp_path / "tuned.lz"), data)
    # Other CPUs would run the same plans again.
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text().split():
        assert accuracy("bf16") >= exact - 0.5
