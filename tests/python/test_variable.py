"""The Variable type: making one, operators, indexing, conversions, gradients and errors."""

import copy
import operator
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite.nn import functional as F

DTYPES = """
float32 float64 float16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool
""".split()
GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_array_keeps_its_dtype(dtype):
    x = lz.array(GRID.astype(dtype))
    assert x.dtype == dtype
    assert x.dtype == np.dtype(dtype)
    assert x.dtype == np.dtype(dtype).type
    assert x.dtype is getattr(lz, dtype)
    assert np.dtype(x.dtype) == np.dtype(dtype)
    assert_array_equal(x.numpy(), GRID.astype(dtype), strict=True)
    assert_array_equal(np.from_dlpack(x), GRID.astype(dtype), strict=True)


def test_python_data_gets_pytorchs_dtypes():
    assert [lz.array(each).dtype for each in (1.5, 1, True, [[1.0]], [1], range(2))] == [
        *("float32", "int64", "bool", "float32", "int64", "int64")
    ]
    assert lz.array([0.1], "float64").item() == 0.1
    assert lz.array(2**63 - 1).item() == 2**63 - 1
    assert lz.array(np.float64(2)).dtype == "float64"
    assert lz.zeros(2, dtype=torch.bfloat16).dtype is lz.bfloat16


@pytest.mark.parametrize(
    "view",
    [
        GRID.T,
        GRID[::-1, ::-2],
        np.broadcast_to(GRID[0], (3, 6)),
        GRID.astype(">f4"),
        np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1),
        GRID[:0],
        GRID[1, 2, ...],
    ],
    ids=["transposed", "reversed", "broadcast", "big-endian", "unaligned", "empty", "rank 0"],
)
def test_any_strides_give_the_result_of_a_contiguous_copy(view):
    assert_array_equal(lz.relu(view).numpy(), view.astype(np.float32), strict=True)
    assert_array_equal((view + lz.array(1.0)).numpy(), view + 1)


def test_data_is_copied_both_ways():
    source = GRID.copy()
    y = lz.relu(source) + source
    source[:] = 0
    y.numpy()[:] = 0
    torch.from_dlpack(y).zero_()
    assert_array_equal(y, 2 * GRID)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
def test_pytorch_tensors_cross_with_any_strides(dtype):
    whole = torch.arange(24).reshape(2, 3, 4).to(dtype)
    for tensor in (whole, whole.permute(2, 0, 1), whole[:, 1:], whole[0, 0].expand(2, 4), whole[1, 1, 1]):
        assert torch.equal(torch.from_dlpack(lz.from_dlpack(tensor)), tensor)
        assert lz.array(tensor).dtype == dtype


@pytest.mark.parametrize("data", ["text", None, [1j], ["a"], [[1], [1, 2]], 2**64, np.array([None])])
def test_what_is_no_array_is_refused(data):
    with pytest.raises(lz.Error):
        lz.array(data)


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow lt le eq ne gt ge and_ or_ xor lshift rshift".split()
)
def test_operators_take_variables_arrays_and_numbers(name):
    op = getattr(operator, name)
    a, b = np.array([1, 2, 7]), np.array([2, 2, 3])
    for left, right in ((a, b), (a, 2), (3, b), (a, np.int32(2)), (np.int64(3), b)):
        pairs = [(lz.array(left), right)] if np.ndim(left) else []
        pairs += [(left, lz.array(right))] if np.ndim(right) else []
        for pair in pairs:
            result = op(*pair)
            assert isinstance(result, lz.Variable)
            assert_allclose(result, op(left, right), rtol=1e-6)


def test_other_operators():
    x = lz.array(GRID)
    assert_array_equal(abs(-x) @ GRID.T, GRID @ GRID.T)
    assert_array_equal(GRID @ x.T, GRID @ GRID.T)
    assert_array_equal(~(x > 3), GRID <= 3)
    assert (x * np.float64(2)).dtype == "float32"
    assert (x == None) is False  # noqa: E711
    with pytest.raises(TypeError):
        x + "text"


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        np.s_[1:, ::2],
        np.s_[..., None, ::-1],
        np.s_[[0, 2], [1, 1]],
        GRID > 7,
        np.s_[np.int64(1), : 10**30],
        [],
    ],
    ids=str,
)
def test_indexing_is_numpys(key):
    assert_array_equal(lz.array(GRID)[key], GRID[key])
    x, expected = lz.array(GRID), GRID.copy()
    before = x + 0
    x[key] = expected[key] = -1
    assert_array_equal(x, expected)
    assert_array_equal(before, GRID)


