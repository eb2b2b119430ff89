"""Element-wise, reducing, moving, indexing and ordering ops, activations and losses, against PyTorch."""

import zlib

import numpy as np
import pytest
import torch
import torchvision
from torch_parity import assert_matches_torch

import lazulite as lz


class Draw:
    """Seeded shapes and arrays."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def shapes(self, least_rank=0, empty=True):
        """Random shapes with odd and size-1 axes, then one of all ones and an empty one."""
        for rank in range(least_rank, 5):
            yield tuple(int(size) for size in self.random.choice([1, 2, 3, 5, 8, 17], rank))
        yield (1,) * max(least_rank, 1)
        if empty:
            yield (0, 3, 2)

    def broadcastable(self, shape):
        kept = shape[self.random.integers(len(shape) + 1) :]
        return tuple(size if self.random.random() < 0.6 else 1 for size in kept)

    def axis(self, shape):
        return int(self.random.integers(-len(shape), len(shape)))

    def reals(self, shape, low=-3.0, high=3.0):
        return np.asarray(self.random.uniform(low, high, shape), np.float32)

    def integers(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.random.integers(low, high, shape), dtype)


@pytest.fixture
def draw(request):
    return Draw(zlib.crc32(request.node.name.encode()))


def call(name, *settings, **keywords):
    return lambda t, *x: getattr(t, name)(*x, *settings, **keywords)


def functional(name, *settings, **keywords):
    return lambda t, *x: getattr(t.nn.functional, name)(*x, *settings, **keywords)


DOMAINS = {
    **dict.fromkeys(["reciprocal", "sqrt", "rsqrt", "log", "log1p", "log2", "log10"], (0.1, 9)),
    **dict.fromkeys(["tan", "asin", "acos", "atanh"], (-0.95, 0.95)),
    "acosh": (1.1, 9),
    "erfc": (-5, 9),
    **dict.fromkeys(
        ["neg", "abs", "sign", "floor", "ceil", "round", "trunc", "square", "exp", "expm1"], (-5, 5)
    ),
    **dict.fromkeys(
        ["sin", "cos", "atan", "sinh", "cosh", "tanh", "asinh", "erf", "sigmoid", "relu"], (-5, 5)
    ),
    **dict.fromkeys(["isnan", "isinf", "isfinite", "logical_not"], (-1, 1)),
}
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, 2.5, -30, 30, np.inf, -np.inf, np.nan], np.float32)


@pytest.mark.parametrize("name", DOMAINS)
def test_unary(name, draw):
    for shape in draw.shapes():
        assert_matches_torch(call(name), draw.reals(shape, *DOMAINS[name]))
    assert_matches_torch(call(name), draw.reals((9,), *DOMAINS[name]).astype(np.float64), tolerance=1e-11)
    assert_matches_torch(call(name), draw.integers((9,), 1, 4, np.int32))
    assert_matches_torch(call(name), SPECIAL, gradients=False)


ARITHMETIC = ["add", "sub", "mul", "div", "pow", "remainder", "fmod", "atan2", "maximum", "minimum"]
PREDICATES = ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *PREDICATES, "floor_divide"])
def test_binary(name, draw):
    for shape in draw.shapes():
        first = draw.reals(draw.broadcastable(shape), 0.2 if name == "pow" else -3, 3)
        assert_matches_torch(call(name), first, draw.reals(shape, 0.5, 3), gradients=name != "floor_divide")


@pytest.mark.parametrize("name", [*ARITHMETIC, *PREDICATES, *BITWISE, "floor_divide"])
def test_binary_on_integers_promotes(name, draw):
    for first, second in [(np.int64, np.int64), (np.int8, np.uint8), (np.int32, np.int16)]:
        assert_matches_torch(
            call(name), draw.integers((4, 1), -9, 9, first), draw.integers((5,), 1, 4, second)
        )


def test_where_and_clamp(draw):
    for shape in draw.shapes():
        x, y = draw.reals(shape), draw.reals(draw.broadcastable(shape))
        assert_matches_torch(
            lambda t, x, y: (t.where(x > y, x, y * 2), t.clamp(x, y, y + 1), x.clamp(max=1)), x, y
        )


@pytest.mark.parametrize(
    "name",
    ["sum", "mean", "prod", "amax", "amin", "logsumexp", "argmax", "argmin", "max", "min", "all", "any"],
)
def test_reduction(name, draw):
    for shape in draw.shapes(1):
        axis = draw.axis(shape) if all(shape) else 1
        for keepdim in (False, True):
            assert_matches_torch(call(name, dim=axis, keepdim=keepdim), draw.reals(shape, -1.5, 1.5))
        if all(shape) and name != "logsumexp":
            assert_matches_torch(call(name), draw.reals(shape, 0.9, 1.1), tolerance=1e-4)


def test_spreads_and_norms(draw):
    for shape in draw.shapes(1, empty=False):
        assert_matches_torch(
            lambda t, x: (x.var(-1), x.std(-1, correction=0), x.norm(), x.norm(3, -1)),
            draw.reals((*shape, 4)),
        )


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cumsum", "cumprod", "sort", "argsort", "unbind"])
def test_along_one_axis(name, draw):
    for shape in draw.shapes(1):
        assert_matches_torch(call(name, dim=draw.axis(shape)), draw.reals(shape, -1.5, 1.5))


MOVES = {
    "reshape": lambda t, x: (x.reshape(x.shape[::-1]), x.flatten(1)),
    "axes": lambda t, x: (
        x.transpose(0, -1),
        x.movedim(0, 2),
        x.unsqueeze(1).squeeze(1),
        x[None].expand(3, *x.shape),
    ),
    "cat": lambda t, x: (t.cat([x, x * 2], -1), t.cat([x, x[:1]]), t.stack([x, -x], 1)),
    "split": lambda t, x: (*x.split(2, 1), *x.split([1, x.shape[-1] - 1], -1), *x.chunk(3, 1)),
    "narrow": lambda t, x: (x.narrow(1, -1, 1), x.narrow(2, 0, 1), x.select(1, -1)),
    "tile": lambda t, x: (
        t.tile(x, (2, 1)),
        x.repeat(2, *[1] * (x.ndim - 1), 3),
        x.repeat_interleave(2, 1),
        x.repeat_interleave(2),
    ),
    "flip": lambda t, x: (x.flip([0, -1]), x.roll(3), x.roll((1, -2), (1, 2))),
    "triangles": lambda t, x: (x.tril(), x.triu(1), x.tril(-2)),
    "topk": lambda t, x: (*x.topk(1), *x.topk(x.shape[1], 1, largest=False), t.max(x, -x)),
    "mask": lambda t, x: (
        x.masked_fill(x > 0, 2.0),
        x.masked_select(x[..., :1] > 0),
        (x > 1).nonzero(),
        *(x > 1).nonzero(as_tuple=True),
    ),
    "pad": lambda t, x: t.nn.functional.pad(x, (2, -1, 0, 3), value=1.5),
}


@pytest.mark.parametrize("name", MOVES)
def test_movement(name, draw):
    for shape in draw.shapes(3):
        assert_matches_torch(MOVES[name], draw.reals(shape))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pad_modes(mode, draw):
    assert_matches_torch(functional("pad", (3, 1), mode), draw.reals((2, 1, 5)))
    assert_matches_torch(functional("pad", (1, 2, 2, 0), mode), draw.reals((1, 3, 3, 7)))


def test_lookups(draw):
    for shape in draw.shapes(1, empty=False):
        axis = draw.axis(shape)
        x = draw.reals(shape)
        for count in (0, 1, 7):
            resized = list(shape)
            resized[axis] = count
            rows, each = draw.integers((count,), 0, shape[axis]), draw.integers(resized, 0, shape[axis])
            assert_matches_torch(
                lambda t, x, rows, each, source, axis=axis: (
                    x.index_select(axis, rows),
                    x.take(rows),
                    x.index_add(axis, rows, source),
                    x.gather(axis, each),
                    x.scatter(axis, each, 1.5),
                    x.scatter_add(axis, each, source),
                    *(
                        x.scatter_reduce(axis, each, source, how, include_self=own)
                        for how in ("sum", "prod", "mean", "amax", "amin")
                        for own in (True, False)
                    ),
                ),
                x,
                rows,
                each,
                draw.reals(resized),
            )


def test_embedding_and_one_hot(draw):
    for shape in draw.shapes():
        labels = draw.integers(shape, 0, 5)
        assert_matches_torch(functional("embedding", padding_idx=2), labels, draw.reals((5, 3)))
        assert_matches_torch(functional("one_hot", -1 if labels.size else 5), labels)


def random_key(draw, shape):
    """Any mixture of NumPy's kinds of index. Its arrays always broadcast."""
    random, key, axis = draw.random, [], 0
    while axis < len(shape) and random.random() < 0.9:
        size, kind, covered = shape[axis], random.integers(8), 1
        if kind == 0:
            key.append(int(random.integers(-size, size)))
        elif kind <= 2:
            start, stop = (random.choice([None, *range(-size - 1, size + 2)]) for _ in range(2))
            key.append(slice(start, stop, random.choice([None, 1, 2, -1, -3])))
        elif kind <= 4:
            key.append(draw.integers([(2,), (3, 1), (1,), ()][random.integers(4)], -size, size))
        elif kind == 5:
            covered = int(random.integers(0, min(2, len(shape) - axis) + 1))
            mask = np.zeros(shape[axis : axis + covered], bool)
            mask.flat[random.integers(mask.size, size=2)] = True
            key.append(mask)
        elif kind == 6 or any(entry is ... for entry in key):
            key.append(None)
            covered = 0
        else:
            key.append(...)
            covered = int(random.integers(len(shape) - axis + 1))
        axis += covered
    if any(entry is ... for entry in key):
        key += [slice(None)] * (len(shape) - axis)
    return tuple(key)


