"""The package as a guest in a process: imports, threads, signals, fork and type checkers."""

import itertools
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import lazulite as lz


def run(source, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *arguments],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_loads_no_other_package():
    assert run("import sys, lazulite; print(sorted({'numpy', 'torch'} & sys.modules.keys()))") == "[]\n"


@pytest.mark.parametrize("position", range(4))
def test_it_works_beside_the_peers_in_any_order(position):
    order = list(itertools.islice(itertools.cycle(["torch", "onnx", "onnxruntime"]), position, position + 3))
    order.insert(position, "lazulite")
    source = f"""
        import {", ".join(order)}
        ours, theirs = lazulite.ones(256, 256) + 0, torch.ones(256, 256)
        print((ours @ ours).mean().item(), (theirs @ theirs).mean().item(), (ours @ ours).mean().item())
    """
    assert run(source) == "256.0 256.0 256.0\n"


def test_objects_that_outlive_the_interpreter_do_no_harm():
    source = """
        import lazulite as lz
        net = lz.nn.Module()
        net.child = lz.nn.Module()
        net.child.weight = lz.parameter([1.0])
        net.child.notes = [net]
        (net.child.weight * 2).sum().backward()
        print("done")
    """
    assert run(source) == "done\n"


def long_product(steps):
    matrix = lz.array(np.eye(512, dtype=np.float32))
    product = matrix
    for _ in range(steps):
        product = product @ matrix
    return product


def test_other_threads_run_while_it_computes():
    product = long_product(100)
    # With no forced switches, this thread runs again before the other ends only if that one lets go.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        done = []
        thread = threading.Thread(target=lambda: done.append(lz.read([product])))
        thread.start()
        was_done = bool(done)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert not was_done
    assert done
    assert product.sum().item() == 512


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_computes():
    assert long_product(2).sum().item() == 512
    child = os.fork()
    if child == 0:
        os._exit(0 if long_product(3).sum().item() == 512 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_stubs_accept_right_code_and_catch_wrong_code(tmp_path):
    sample = """
        import numpy as np
        import lazulite as lz

        class Net(lz.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.weight = lz.parameter(np.ones((2, 2)), lz.float32)

            def forward(self, x: lz.Variable) -> lz.Variable:
                return lz.nn.functional.relu(x @ self.weight + 1)[0].sum(dim=0)

        with lz.no_grad():
            rows: int = lz.zeros(2, 3).shape[0]
        lz.save(Net(), "net.lz", inputs=[np.ones((1, 2))])
        lz.relu(lz.ones(1), inplace=True)  # wrong
        lz.ones(1).relu().missing()  # wrong
    """
    lines = textwrap.dedent(sample).splitlines()
    (tmp_path / "sample.py").write_text("\n".join(lines))
    report = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "sample.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(lz.__file__).parent.parent), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    ).stdout
    flagged = [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line]
    assert flagged == [number for number, line in enumerate(lines, 1) if "# wrong" in line], report


@pytest.mark.parametrize(
    "endless",
    [
        "functools.reduce(lz.matmul, [lz.array(np.eye(1024, dtype='f'))] * 20000).numpy()",
        "lz.while_loop(lambda i: i >= 0, lambda i: i + 1, [0])",
    ],
    ids=["one plan", "many plans"],
)
def test_ctrl_c_stops_a_long_run(endless):
    source = f"""
        import functools, signal, numpy as np, lazulite as lz
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(1)
        try:
            {endless}
        except KeyboardInterrupt:
            print((lz.ones(2) + 1).sum().item())
    """
    assert run(source) == "4.0\n"


def test_threads_share_a_model_that_is_being_trained():
    source = """
        import threading, lazulite as lz
        w = lz.parameter(lz.zeros(256, 256))
        same = lz.CustomOp.kernel("same", lambda x: x, lambda x: x, lambda inputs, outputs, dys: dys[0])
        optimizer = lz.optim.SGD([w], lr=1)
        done = threading.Event()

        def read():
            while not done.is_set():
                seen = same(w) + 0
                assert (seen.amax() - seen.amin()).item() == 0

        threads = [threading.Thread(target=read) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(100):
            optimizer.step(same(w * 1).sum())
        done.set()
        print(w[0, 0].item())
    """
    assert run(source) == "-100.0\n"
