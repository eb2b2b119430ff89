"""The programs in examples/ reach their accuracy."""

import os
import re
import subprocess
from pathlib import Path

import pytest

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


@pytest.mark.models
def test_resnet18_learns_fashion_mnist(tmp_path):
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
    # Other CPUs would run the same plans again.
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text().split():
        assert accuracy("bf16") >= exact - 0.5
