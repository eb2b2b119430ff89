"""Makes the files that infer.py times: infer_convert.py TARGET..., each named as infer_files.py says."""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

import mobile_converters
from cases import LARGE, SMALL, UNTUNED
from infer_runtimes import import_openvino

CALIBRATION_BATCHES = 4


def like_a_trained_model(name: str) -> Any:
    """Fresh norms and biases are all ones or zeros, which converters drop, and let activations die out."""
    import torch

    from torch_workloads import MODELS, Variant

    torch.manual_seed(0)
    model = MODELS[name](Variant()).requires_grad_(False)
    for module in model.modules():
        # The export of PyTorch's fused attention looks for NaNs, which ncnn and MNN cannot convert.
        if hasattr(module, "set_attn_implementation"):
            module.set_attn_implementation("eager")
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.05 * torch.randn_like(parameter)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
    if norms:
        model(torch.randn(2, 3, 224, 224))
    return model.eval()


def to_onnx(source: Path, target: Path) -> None:
    """Also leaves an input and PyTorch's answer to it."""
    import torch

    from torch_workloads import MODELS, Workload

    name, batch = source.stem.rsplit("_", 1)
    case = (SMALL | LARGE | UNTUNED)[name].with_batch(int(batch))
    model = like_a_trained_model(name)
    x = Workload(MODELS[name], case.shape, case.classes, case.tokens).random_input(case.shape)
    save_file({"x": x.numpy(), "y": model(x).numpy()}, source.with_suffix(".safetensors"))
    torch.onnx.export(
        model, (x,), target, input_names=["x"], output_names=["y"], dynamo=False, opset_version=17
    )


def to_qdq(source: Path, target: Path) -> None:
    """ONNX Runtime's static quantisation. Of a transformer, only the products with weights."""
    import onnx
    from onnxruntime import quantization

    x = load_file(source.with_suffix(".safetensors"))["x"]
    random = np.random.default_rng(0)
    batches = iter([x, *(random.permuted(x) for _ in range(CALIBRATION_BATCHES - 1))])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(({"x": batch} for batch in batches), None)

    model = onnx.load(source)
    has_attention = any(node.op_type == "Softmax" for node in model.graph.node)
    quantization.quantize_static(
        model,
        target,
        Reader(),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if has_attention else None,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True},
    )


def to_openvino(source: Path, target: Path) -> None:
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(source), target, compress_to_fp16=False)


def to_ncnn(source: Path, target: Path) -> None:
    """pnnx writes its files beside the model, among others that are not wanted."""
    link = target.with_name("work") / source.name
    link.parent.mkdir()
    link.symlink_to(source)
    made = mobile_converters.to_ncnn(link, "fp16=0")
    for suffix in (".bin", ".param"):
        made.with_suffix(suffix).rename(target.with_suffix(suffix))


CONVERTERS: dict[str, Callable[[Path, Path], object]] = {
    "onnx": to_onnx,
    "qdq.onnx": to_qdq,
    "xml": to_openvino,
    "ncnn.param": to_ncnn,
    "mnn": mobile_converters.to_mnn,
}


def convert(target: Path) -> None:
    """The target comes into place last, so an interrupted conversion is done again."""
    stem, kind = target.name.split(".", 1)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder, warnings.catch_warnings(action="ignore"):
        os.chdir(folder)  # converters leave files where they run
        CONVERTERS[kind](target.with_name(f"{stem}.onnx"), Path(folder, target.name))
        os.chdir(target.parent)
        for made in sorted(Path(folder).glob(f"{stem}.*"), key=lambda path: path.name == target.name):
            made.rename(target.with_name(made.name))


if __name__ == "__main__":
    for argument in [Path(word).absolute() for word in sys.argv[1:]]:
        convert(argument)
