"""The comparisons that train.py can run. Each fills a table."""

import platform
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bench import Bench, geometric_mean, same_loss
from cases import LARGE, SMALL, UNTUNED, Case
from report import Table
from sides import load

TUNED = SMALL | LARGE
ODD_SIZES = {
    "mobilenet_v2": (97, 131),
    "mobilenet_v3_small": (161, 203),
    "resnet18": (113, 75),
    "resnet50": (99, 99),
}
# The head, and the last block.
TAILS = {
    "mobilenet_v2": (("classifier.",), ("features.17.", "features.18.")),
    "resnet18": (("fc.",), ("layer4.1.",)),
    "minilm": (("head.",), ("body.encoder.layer.5.",)),
}


def cpu_has(feature: str) -> bool:
    return feature in Path("/proc/cpuinfo").read_text().split()


def main(bench: Bench, table: Table) -> None:
    """the ten workloads from C++ and from Python, with first steps, peak memory and a check of the loss"""
    command = [str(bench.build / "bin" / "fma_peak"), str(bench.threads)]
    peak = float(subprocess.run(command, capture_output=True, check=True).stdout)
    table.columns(
        "workload (batch)",
        "C++ ms",
        "Python ms",
        "PyTorch ms",
        "speed-up",
        "of FMA peak",
        "first step ms",
        "peak MB",
        "same loss",
    )
    for case in bench.chosen(TUNED.values()):
        ours = [bench.cpp(), bench.python()]
        peer = bench.against_pytorch(case, ours, least=3)
        last = [side.turns[-1] for side in (*ours, peer)]
        gflop = peer.ask("count")["gflop"]
        table.add(
            case.label,
            *(side.timing for side in (*ours, peer)),
            " / ".join(f"{peer.ms / side.ms:.2f}" for side in ours),
            " / ".join(f"{gflop * 1e3 / side.ms / peak:.0%}" for side in (ours[0], peer)),
            *(" / ".join(f"{turn[key]:.0f}" for turn in last) for key in ("first_ms", "peak_mb")),
            same_loss(case, peer, ours),
        )
        table.bars[case.label] = {
            "C++": (peer.ms / ours[0].ms, last[0]["peak_mb"] / last[2]["peak_mb"]),
            "Python": (peer.ms / ours[1].ms, last[1]["peak_mb"] / last[2]["peak_mb"]),
        }
        bench.stop()  # a process has only one peak
    if table.bars:
        cpp, python = (
            geometric_mean([row[side][0] for row in table.bars.values()]) for side in ("C++", "Python")
        )
        table.note(f"The geometric mean of the speed-ups is {cpp} from C++ and {python} from Python.")
        table.note(f"The FMA peak of {bench.threads} threads is {peak:.0f} GFLOP/s.")


def beside_pytorch(bench: Bench, table: Table, cases: Iterable[tuple[str, Case]]) -> None:
    table.columns("workload (batch)", "C++ ms", "PyTorch ms", "speed-up")
    ratios = []
    for label, case in cases:
        peer = bench.against_pytorch(case, [bench.cpp()])
        ratios.append(peer.ms / bench.cpp().ms)
        table.add(label, bench.cpp().timing, peer.timing, f"{ratios[-1]:.2f}")
    summarize(table, ratios)


def summarize(table: Table, ratios: list[float]) -> None:
    if ratios:
        table.note(f"The geometric mean is {geometric_mean(ratios)}, and the least {min(ratios):.2f}.")


def labelled(cases: Iterable[Case]) -> list[tuple[str, Case]]:
    return [(case.label, case) for case in cases]