def test_indexing_follows_numpy(draw):
    for _ in range(300):
        array = draw.reals(tuple(draw.integers(draw.random.integers(5), 1, 5)))
        key = random_key(draw, array.shape)
        x = lz.parameter(array)
        np.testing.assert_array_equal(x[key].numpy(), array[key], err_msg=repr(key), strict=True)

        values = draw.reals(np.shape(array[key]))
        expected = np.zeros_like(array)
        np.add.at(expected, key, values)
        (gradient,) = lz.grad(x[key], [x], values)
        np.testing.assert_allclose(gradient.numpy(), expected, atol=1e-5, err_msg=repr(key))

        changed = x * 1
        changed[key] = array[key] = values
        np.testing.assert_array_equal(changed.numpy(), array, err_msg=repr(key))


def test_index_put_accumulates(draw):
    rows, columns = draw.integers((9,), -3, 3), draw.integers((2, 1), 0, 4)
    assert_matches_torch(
        lambda t, x, i, j, v: x.index_put((i, j), v, accumulate=True),
        draw.reals((3, 4)),
        rows,
        columns,
        draw.reals((9,)),
    )


def test_unique(draw):
    for shape in draw.shapes(1, empty=False):
        x = draw.integers(shape, -1, 2)
        for dim in (None, draw.axis(shape)):
            assert_matches_torch(call("unique", return_inverse=True, return_counts=True, dim=dim), x)


