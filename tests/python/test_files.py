"""Saving, loading and tracing from Python."""

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(np.arange(12, dtype=np.float32).reshape(6, 2))

    def forward(self, images, offset):
        features = images.reshape(images.shape[0], -1).relu()
        features.name = "features"
        return {"logits": features @ self.weight + offset, "extra": [features.sum(1)]}


def batch(rng, count):
    return rng.standard_normal((count, 2, 3), np.float32), rng.standard_normal((count, 1), np.float32)


@pytest.fixture
def saved(tmp_path):
    inputs = [lz.input((None, 2, 3), name="images"), lz.input((None, 1), name="offset")]
    lz.save(
        Net(), tmp_path / "net.lz", inputs=inputs, output_names=["logits", "mass"], metadata={"by": "test"}
    )
    return tmp_path / "net.lz"


def test_a_saved_module_declares_itself(saved):
    model = lz.load(saved)
    assert (model.input_names, model.output_names) == (["images", "offset"], ["logits", "mass"])
    assert model.input_types["images"] == ((-1, 2, 3), "float32")
    assert model.output_types["logits"] == ((-1, 2), "float32")
    assert (model.metadata, model.training, list(model.state_dict())) == ({"by": "test"}, False, ["weight"])


def test_it_is_called_by_position_or_by_name(saved, rng):
    images, offset = batch(rng, 5)
    model = lz.load(saved.read_bytes())
    for logits, _ in (
        model(images, offset),
        model(images, offset=offset),
        model({"offset": offset, "images": images}),
    ):
        assert_allclose(logits, Net()(lz.array(images), offset)["logits"], rtol=1e-5)
    with pytest.raises(lz.TypeError, match=r'expects "images": float32\[\?, 2, 3\]'):
        model(images.astype(np.float64), offset)
    with pytest.raises(lz.Error, match="twice"):
        model(images, images=images)


def test_examples_leave_the_leading_axis_free(rng):
    model = lz.load(lz.save_to_bytes(Net(), inputs=batch(rng, 1)))
    assert model(*batch(rng, 4))[0].shape == (4, 2)


def test_a_part_is_loaded_or_extracted(saved, rng):
    head = lz.load(str(saved), inputs=["features", "offset"], outputs=["logits"])
    features = lz.input((None, 6))
    whole = lz.extract([features], [head(features, np.zeros((1, 1), np.float32)) * 2])
    assert whole(np.ones((1, 6), np.float32)).tolist() == [[60, 72]]
    assert next(whole.parameters()) is head.weight


def test_errors_name_their_cause(saved, tmp_path):
    with pytest.raises(lz.FileError, match=r"absent\.lz.*No such file"):
        lz.load(tmp_path / "absent.lz")
    with pytest.raises(lz.FileError, match="truncated"):
        lz.load(saved.read_bytes()[:-1])
    with pytest.raises(lz.Error, match="inputs"):
        lz.save(Net(), saved)

    class Average(nn.Module):
        def forward(self, x):
            return x.sum() / len(x)

    with pytest.raises(lz.Error, match="baked in"):
        lz.trace(Average(), [np.ones(3)])


def test_a_python_exception_only_rules_out_its_size():
    class Even(nn.Module):
        def forward(self, x):
            assert len(x) % 2 == 0
            return x.reshape(len(x) // 2, 2)

    assert lz.trace(Even(), [np.ones(4)])(np.ones(10)).shape == (5, 2)


def test_safetensors_agree_with_the_formats_own_library(tmp_path):
    dtypes = (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool)
    tensors = {str(dtype): torch.arange(6).reshape(2, 3).to(dtype) for dtype in dtypes}
    safetensors.torch.save_file(tensors, tmp_path / "theirs.safetensors", {"format": "pt"})
    metadata = lz.load_safetensors_metadata(tmp_path / "theirs.safetensors")
    lz.save_safetensors(
        lz.load_safetensors(tmp_path / "theirs.safetensors"), tmp_path / "ours.safetensors", metadata
    )
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "ours.safetensors"), tensors)
    assert safetensors.safe_open(tmp_path / "ours.safetensors", "pt").metadata() == {"format": "pt"}

    lz.save(Net(), tmp_path / "net.safetensors")
    assert_array_equal(safetensors.torch.load_file(tmp_path / "net.safetensors")["weight"], Net().weight)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_a_built_in_model_takes_any_image_size_after_saving(name, rng):
    original = getattr(lz.models, name)().eval()
    loaded = lz.load(lz.save_to_bytes(original, inputs=lz.input((None, 3, None, None))))
    images = rng.standard_normal((1, 3, 33, 47), np.float32)
    assert_allclose(loaded(images), original(images), rtol=1e-4, atol=1e-6)


def test_a_transformer_takes_any_length_after_saving(rng):
    original = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    loaded = lz.load(lz.save_to_bytes(original, inputs=lz.input((None, None, 8))))
    for shape in ((1, 1, 8), (3, 5, 8)):
        tokens = rng.standard_normal(shape, np.float32)
        assert_allclose(loaded(tokens), original(tokens), rtol=1e-4, atol=1e-5)


def test_a_size_that_depends_on_data_cannot_reach_a_trace():
    class MeanOfPositives(lz.nn.Module):
        def __init__(self, count):
            super().__init__()
            self.count = count

        def forward(self, x):
            kept = x[x > 0]
            return kept.sum() / self.count(kept)

    for count in (lambda x: x.shape[0], lambda x: x.size(0), lambda x: x.numel(), len):
        with pytest.raises(lz.Error, match="not known while the graph is recorded"):
            lz.trace(MeanOfPositives(count), lz.ones(4))
    traced = lz.trace(MeanOfPositives(lambda x: lz.shape_of(x)[0]), lz.ones(4))
    assert traced([3.0, -1.0, 1.0]).item() == 2
