"""Quantised copies of models: weights alone, dynamic and static int8, training with rounding, and files."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from loaded_graphs import runtime_for
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lazulite as lz
from lazulite import nn
from lazulite.nn import functional as F

BIN = Path(os.environ["LAZULITE_BUILD"], "bin")
IMAGES = np.random.default_rng(1).standard_normal((4, 8, 3, 16, 16), np.float32)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, padding=1)
        self.norm = nn.BatchNorm2d(32)
        self.depthwise = nn.Conv2d(32, 32, 3, padding=1, groups=32, bias=False)
        self.mix = nn.Conv2d(32, 32, 3, padding=1, bias=False)
        self.last = nn.BatchNorm2d(32)
        self.fc = nn.Linear(32 * 64, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.stem(x))), 2)
        x = F.relu(x + self.last(self.mix(F.hardswish(self.depthwise(x)))))
        return self.fc(x.flatten(1))


@pytest.fixture(scope="module")
def net():
    lz.manual_seed(0)
    model = Net()
    model.norm.weight.write(np.linspace(-2, 2, 32, dtype=np.float32))
    model(IMAGES[0] + 1).numpy()  # moves the statistics
    return model.eval()


def error(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def kernels_of(model, x):
    model(x).numpy()
    with lz.Profiler() as profiler:
        model(x).numpy()
    return {op for row in profiler.rows() for op in row[0].split("+")}


KINDS = {
    "float16": ({"weights": "float16"}, 1.9, 1e-3),
    "int8": ({}, 3.7, 0.015),
    "int4": ({"weights": "int4"}, 5.5, 0.2),
    "dynamic": ({"activations": "dynamic"}, 3.7, 0.03),
    "static": ({"activations": "static"}, 3.7, 0.03),
    "static by extremes": ({"activations": "static", "calibration": "minmax"}, 3.7, 0.03),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_is_small_and_close_and_survives_files(kind, net, tmp_path):
    options, shrinking, tolerance = KINDS[kind]
    x = IMAGES[3]
    expected = net(x).numpy()
    small = lz.quantize(net, samples=list(IMAGES[:3]), **options)
    y = small(x).numpy()
    assert_array_equal(net(x).numpy(), expected)
    assert 0 < error(y, expected) < tolerance
    assert_allclose(small(x[:1]).numpy(), y[:1], atol=tolerance / 3 * np.abs(y).max())

    report = lz.compare_quantized(net, small, x, seconds=0)
    assert report.original_bytes / report.quantized_bytes > shrinking
    assert report.relative_error == pytest.approx(error(y, expected), rel=1e-3)
    assert report.largest_error == pytest.approx(np.abs(y - expected).max(), rel=1e-3)
    assert report.agreement == np.mean(y.argmax(1) == expected.argmax(1))
    assert report.original_seconds > 0 and report.quantized_seconds > 0
    if "activations" in options:
        kernels = kernels_of(small, x)
        assert {"integerConv", "integerMatmul"} <= kernels and not {"conv", "matmul"} & kernels

    lz.save(small, tmp_path / "small.lz")
    assert_array_equal(lz.load(tmp_path / "small.lz")(x).numpy(), y)
    lz.save(small, tmp_path / "small.onnx")
    onnx.checker.check_model(tmp_path / "small.onnx", full_check=True)
    assert error(runtime_for(tmp_path / "small.onnx")({small.input_names[0]: x})[0], y) < tolerance / 5
    assert error(lz.load(tmp_path / "small.onnx")(x), y) < tolerance / 5


def test_a_static_model_is_written_as_qdq_and_read_back_onto_integer_kernels(net, tmp_path):
    lz.save(lz.quantize(net, activations="static", samples=IMAGES[0]), tmp_path / "first.onnx")
    lz.save(lz.load(tmp_path / "first.onnx"), tmp_path / "second.onnx")
    for path in tmp_path / "first.onnx", tmp_path / "second.onnx":
        nodes = onnx.load(path).graph.node
        makers = {node.output[0]: node.op_type for node in nodes}
        layers = [node for node in nodes if node.op_type in ("Conv", "Gemm")]
        assert [makers[name] for node in layers for name in node.input[:2]] == ["DequantizeLinear"] * 8
        assert not {"BatchNormalization", "Round", "Cast"} & set(makers.values())
        kernels = kernels_of(lz.load(path), IMAGES[0])
        assert {"integerConv", "integerMatmul", "byteMaxPool"} <= kernels and "conv" not in kernels


def test_layers_can_be_left_out(net):
    small = lz.quantize(net, activations="static", samples=IMAGES[0], exclude=["stem", "fc"])
    assert {"stem.weight", "norm.weight", "fc.weight", "mix.weight_codes"} <= set(small.state_dict())
    assert {"conv", "matmul", "integerConv"} <= kernels_of(small, IMAGES[0])


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
def test_convolutions_in_code_are_narrowed_and_widened(weights, net):
    small = lz.quantize(net, weights)
    assert {"stem.weight_codes", "depthwise.weight_codes"} <= set(small.state_dict())
    assert "32, 32" in repr(small.mix)
    y = small(IMAGES[0]).numpy()
    lz.widen_weights(small)
    assert small.mix.weight.shape == net.mix.weight.shape
    assert_allclose(small(IMAGES[0]).numpy(), y, atol=1e-4)


def test_recurrent_and_transposed_weights_of_a_graph_are_narrowed(rng):
    class Other(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.ConvTranspose1d(6, 8, 4, stride=2)
            self.lstm = nn.LSTM(8, 16, batch_first=True)

        def forward(self, x):
            return self.lstm(self.up(x).transpose(1, 2))[0]

    model, x = Other().eval(), rng.standard_normal((2, 6, 5), np.float32)
    small = lz.quantize(model, samples=x)
    assert all(value.ndim == 1 for value in small.parameters())
    assert 0 < error(small(x), model(x)) < 0.02
    lz.widen_weights(small)
    assert set(small.state_dict()) == set(model.state_dict())


def test_dynamic_scales_keep_rows_apart(rng):
    layer = nn.Linear(64, 8, bias=False)
    x = rng.standard_normal((3, 64), np.float32) * np.float32([[1e4], [1e-4], [0]])
    y = lz.quantize(layer, activations="dynamic", samples=x)(x).numpy()
    assert error(y[1], layer(x).numpy()[1]) < 0.02
    assert_array_equal(y[2], 0)


def test_least_error_clips_an_outlier(rng):
    layer = nn.Linear(64, 8)
    x = rng.standard_normal((4096, 64), np.float32)
    x[0, 0] = 100

    def error_by(calibration):
        small = lz.quantize(layer, activations="static", samples=x, calibration=calibration)
        return error(small(x[1:]), layer(x[1:]))

    assert error_by("mse") < 0.8 * error_by("minmax")


def test_training_with_rounding_ends_in_the_same_int8_model(net, tmp_path):
    before = net.stem.weight.numpy().copy()
    prepared = lz.prepare_quantization_aware(net, list(IMAGES))
    optimizer = lz.optim.AdamW(prepared.parameters(), lr=1e-3)
    losses = []
    for _ in range(10):
        loss = F.cross_entropy(prepared(IMAGES[0]), np.arange(8))
        optimizer.step(loss)
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4
    assert_array_equal(net.stem.weight.numpy(), before)
    assert np.abs(prepared.state_dict()["stem.weight"].numpy() - before).max() > 1e-3

    lz.save(prepared, tmp_path / "prepared.lz")
    small = lz.finish_quantization_aware(lz.load(tmp_path / "prepared.lz"))
    assert error(small(IMAGES[1]), prepared.eval()(IMAGES[1])) < 3e-3
    assert str(small.state_dict()["mix.weight_codes"].dtype) == "int8"
    assert "conv" not in kernels_of(small, IMAGES[1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activations": "static"}, "sample batch"),
        ({"activations": "int8"}, "float32, dynamic and static"),
        ({"activations": "dynamic", "weights": "int4"}, "need int8 weights"),
        ({"activations": "static", "samples": [IMAGES[0], IMAGES[0] * np.nan]}, "a NaN or an infinity"),
        ({"activations": "static", "samples": [IMAGES[0], IMAGES[0, :, :2]]}, "sample batch 1"),
        ({"targets": ["nothing"]}, "matches no layer"),
    ],
)
def test_mistakes_are_named(options, words, net):
    with pytest.raises(lz.Error, match=words):
        lz.quantize(net, **options)


def test_only_a_prepared_model_is_finished(net):
    with pytest.raises(lz.Error, match="did not come from"):
        lz.finish_quantization_aware(net)


def test_the_command_reports_size_speed_and_error(net, tmp_path):
    def command(*arguments, status=0):
        line = [BIN / "lazulite", "quantize", "net.onnx", *arguments, "--seconds", "0"]
        result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout + result.stderr

    lz.save(net, tmp_path / "net.onnx", inputs=[IMAGES[0]])
    x = np.concatenate(IMAGES)[:30]
    np.save(tmp_path / "samples.npy", x)
    report = command("int8.lz", "--calibration", "samples.npy", "--json")
    small = lz.load(tmp_path / "int8.lz")
    assert report["relative_error"] == pytest.approx(error(small(x), net(x)), rel=0.05)
    assert report["original_bytes"] > 3.7 * report["quantized_bytes"] and report["quantized_seconds"] > 0
    assert "integerConv" in kernels_of(small, x)

    (tmp_path / "photos/cats").mkdir(parents=True)
    Image.new("RGB", (20, 30), "orange").save(tmp_path / "photos/cats/one.PNG")
    assert "error on the calibration inputs" in command("photos.onnx", "--calibration", "photos")
    assert "error on the made-up inputs" in command("half.onnx", "--weights", "float16")
    assert command("dynamic.lz", "--dynamic", "-i", "samples.npy", "--json")["inputs"] == "given"
    assert "need int8 weights" in command("bad.lz", "--dynamic", "--weights", "int4", status=1)
    assert not (tmp_path / "bad.lz").exists()