def test_nms(draw):
    for count in (0, 1, 200):
        corners = draw.reals((count, 2), 0, 20)
        boxes, scores = np.hstack([corners, corners + draw.reals((count, 2), 1, 9)]), draw.reals((count,))
        expected = torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.3)
        assert lz.nms(boxes, scores, 0.3).tolist() == expected.tolist()


ACTIVATIONS = [
    *[(name, {}) for name in ("relu6", "hardtanh", "selu", "gelu", "silu", "mish", "softsign", "logsigmoid")],
    *[
        (name, {})
        for name in ("hardsigmoid", "hardswish", "tanhshrink", "hardshrink", "softshrink", "softplus")
    ],
    ("gelu", {"approximate": "tanh"}),
    ("leaky_relu", {"negative_slope": 0.3}),
    ("elu", {"alpha": 0.5}),
    ("celu", {"alpha": 2.0}),
    ("softplus", {"beta": 3.0, "threshold": 6.0}),
    ("threshold", {"threshold": 0.5, "value": -1.0}),
]


@pytest.mark.parametrize(("name", "settings"), ACTIVATIONS)
def test_activation(name, settings, draw):
    for shape in draw.shapes():
        assert_matches_torch(functional(name, **settings), draw.reals(shape, -8, 8))
    assert_matches_torch(functional(name, **settings), np.array([0, 0.5, -0.5, 1, -1, 3, -3, 6], np.float32))


def test_gated_activations_and_normalisations(draw):
    def function(t, x, per_channel, per_column):
        f = t.nn.functional
        return (
            f.prelu(x, per_channel),
            f.glu(x, 1),
            f.normalize(x),
            f.layer_norm(x, (5,), per_column, -per_column),
            f.rms_norm(x, (5,), per_column),
            f.group_norm(x, 2, per_channel, -per_channel),
            f.instance_norm(x, weight=per_channel),
            f.batch_norm(x, None, None, per_channel, -per_channel, training=True),
        )

    for shape in [(1, 4, 5), (3, 6, 7, 5), (2, 2, 1, 3, 5)]:
        assert_matches_torch(function, draw.reals(shape), draw.reals(shape[1:2]), draw.reals((5,)))


REDUCTIONS = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


