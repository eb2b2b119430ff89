"""Times MiniLM's sentence embeddings of padded batches of mixed lengths, beside ONNX Runtime and OpenVINO."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from infer_runtimes import Array, import_openvino
from report import Table
from sides import Side
from step_server import Report, Settings, serve

SHORTEST, LONGEST = 8, 256
FOLDER = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_FILE = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
OURS = {"Lazulite, ONNX file": "lazulite", "Lazulite, folder": "lazulite"}
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
MOST_DIFFERENCE = 1e-5

Embed = Callable[[Array, Array], Array]


def pooled(encode: Callable[[dict[str, Array]], Array]) -> Embed:
    def embed(ids: Array, mask: Array) -> Array:
        states = encode({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = np.matmul(mask[:, None].astype(np.float32), states)[:, 0]
        unit: Array = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return unit

    return embed


def lazulite(file: str, threads: int, batch: int) -> Embed:
    lz: Any = import_module("lazulite")
    lz.set_num_threads(threads)
    model = lz.load(file)
    return lambda ids, mask: lz.embed(model, ids, mask).numpy()


def onnxruntime(file: str, threads: int, batch: int) -> Embed:
    ort: Any = import_module("onnxruntime")
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return pooled(lambda inputs: session.run(None, inputs)[0])


def openvino(file: str, threads: int, batch: int) -> Embed:
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    core = import_openvino().Core()
    model = core.read_model(file)
    # It is fastest when it knows the shapes.
    model.reshape({each.any_name: [batch, LONGEST] for each in model.inputs})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return pooled(lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0])


class Embedding:
    """One side, in a process of its own."""

    def __init__(self, settings: Settings) -> None:
        make = {"lazulite": lazulite, "onnxruntime": onnxruntime, "openvino": openvino}[settings["runtime"]]
        self.batch = int(settings["batch"])
        self.embed = make(settings["file"], int(settings["threads"]), self.batch)

    def run(self, settings: Settings) -> Report:
        random = np.random.default_rng(int(settings["seed"]))
        lengths = random.integers(SHORTEST, LONGEST + 1, self.batch)
        lengths[0] = LONGEST  # so that no side could gain by cutting the batch
        mask = (np.arange(LONGEST) < lengths[:, None]).astype(np.int64)
        ids = random.integers(1000, 30000, mask.shape) * mask
        start = time.perf_counter()
        embeddings = self.embed(ids, mask)
        ms = (time.perf_counter() - start) * 1e3
        np.save(settings["path"], embeddings)
        return {"ms": ms, "real": float(mask.mean())}


def compare(options: argparse.Namespace, sides: dict[str, Side], folder: Path) -> bool:
    from huggingface_hub import hf_hub_download

    file = hf_hub_download(*ONNX_FILE)
    for title, side in sides.items():
        source = FOLDER if "folder" in title else file
        side.ask(
            "load", runtime=(OURS | PEERS)[title], file=source, threads=options.threads, batch=options.batch
        )
    differences = dict.fromkeys(sides, 0.0)
    for seed in range(options.rounds + 1):
        for title, side in sides.items():
            side.turns.append(side.ask("run", seed=seed, path=folder / f"{title}.npy"))
        for title in sides:
            gap = np.abs(np.load(folder / f"{title}.npy") - np.load(folder / "ONNX Runtime.npy")).max()
            differences[title] = float(np.maximum(differences[title], gap))
    for side in sides.values():
        del side.turns[0]  # the warm-up

    table = Table("embeddings")
    table.columns("runtime", "texts a second", "speed-up", "largest difference")
    seconds = {title: sum(turn["ms"] for turn in side.turns) / 1e3 for title, side in sides.items()}
    for title, own in seconds.items():
        speed_up = min(seconds[peer] for peer in PEERS) / own
        rate = options.batch * options.rounds / own
        table.add(title, f"{rate:.1f}", f"{speed_up:.2f}", f"{differences[title]:.0e}")
    real = np.mean([turn["real"] for turn in sides["ONNX Runtime"].turns])
    table.note(
        f"Batches of {options.batch} texts of {SHORTEST} to {LONGEST} tokens; {1 - real:.0%} is padding."
    )
    if options.write:
        table.write()
    return all(differences[title] <= MOST_DIFFERENCE for title in OURS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench embeddings", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=8, help="how many batches each side gets")
    parser.add_argument("--write", action="store_true", help="puts the results into docs/performance.md")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(Embedding)
    if min(options.threads, options.batch, options.rounds) < 1:
        parser.error("--threads, --batch and --rounds must be at least 1")
    # NumPy's own threads would spin beside a peer's.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    sides = {title: Side([sys.executable, __file__, "--serve"], environment) for title in OURS | PEERS}
    try:
        with TemporaryDirectory() as folder:
            agrees = compare(options, sides, Path(folder))
    finally:
        for side in sides.values():
            side.stop()
    if not agrees:
        sys.exit("Lazulite's embeddings are too far from ONNX Runtime's")


if __name__ == "__main__":
    main()
