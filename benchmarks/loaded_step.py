"""Times a training step of a model loaded from ONNX beside the same model from lazulite.models."""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lazulite as lz

Pair = tuple[lz.nn.Module, lz.nn.Module, list[Any]]
RANDOM = np.random.default_rng(0)


def mobilenet_v2(batch: int | None) -> Pair:
    """Exported for one image, with its batch norms and its dropout."""
    import torch
    import torchvision

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        options = {
            "dynamo": False,
            "training": torch.onnx.TrainingMode.TRAINING,
            "do_constant_folding": False,
        }
        torch.onnx.export(
            torchvision.models.mobilenet_v2(num_classes=10), torch.zeros(1, 3, 224, 224), path, **options
        )
        loaded = lz.load(path)
    images = RANDOM.normal(size=(batch or 16, 3, 224, 224)).astype(np.float32)
    return lz.models.mobilenet_v2(num_classes=10), loaded, [images]


def minilm(batch: int | None) -> Pair:
    """The published file has no dropout, so neither has ours."""
    from huggingface_hub import hf_hub_download

    own = lz.models.bert(
        hidden_size=384,
        num_hidden_layers=6,
        intermediate_size=1536,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        add_pooling_layer=False,
    )
    ids = RANDOM.integers(1, 30000, (batch or 8, 128))
    loaded = lz.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return own, loaded, [ids, np.ones_like(ids), np.zeros_like(ids)]


def stepper(model: lz.nn.Module, inputs: list[Any]) -> Callable[[], float]:
    """A function that takes one step and tells its milliseconds."""
    optimizer = lz.optim.AdamW(model.train().parameters(), lr=1e-5)

    def step() -> float:
        labels = RANDOM.integers(0, 10, len(inputs[0]))
        start = time.perf_counter()
        output = model(*inputs)
        optimizer.step(lz.nn.functional.cross_entropy(output if output.ndim == 2 else output[:, 0], labels))
        return (time.perf_counter() - start) * 1e3

    step()
    step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench loaded_step", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a part of a model's name")
    parser.add_argument("--rounds", type=int, default=15, help="steps of each side, taken in turns")
    parser.add_argument("--batch", type=int, help="in place of each model's usual one")
    parser.add_argument("--profile", action="store_true", help="also print each side's time by op")
    options = parser.parse_args()
    print("| model | own, ms | loaded, ms | loaded / own |\n|---|---|---|---|")
    for build in (mobilenet_v2, minilm):
        if options.filter not in build.__name__:
            continue
        own, loaded, inputs = build(options.batch)
        steps = [stepper(model, inputs) for model in (own, loaded)]
        rounds = [[step() for step in steps] for _ in range(options.rounds)]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {build.__name__} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)
        for step in steps if options.profile else []:
            with lz.Profiler() as profiler:
                step()
            print(profiler.table())


if __name__ == "__main__":
    main()
