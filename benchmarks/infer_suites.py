"""The comparisons that infer.py can run. Each fills a table."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench import geometric_mean
from cases import LARGE, SMALL, UNTUNED, Case
from infer_bench import OURS, PEERS, InferenceBench, Runtime, verdict
from report import Table
from sides import Report, Side
from suites import cpu_has

WORKLOADS = {name: case for name, case in (SMALL | LARGE).items() if name != "smollm_lora"}
# The workloads that have dense 3x3 convolutions of stride 1.
WINOGRAD = ("resnet18", "resnet50")
LOAD_ROUNDS = 3


def short(ms: float) -> str:
    return f"{ms:.3g}" if ms < 100 else f"{ms:.0f}"


def latency(side: Side) -> str:
    return f"{short(side.ms)} ({short(side.turns[-1]['p99_ms'])})"


def summarize(table: Table, what: str, ratios: Sequence[float]) -> None:
    if ratios:
        table.note(
            f"{what}: the geometric mean is {geometric_mean(ratios)}, and the least {min(ratios):.2f}."
        )


def compare(
    bench: InferenceBench, table: Table, cases: Sequence[Case], peers: Sequence[Runtime], kind: str = ""
) -> None:
    """With `kind`, every side reads that file."""
    ours = bench.among(OURS)
    table.columns("workload (batch)", *(f"{each.title} ms" for each in (*ours, *peers)), "speed-up", "error")
    ratios: dict[str, list[float]] = {each.title: [] for each in ours}
    for case in cases:
        file = bench.files.converted(case, kind or "onnx")
        if file is None:
            raise ChildProcessError(f"see {bench.files.path(case, kind)}.failed")
        mine = [bench.start(runtime, case, file) for runtime in ours]
        started = [bench.start_peer(runtime, case, kind) for runtime in peers]
        theirs = [peer for peer in started if not isinstance(peer, str)]
        bench.take_turns([side for side, _ in mine], [side for side, _ in theirs], least=3)
        gains = [min(peer.ms for peer, _ in theirs) / side.ms for side, _ in mine if theirs]
        for title, gain in zip(ratios, gains, strict=False):
            ratios[title].append(gain)
        rounded = [report["error"] for _, report in theirs if kind or case.bf16]
        table.add(
            case.label,
            *(each if isinstance(each, str) else latency(each[0]) for each in (*mine, *started)),
            " / ".join(f"{gain:.2f}" for gain in gains),
            verdict([report["error"] for _, report in mine], rounded),
        )
        bench.stop()
    for title, gains in ratios.items():
        summarize(table, f"From {title}", gains)


def batch1(bench: InferenceBench, table: Table) -> None:
    """the nine workloads in float32, one sample at a time"""
    compare(bench, table, bench.exported(WORKLOADS.values(), 1), bench.among(PEERS))


def batch16(bench: InferenceBench, table: Table) -> None:
    """the same in batches of 16"""
    compare(bench, table, bench.exported(WORKLOADS.values(), 16), bench.among(PEERS))


def untuned(bench: InferenceBench, table: Table) -> None:
    """six models that nothing was tuned on"""
    compare(bench, table, bench.exported(UNTUNED.values(), 1), bench.among(PEERS))


def bfloat16(bench: InferenceBench, table: Table) -> None:
    """the nine workloads beside OpenVINO, on a CPU with bfloat16 instructions"""
    if not cpu_has("avx512_bf16"):
        table.note("This CPU has no bfloat16 instructions.")
        return
    cases = [replace(case, bf16=True) for case in bench.exported(WORKLOADS.values(), 1)]
    compare(bench, table, cases, bench.among(PEERS, "openvino"))


def int8(bench: InferenceBench, table: Table) -> None:
    """one QDQ file for all sides; ONNX Runtime's calibration has no LSTM"""
    cases = bench.exported((case for name, case in WORKLOADS.items() if name != "lstm"), 1)
    compare(bench, table, cases, bench.among(PEERS, "onnxruntime", "openvino"), "qdq.onnx")


