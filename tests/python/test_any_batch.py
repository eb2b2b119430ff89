"""A model that was exported with a batch of 1 takes any batch, with each sample's results unchanged."""

import re

import numpy as np
import onnx.parser
import pytest
from comparing import as_arrays, assert_all_close
from loaded_graphs import ops_of, runtime_for, sample_by_sample

import lazulite as lz


def model_of(body, inputs="float[1, 3, 4] x", output="float[] y", initializers=""):
    """In `body`, `[1, 2]` after an opening bracket or a comma stands for an int64 vector."""
    constants = []

    def constant(match):
        constants.append(f"int64[{match[2].count(',') + 1}] c{len(constants)} = {{{match[2]}}}")
        return f"{match[1]}c{len(constants) - 1}"

    body = re.sub(r"(\(|, )\[([-\d, ]+)\]", constant, body)
    stored = ", ".join(constants + [initializers] * bool(initializers))
    text = f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => ({output}) <{stored}> {{ {body} }}'
    model = onnx.parser.parse_model(text.replace("<> ", ""))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model.SerializeToString()


def weights(name, *shape):
    values = np.random.default_rng(len(name)).normal(size=np.prod(shape)).round(3)
    return f"float[{', '.join(map(str, shape))}] {name} = {{{', '.join(map(str, values))}}}"


