"""Ctrl-C stops a model that loops for ever, wherever the loop is run."""

import os
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest
from test_process import run

BIN = Path(os.environ["LAZULITE_BUILD"], "bin")
# `size` would be known when the file is read, if the loop ever ended.
ENDLESS = """
    <ir_version: 9, opset_import: ["" : 19]>
    endless (float[2] x) => (float[N, M] y) <float[2] w = {1, 2}, bool yes = {1}, int64[2] two = {1, 2}> {
        size = Loop("", yes, two) <body = round (int64 i, bool on, int64[2] old) => (bool go, int64[2] new) {
            go = Identity(on)
            new = Abs(old)
        }>
        scaled = Mul(x, w)
        y = Reshape(scaled, size)
    }
"""


@pytest.fixture
def endless(tmp_path):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "endless.onnx")
    return tmp_path / "endless.onnx"


@pytest.mark.parametrize(
    "use", ["model(lz.ones(2)).numpy()", "lz.optim.SGD(model.parameters(), 1).step(model(lz.ones(2)).sum())"]
)
def test_in_python(use, endless):
    source = f"""
        import signal, sys, lazulite as lz
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            model = lz.load(sys.argv[1])
            {use}
        except KeyboardInterrupt:
            print((lz.ones(2) + 1).sum().item())
    """
    assert run(source, endless) == "4.0\n"


def test_in_the_command(endless):
    # A job in the background inherits an ignored Ctrl-C.
    command = ["env", "--default-signal=INT", BIN / "lazulite", "bench", endless]
    with subprocess.Popen(command) as process:
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
