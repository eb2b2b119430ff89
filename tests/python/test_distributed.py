"""Processes under mpirun train as one does on the joined batch. Run as a program, this is one of them."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from test_cpp_package import as_program, blocks, run

import lazulite as lz
from lazulite import distributed
from lazulite.nn import functional as F

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("lazulite._mpi"), reason="built without MPI")

BATCH_SIZES = [8, 7, 1, 12]


def setting(seed):
    lz.manual_seed(seed)
    model = lz.nn.Sequential(lz.nn.Conv1d(2, 4, 3), lz.nn.ReLU(), lz.nn.Flatten(), lz.nn.Linear(16, 3))
    model.unused = lz.parameter(np.ones(2, np.float32))
    optimizer = lz.optim.AdamW(model.parameters(), lr=0.05)
    optimizer.set_clipping(max_norm=0.5)
    rng = np.random.default_rng(0)
    batches = [
        (rng.normal(size=(size, 2, 6)).astype(np.float32), rng.integers(0, 3, size)) for size in BATCH_SIZES
    ]
    return model, optimizer, batches


def complaint_of(action):
    try:
        action()
    except lz.Error as error:
        return f"{type(error).__name__}: {error}"
    return ""


def train_in_parallel(folder):
    rank = distributed.get_rank()
    model, optimizer, batches = setting(seed=rank)
    # Buckets of 10 floats, so that tensors both share and span them.
    parallel = distributed.DataParallel(model, optimizer, bucket_cap_mb=40 / 2**20)
    losses, complaints = [], []
    for batch in batches:
        x, y = map(parallel.shard, batch)
        half = len(y) // 2
        parallel.accumulate(F.cross_entropy(model(x[:half]), y[:half]), half)
        losses.append(parallel.step(F.cross_entropy(model(x[half:]), y[half:]), len(y) - half))

    x, y = batches[0]
    for spoiled in [F.cross_entropy(model(x), y) / (1 - rank), F.cross_entropy(model(x), y + 5 * rank)]:
        complaints.append(complaint_of(lambda spoiled=spoiled: parallel.step(spoiled)))
    complaints.append(complaint_of(lambda: distributed.DataParallel(lz.nn.Linear(1 + rank, 1), optimizer)))

    norm = lz.nn.BatchNorm1d(1)
    with_norm = distributed.DataParallel(norm, lz.optim.SGD(norm.parameters(), lr=0))
    norm.running_mean.write(np.float32([rank]))
    with_norm.average_buffers()
    state = {name: value.numpy() for name, value in model.state_dict().items()}
    np.savez(
        f"{folder}/{rank}.npz", losses=losses, complaints=complaints, mean=norm.running_mean.numpy(), **state
    )


def mpirun(*program):
    # Shared memory only, whatever the user and the number of cores.
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm".split()
    command = ["mpirun", *options, "-n", "2", *program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_two_processes_give_the_weights_of_one(tmp_path):
    result = mpirun(sys.executable, __file__, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    model, optimizer, batches = setting(seed=0)
    losses = []
    for x, y in batches:
        losses.append(F.cross_entropy(model(x), y))
        optimizer.step(losses[-1])

    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    np.testing.assert_allclose(first["losses"], [loss.item() for loss in losses], rtol=1e-5)
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(first[name], second[name])
        np.testing.assert_allclose(first[name], value.numpy(), atol=1e-5)
    assert first["mean"] == second["mean"] == 0.5
    for process, label_complaint in [(first, "another process failed"), (second, "IndexError")]:
        expected = ["NonFiniteLoss", label_complaint, "the processes differ"]
        assert all(part in text for part, text in zip(expected, process["complaints"], strict=True))


def test_a_process_that_raises_ends_the_job():
    program = """
import lazulite as lz, lazulite.distributed
assert lz.distributed.get_rank() == 0, "this one gives up"
model = lz.nn.Linear(1, 1)
lz.distributed.DataParallel(model, lz.optim.SGD(model.parameters(), lr=1))
"""
    result = mpirun(sys.executable, "-c", program)
    assert result.returncode != 0
    assert "this one gives up" in result.stderr


def test_the_cpp_example_builds_against_the_installed_package(tmp_path):
    run(
        "cmake",
        "--install",
        os.environ["LAZULITE_BUILD"],
        "--prefix",
        tmp_path / "installed",
        "--component",
        "library",
    )
    (tmp_path / "main.cpp").write_text(as_program(blocks("distributed.md", "cpp")))
    (tmp_path / "CMakeLists.txt").write_text(blocks("distributed.md", "cmake")[0])
    run(
        "cmake",
        "-S",
        tmp_path,
        "-B",
        tmp_path / "build",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/installed",
    )
    run("cmake", "--build", tmp_path / "build")
    together = mpirun(tmp_path / "build/train")
    assert together.returncode == 0, together.stderr
    alone = run(tmp_path / "build/train")
    assert float(together.stdout.split()[1]) == pytest.approx(float(alone.split()[1]), abs=1e-4)


if __name__ == "__main__":
    train_in_parallel(sys.argv[1])
