"""Writes model packages with the files and fields of mmdeploy's converter."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Config = dict[str, Any]

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
LOAD: Config = {"type": "LoadImageFromFile"}
NORMALIZE: Config = {"type": "Normalize", "mean": MEAN, "std": STD, "to_rgb": True}
TO_TENSOR: Config = {"type": "ImageToTensor", "keys": ["img"]}
BUNDLE: Config = {"type": "DefaultFormatBundle"}
COLLECT: Config = {
    "type": "Collect",
    "keys": ["img"],
    "meta_keys": ["ori_shape", "img_shape", "pad_shape", "scale_factor", "pad_param", "img_norm_cfg"],
}


def classifier_steps(shorter: int, crop: int) -> list[Config]:
    resize = {"type": "Resize", "keep_ratio": True, "size": [shorter, -1]}
    return [LOAD, resize, {"type": "CenterCrop", "crop_size": crop}, NORMALIZE, TO_TENSOR, COLLECT]


def detector_steps(width: int, height: int, keep_ratio: bool = True) -> list[Config]:
    resize = {"type": "Resize", "keep_ratio": keep_ratio, "size": [width, height]}
    return [
        LOAD,
        resize,
        NORMALIZE,
        {"type": "Pad", "size_divisor": 32 if keep_ratio else 1},
        BUNDLE,
        COLLECT,
    ]


def segmenter_steps(width: int, height: int) -> list[Config]:
    return [
        LOAD,
        {"type": "Resize", "keep_ratio": False, "size": [width, height]},
        NORMALIZE,
        TO_TENSOR,
        COLLECT,
    ]


def write_configs(folder: Path, pipeline: Config, *models: Config) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {"name": "model", "net": "end2end.onnx", "weights": "", "backend": "onnxruntime"}
    sizes = {"precision": "FP32", "batch_size": 1, "dynamic_shape": True}
    entries = [defaults | sizes | model for model in models or [{}]]
    deploy = {"version": "1.3.1", "task": "Model", "models": entries, "customs": []}
    (folder / "deploy.json").write_text(json.dumps(deploy, indent=4))
    (folder / "pipeline.json").write_text(json.dumps({"pipeline": pipeline}, indent=4))
    return folder


def task(module: str, inputs: Sequence[str], outputs: Sequence[str], **fields: Any) -> Config:
    return {"type": "Task", "module": module, "input": inputs, "output": outputs, **fields}


def write_image_package(
    folder: Path, steps: list[Config], head: str, params: Config, is_batched: bool = True
) -> Path:
    """`head` is "module.component". The model's file is left to the caller."""
    module, component = head.split(".")
    read = ["infer_output"] if module == "mmcls" else ["prep_output", "infer_output"]
    net = {"name": "model", "is_batched": is_batched, "input_map": {"img": "input"}, "output_map": {}}
    tasks = [
        task("Transform", ["img"], ["prep_output"], name="Preprocess", transforms=steps),
        task("Net", ["prep_output"], ["infer_output"], **net),
        task(module, read, ["post_output"], name="postprocess", component=component, params=params),
    ]
    return write_configs(folder, {"input": ["img"], "output": ["post_output"], "tasks": tasks})