def test_python_protocols():
    x = lz.array(GRID)
    assert (len(x), x.shape, x.ndim, x.size(-1), x.numel()) == (4, (4, 6), 2, 6, 24)
    assert [row.tolist() for row in x] == GRID.tolist()
    assert (float(x[0, 1]), int(x[0, 2]), bool(x[0, 0]), "abc"[lz.array(1)]) == (1.0, 2, False, "b")
    assert f"{x.mean():.2f}" == "11.50"
    assert weakref.ref(x)() is x
    assert len({x, x, x + 0}) == 2
    with pytest.raises(lz.Error):
        bool(x)
    with pytest.raises(TypeError):
        len(x.sum())
    with pytest.raises(TypeError):
        lz.Variable()


def test_repr():
    assert repr(lz.array([1, 2]) + 1) == "Variable([2, 3], dtype=int64)"
    assert repr(lz.parameter([1.0], name="w")) == "Variable([1.], dtype=float32, kind=parameter, name='w')"
    assert repr(lz.input((None, 3)) + 1) == "Variable(shape=[?, 3], dtype=float32, kind=formula)"


UNARY = """
neg abs sign floor ceil round trunc square reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin
cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid relu isnan isinf isfinite
logical_not
""".split()
BINARY = """
add sub mul div true_divide floor_divide remainder fmod pow atan2 maximum minimum eq ne lt le gt ge
logical_and logical_or logical_xor
""".split()
CALLS = [
    *(f"lib.{name}(x)" for name in UNARY),
    *(f"x.{name}(y)" for name in BINARY),
    *(
        f"x.{name}(1, keepdim=True)"
        for name in ["sum", "prod", "mean", "amax", "amin", "all", "any", "logsumexp", "var", "std"]
    ),
    "x.sum(axis=(0, 1), keepdims=True, dtype=lib.float64)",
    "x.var(dim=0, correction=0)",
    "x.std(unbiased=False)",
    "x.norm(3, -1)",
    "lib.div(x, y, rounding_mode='trunc')",
    "lib.where(x > y, x, 0.5)",
    "x.clamp(max=y) + lib.clip(x, 0.4, 0.6)",
    "x.reshape(6, -1).view((4, 6)).t().flatten().unsqueeze(0).squeeze()",
    "lib.permute(x, (2, 0, 1)).movedim(0, 1).transpose(0, 2).mT",
    "x[:1].expand(5, -1, -1).clone().contiguous()",
    "x.softmax(1) + x.log_softmax(dim=0)",
    "x.double().type_as(y).to(lib.int32).bool()",
    "lib.zeros(2, 3) + lib.ones((3,)) + lib.full((2, 1), 2.5) + lib.arange(3) + lib.eye(2, 3)",
    "lib.linspace(0, 1, 4) * lib.ones_like(x) + lib.full_like(x, 3) + lib.arange(1, 3, 0.5)",
    "F.hardtanh(x, 0.3, 0.6) + F.relu6(10 * x)",
    "F.layer_norm(x, (3, 4), y[0], y[1])",
    "F.rms_norm(x, (4,), y[0, 0])",
    "F.group_norm(x, 1, y[0, :, 0])",
    "F.instance_norm(x, bias=y[0, :, 0])",
    "F.batch_norm(x, y[0, :, 0], y[0, :, 1], eps=0.1)",
    "F.normalize(x, dim=2)",
]


