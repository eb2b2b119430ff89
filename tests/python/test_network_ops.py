"""Contractions, pooling, resampling, attention and recurrences beside PyTorch, on seeded random shapes."""

import numpy as np
import pytest
import torch
from torch_parity import assert_matches_torch

import lazulite as lz

seeds = pytest.mark.parametrize("seed", range(12))


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def sizes(self, count, *choices):
        return tuple(self.pick(*choices) for _ in range(count))

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)


def call(name, *arguments, **options):
    return lambda t, *inputs: getattr(t.nn.functional, name)(*inputs, *arguments, **options)


@seeds
def test_matmul_and_linear(seed):
    d = Draw(seed)
    for _ in range(4):
        m, n, k = d.sizes(3, 0, 1, 2, 7, 16, 33, 130, 401)
        left = d.pick((k,), (m, k), (2, m, k), (3, 1, m, k))
        right = d.pick((k,), (k, n), (1, k, n), (2, k, n))
        assert_matches_torch(lambda t, a, b: t.matmul(a, b), d.floats(*left), d.floats(*right))
        assert_matches_torch(call("linear"), d.floats(*left), d.floats(n, k), d.floats(n))


def test_integer_matmul_is_exact():
    a = np.array([[2**40 + 1, -3]])
    b = np.array([[2**20 + 1], [5]])
    assert_matches_torch(lambda t, a, b: a @ b, a, b)


@pytest.mark.parametrize(
    "equation",
    ["ab,bc", "abc,cd->dba", "aab->b", "ab,ab->", "a,b,c->abc", "abc,adc,bd->ca", "bA,Ac", "...a,...a->..."],
)
def test_einsum(equation):
    terms = equation.split("->")[0].replace("...", "xy").split(",")
    for seed in range(4):
        d = Draw(seed)
        sizes = {letter: d.pick(0, 1, 2, 3, 5, 18) for letter in "Aabcdxy"}
        arrays = [d.floats(*(sizes[letter] for letter in term)) for term in terms]
        assert_matches_torch(lambda t, *x: t.einsum(equation, *x), *arrays)


@seeds
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_convolutions(seed, axes):
    d = Draw(seed + 100 * axes)
    groups, inputs, outputs = d.pick(
        (1, 1, 5), (1, 3, 17), (1, 20, 33), (2, 3, 2), (2, 18, 20), (11, 1, 1), (3, 1, 2)
    )
    kernel = d.sizes(axes, 1, 2, 3, 3)
    stride = d.sizes(axes, 1, 1, 2, 3)
    padding, dilation = d.sizes(axes, 0, 1, 2), d.sizes(axes, 1, 1, 2)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x = d.floats(*d.pick((), (0,), (1,), (2,), (3,)), groups * inputs, *d.sizes(axes, 5, 6, 9))
    bias = d.floats(groups * outputs)
    assert_matches_torch(
        call(f"conv{axes}d", **options), x, d.floats(groups * outputs, inputs, *kernel), bias
    )
    transposed = call(f"conv_transpose{axes}d", output_padding=[d.pick(0, s - 1) for s in stride], **options)
    assert_matches_torch(transposed, x, d.floats(groups * inputs, outputs, *kernel), bias)


@seeds
def test_convolutions_large_enough_for_winograd(seed):
    d = Draw(seed)
    inputs, outputs = d.sizes(2, 16, 48, 64, 112)
    x = d.floats(d.pick(1, 2, 5), inputs, *d.sizes(2, 4, 7, 14, 29))
    assert_matches_torch(call("conv2d", padding=d.pick(0, 1, 2, "same")), x, d.floats(outputs, inputs, 3, 3))


