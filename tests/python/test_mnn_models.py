"""Models converted by MNN's converter, against the MNN package."""

import numpy as np
import pytest
from mnn_reference import run_mnn
from mobile_checks import assert_matches_singly_and_in_a_batch, assert_tunes_and_converts

import lazulite as lz

pytestmark = pytest.mark.models

CONVOLUTIONAL = [
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3",
    "shufflenet",
    "squeezenet",
    "densenet",
    "convnext",
]
TRANSFORMERS = ["vit", "swin", "encoder", "own_mask_bert", "own_mask_llama", "roberta_eager"]
OTHERS = ["efficientnet", "lraspp", "detector", "restorer", "recognizer"]
FREE = ["shufflenet", "lraspp", "roberta_eager", "t5"]


def samples(name, size=0):
    from mobile_models import sample

    narrowed = {np.dtype(np.int64): np.int32}
    return [[x.astype(narrowed.get(x.dtype, x.dtype)) for x in sample(name, seed, size)] for seed in range(4)]


@pytest.mark.parametrize(
    ("name", "form"),
    [(name, "fixed") for name in CONVOLUTIONAL + TRANSFORMERS + OTHERS]
    + [(name, "default") for name in FREE],
)
def test_it_matches_mnn(name, form):
    from mobile_models import mnn_file

    path = mnn_file(name, form)
    model = lz.load(path)
    for size in range(1 if form == "fixed" else 2):
        # MNN's exponential and GELU are approximate.
        assert_matches_singly_and_in_a_batch(model, samples(name, size), run_mnn(path, model), 1e-3)


@pytest.mark.parametrize("name", ["mobilenet_v2", "encoder"])
def test_it_tunes_and_converts(name, tmp_path):
    from mobile_models import mnn_file

    x = np.concatenate([inputs[0] for inputs in samples(name)])
    assert_tunes_and_converts(lz.load(mnn_file(name)), x, tmp_path)
