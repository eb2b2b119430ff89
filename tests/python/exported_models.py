"""torchvision and transformers models, and their exports by both of PyTorch's exporters.

Exports take minutes, so they are kept in the folder that LAZULITE_EXPORTS names, if it is set.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch


@dataclass
class Case:
    build: Callable
    # From a batch size and a size (of an image, a text or a sound) to the named inputs.
    inputs: Callable
    sizes: tuple
    # For each input, the axes that follow the size.
    free_axes: dict = field(default_factory=dict)
    differentiable: bool = True
    batched: bool = True


class ByName(torch.nn.Module):
    """Gives a transformers model positional inputs and plain outputs."""

    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values):
        results = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(results[name] for name in self.outputs)


class Detections(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        (found,) = self.model([pixel_values[0]])
        return found["boxes"], found["scores"], found["labels"]


def images(batch, size):
    return {"pixel_values": torch.randn(batch, 3, size, size)}


def text(batch, size):
    lengths = size - 1 - torch.arange(batch) % 3
    return {
        "input_ids": torch.randint(3, 100, (batch, size)),
        "attention_mask": (torch.arange(size) < lengths[:, None]).long(),
    }


def answer(batch, size):
    return {f"decoder_{name}": value for name, value in text(batch, size).items()}


def translation(batch, size):
    return text(batch, size) | answer(batch, size - 2)


def speech(batch, size):
    return {"input_features": torch.randn(batch, 80, 3000)} | answer(batch, size)


def vision(build, sizes=(64, 96), **options):
    def from_torchvision():
        import torchvision

        return build(torchvision.models)

    free_axes = {"pixel_values": (2, 3)} if sizes[0] != sizes[1] else {}
    return Case(from_torchvision, images, sizes, free_axes, **options)


def transformer(build, inputs, outputs, sizes, free_axes, **options):
    def from_transformers():
        import transformers

        model = build(transformers)
        model.config.use_cache = False
        return ByName(model, list(inputs(1, sizes[0])), outputs)

    return Case(from_transformers, inputs, sizes, free_axes, **options)


def language(build, output="last_hidden_state"):
    return transformer(build, text, [output], (9, 14), LENGTHS)


def efficientnet(models):
    block = models.efficientnet.MBConvConfig
    blocks = [block(1, 3, 1, 32, 16, 1), block(6, 3, 2, 16, 24, 2), block(6, 5, 2, 24, 40, 1)]
    return models.EfficientNet(blocks, 0.2, num_classes=10)


def convnext(models):
    block = models.convnext.CNBlockConfig
    return models.ConvNeXt([block(16, 32, 1), block(32, None, 2)], layer_scale=0.5, num_classes=10)


def faster_rcnn(models):
    return Detections(
        models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
            weights_backbone=None, num_classes=4, min_size=128, max_size=192, rpn_score_thresh=0
        )
    )


def detr(t):
    trunk = t.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_indices=[2])
    return t.DetrForObjectDetection(t.DetrConfig(backbone_config=trunk, num_queries=5, **SEQ2SEQ))


def wav2vec2(t):
    front = {"conv_dim": (16, 16), "conv_kernel": (10, 3), "conv_stride": (5, 2), "mask_time_prob": 0}
    positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
    return t.Wav2Vec2Model(t.Wav2Vec2Config(**front, **positions, **SMALL))


LENGTHS = {side + name: (1,) for side in ("", "decoder_") for name in ("input_ids", "attention_mask")}
SMALL = {
    "vocab_size": 100,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
SEQ2SEQ = {"d_model": 32} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}

CASES = {
    "resnet18": vision(lambda m: m.resnet18(num_classes=10)),
    "bert": language(lambda t: t.BertModel(t.BertConfig(**SMALL), add_pooling_layer=False)),
    "llama": language(lambda t: t.LlamaForCausalLM(t.LlamaConfig(num_key_value_heads=2, **SMALL)), "logits"),
    "vit": vision(lambda m: m.VisionTransformer(32, 8, 2, 4, 32, 48, num_classes=10), (32, 32)),
    "gpt2": language(
        lambda t: t.GPT2LMHeadModel(t.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4)), "logits"
    ),
    "roberta_eager": language(
        lambda t: t.RobertaForSequenceClassification(t.RobertaConfig(attn_implementation="eager", **SMALL)),
        "logits",
    ),
    "mobilenet_v2": vision(lambda m: m.mobilenet_v2(width_mult=0.35, num_classes=10)),
    "mobilenet_v3": vision(lambda m: m.mobilenet_v3_small(num_classes=10)),
    "efficientnet": vision(efficientnet),
    "shufflenet": vision(lambda m: m.ShuffleNetV2([2, 2, 2], [8, 16, 32, 64, 64], 10)),
    "squeezenet": vision(lambda m: m.squeezenet1_1(num_classes=10)),
    "densenet": vision(lambda m: m.DenseNet(8, (2, 2), 16, num_classes=10)),
    "convnext": vision(convnext),
    "swin": vision(lambda m: m.SwinTransformer([4, 4], 16, [2, 1], [2, 4], [4, 4], num_classes=10), (32, 32)),
    "lraspp": vision(
        lambda m: ByName(m.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None), ["input"], ["out"]),
        differentiable=False,
    ),
    "detr": transformer(
        detr, images, ["logits", "pred_boxes"], (48, 64), {"pixel_values": (2, 3)}, differentiable=False
    ),
    "faster_rcnn": vision(faster_rcnn, (128, 160), differentiable=False, batched=False),
    "distilbert": language(
        lambda t: t.DistilBertForSequenceClassification(
            t.DistilBertConfig(vocab_size=100, dim=32, n_layers=2, n_heads=4, hidden_dim=48)
        ),
        "logits",
    ),
    "t5": transformer(
        lambda t: t.T5ForConditionalGeneration(
            t.T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=48, num_layers=1)
        ),
        translation,
        ["logits"],
        (9, 14),
        LENGTHS,
    ),
    "wav2vec2": transformer(
        wav2vec2,
        lambda batch, size: {"input_values": torch.randn(batch, size)},
        ["last_hidden_state"],
        (400, 650),
        {"input_values": (1,)},
    ),
    "whisper_tiny": transformer(
        lambda t: t.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"),
        speech,
        ["logits"],
        (5, 8),
        LENGTHS,
        differentiable=False,
    ),
}


def example(name, batch, size):
    torch.manual_seed(batch + size)
    return CASES[name].inputs(batch, size)


@cache
def torch_model(name):
    """In eval mode. Fresh weights are disturbed, since equal ones would be merged and hide mix-ups."""
    case = CASES[name]
    torch.manual_seed(0)
    model = case.build().eval()
    if name == "whisper_tiny":
        return model
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (0.1 if weight.ndim == 1 else 0.02)
        for norm in norms:
            norm.train()
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1
        if norms:
            model(*example(name, 4, case.sizes[0]).values())
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            norm.running_var += 0.1
    return model.eval()


@cache
def export_folder():
    folder = Path(os.environ.get("LAZULITE_EXPORTS") or tempfile.mkdtemp(prefix="lazulite-exports-"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def export(name, exporter, form="default"):
    """The path of an export by "script" or "dynamo".

    The form "default" has free sizes, "kept" also keeps norms and names, and "fixed" takes one sample.
    """
    path = export_folder() / f"{name}.{exporter}.{form}.onnx"
    if path.exists():
        return path
    case, model, fixed = CASES[name], torch_model(name), form == "fixed"
    inputs = example(name, 2 if case.batched and not fixed else 1, case.sizes[0])
    free = {key: (0,) * case.batched + case.free_axes.get(key, ()) for key in inputs}
    arguments = (model, tuple(inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        if exporter == "script":
            options = {
                "default": {},
                "kept": {"do_constant_folding": False, "training": torch.onnx.TrainingMode.PRESERVE},
                # Before opset 17, layer norm and GELU are taken apart.
                "fixed": {"opset_version": 14},
            }[form]
            axes = None if fixed else {key: {i: f"{key}{i}" for i in axes} for key, axes in free.items()}
            torch.onnx.export(
                *arguments, path, dynamo=False, input_names=list(inputs), dynamic_axes=axes, **options
            )
            return path
        shapes = torch.export.ShapesCollection()
        for key, axes in free.items():
            shapes[inputs[key]] = dict.fromkeys(() if fixed else axes, torch.export.Dim.AUTO)
        program = torch.export.export(*arguments, dynamic_shapes=shapes)
        program = torch.onnx.export(program, input_names=list(inputs), optimize=False, verbose=False)
        if case.differentiable and not fixed:
            program.save(export_folder() / f"{name}.dynamo.kept.onnx")
        program.optimize()
        program.save(export_folder() / f"{name}.dynamo.{'fixed' if fixed else 'default'}.onnx")
    return path


# These are exported by TorchScript alone; PyTorch's newer exporter fails on T5.
SCRIPT_ONLY = ("faster_rcnn", "t5")
DEFAULT = [(name, "script") for name in CASES] + [(n, "dynamo") for n in CASES if n not in SCRIPT_ONLY]
KEPT = [(name, exporter) for name, exporter in DEFAULT if CASES[name].differentiable]
FIXED = [(name, "script") for name in CASES if name not in ("faster_rcnn", "whisper_tiny")] + [
    (name, "dynamo") for name in ("bert", "llama", "vit", "swin", "shufflenet", "detr")
]