@seeds
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pooling(seed, axes):
    d = Draw(seed + 100 * axes)
    x = d.floats(*d.pick((), (0,), (1,), (2,)), d.pick(1, 3, 17), *d.sizes(axes, 7, 8, 11))
    kernel = d.sizes(axes, 1, 2, 3, 4)
    window = (kernel, d.sizes(axes, 1, 2, 3), [d.pick(0, k // 2) for k in kernel])
    ceil = d.pick(False, True)
    assert_matches_torch(call(f"max_pool{axes}d", *window, d.pick(1, 2), ceil, return_indices=True), x)
    divisor = {} if axes == 1 else {"divisor_override": d.pick(None, None, 3)}
    assert_matches_torch(call(f"avg_pool{axes}d", *window, ceil, d.pick(False, True), **divisor), x)
    size = d.sizes(axes, 1, 1, 3, 4, 13)
    assert_matches_torch(call(f"adaptive_avg_pool{axes}d", size), x)
    assert_matches_torch(call(f"adaptive_max_pool{axes}d", size, return_indices=True), x)


@pytest.mark.parametrize(
    "mode", ["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic"]
)
def test_interpolate(mode):
    for seed in range(10):
        d = Draw(seed)
        axes = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode, d.pick(1, 2, 3))
        x = d.floats(d.pick(0, 1, 2), d.pick(1, 3), *d.sizes(axes, 4, 5, 14))
        options = d.pick(
            {"size": d.sizes(axes, 1, 3, 10, 23)}, {"scale_factor": d.sizes(axes, 0.3, 0.5, 1.7, 2.0)}
        )
        if "linear" in mode or mode == "bicubic":
            options |= d.pick({}, {"align_corners": True}, {"antialias": axes == 2})
        resize = call("interpolate", mode=mode, **options)
        if options.get("antialias") and resize(torch, torch.tensor(x)).shape[-1] == 1:
            continue  # PyTorch repeats the first row of a result that is one column wide.
        assert_matches_torch(resize, x)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    for seed in range(6):
        d = Draw(seed)
        axes, batch = 2 if mode == "bicubic" else d.pick(2, 3), d.pick(0, 1, 2, 2)
        x = d.floats(batch, d.pick(1, 3, 6), *d.sizes(axes, 1, 2, 5, 8))
        grid = d.floats(batch, *d.sizes(axes, 1, 4, 7), axes)
        assert_matches_torch(call("grid_sample", mode, padding, seed % 2 == 1), x, grid)


@seeds
def test_attention(seed):
    d = Draw(seed)
    batch, heads, group, size = d.pick(0, 1, 2, 2), d.pick(1, 3), d.pick(1, 1, 2), d.pick(1, 8, 20)
    queries, keys = d.sizes(2, 1, 5, 33, 150)
    q, k, v = (
        d.floats(batch, heads * group, queries, size),
        *(d.floats(batch, heads, keys, size) for _ in "kv"),
    )
    options = {"enable_gqa": True, "scale": d.pick(None, 0.2)}
    attend = call("scaled_dot_product_attention", **options)
    mask = d.floats(*d.pick((queries, keys), (batch, 1, 1, keys), (heads * group, queries, keys)))
    assert_matches_torch(attend, q, k, v)
    assert_matches_torch(attend, q, k, v, mask)
    assert_matches_torch(attend, q, k, v, mask > 0)
    assert_matches_torch(call("scaled_dot_product_attention", is_causal=True, **options), q, k, v)


@seeds
@pytest.mark.parametrize("mode", ["lstm", "gru", "tanh", "relu"])
def test_recurrent(seed, mode):
    d = Draw(seed)
    steps, batch, features, size = d.pick(1, 2, 9), d.pick(1, 3, 14), d.pick(1, 6), d.pick(1, 5, 16, 35)
    gates = size * {"lstm": 4, "gru": 3}.get(mode, 1)
    batch_first = d.pick(False, True)

    def layer(t, x, h, c, *weights):
        if t is lz:
            state = {"hidden": h, "cell": c if mode == "lstm" else None}
            results = lz.nn.functional.recurrent(mode, x, *weights, **state, batch_first=batch_first)
            return [result for result in results if result is not None]
        function = {"lstm": torch.lstm, "gru": torch.gru, "tanh": torch.rnn_tanh, "relu": torch.rnn_relu}[
            mode
        ]
        state = (h[None], c[None]) if mode == "lstm" else h[None]
        output, *last = function(x, state, weights, True, 1, 0.0, True, False, batch_first)
        return [output, *(each[0] for each in last)]

    x = d.floats(*((batch, steps) if batch_first else (steps, batch)), features)
    weights = [
        d.floats(*shape) / size**0.5 for shape in [(gates, features), (gates, size), (gates,), (gates,)]
    ]
    assert_matches_torch(layer, x, d.floats(batch, size), d.floats(batch, size), *weights)


@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("must have 3 axes", lambda f, x: f.conv1d(x, x)),
        ("needs a stride of 1", lambda f, x: f.conv2d(x, x, stride=2, padding="same")),
        ("one of 'valid', 'same'", lambda f, x: f.conv2d(x, x, padding="full")),
        ("either size or scale_factor", lambda f, x: f.interpolate(x)),
        ("do not apply", lambda f, x: f.interpolate(x, 2, align_corners=True)),
        ("enable_gqa", lambda f, x: f.scaled_dot_product_attention(x, x[:, :2], x[:, :2])),
    ],
)
def test_bad_arguments_name_the_cause(cause, function):
    with pytest.raises(lz.Error, match=cause):
        function(lz.nn.functional, lz.array(np.ones((1, 4, 3, 3), np.float32)))


