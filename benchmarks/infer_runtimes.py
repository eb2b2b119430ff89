"""The sides of infer.py that run in Python: Lazulite and each peer, called in its fastest way."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from step_server import Report, Settings, megabytes, serve

Array = np.ndarray[Any, Any]
Call = Callable[[], Array]
# They last as long as the process.
SETTINGS = ExitStack()


def import_openvino() -> Any:
    # Its conversion tool, which the package imports if it can, sends usage reports when it is imported.
    modules: dict[str, Any] = sys.modules
    modules["openvino.tools.ovc"] = modules["openvino_telemetry"] = None
    return import_module("openvino")


def lazulite(lz: Any, file: str, x: Array, y: Array, threads: int, bf16: bool) -> Call:
    lz.set_num_threads(threads)
    model = lz.load(file)
    if bf16:
        SETTINGS.enter_context(lz.precision("bf16"))
    served = lz.ServedModel(model)
    return lambda: served.run(x, out=y)


def onnxruntime(ort: Any, file: str, x: Array, y: Array, threads: int, bf16: bool) -> Call:
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # it warns of each unused constant
    session = ort.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def call() -> Array:
        session.run_with_iobinding(binding)
        return y

    return call


def openvino(ov: Any, file: str, x: Array, y: Array, threads: int, bf16: bool) -> Call:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": threads,
        # Or it would take fewer threads than the others where two CPUs are one core.
        "ENABLE_HYPER_THREADING": True,
    }
    request = ov.Core().compile_model(file, "CPU", settings).create_infer_request()
    request.set_input_tensor(ov.Tensor(x, shared_memory=True))
    request.set_output_tensor(ov.Tensor(y, shared_memory=True))

    def call() -> Array:
        request.infer(share_outputs=True)
        return y

    return call


def ncnn(library: Any, file: str, x: Array, y: Array, threads: int, bf16: bool) -> Call:
    net = library.Net()
    net.opt.num_threads = threads
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(file) != 0 or net.load_model(str(Path(file).with_suffix(".bin"))) != 0:
        sys.exit(f"ncnn cannot load {file}")
    samples = narrowed(x)
    batch = library.Mat(samples, batch_index=0).clone()

    def call() -> Array:
        with net.create_extractor() as extractor:
            extractor.input("in0", batch)
            y[:] = extractor.extract("out0")[1].numpy(batch_index=0)
        return y

    return call


def mnn(library: Any, file: str, x: Array, y: Array, threads: int, bf16: bool) -> Call:
    expr = library.expr
    manager = library.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    model = library.nn.load_module_from_file(file, ["x"], ["y"], runtime_manager=manager)
    dtype = expr.float if x.dtype == np.float32 else expr.int
    inputs = [expr.const(narrowed(x), list(x.shape), expr.NCHW, dtype)]

    def call() -> Array:
        y[:] = model.forward(inputs)[0].read()
        return y

    return call


def narrowed(x: Array) -> Array:
    return x.astype(np.int32) if x.dtype == np.int64 else x


RUNTIMES = {"lazulite": lazulite, "onnxruntime": onnxruntime, "openvino": openvino, "ncnn": ncnn, "MNN": mnn}


class Inference:
    def __init__(self, settings: Settings) -> None:
        name = settings["runtime"]
        library = import_openvino() if name == "openvino" else import_module(name)
        data = load_file(settings["data"])
        self.x, self.expected = data["x"], data["y"]
        threads, bf16 = int(settings["threads"]), settings["bf16"] == "1"
        start = time.perf_counter()
        self.call = RUNTIMES[name](library, settings["file"], self.x, np.zeros_like(data["y"]), threads, bf16)
        self.call()
        self.first_ms = (time.perf_counter() - start) * 1e3
        self.times: list[float] = []

    def run(self, settings: Settings) -> Report:
        call, clock = self.call, time.perf_counter
        error = np.linalg.norm(call() - self.expected) / np.linalg.norm(self.expected)
        report = {"error": float(error), "first_ms": self.first_ms, "peak_mb": megabytes("VmHWM:")}
        if float(settings["seconds"]) == 0:
            return report
        marks = [clock()]
        end = marks[0] + float(settings["seconds"])
        while marks[-1] < end:
            call()
            marks.append(clock())
        times = np.diff(marks) * 1e3
        self.times.extend(times)
        p99 = np.percentile(self.times, 99, method="higher")
        return report | {"ms": float(np.median(times)), "p99_ms": float(p99)}


if __name__ == "__main__":
    serve(Inference)
