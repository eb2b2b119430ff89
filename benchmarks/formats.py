"""Times one model loaded from each format, in turns in one process, against the same model from ONNX."""

import argparse
import os
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import numpy.typing as npt

import lazulite as lz
from mobile_converters import to_mnn, to_ncnn
from report import Table

MODELS = ("mobilenet_v2", "resnet18")
FORMATS = {"ONNX": ".onnx", ".pt2": ".pt2", "TorchScript": ".pt", "ncnn": ".ncnn.param", "MNN": ".mnn"}
IMAGE = (3, 224, 224)
MOST_DIFFERENCE = 1e-3


def export(stem: Path) -> None:
    """Writes the model of that name in every format, with the same weights."""
    import torch
    import torchvision

    print(f"Exporting {stem.name}", file=sys.stderr)
    torch.manual_seed(0)
    model = torchvision.models.get_model(stem.name)
    example = (torch.randn(1, *IMAGE),)
    with torch.no_grad():
        # With fresh statistics the answer would hardly depend on the image.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        model(torch.randn(4, *IMAGE))
    model.eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, example, stem.with_suffix(".onnx"), dynamo=False)
        torch.export.save(torch.export.export(model, example), stem.with_suffix(".pt2"))
        torch.jit.save(torch.jit.trace(model, example, check_trace=False), stem.with_suffix(".pt"))
    to_ncnn(stem.with_suffix(".pt"), "fp16=0", f"inputshape={[1, *IMAGE]}".replace(" ", ""))
    to_mnn(stem.with_suffix(".onnx"), stem.with_suffix(".mnn"))


def medians(models: dict[str, lz.nn.Module], x: npt.NDArray[np.float32], seconds: float) -> dict[str, float]:
    """In milliseconds. Each turn starts with an untimed call, which brings the weights into cache."""
    times: dict[str, list[float]] = {name: [] for name in models}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for name, model in models.items():
            model(x).numpy()
            for _ in range(3):
                start = time.perf_counter()
                model(x).numpy()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench formats", description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seconds", type=float, default=6, help="for each row")
    parser.add_argument(
        "--files", type=Path, help="where model files are kept; by default in the build folder"
    )
    parser.add_argument("--write", action="store_true", help="puts the table into docs/performance.md")
    options = parser.parse_args()
    if options.seconds <= 0:
        parser.error("--seconds must be more than 0")
    folder = options.files or Path(os.environ["LAZULITE_BUILD"], "benchmarks", "formats")
    folder.mkdir(parents=True, exist_ok=True)
    lz.set_num_threads(options.threads)

    table = Table("formats")
    table.columns("model (batch)", "ONNX, ms", *list(FORMATS)[1:])
    for name in MODELS:
        paths = {title: folder / f"{name}{ending}" for title, ending in FORMATS.items()}
        if not all(path.exists() for path in paths.values()):
            export(folder / name)
        models: dict[str, lz.nn.Module] = {title: lz.load(path) for title, path in paths.items()}
        for batch in options.batches:
            x = np.random.default_rng(0).normal(size=(batch, *IMAGE)).astype(np.float32)
            expected = models["ONNX"](x).numpy()
            for title, model in models.items():
                if not np.abs(model(x).numpy() - expected).max() <= MOST_DIFFERENCE * np.abs(expected).max():
                    sys.exit(f"{name} from {title} gives another answer than from ONNX")
            onnx, *others = medians(models, x, options.seconds).values()
            table.add(f"{name} ({batch})", f"{onnx:.2f}", *(f"{each / onnx:.2f}x" for each in others))
    table.note("Each format's median time over that of the ONNX file.")
    if options.write:
        table.write()


if __name__ == "__main__":
    main()
