"""Real limits on the memory of a process. tests/memory/ fails one allocation after another."""

import os
import resource
import subprocess
import textwrap
from pathlib import Path

import pytest
from test_process import run

import lazulite as lz

BIN = Path(os.environ["LAZULITE_BUILD"], "bin")

PRELUDE = """
    import contextlib, resource, sys
    import numpy as np
    import lazulite as lz
    from lazulite import nn

    @contextlib.contextmanager
    def room_for(megabytes):
        with open("/proc/self/statm") as sizes:
            held = int(sizes.read().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (held + int(megabytes * 2**20), before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)

    def fits(megabytes, work):
        try:
            with room_for(megabytes):
                work()
        except MemoryError:
            return False
        return True

    def least_room(work, check=lambda: None, stride=2):
        megabytes = 0
        while not fits(megabytes, work):
            check()
            megabytes += stride
        return megabytes

    lz.set_num_threads(2)
"""


def run_limited(source, *arguments):
    return run(textwrap.dedent(PRELUDE) + textwrap.dedent(source), *arguments)


# The grouped convolution runs on oneDNN in float32, and all on OpenBLAS in float64.
NETWORK = """
        lz.manual_seed(0)
        grouped = nn.Conv2d(16, 16, 3, groups=2)
        model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), grouped, nn.Conv2d(16, 16, 3))
        model.to(sys.argv[1])
        optimizer = lz.optim.AdamW(model.parameters())

        def step(images):
            optimizer.step(model(lz.randn(images, 3, 64, 64, dtype=sys.argv[1])).square().mean())

        def state():
            tensors = [*model.parameters(), *optimizer.state_dict().values()]
            return [np.asarray(each).tobytes() for each in tensors]
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_step_at_any_limit_is_whole_or_changes_nothing(dtype):
    source = """
        def unchanged():
            assert state() == before

        for images in (8, 32):
            before = state()
            print(least_room(lambda: step(images), unchanged) > 0, state() != before)
    """
    assert run_limited(NETWORK + source, dtype) == "True True\n" * 2


def test_a_batch_that_is_too_large_leaves_nothing_pending():
    source = """
        step(2)
        before = state()
        assert not fits(100, lambda: step(4000)) and state() == before
        assert fits(100, lambda: step(2))
        assert not fits(100, lambda: model(lz.randn(4000, 3, 64, 64)).mean().item())
        assert fits(100, lambda: lz.read(list(model.state_dict().values())))
    """
    run_limited(NETWORK + source, "float32")


@pytest.mark.parametrize("extension", ["lz", "onnx"])
def test_a_model_loads_and_runs_at_the_least_limit_that_will_do(extension, tmp_path):
    original = lz.nn.Sequential(*(lz.nn.Linear(1024, 1024) for _ in range(4)))
    lz.save(original, tmp_path / f"model.{extension}", inputs=[lz.ones(8, 1024)])
    source = """
        models, results = [], []
        assert least_room(lambda: models.append(lz.load(sys.argv[1]))) > 0
        assert least_room(lambda: results.append(models[0](lz.ones(8, 1024)).abs().mean().item())) > 0
        print(results[0])
    """
    found = float(run_limited(source, tmp_path / f"model.{extension}"))
    assert found == pytest.approx(original(lz.ones(8, 1024)).abs().mean().item(), rel=1e-4)


def test_idle_memory_is_given_back_first():
    source = """
        lz.read([lz.ones(14 << 20) + 1])
        assert fits(24, lambda: lz.read([lz.ones(16 << 20) + 1]))
        assert not fits(24, lambda: lz.read([lz.ones(32 << 20) + 1]))
    """
    run_limited(source)


def test_the_command_says_so(tmp_path):
    x = lz.input([1])
    lz.save(lz.extract([x], [x.expand(1 << 32) + 1]), tmp_path / "model.lz")
    result = subprocess.run(
        [BIN / "lazulite", "bench", tmp_path / "model.lz"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, 8 << 30)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (1, "lazulite: out of memory\n")