def fresh_starts(bench: InferenceBench, case: Case, peers: Sequence[Runtime]) -> list[Report | str]:
    """The medians of new processes: ours on .lz and on ONNX, and then the peers."""
    onnx = bench.files.path(case, "onnx")
    rounds = []
    with tempfile.TemporaryDirectory(dir=bench.files.folder) as folder:
        own = Path(folder, "model.lz")
        bench.start(OURS["cpp"], case, onnx, save=own)
        for _ in range(min(bench.rounds, LOAD_ROUNDS)):
            ours = [bench.start(OURS["cpp"], case, file) for file in (own, onnx)]
            rounds.append([*ours, *(bench.start_peer(runtime, case) for runtime in peers)])
            bench.stop()
    medians: list[Report | str] = []
    for starts in zip(*rounds, strict=True):
        reports = [start[1] for start in starts if not isinstance(start, str)]
        medians.append(
            {key: statistics.median(each[key] for each in reports) for key in reports[0]}
            if reports
            else starts[0]
        )
    return medians


def load(bench: InferenceBench, table: Table) -> None:
    """from opening the file to the first answer, and peak memory, in new processes"""
    peers = bench.among(PEERS)
    titles = [f"{title} ms (MB)" for title in (".lz", "ONNX", *(peer.title for peer in peers))]
    table.columns("workload (batch)", *titles, "speed-up", "bound MB", "error")
    ratios: dict[str, list[float]] = {".lz beside the fastest peer": [], "ONNX beside ONNX Runtime": []}
    for case in bench.exported(WORKLOADS.values(), 1):
        starts = fresh_starts(bench, case, peers)
        own, onnx = (start for start in starts[:2] if not isinstance(start, str))
        times = {
            peer: start["first_ms"]
            for peer, start in zip(peers, starts[2:], strict=True)
            if not isinstance(start, str)
        }
        rivals = (min(times.values(), default=None), times.get(PEERS["onnxruntime"]))
        gains = []
        for kept, rival, ours in zip(ratios.values(), rivals, (own, onnx), strict=True):
            if rival is not None:
                kept.append(rival / ours["first_ms"])
                gains.append(f"{kept[-1]:.2f}")
        bound = (2 if case.workload in WINOGRAD else 1.25) * own["weights_mb"] + own["arena_mb"] + 40
        table.add(
            case.label,
            *(
                each if isinstance(each, str) else f"{short(each['first_ms'])} ({each['peak_mb']:.0f})"
                for each in starts
            ),
            " / ".join(gains),
            f"{bound:.0f}{'' if max(own['peak_mb'], onnx['peak_mb']) <= bound else ', exceeded'}",
            verdict([own["error"], onnx["error"]]),
        )
    for what, kept in ratios.items():
        summarize(table, what, kept)


def callers(bench: InferenceBench, table: Table) -> None:
    """eight threads with clones of one model, from C++, and the CPU time of the second after them"""
    table.columns("workload (batch)", "1 caller, calls/s", "8 callers, calls/s", "MB", "arena MB", "idle CPU")
    for case in bench.exported(
        (WORKLOADS[name] for name in ("mlp", "mobilenet_v2", "resnet18", "minilm")), 1
    ):
        side, first = bench.start(OURS["cpp"], case, bench.files.path(case, "onnx"))
        one, eight = (side.ask("callers", count=count, seconds=4 * bench.seconds) for count in (1, 8))
        table.add(
            case.label,
            f"{one['per_second']:.0f}",
            f"{eight['per_second']:.0f}",
            f"{one['resident_mb']:.0f} / {eight['resident_mb']:.0f}",
            f"{first['arena_mb']:.1f}",
            f"{eight['idle_share']:.2%}",
        )
        bench.stop()


SUITES: dict[str, Callable[[InferenceBench, Table], None]] = {
    suite.__name__: suite for suite in (batch1, batch16, untuned, bfloat16, int8, load, callers)
}
