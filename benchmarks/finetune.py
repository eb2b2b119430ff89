"""Times `lazulite finetune` beside the same recipe in PyTorch, from the start of each process to its end.

Pretrained ResNet-18 (timm/resnet18.a1_in1k) learns 2,000 Fashion-MNIST images (Xiao, Rasul and Vollgraf) that
are saved as JPEG. Both sides train on the same 1,600 and are scored on the other 400.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

import lazulite as lz

CLASSES = [
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
TRAINING, VALIDATION = 160, 40


class Outcome(NamedTuple):
    seconds: float
    percent: float


def save_photos(folder: Path) -> None:
    data = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not data.is_dir():
        sys.exit("install Debian's dataset-fashion-mnist, or set FASHION_MNIST to a folder with its files")
    images = lz.data.read_idx(data / "train-images-idx3-ubyte.gz").numpy()
    labels = lz.data.read_idx(data / "train-labels-idx1-ubyte.gz").numpy()
    for label, name in enumerate(CLASSES):
        for number, image in enumerate(images[labels == label][: TRAINING + VALIDATION]):
            path = folder / ("train" if number < TRAINING else "val") / name / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path, quality=90)


def export(weights: str, path: Path) -> None:
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(weights))
    torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), path, dynamo=False)


def timed(*command: str | Path) -> Outcome:
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return Outcome(time.perf_counter() - start, 100 * json.loads(output)["accuracy"])


def compare(folder: Path) -> tuple[Outcome, Outcome]:
    """Lazulite's outcome and PyTorch's. The photos and the ONNX file are made if `folder` lacks them."""
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    photos, model = folder / "photos", folder / "resnet18.onnx"
    if not model.exists():
        save_photos(photos)
        export(weights, model)
    options = ["--data", str(photos), "--output", str(folder / "tuned.onnx"), "--restart", "--json"]
    ours = timed(Path(os.environ["LAZULITE_BUILD"], "bin", "lazulite"), "finetune", model, *options)
    peer = Path(__file__).with_name("torch_finetune.py")
    return ours, timed(sys.executable, peer, weights, photos, folder / "tuned.pt")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench finetune", description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(os.environ["LAZULITE_BUILD"], "finetune"))
    ours, theirs = compare(parser.parse_args().folder)
    print("| | seconds | accuracy |\n|---|---|---|")
    for name, outcome in (("Lazulite", ours), ("PyTorch", theirs)):
        print(f"| {name} | {outcome.seconds:.1f} | {outcome.percent:.2f}% |")
    print(f"\nspeed-up: {theirs.seconds / ours.seconds:.2f}")


if __name__ == "__main__":
    main()