def test_a_fully_masked_row_of_attention_is_zero_with_finite_gradients(rng):
    operands = [lz.parameter(rng.standard_normal((1, 2, 3, 8), np.float32)) for _ in range(3)]
    allowed = np.array([[True, False, True], [False] * 3, [True] * 3])
    for mask in (allowed, np.where(allowed, 0, -np.inf).astype(np.float32)):
        result = lz.nn.functional.scaled_dot_product_attention(*operands, attn_mask=mask)
        assert not result.numpy()[:, :, 1].any()
        assert result.numpy()[:, :, 0].all()
        assert all(np.isfinite(slope.numpy()).all() for slope in lz.grad((result**2).sum(), operands))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("dilation", "groups"), [(7, 1), (13, 2), (30, 1)])
def test_a_widely_dilated_convolution_matches_pytorch(dilation, groups, dtype):
    random = np.random.default_rng(0)
    shapes = [(2, 24 * groups, 21, 19), (42 * groups, 24, 3, 3), (42 * groups,)]
    arrays = [random.standard_normal(shape).astype(dtype) for shape in shapes]
    options = {"padding": dilation, "dilation": dilation, "groups": groups}
    expected = torch.nn.functional.conv2d(*map(torch.from_numpy, arrays), **options).relu()
    found = lz.nn.functional.conv2d(*map(lz.array, arrays), **options).relu()
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "groups"), [(20, 50, 5, 1), (70, 200, 4, 1), (36, 90, 5, 2)]
)
def test_the_sparse_gradient_behind_a_maximum_pooling_matches_pytorch(inputs, outputs, kernel, groups):
    random = np.random.default_rng(0)
    shapes = [(5, inputs, 17, 14), (outputs, inputs // groups, kernel, kernel)]
    # Whole numbers add up exactly, so both sides pick the same maxima.
    arrays = [random.integers(-9, 10, shape).astype(np.float32) for shape in shapes]

    def loss(functional, x, weight):
        return (functional.max_pool2d(functional.conv2d(x, weight, groups=groups), 2) / 64).sin().sum()

    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    ours = [lz.parameter(array) for array in arrays]
    expected = torch.autograd.grad(loss(torch.nn.functional, *theirs), theirs)
    for found, right in zip(lz.grad(loss(lz.nn.functional, *ours), ours), expected, strict=True):
        np.testing.assert_allclose(found.numpy(), right.numpy(), atol=1e-3)
