"""Times PyTorch's fused AdamW step on one workload: train.py's PyTorch side, which mirrors train_step.cpp."""

import argparse
import itertools
import json
import statistics
import sys
import time
from pathlib import Path

import torch

from torch_workloads import WORKLOADS, Variant

INPUT_SETS = 4
LABEL_SETS = 251
WARM_UP_STEPS = 3
LEAST_STEPS = 2


def peak_megabytes() -> float:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("threads", type=int)
    parser.add_argument("batch", type=int)
    parser.add_argument("--channels-last", action="store_true")
    arguments = parser.parse_args()

    # Lazulite flushes denormals too. Threads that start later inherit the mode.
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    workload = WORKLOADS[arguments.workload]
    model = workload.model(Variant()).train()
    inputs = [workload.random_input((arguments.batch, *workload.shape[1:])) for _ in range(INPUT_SETS)]
    labels = [torch.randint(workload.classes, (arguments.batch,)) for _ in range(LABEL_SETS)]
    if arguments.channels_last:
        model.to(memory_format=torch.channels_last)
        inputs = [x.contiguous(memory_format=torch.channels_last) for x in inputs]
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4, fused=True)
    batches = zip(itertools.cycle(inputs), itertools.cycle(labels))

    def time_step() -> float:
        x, y = next(batches)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        loss.item()
        return (time.perf_counter() - start) * 1e3

    warm_up = [time_step() for _ in range(WARM_UP_STEPS)]
    for line in sys.stdin:
        end = time.perf_counter() + float(line)
        times: list[float] = []
        while len(times) < LEAST_STEPS or time.perf_counter() < end:
            times.append(time_step())
        report = {"ms": statistics.median(times), "first_ms": warm_up[0], "peak_mb": peak_megabytes()}
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