def onnx(bench: Bench, table: Table) -> None:
    """six models that nothing was tuned on, loaded from ONNX files that stay in the build folder"""
    table.columns("model (batch)", "C++ ms", "PyTorch ms", "speed-up", "same loss")
    ratios = []
    for case in bench.chosen(UNTUNED.values()):
        path = bench.build / "benchmarks" / f"{case.workload}_{case.shape[0]}.onnx"
        case = replace(case, file=str(path))
        ours, peers = bench.cpp(), bench.peers(case)
        load(*((peer, case) for peer in peers))
        # The check comes first, and needs the weights that this build of PyTorch starts from.
        if not path.exists():
            peers[-1].ask("export", path=path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        load((ours, case))
        agrees = same_loss(case, peers[-1], [ours])
        bench.take_turns([ours], peers)
        peer = min(peers, key=lambda side: side.ms)
        ratios.append(peer.ms / ours.ms)
        table.add(case.label, ours.timing, peer.timing, f"{ratios[-1]:.2f}", agrees)
    summarize(table, ratios)


def shapes(bench: Bench, table: Table) -> None:
    """batches of 1 and 4, and odd image sizes"""
    cases = labelled(case.with_batch(batch) for case in bench.chosen(TUNED.values()) for batch in (1, 4))
    for case in bench.chosen(TUNED[name] for name in ODD_SIZES):
        height, width = ODD_SIZES[case.workload]
        cases.append(
            (f"{case.label}, {height} x {width}", replace(case, shape=(*case.shape[:2], height, width)))
        )
    beside_pytorch(bench, table, cases)


def batch64(bench: Bench, table: Table) -> None:
    """batches of 64, which take minutes and 12 GB for the largest models"""
    beside_pytorch(bench, table, labelled(case.with_batch(64) for case in bench.chosen(TUNED.values())))


def avx2(bench: Bench, table: Table) -> None:
    """the ten workloads with both sides limited to AVX2"""
    if platform.machine() != "x86_64" or not cpu_has("avx512f"):
        table.note("This CPU has nothing beyond AVX2 to switch off, so the main table stands for this one.")
        return
    limits = {
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
    }
    limited = replace(bench, environment=bench.environment | limits, sides={})
    try:
        beside_pytorch(limited, table, labelled(bench.chosen(TUNED.values())))
    finally:
        limited.stop()


def bf16(bench: Bench, table: Table) -> None:
    """the large workloads in bfloat16: beside autocast, or beside float32 on a CPU without bfloat16"""
    cases = bench.chosen(LARGE.values())
    if not cpu_has("avx512_bf16"):
        table.note("This CPU has no bfloat16 instructions.")
        two_ways(
            bench, table, ("float32 ms", "bfloat16 ms"), ((case, replace(case, bf16=True)) for case in cases)
        )
        return
    table.columns("workload (batch)", "C++ ms", "PyTorch ms", "speed-up", "same loss")
    ratios = []
    for case in (replace(case, bf16=True) for case in cases):
        ours = bench.cpp()
        peer = bench.against_pytorch(case, [ours])
        ratios.append(peer.ms / ours.ms)
        table.add(case.label, ours.timing, peer.timing, f"{ratios[-1]:.2f}", same_loss(case, peer, [ours]))
    summarize(table, ratios)


def two_ways(bench: Bench, table: Table, titles: tuple[str, str], pairs: Iterable[tuple[Case, Case]]) -> None:
    table.columns("workload (batch)", *titles, "ratio")
    sides = bench.cpp(0), bench.cpp(1)
    for pair in pairs:
        load(*zip(sides, pair, strict=True))
        bench.take_turns(sides, least=2)
        table.add(pair[0].label, *(side.timing for side in sides), f"{sides[0].ms / sides[1].ms:.2f}")


def read_first(bench: Bench, table: Table) -> None:
    """the loss read before the step, and after it"""
    cases = bench.chosen([*SMALL.values(), LARGE["mobilenet_v3_small"], LARGE["minilm"]])
    pairs = [(replace(case, read_first=True), case) for case in cases]
    two_ways(bench, table, ("read before, ms", "read after, ms"), pairs)


def threads(bench: Bench, table: Table) -> None:
    """one thread against all of them"""
    pairs = [(replace(case, threads=1), case) for case in bench.chosen(LARGE.values())]
    two_ways(bench, table, ("1 thread, ms", f"{bench.threads} threads, ms"), pairs)


def frozen(bench: Bench, table: Table) -> None:
    """only the head trained, or also the last block, as shares of training everything"""
    table.columns("workload (batch)", "trained", "C++ ms", "share of the time", "share of the arithmetic")
    for case in bench.chosen(TUNED[name] for name in TAILS):
        head, block = TAILS[case.workload]
        variants = {
            "all": case,
            "last block": replace(case, train=head + block),
            "head": replace(case, train=head),
        }
        sides = [bench.cpp(number) for number in range(len(variants))]
        load(*zip(sides, variants.values(), strict=True))
        bench.take_turns(sides, least=2)
        counter, counts = bench.peers(case)[-1], []
        for (name, variant), side in zip(variants.items(), sides, strict=True):
            load((counter, variant))
            counts.append(counter.ask("count")["gflop"])
            table.add(
                case.label, name, side.timing, f"{side.ms / sides[0].ms:.0%}", f"{counts[-1] / counts[0]:.0%}"
            )


def lengths(bench: Bench, table: Table) -> None:
    """the first 200 steps on batches of 2 texts, each of another length from 8 to 256, planning included"""
    turns, steps = 10, 20
    # 97 and 249 share no factor, so no length comes twice.
    schedule = tuple(8 + step * 97 % 249 for step in range(turns * steps))
    table.columns(
        "workload (batch)", "C++ s", "PyTorch s", "speed-up", "plans", "MB after 20, 100 and 200 steps"
    )
    for case in bench.chosen([replace(LARGE["minilm"], shape=(2, 256), lengths=schedule)]):
        bench.stop()  # earlier rows would count as its memory
        sides = [bench.cpp(), *bench.peers(case)]
        load(*((side, case) for side in sides))
        for _ in range(turns):
            for side in sides:
                side.take_turn(0, steps)
        ours, *peers = (sum(turn["total_ms"] for turn in side.turns) / 1e3 for side in sides)
        table.add(
            case.label,
            f"{ours:.1f}",
            f"{min(peers):.1f}",
            f"{min(peers) / ours:.2f}",
            f"{sum(turn['plans'] for turn in sides[0].turns):.0f}",
            " / ".join(f"{sides[0].turns[turn]['resident_mb']:.0f}" for turn in (0, 4, 9)),
        )


def budget(bench: Bench, table: Table) -> None:
    """MobileNetV2 without a memory budget, and with one of 320 MB"""
    table.columns("workload (batch)", "budget MB", "C++ ms", "time, relative", "peak MB")
    for case in bench.chosen([LARGE["mobilenet_v2"]]):
        bench.stop()  # a process has only one peak
        sides = {bench.cpp(0): case, bench.cpp(1): replace(case, budget=320)}
        load(*sides.items())
        bench.take_turns(list(sides), least=2)
        for side, variant in sides.items():
            relative, peak = side.ms / bench.cpp(0).ms, side.turns[-1]["peak_mb"]
            table.add(
                case.label, str(variant.budget or "none"), side.timing, f"{relative:.2f}", f"{peak:.0f}"
            )


SUITES: dict[str, Callable[[Bench, Table], None]] = {
    suite.__name__: suite
    for suite in (main, onnx, shapes, batch64, avx2, bf16, frozen, read_first, lengths, threads, budget)
}
