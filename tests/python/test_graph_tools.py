"""Control flow, user ops and the tools for seeing inside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn


class Recurrence(nn.Module):
    """A scan that captures a parameter and holds a branch, then a loop whose length depends on the data."""

    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter([0.5, 0.25])

    def step(self, state, row):
        state = lz.cond(row.sum() > 0, lambda: state * self.decay + row, lambda: state - row)
        return state, state.sum()

    def forward(self, rows):
        state, sums = lz.scan(self.step, lz.zeros(2), rows)
        return lz.while_loop(lambda x: x.abs().sum() < 50, lambda x: x / self.decay, state), sums

    def eager(self, rows):
        state, sums = lz.zeros(2), []
        for row in rows:
            state = state * self.decay + row if row.sum() > 0 else state - row
            sums.append(state.sum())
        while state.abs().sum() < 50:
            state = state / self.decay
        return state, lz.stack(sums)


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("saved", [False, True])
def test_control_flow_runs_saves_and_differentiates(length, saved, rng):
    rows = rng.standard_normal((length, 2), np.float32)
    original = Recurrence()
    model = lz.load(lz.save_to_bytes(original, inputs=[lz.input((None, 2))])) if saved else original
    results = []
    for (state, sums), decay in ((model(rows), model.decay), (original.eager(rows), original.decay)):
        results.append([state, sums, *lz.grad(state.sum() + (sums**2).sum(), decay)])
    for ours, expected in zip(*results, strict=True):
        assert_allclose(ours, expected, rtol=1e-4)


def test_sizes_read_inside_a_branch_stay_free():
    class Flatten(nn.Module):
        def forward(self, x):
            return lz.cond(x.sum() > 0, lambda y: y.reshape(len(y) * 2), lambda y: lz.zeros(len(y) * 2), [x])

    model = lz.load(lz.save_to_bytes(Flatten(), inputs=[lz.ones(3, 2)]))
    assert (model(lz.ones(1, 2)).tolist(), model(-lz.ones(2, 2)).tolist()) == ([1, 1], [0, 0, 0, 0])


def test_loops_stack_what_else_they_return():
    count, squares = lz.while_loop(lambda i: i < 3, lambda i: (i + 1, i * i), [0])
    assert (count.item(), squares.tolist()) == (3, [0, 1, 4])
    _, suffixes = lz.scan(lambda total, x: (total + x, total + x), [0], lz.arange(4), reverse=True)
    assert suffixes.tolist() == [6, 6, 5, 3]


def test_an_exception_in_a_body_leaves_nothing_behind():
    with pytest.raises(ZeroDivisionError):
        lz.cond(True, lambda: 1 / 0, lambda: 1)
    assert (lz.ones(1) + 1).kind == "value"


STRAIGHT_THROUGH = lz.CustomOp.composition("round", lz.round, lambda inputs, outputs, dys: dys[0])


def test_a_composition_has_the_users_gradient():
    w = lz.parameter([0.4, 1.6])
    loss = (STRAIGHT_THROUGH(w) ** 2).sum()
    lz.optim.SGD([w], lr=0.1).step(loss)
    assert loss.item() == 4
    assert_allclose(w, [0.4, 1.2], rtol=1e-6)


def test_a_kernel_computes_on_numpy_arrays():
    scaled = lz.CustomOp.kernel(
        "scaled",
        lambda x, _: [x, ((), "int64")],
        lambda x, factor: (x * factor, np.int64(x.size)),
        lambda inputs, outputs, dys: (dys[0] * inputs[1], None),
    )
    w = lz.parameter([1.0, 2.0])
    y, count = scaled(w, 3.0)
    assert (y.tolist(), count.item(), lz.grad(y.sum(), w)[0].tolist()) == ([3, 6], 2, [3, 3])


def test_a_kernels_faults_reach_the_reader():
    with pytest.raises(KeyError):
        lz.CustomOp.kernel("raises", lambda x: x, lambda x: {}[0])(lz.ones(2)).numpy()
    with pytest.raises(lz.Error, match="shrinks"):
        lz.CustomOp.kernel("shrinks", lambda x: x, lambda x: x[:1])(lz.ones(2)).numpy()
    with pytest.raises(lz.Error, match="shape, dtype"):
        lz.CustomOp.kernel("untyped", lambda x: 3, lambda x: x)(lz.ones(2))


def test_a_user_op_is_traced_but_not_saved():
    class Rounded(nn.Module):
        def forward(self, x):
            return STRAIGHT_THROUGH(x)

    assert_array_equal(lz.trace(Rounded(), lz.ones(2))([0.4, 1.6, 2.2]), [0, 2, 2])
    with pytest.raises(lz.Error, match="a file cannot hold"):
        lz.save_to_bytes(Rounded(), inputs=lz.ones(2))


def test_the_profiler_counts_kernels_until_it_stops(rng):
    x = lz.array(rng.standard_normal((8, 8), np.float32))
    with lz.Profiler() as profiler:
        for _ in range(3):
            (x @ x).numpy()
    (x @ x).numpy()
    assert [calls for op, calls, _ in profiler.rows() if "matmul" in op] == [3]
    assert "matmul" in profiler.table()


def test_the_nan_check_names_the_first_op():
    x = lz.array([-1.0])
    with lz.nan_check(), pytest.raises(lz.Error, match="sqrt"):
        (x.sqrt() + 1).exp().numpy()
    assert np.isnan(x.sqrt().item())


def test_dot_shows_ops_and_quotes_names():
    text = lz.to_dot(lz.parameter([1.0], name='a"b').exp())
    assert text.startswith("digraph")
    assert "exp" in text
    assert r"a\"b" in text