@pytest.mark.parametrize("call", CALLS)
def test_the_same_line_gives_pytorchs_result(call, rng):
    x, y = rng.uniform(0.1, 0.9, (2, 2, 3, 4)).astype(np.float32)
    ours = eval(call, {"lib": lz, "F": F, "x": lz.array(x), "y": lz.array(y)})
    theirs = eval(call, {"lib": torch, "F": torch.nn.functional, "x": torch.tensor(x), "y": torch.tensor(y)})
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_an_input_is_written_and_its_formulas_follow():
    x = lz.input((None, 2), "float32")
    y = (x * 2).sum(1)
    x.write([[1, 2]])
    assert y.tolist() == [6]
    x.write(GRID[:, :2])
    assert y.shape == (4,)
    with pytest.raises(lz.ShapeError):
        x.write(GRID)
    (other,) = lz.replace([y], [(x, x + 1)])
    shifted = y + 4
    lz.read([other, shifted])
    assert_array_equal(other, shifted)


def test_gradients():
    w = lz.parameter([0.0, 1.0, 2.0, 3.0, 4.0])
    (slope,) = lz.grad((w[::2] ** 2).sum() + w.detach().sum(), [w])
    assert slope.tolist() == [0, 0, 4, 0, 8]
    assert lz.grad(slope.sum(), w)[0].tolist() == [2, 0, 2, 0, 2]


def test_backward_adds_up_and_a_hand_written_update_works():
    w = lz.array([1.0, 2.0], requires_grad=True)
    assert w.grad is None
    (w * w).sum().backward()
    (w * 3).backward(np.ones(2, np.float32))
    assert w.grad.tolist() == [5, 7]
    with pytest.raises(lz.Error, match="no_grad"):
        w -= w.grad
    same = w
    with lz.no_grad():
        w -= w.grad
        w[0] = 9
    assert w is same
    assert w.tolist() == [9, -5]
    w.grad = None
    assert w.grad is None


@pytest.mark.parametrize("name", "add sub mul floordiv mod pow matmul and or xor lshift rshift".split())
def test_every_augmented_assignment_writes_a_buffer(name):
    start, other = np.array([[7, 5], [6, 9]]), np.array([[2, 3], [1, 2]])
    slot = lz.buffer(start)
    assert getattr(operator, f"i{name}")(slot, other) is slot
    assert slot.tolist() == getattr(operator, f"__{name}__")(start, other).tolist()


def test_requires_grad_freezes_or_makes_a_parameter():
    x = lz.ones(2).requires_grad_()
    assert x.kind == "parameter"
    assert (x + 1).requires_grad
    x.requires_grad = False
    assert not (x + 1).requires_grad


def test_no_grad_nests_decorates_and_belongs_to_its_thread():
    seen = []

    @lz.no_grad()
    def observe():
        seen.append(lz.is_grad_enabled())
        with lz.enable_grad():
            seen.append(lz.is_grad_enabled())
        thread = threading.Thread(target=lambda: seen.append(lz.is_grad_enabled()))
        thread.start()
        thread.join()
        raise KeyError

    for _ in range(2):
        with pytest.raises(KeyError):
            observe()
    assert seen == [False, True, True] * 2
    assert lz.is_grad_enabled()


def test_precision_and_threads():
    with lz.precision("bf16"):
        assert_allclose(lz.array(GRID) @ GRID.T, GRID @ GRID.T, rtol=2e-2)
    with pytest.raises(lz.Error, match="bf16"), lz.precision("int3"):
        pass
    before = lz.get_num_threads()
    lz.set_num_threads(1)
    assert lz.get_num_threads() == 1
    lz.set_num_threads(before)


def test_errors_are_ours_and_the_builtin_kind():
    with pytest.raises(lz.ShapeError, match=r"\[2\].*\[3\]") as caught:
        lz.ones(2) + lz.ones(3)
    assert isinstance(caught.value, lz.Error)
    assert isinstance(caught.value, ValueError)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
    with pytest.raises(IndexError):
        lz.ones(2)[2]
    with pytest.raises(lz.Error, match="float33"):
        lz.zeros(1, dtype="float33")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_of_the_same_kind(duplicate):
    w = lz.parameter([1.0, 2.0], "bfloat16", name="w").requires_grad_(False)
    twin, again, value, dtype = duplicate([w, w, w * 2, w.dtype])
    w.write([0, 0])
    assert twin is again
    assert (twin.tolist(), twin.kind, twin.name, twin.requires_grad) == ([1, 2], "parameter", "w", False)
    assert value.tolist() == [2, 4]
    assert dtype is twin.dtype is lz.bfloat16
