"""Models as ONNX Runtime's optimisers and quantisers write them."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
from torch import nn

import lazulite as lz

pytestmark = pytest.mark.filterwarnings("ignore")


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.LeakyReLU(0.1))
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5))

    def forward(self, x):
        x = self.stem(x)
        y = self.branch(x)
        return self.head(torch.cat([x + y, x * y.sigmoid()], 1)).mul(8).softmax(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 8, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lstm(x)[0]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
        config = transformers.BertConfig(
            vocab_size=50, initializer_range=0.2, attn_implementation="eager", **sizes
        )
        self.bert = transformers.BertModel(config)

    def forward(self, tokens, segments, mask):
        penalty = (1.0 - mask[:, None, None, :].float()) * -10000.0
        return self.bert(tokens, penalty, segments).last_hidden_state


def images(rng, count):
    return {"x": rng.standard_normal((count, 3, 8, 8), np.float32)}


def steps(rng, count):
    return {"x": rng.standard_normal((count, 5, 8), np.float32)}


def sentences(rng, count):
    shape = count, count + 4
    mask = np.arange(shape[1]) < rng.integers(2, shape[1], (count, 1))
    return {
        "tokens": rng.integers(0, 50, shape),
        "segments": rng.integers(0, 2, shape),
        "mask": mask.astype(np.int64),
    }


@pytest.fixture(scope="module")
def exports():
    torch.manual_seed(0)
    models = {}
    for module, inputs in (ConvNet(), images), (Recurrent(), steps), (Encoder(), sentences):
        example = inputs(np.random.default_rng(0), 2)
        free = {0: "batch", 1: "length"} if inputs is sentences else {0: "batch"}
        file = io.BytesIO()
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example.values())),
            file,
            dynamo=False,
            input_names=list(example),
            dynamic_axes=dict.fromkeys(example, free),
            opset_version=17,
        )
        models[inputs] = file.getvalue()
    return models


def session(path, level="ORT_DISABLE_ALL", optimized=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(optimized)
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def optimized(path, inputs):
    session(path.read_bytes(), "ORT_ENABLE_EXTENDED", path)


def fused(path, inputs):
    optimizer.optimize_model(str(path), "bert", num_heads=4, hidden_size=32, opt_level=0).save_model_to_file(
        str(path)
    )


def dynamic(path, inputs):
    # With all 8 bits, ONNX Runtime's own sums saturate on some CPUs.
    quantization.quantize_dynamic(
        onnx.load(path),
        path,
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def static(form):
    def quantize(path, inputs):
        batches = iter([inputs(np.random.default_rng(seed), 4) for seed in range(3)])

        class Calibration(quantization.CalibrationDataReader):
            def get_next(self):
                return next(batches, None)

        quantization.quantize_static(
            onnx.load(path),
            path,
            Calibration(),
            form,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return quantize


QDQ = static(quantization.QuantFormat.QDQ)
OPERATORS = static(quantization.QuantFormat.QOperator)
# A value that rounds the other way changes what follows by a step or two.
EXACT, STEPS = 1e-5, 0.02
CASES = {
    "fused convnet": (images, [optimized], "FusedConv", EXACT),
    "QDQ convnet": (images, [QDQ], "QuantizeLinear DequantizeLinear", STEPS),
    "QOperator convnet": (
        images,
        [OPERATORS],
        "QLinearConv QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu "
        "QLinearConcat QLinearAveragePool QLinearGlobalAveragePool QGemm QLinearSoftmax",
        STEPS,
    ),
    "dynamic convnet": (images, [dynamic], "ConvInteger MatMulInteger", STEPS),
    "dynamic LSTM": (steps, [dynamic], "DynamicQuantizeLSTM", STEPS),
    "optimised encoder": (sentences, [optimized], "BiasGelu FusedMatMul", EXACT),
    "fused encoder": (sentences, [fused], "SkipLayerNormalization BiasGelu", EXACT),
    "dynamic encoder": (sentences, [dynamic, optimized], "DynamicQuantizeMatMul MatMulIntegerToFloat", STEPS),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_what_onnx_runtime_gives(name, exports, tmp_path, rng):
    inputs, tools, ops, tolerance = CASES[name]
    path = tmp_path / "model.onnx"
    path.write_bytes(exports[inputs])
    for tool in tools:
        tool(path, inputs)
    assert set(ops.split()) <= {node.op_type for node in onnx.load(path).graph.node}
    module, oracle = lz.load(path), session(path)
    for count in 1, 3:
        batch = inputs(rng, count)
        expected = oracle.run(None, batch)[0]
        assert_allclose(module(**batch).numpy(), expected, rtol=0, atol=tolerance * np.abs(expected).max())
