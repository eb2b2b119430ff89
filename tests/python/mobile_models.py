"""Models converted to ncnn by pnnx and to MNN by its converter, and their answers in those packages."""

import copy
import warnings
from functools import cache

import exported_models
import numpy as np
import torch
from exported_models import CASES, export_folder
from torch import nn
from torch.nn import functional

from mobile_converters import to_mnn, to_ncnn


class Detector(nn.Module):
    """In the manner of YOLO: a focus stem, a pooling pyramid, a top-down path and decoded boxes."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(12, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU())
        self.down = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.LeakyReLU(0.1))
        self.mix = nn.Sequential(nn.Conv2d(24, 8, 1), nn.Mish())
        self.head = nn.Conv2d(16, 3 * 7, 1)
        self.register_buffer("anchors", torch.rand(1, 3, 1, 2) * 8)

    def forward(self, x):
        fine = self.stem(functional.pixel_unshuffle(x, 2))
        kept, pooled = self.down(fine).chunk(2, 1)
        coarse = self.mix(torch.cat([kept, pooled, functional.max_pool2d(pooled, 5, 1, 2)], 1))
        joined = torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1)
        found = self.head(joined).view(1, 3, 7, -1).permute(0, 1, 3, 2).sigmoid()
        centres, sizes, scores = found.split([2, 2, 3], -1)
        boxes = torch.cat([centres * 2 - 0.5, (sizes * 2) ** 2 * self.anchors], -1)
        return boxes.view(1, -1, 4), scores.reshape(1, -1, 3).softmax(-1)


class Restorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8, affine=True), nn.PReLU(8)),
            *(nn.PixelUnshuffle(2), nn.Conv2d(32, 8, 3, padding=2, dilation=2), nn.GroupNorm(2, 8), nn.ELU()),
            *(nn.AvgPool2d(3, 2, 1), nn.ConvTranspose2d(8, 12, 3, 2, 1, 1), nn.Softplus()),
            *(nn.PixelShuffle(2), nn.Upsample(scale_factor=2, mode="bilinear"), nn.Tanh()),
        )

    def forward(self, x):
        return self.layers(x)


class Recognizer(nn.Module):
    """Convolutions over time, then each kind of recurrent layer."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(5, 8, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2))
        self.lstm = nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 7, batch_first=True, bidirectional=True)
        self.head = nn.Linear(14, 4)

    def forward(self, x):
        return self.head(self.gru(self.lstm(self.front(x).transpose(1, 2))[0])[0]).log_softmax(-1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 16)
        self.layer = nn.TransformerEncoderLayer(16, 4, 24, activation="gelu", batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, ids):
        return self.head(self.layer(self.words(ids)).mean(1))


class Language(nn.Module):
    """Neither converter takes the masks that transformers builds, so this one gives its own."""

    def __init__(self, family, causal):
        super().__init__()
        self.model, self.causal = copy.deepcopy(exported_models.torch_model(family).model), causal
        self.model.set_attn_implementation("eager")

    def forward(self, ids):
        steps = torch.arange(ids.shape[1])
        hidden = (steps[None] > steps[:, None]) if self.causal else (steps[None] + steps[:, None] == 3)
        return self.model(ids, attention_mask=hidden[None, None] * -1e4)[0]


def tokens():
    return torch.randint(100, (1, 7))


OWN = {
    "own_mask_bert": (lambda: Language("bert", causal=False), tokens),
    "own_mask_llama": (lambda: Language("llama", causal=True), tokens),
    "detector": (Detector, lambda: torch.randn(1, 3, 32, 32)),
    "restorer": (Restorer, lambda: torch.randn(1, 3, 16, 16)),
    "recognizer": (Recognizer, lambda: torch.randn(1, 5, 12)),
    "encoder": (Encoder, tokens),
}


def sample(name, seed=0, size=0):
    """The inputs for one sample. `size` picks among those that the model was defined for."""
    torch.manual_seed(seed)
    inputs = [OWN[name][1]()] if name in OWN else CASES[name].inputs(1, CASES[name].sizes[size]).values()
    return [each.numpy() for each in inputs]


@cache
def torch_model(name):
    if name not in OWN:
        return exported_models.torch_model(name)
    torch.manual_seed(0)
    return OWN[name][0]().eval()


def _example(name):
    return tuple(map(torch.from_numpy, sample(name)))


def _pnnx_shapes(arrays):
    return ",".join(str(list(x.shape)).replace(" ", "") + "i64" * (x.dtype == np.int64) for x in arrays)


def ncnn_file(name, form="float32"):
    """The form "float16" has narrow weights, and "free" takes inputs of any size."""
    traced = export_folder() / "ncnn" / f"{name}_{form}.pt"
    if traced.with_suffix(".ncnn.param").exists():
        return traced.with_suffix(".ncnn.param")
    traced.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(torch_model(name), _example(name), check_trace=False).save(traced)
    options = [f"fp16={int(form == 'float16')}", f"inputshape={_pnnx_shapes(sample(name))}"]
    if form == "free":
        options.append(f"inputshape2={_pnnx_shapes(sample(name, size=1))}")
    return to_ncnn(traced, *options)


def _onnx_file(name, form):
    if name not in OWN:
        return exported_models.export(name, "script", form)
    path = export_folder() / f"{name}.script.fixed.onnx"
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(torch_model(name), _example(name), path, dynamo=False, opset_version=14)
    return path


def mnn_file(name, form="fixed", options=""):
    """From the ONNX export of that form, with the converter's options."""
    path = export_folder() / "mnn" / f"{name}.{form}{options.replace(' ', '')}.mnn"
    path.parent.mkdir(exist_ok=True)
    return path if path.exists() else to_mnn(_onnx_file(name, form), path, *options.split())