STORED = ", ".join(
    [weights("w", 4, 4), weights("left", 3, 3), weights("token", 1, 1, 4), weights("rows", 3, 4)]
)
FLAT = "m = Reshape(x, [3, 4]) "
BACK = " y = Reshape(r, [1, -1])"
GRAPHS = {
    "reshape": "y = Reshape(x, [1, 12])",
    "reshape that copies": "y = Reshape(x, [0, 2, -1])",
    "rows in a product": FLAT + "r = MatMul(m, w)" + BACK,
    "rows on the right": FLAT + "r = MatMul(left, m)" + BACK,
    "product of two": FLAT + "t = Transpose(m) r = Gemm(t, m, w)" + BACK,
    "shared rows": FLAT + "r = Add(m, rows)" + BACK,
    "ranks that differ": FLAT + "s = ReduceMax<keepdims=0>(m, [0]) r = Div(x, s)" + BACK,
    "softmax over rows": FLAT + "r = Softmax<axis=0>(m)" + BACK,
    "softmax over the batch": "y = Softmax<axis=0>(x)",
    "mean of everything": "s = ReduceMean<keepdims=0>(x) y = Sub(x, s)",
    "token in front": "y = Concat<axis=1>(token, x)",
    "joined along the batch": "r = Concat<axis=0>(x, x)" + BACK,
    "time first": "t = Transpose<perm=[1, 0, 2]>(x) s = Slice(t, [1], [3]) r = Add(s, token)" + BACK,
    "split rows": FLAT + "a, b = Split(m, [1, 2]) r = Mul(a, b)" + BACK,
    "expand": "r = Expand(x, [2, 2, 3, 4])" + BACK,
    "tile": "r = Tile(x, [2, 1, 2])" + BACK,
    "pad": FLAT + 'r = Pad<mode="edge">(m, [1, 0, 2, 1])' + BACK,
    "squeeze": "s = Squeeze(x, [0]) u = Unsqueeze(s, [1]) r = Flatten<axis=2>(u)" + BACK,
    "fixed rows": FLAT + "r = Gather(m, [2, 0])" + BACK,
    "rows by data": FLAT + "i = ArgMax<axis=0, keepdims=0>(m) r = Gather(m, i)" + BACK,
    "columns by data": "i = ArgMax<axis=2>(x) r = Gather<axis=2>(x, i)" + BACK,
    "shared columns by data": "i = ArgMax<axis=2>(x) r = Gather<axis=1>(w, i)" + BACK,
    "top elements": FLAT + "v, i = TopK<axis=0>(m, [2]) r = GatherElements(rows, i)" + BACK,
    "points": FLAT + "i = ArgMax<axis=0>(m) p = Reshape(i, [2, 2]) r = GatherND(m, p)" + BACK,
    "scatter": FLAT + "i = ArgMax<axis=0>(m) r = ScatterElements(rows, i, token2)" + BACK,
    "scatter rows": FLAT + "i = Reshape([1], [1, 1]) u = Slice(m, [2], [3]) r = ScatterND(m, i, u)" + BACK,
    "einsum": FLAT + 'r = Einsum<equation="ij,kj,jl->lik">(m, m, w)' + BACK,
    "triangle": FLAT + "r = Trilu(m)" + BACK,
    "running sum": FLAT + "a = Constant<value_int=0>() r = CumSum(m, a)" + BACK,
    "recurrence": "t = Transpose<perm=[1, 0, 2]>(x) u = Unsqueeze(w, [0]) "
    "s, h = RNN<hidden_size=4>(t, u, u) r = Add(s, h)" + BACK,
    "nothing in front": "e = Slice(token, [0], [0], [1]) y = Concat<axis=1>(e, x)",
    "an output from no input": "y = Relu(token)",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_each_sample_keeps_its_result(name, rng):
    source = model_of("token2 = Reshape(token, [1, 4]) " + GRAPHS[name], initializers=STORED)
    model = lz.load(source)
    assert model.input_types["x"][0][0] == -1
    for batch in (1, 3, 4):
        inputs = {"x": rng.normal(size=(batch, 3, 4)).astype(np.float32)}
        assert_all_close(as_arrays(model(inputs)), sample_by_sample(runtime_for(source), inputs))


def test_other_free_sizes_stay_free(rng):
    source = model_of(
        """s = Shape<start=1, end=2>(x) h = Concat<axis=0>(s, [2, 2]) m = Reshape(x, h)
        t = Transpose<perm=[1, 0, 2]>(m) u = Transpose<perm=[1, 2, 0]>(m) p = MatMul(t, u)
        q = Softmax<axis=0>(p) y = Unsqueeze(q, [0])""",
        "float[1, length, 4] x",
    )
    model = lz.load(source)
    for shape in [(3, 5, 4), (2, 1, 4), (1, 2, 4)]:
        inputs = {"x": rng.normal(size=shape).astype(np.float32)}
        assert_all_close(as_arrays(model(inputs)), sample_by_sample(runtime_for(source), inputs))


def test_the_batch_is_one_program_whose_gradient_is_the_sum_of_the_samples(rng):
    model = lz.load(model_of(GRAPHS["product of two"], initializers=STORED))
    assert ops_of(model)["matmul"] == 1
    x = rng.normal(size=(3, 3, 4)).astype(np.float32)

    def gradient(batch):
        return lz.grad((model(batch) ** 2).sum(), list(model.parameters()))[0].numpy()

    assert_all_close([gradient(x)], [sum(gradient(x[i : i + 1]) for i in range(3))])


def test_a_squeezed_axis_of_another_size_does_not_pass_for_samples():
    model = lz.load(model_of("y = Squeeze(x, [2])", "float[1, 3, N] x"))
    assert model(np.ones((2, 3, 1), np.float32)).shape == (2, 3)
    with pytest.raises(lz.ShapeError, match="squeeze"):
        model(np.ones((2, 3, 4), np.float32)).numpy()


def test_each_sample_gets_its_own_noise():
    model = lz.load(model_of("n = RandomNormal<shape=[1, 3, 4]>() y = Add(x, n)"))
    noise = model(np.zeros((2, 3, 4), np.float32)).numpy()
    assert not np.allclose(noise[0], noise[1])


def test_a_setting_of_one_element_is_shared(rng):
    source = model_of("y, i = TopK(x, k)", "float[1, 6] x, int64[1] k")
    x = rng.normal(size=(3, 6)).astype(np.float32)
    np.testing.assert_array_equal(lz.load(source)(x, np.array([2])).numpy(), -np.sort(-x)[:, :2])


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("r = Relu(x) found = NonZero(r) y = Cast<to=1>(found)", "make_found"),
        ("flat = Reshape(x, [12]) y = Relu(flat)", "make_flat"),
        ("total = ReduceSum<keepdims=0>(x) y = Relu(total)", "make_total"),
    ],
)
def test_where_no_batch_is_possible_the_error_names_the_node(body, node, rng, tmp_path):
    source = model_of(body)
    lz.save(lz.load(source), tmp_path / "again.lz")
    x = rng.normal(size=(2, 3, 4)).astype(np.float32)
    for model in (lz.load(source), lz.load(tmp_path / "again.lz")):
        assert_all_close(as_arrays(model(x[:1])), runtime_for(source)({"x": x[:1]}))
        with pytest.raises(lz.ShapeError, match=f'only a batch of 1, because the node "{node}"'):
            model(x)
