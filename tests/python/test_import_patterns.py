"""What exporters take apart is joined again, with the same results; what only looks like it is left alone."""

import numpy as np
import onnx.parser
import pytest
import torch
from comparing import as_arrays, assert_all_close
from loaded_graphs import ops_of, runtime_for

import lazulite as lz

LOWEST = float(np.finfo(np.float32).min)


def export(function, inputs, path, opset=14):
    class Wrapper(torch.nn.Module):
        def forward(self, *values):
            return function(*values)

    axes = {name: {0: "batch"} for name in inputs}
    arguments = tuple(torch.from_numpy(value) for value in inputs.values())
    torch.onnx.export(
        Wrapper(),
        arguments,
        path,
        dynamo=False,
        input_names=list(inputs),
        dynamic_axes=axes,
        opset_version=opset,
    )
    return lz.load(path)


def check(function, inputs, tmp_path):
    """Compares outputs and gradients with PyTorch's, and returns the loaded model's ops."""
    model = export(function, inputs, tmp_path / "model.onnx")
    trained = [name for name, value in inputs.items() if value.dtype.kind == "f" and name != "mask"]
    results = {}
    for library, run in ((lz, model), (torch, function)):
        given = {name: library.tensor(value, requires_grad=name in trained) for name, value in inputs.items()}
        output = run(*given.values())
        weights = np.random.default_rng(1).normal(size=tuple(output.shape)).astype(np.float32)
        grad = lz.grad if library is lz else torch.autograd.grad
        gradients = grad((output * library.tensor(weights)).sum(), [given[name] for name in trained])
        results[library] = [each.detach().numpy() for each in (output, *gradients)]
    assert_all_close(results[lz], results[torch], 2e-5)
    return ops_of(model)


def centred(x):
    return x - x.mean(-1, keepdim=True)


F = torch.nn.functional
ONE_INPUT = {
    "gelu": (F.gelu, "activation"),
    "gelu halved first": (lambda x: x * 0.5 * (1 + torch.erf(x * 0.7071067811865476)), "activation"),
    "gelu by tanh": (lambda x: F.gelu(x, approximate="tanh"), "activation"),
    "gelu by a power": (
        lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3))),
        "activation",
    ),
    "gelu factored": (
        lambda x: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
        "activation",
    ),
    "silu": (F.silu, "activation"),
    "hard swish by a clip": (lambda x: x * F.relu6(x + 3) / 6, "activation"),
    "hard swish by its gate": (lambda x: F.hardsigmoid(x) * x, "activation"),
    "layer norm": (lambda x: F.layer_norm(x, (6,)), "standardize"),
    "layer norm over two axes": (lambda x: F.layer_norm(x, (5, 6), eps=0.1), "standardize"),
    "layer norm centred twice": (
        lambda x: centred(x) / torch.sqrt(centred(x).pow(2).mean(-1, keepdim=True) + 1e-3),
        "standardize",
    ),
    "rms norm": (lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), "standardize"),
    "another erf": (lambda x: x * 0.5 * (1 + torch.erf(x * 0.71)), None),
    "another share": (lambda x: x * 0.51 * (1 + torch.erf(x / 2**0.5)), None),
    "quick gelu": (lambda x: x * torch.sigmoid(1.702 * x), None),
    "another gate": (lambda x: x * torch.sigmoid(x.flip(-1)), None),
    "another clip": (lambda x: x * torch.clamp(x + 3, 0, 5) / 6, None),
    "epsilon outside the root": (lambda x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 0.1), None),
    "another spread": (lambda x: centred(x) / (x.pow(2).mean(-1, keepdim=True) + 0.1).sqrt(), None),
}


@pytest.mark.parametrize("name", ONE_INPUT)
def test_activations_and_norms(name, rng, tmp_path):
    function, op = ONE_INPUT[name]
    ops = check(function, {"x": 3 * rng.normal(size=(2, 5, 6)).astype(np.float32)}, tmp_path)
    if op:
        assert ops.keys() == {"input", op}
    else:
        assert ops["activation"] == ops["standardize"] == 0


def test_a_mean_over_other_axes_stays_outside_the_norm(rng, tmp_path):
    def function(x):
        return centred(x) / (centred(x).pow(2).mean(1, keepdim=True) + 0.1).sqrt()

    ops = check(function, {"x": rng.normal(size=(2, 5, 6)).astype(np.float32)}, tmp_path)
    assert (ops["standardize"], ops["subtract"]) == (1, 1)