@REDUCTIONS
def test_class_losses(reduction, draw):
    def function(t, x, labels, shares, weight):
        f, weight = t.nn.functional, weight.detach()
        return (
            f.cross_entropy(x, labels, reduction=reduction),
            f.cross_entropy(x, labels, weight, ignore_index=1, reduction=reduction, label_smoothing=0.1),
            f.cross_entropy(x, shares, weight, reduction=reduction, label_smoothing=0.3),
            f.nll_loss(x, labels, weight, ignore_index=1, reduction=reduction),
        )

    for shape in [(1, 1), (9, 17), (3, 4, 5), (2, 3, 1, 7), (0, 3)]:
        labels = draw.integers((shape[0], *shape[2:]), 0, shape[1])
        assert_matches_torch(
            function, draw.reals(shape), labels, draw.reals(shape, 0, 1), draw.reals(shape[1:2], 0.5, 2)
        )


@REDUCTIONS
def test_elementwise_losses(reduction, draw):
    def function(t, x, p, q):
        f = t.nn.functional
        return (
            f.mse_loss(x, p, reduction=reduction),
            f.l1_loss(x, p, reduction=reduction),
            f.huber_loss(x, p, reduction, 1.5),
            f.smooth_l1_loss(x, p, reduction=reduction, beta=0.5),
            f.binary_cross_entropy(p, q, x.detach(), reduction=reduction),
            f.binary_cross_entropy_with_logits(x, q, reduction=reduction, pos_weight=p.detach()),
            f.kl_div(x, p, reduction="batchmean" if reduction == "mean" else reduction),
        )

    for shape in draw.shapes(1):
        assert_matches_torch(
            function, draw.reals(shape), draw.reals(shape, 0.02, 0.98), draw.reals(shape, 0, 1)
        )


@REDUCTIONS
def test_cosine_losses(reduction, draw):
    def function(t, a, b, target):
        f = t.nn.functional
        return f.cosine_similarity(a, b[:1]), f.cosine_embedding_loss(a, b, target, 0.1, reduction=reduction)

    for shape in [(1, 3), (9, 17)]:
        assert_matches_torch(
            function, draw.reals(shape), draw.reals(shape), draw.integers(shape[:1], 0, 2) * 2 - 1
        )


@REDUCTIONS
def test_ctc(reduction, draw):
    def function(t, x, *rest):
        return t.nn.functional.ctc_loss(x.log_softmax(2), *rest, reduction=reduction, zero_infinity=True)

    lengths = np.array([30, 17, 3, 9]), np.array([11, 4, 5, 0])
    assert_matches_torch(function, draw.reals((30, 4, 6)), draw.integers((4, 11), 1, 6), *lengths)
    assert_matches_torch(function, draw.reals((30, 4, 6)), draw.integers((20,), 1, 6), *lengths)


def test_creation():
    assert_matches_torch(
        lambda t: (
            t.zeros(2, 0),
            t.ones((3,)),
            t.full((2,), 7),
            t.arange(1, 2, 0.3),
            t.linspace(0, 1, 7),
            t.eye(2, 3),
        )
    )


def test_random_ops_repeat_from_a_seed():
    def drawn(seed):
        lz.manual_seed(seed)
        x = lz.rand(4, 6, 5)
        f = lz.nn.functional
        return [
            x,
            lz.randn_like(x),
            lz.normal(1, 2, (9,)),
            lz.randint(3, 99, (9,)),
            lz.randint(99, (9,)),
            lz.randperm(19),
            x.bernoulli(),
            f.dropout(x),
            f.dropout1d(x),
            f.stochastic_depth(x, 0.5),
        ]

    for first, again, other in zip(drawn(1), drawn(1), drawn(2), strict=True):
        assert first.tolist() == again.tolist() != other.tolist()


def test_sorted_results_have_names():
    found = lz.array([3.0, 1.0, 2.0]).topk(2)
    assert (found.values.tolist(), found.indices.tolist()) == ([3, 2], [0, 2])


@pytest.mark.parametrize(
    ("cause", "build"),
    [
        ("index 7", lambda x: x[[0, 7]].numpy()),
        ("label 3", lambda x: lz.nn.functional.cross_entropy(x, [0, 3]).item()),
        ("'median'", lambda x: lz.nn.functional.mse_loss(x, x, reduction="median")),
        ("pairs", lambda x: lz.nn.functional.pad(x, (1,))),
        ("do not fit", lambda x: x.narrow(1, 2, 2)),
        ("size 0", lambda x: x.split(0)),
    ],
)
def test_bad_arguments_name_the_cause(cause, build):
    with pytest.raises(lz.Error, match=cause):
        build(lz.ones(2, 3))
