"""ServedModel on the caller's arrays, many callers, and weights that stay in their file."""

import copy
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.head = nn.Linear(96, 128), nn.Linear(128, 3)

    def forward(self, x, shift):
        scores = self.head(self.wide(x).relu()) + shift
        return scores, scores.argmax(1)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def recorded(model, path, *shapes):
    lz.save(model, path, inputs=[lz.input(shape) for shape in shapes])
    return lz.load(path)


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture(params=["code", "model.lz", "model.onnx"])
def model(request, tmp_path):
    model = Branches().eval()
    return model if request.param == "code" else recorded(model, tmp_path / request.param, (None, 96), (3,))


def test_results_come_in_new_arrays_or_in_the_callers(model, rng):
    served = lz.ServedModel(model)
    for batch in (1, 5, 1, 0):
        x, shift = floats(rng, batch, 96), floats(rng, 3)
        expected = [each.numpy() for each in model(x, shift)]
        out = (np.empty((batch, 3), np.float32), np.empty(batch, np.int64))
        assert served.run(x, shift, out=out) is out
        for results in (out, served.run(x, shift), served.run(np.asfortranarray(x), shift.tolist())):
            for result, right in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, right, atol=1e-5)


def test_wrong_buffers_are_refused(model, rng):
    served = lz.ServedModel(model)
    x, shift = floats(rng, 2, 96), floats(rng, 3)
    scores, best = np.empty((2, 3), np.float32), np.empty(2, np.int64)
    frozen = np.empty((2, 3), np.float32)
    frozen.flags.writeable = False
    for out, cause in [
        (scores, "has 2 outputs, but got buffers for 1"),
        ((scores[:1], best), r"output 0 is float32 ?\[2, 3\], but its buffer is float32 ?\[1, 3\]"),
        ((scores, best.astype(np.int32)), "output 1 is int64"),
        ((np.empty((3, 2), np.float32).T, best), "C-contiguous"),
        ((frozen, best), "writable"),
        ((None, best), "writable"),
        ((x.reshape(-1)[:6].reshape(2, 3), best), "output 0 overlaps that of input 0"),
        ((scores, scores.reshape(-1)[:4].view(np.int64)), "output 1 overlaps that of output 0"),
        ((np.empty(25, np.uint8)[1:].view(np.float32).reshape(2, 3), best), "multiple of 4|C-contiguous"),
    ]:
        with pytest.raises(lz.Error, match=cause):
            served.run(x, shift, out=out)
    with pytest.raises(lz.Error, match="95"):
        served.run(floats(rng, 2, 95), shift, out=(scores, best))
    with pytest.raises(lz.Error, match="arrays or variables"):
        served.run("text", shift)


@pytest.mark.parametrize(
    "function",
    [lambda x: x, lambda x: x.reshape(-1), lambda x: x[x > 0], lambda x: lz.cond(x.sum() > 0, x.exp, x.sin)],
    ids=["its input", "a view", "a size from data", "a branch on data"],
)
def test_a_repeated_call_follows_its_data(function, tmp_path):
    served = lz.ServedModel(recorded(Function(function), tmp_path / "model.lz", (2, 2)))
    for values in ([[1, 2], [3, -4]], [[-1, -2], [-3, 4]]):
        x = np.array(values, np.float32)
        expected = function(lz.array(x)).numpy()
        np.testing.assert_allclose(served.run(x, out=np.empty_like(expected)), expected)
        np.testing.assert_allclose(served.run(x), expected)


def test_a_repeated_call_draws_new_random_numbers(tmp_path):
    served = lz.ServedModel(recorded(Function(lambda x: x + lz.randn((4,))), tmp_path / "model.lz", (4,)))
    x = np.zeros(4, np.float32)
    assert (served.run(x) != served.run(x)).all()


def test_one_array_may_be_two_inputs_and_a_new_snapshot_is_used(tmp_path):
    class Difference(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = lz.parameter(np.ones(2, np.float32))

        def forward(self, a, b):
            return (a - b) * self.scale

    model = recorded(Difference(), tmp_path / "model.lz", (2,), (2,))
    served, a = lz.ServedModel(model), lz.ones((2,))
    assert served.run(a, a).tolist() == [0, 0]
    model.load_state_dict({"scale": np.full(2, 3, np.float32)})
    assert served.run(a, lz.zeros((2,))).tolist() == [1, 1]
    served.publish(model)
    assert served.run(a, lz.zeros((2,))).tolist() == [3, 3]


def test_eight_threads_get_their_own_answers(model, rng):
    served, shift = lz.ServedModel(model), floats(rng, 3)
    batches = [floats(rng, 1 + index % 3, 96) for index in range(64)]

    def answer(x):
        out = (np.empty((len(x), 3), np.float32), np.empty(len(x), np.int64))
        return served.run(x, shift, out=out)[0], model(x, shift)[0].numpy()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(answer, batches))
    for x, pair in zip(batches, answers, strict=True):
        np.testing.assert_allclose(pair, [model(x, shift)[0].numpy()] * 2, atol=1e-5)


def test_other_threads_run_during_a_call():
    served = lz.ServedModel(nn.Sequential(*[nn.Linear(512, 512)] * 50))
    x, done = np.ones((512, 512), np.float32), []
    out = np.empty_like(x)
    # With no forced switches, this thread runs again before the other ends only if that one lets go.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=lambda: done.append(served.run(x, out=out)))
        thread.start()
        was_done = bool(done)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert (was_done, len(done)) == (False, 1)


def test_clones_need_only_the_packed_weights_and_an_overwritten_file_is_an_error(tmp_path, rng):
    path = tmp_path / "model.onnx"
    model = recorded(nn.Sequential(nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, 64)), path, (None, 96))
    x = floats(rng, 8, 96)
    expected = model(x).numpy()
    path.write_bytes(b"")

    np.testing.assert_allclose(copy.deepcopy(model)(x).numpy(), expected, atol=1e-5)
    threads = lz.get_num_threads()
    try:
        lz.set_num_threads(1)
        np.testing.assert_allclose(lz.ServedModel(model).run(x), expected, atol=1e-5)
    finally:
        lz.set_num_threads(threads)
    with pytest.raises(lz.Error, match=r"model\.onnx.* was overwritten"):
        lz.save(model, tmp_path / "copy.lz")


@pytest.mark.parametrize("name", ["model.lz", "model.onnx"])
def test_a_file_may_be_replaced_or_removed_while_its_model_is_used(name, tmp_path, rng):
    original, x = nn.Linear(96, 128), floats(rng, 2, 96)
    model = recorded(original, tmp_path / name, (None, 96))
    recorded(nn.Linear(96, 128), tmp_path / name, (None, 96))
    np.testing.assert_allclose(model(x).numpy(), original(x).numpy(), atol=1e-5)
    (tmp_path / name).unlink()
    for each in (model, original):
        lz.optim.SGD(each.parameters(), lr=0.1).step(each(x).sum())
    np.testing.assert_allclose(model(x).numpy(), original(x).numpy(), atol=1e-4)


def test_an_idle_process_sleeps():
    source = """if True:
        import time
        import lazulite as lz
        lz.set_num_threads(2)
        lz.ServedModel(lz.nn.Linear(512, 512))(lz.ones((512, 512))).numpy()
        time.sleep(0.5)
        start = time.process_time()
        time.sleep(0.5)
        print((time.process_time() - start) / 0.5)
    """
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "KMP_"))}
    assert float(subprocess.check_output([sys.executable, "-c", source], env=plain)) < 0.01