def scores(q, k):
    return q @ k.transpose(-1, -2) / 2


def additive(seen, value):
    return torch.where(seen, 0.0, value)


ATTENTION = {
    "plain": (lambda q, k, v, seen: scores(q, k).softmax(-1) @ v + seen.sum(), 1),
    "lowest added": (lambda q, k, v, seen: (scores(q, k) + additive(seen, LOWEST)).softmax(-1) @ v, 1),
    "added first": (lambda q, k, v, seen: (additive(seen, -1e9) + scores(q, k)).softmax(-1) @ v, 1),
    "lowest filled": (lambda q, k, v, seen: scores(q, k).masked_fill(~seen, LOWEST).softmax(-1) @ v, 1),
    "a billion filled": (lambda q, k, v, seen: torch.where(seen, scores(q, k), -1e9).softmax(-1) @ v, 1),
    "fused in the source": (lambda q, k, v, seen: F.scaled_dot_product_attention(q, k, v, seen), 1),
    "trained bias": (
        lambda q, k, v, seen: (scores(q, k) + v[:1, :, :, 0:1].transpose(2, 3) * seen).softmax(-1) @ v,
        1,
    ),
    "a small fill": (lambda q, k, v, seen: scores(q, k).masked_fill(~seen, -2).softmax(-1) @ v, 0),
    "another axis": (lambda q, k, v, seen: (scores(q, k) + seen).softmax(-2) @ v, 0),
    "scaled after the mask": (lambda q, k, v, seen: ((scores(q, k) + seen) * 3).softmax(-1) @ v, 0),
    "a mask with more heads": (
        lambda q, k, v, seen: (scores(q[:, :1], k[:, :1]) + v[..., :1] * seen).softmax(-1) @ v,
        0,
    ),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_with_a_row_that_sees_nothing(name, rng, tmp_path):
    function, count = ATTENTION[name]
    inputs = {key: rng.normal(size=(2, 3, 5, 4)).astype(np.float32) for key in "qkv"}
    inputs["seen"] = rng.random((2, 1, 5, 5)) < 0.6
    inputs["seen"][0, 0, 2] = False
    assert check(function, inputs, tmp_path)["attention"] == count


def test_dropout_inside_attention_follows_the_mode(rng):
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[1, 2, 3, 3] x) => (float[1, 2, 3, 3] y) <float ratio = {0.5}> {
            scores = MatMul(x, x)
            weights = Softmax(scores)
            dropped = Dropout(weights, ratio)
            y = MatMul(dropped, x)
        }""").SerializeToString()
    model, x = lz.load(source), rng.normal(size=(1, 2, 3, 3)).astype(np.float32)
    assert (ops_of(model)["attention"], ops_of(model)["dropout"]) == (1, 0)
    (expected,) = runtime_for(source)({"x": x})
    assert_all_close(as_arrays(model(x)), [expected])
    draws = model.train()(x.repeat(4000, 0)).numpy()
    assert draws.std(0).min() > 0
    np.testing.assert_allclose(draws.mean(0), expected[0], atol=0.15)


@pytest.mark.parametrize("halves_match", [True, False])
def test_rotary_needs_the_same_angles_in_both_halves(halves_match, rng, tmp_path):
    def function(x, half):
        angles = torch.cat([half, half if halves_match else 2 * half], -1)
        return x * angles.cos() + torch.cat([-x[..., 3:], x[..., :3]], -1) * angles.sin()

    inputs = {"x": rng.normal(size=(2, 2, 5, 6)), "half": rng.normal(size=(2, 1, 5, 3))}
    ops = check(function, {name: value.astype(np.float32) for name, value in inputs.items()}, tmp_path)
    assert ops["rotary"] == halves_match


def test_a_tensor_inside_a_pattern_can_still_be_asked_for(rng):
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        g (float[1, 2, 3, 3] x) => (float[1, 2, 3, 3] y) {
            scores = MatMul(x, x)
            weights = Softmax(scores)
            y = MatMul(weights, x)
        }""").SerializeToString()
    x = rng.normal(size=(1, 2, 3, 3)).astype(np.float32)
    assert ops_of(lz.load(source))["attention"] == 1
    assert_all_close([lz.load(source, outputs=["weights"])(x).numpy() @ x], runtime_for(source)({"x": x}))
    assert_all_close(as_arrays(lz.load(source)(x)), runtime_for(source)({"x": x}))
