"""Models converted by pnnx, against the ncnn package."""

import numpy as np
import pytest
from mobile_checks import assert_matches_singly_and_in_a_batch, assert_tunes_and_converts
from ncnn_reference import run_ncnn

import lazulite as lz

pytestmark = pytest.mark.models

CONVOLUTIONAL = ["resnet18", "mobilenet_v2", "mobilenet_v3", "shufflenet", "squeezenet", "convnext"]
OTHERS = ["detector", "restorer", "recognizer", "encoder", "vit", "own_mask_bert", "own_mask_llama"]


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, "float32") for name in CONVOLUTIONAL + OTHERS]
    + [("efficientnet", "float16"), ("lraspp", "free")],
)
def test_it_matches_ncnn(name, form):
    from mobile_models import ncnn_file, sample

    path = ncnn_file(name, form)
    model = lz.load(path)
    for size in range(2 if form == "free" else 1):
        assert_matches_singly_and_in_a_batch(
            model, [sample(name, seed, size) for seed in range(4)], run_ncnn(path)
        )


@pytest.mark.parametrize("name", ["mobilenet_v2", "encoder"])
def test_it_tunes_and_converts(name, tmp_path):
    from mobile_models import ncnn_file, sample

    x = np.concatenate([sample(name, seed)[0] for seed in range(4)])
    assert_tunes_and_converts(lz.load(ncnn_file(name)), x, tmp_path)
