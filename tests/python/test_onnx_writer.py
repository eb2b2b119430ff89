"""What `save` writes as ONNX passes the checker, and ONNX Runtime and Lazulite give the module's answers."""

import numpy as np
import onnx
import pytest
from comparing import as_arrays, assert_same
from onnx_export import Function, open_checked, run

import lazulite as lz

F = lz.nn.functional
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check(module, declarations, tmp_path, *calls):
    """Each call is a list of arrays. Returns the model that is loaded from the file."""
    path = tmp_path / "model.onnx"
    lz.save(module.eval(), path, inputs=declarations)
    session = open_checked(path)
    loaded = lz.load(path)
    for arrays in calls:
        expected = as_arrays(module(*map(lz.array, arrays)))
        assert_same(run(session, *arrays), expected)
        assert_same(as_arrays(loaded(*arrays)), expected)
    return loaded


def ops_in(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]


def written(x, index, values):
    x = x + 0
    x[index] = values
    return x


WEIGHT, BIAS, GRID = floats(4, 2, 3, 3), floats(4), floats(1, 3, 2, 2)
# Each takes images [N, 4, H, W], of which N, H and W are free.
IMAGE_OPS = {
    "rounding": lambda x: (lz.trunc(x * 3), lz.round(x * 3), x * 9 // 2, x * 9 % -2, lz.fmod(x * 9, 2)),
    "tail": lz.erfc,
    "near zero": lambda x: (lz.expm1(x * 1e-9) * 1e9, lz.log1p(x.abs() * 1e-9) * 1e9, lz.atan2(x, x.flip(1))),
    "activations": lambda x: (
        *(f(x) for f in (F.gelu, F.silu, F.mish, F.elu, F.celu, F.selu, F.softplus, F.softsign, F.relu6)),
        *(f(x) for f in (F.hardswish, F.hardsigmoid, F.logsigmoid, F.leaky_relu)),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 3, 2),
    ),
    "reductions": lambda x: (x.sum((0, 2)), x.amax(1), x.var((2, 3)), x.mean(), (x > 0).any(1), x.prod(1)),
    "sizes": lambda x: (
        x.reshape(x.shape[0], 2, x.shape[2] * 2, -1),
        x[:, :, : x.shape[2] - 1],
        x.flatten(2),
    ),
    "expand": lambda x: lz.array(WEIGHT[:1]).expand(x.shape[0], -1, -1, -1) + lz.arange(x.shape[0]).sum(),
    "movement": lambda x: (x.roll(-2, 3), x.flip(0), x.tile(2, 1, 1, 1, 2), x.triu(1), *x.chunk(2, 1)),
    "padding": lambda x: [F.pad(x, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate")],
    "wrapping": lambda x: F.pad(x, (1, 2, 2, 0), "circular"),
    "index": lambda x: (x[..., -1], x[:, None, ::-2, 1:], x[:, [0, -1], :, [[1], [-2]]], x[x > 0]),
    "write": lambda x: (written(x, np.s_[:, 1:3, ::2], 7.0), written(x, np.s_[:, [3, 0]], x[:, :1])),
    "ordering": lambda x: (*x.sort(2), *x.topk(2, 1), x.argmin(3), x.cumsum(2), x.cumprod(3)),
    "data": lambda x: (lz.nonzero(x > 1), lz.unique((x * 2).to("int32"))),
    "conv": lambda x: F.conv2d(x, WEIGHT, BIAS, stride=2, padding=1, groups=2),
    "transposed": lambda x: F.conv_transpose2d(x, WEIGHT, BIAS[:2], stride=2, output_padding=1),
    "einsum": lambda x: lz.einsum("nc...,cd", x, WEIGHT[:, :, 0, 0]),
    "norms": lambda x: (F.group_norm(x, 2, BIAS), F.instance_norm(x), F.rms_norm(x.movedim(1, 3), [4], BIAS)),
    "batch statistics": lambda x: F.batch_norm(x, None, None, BIAS, training=True),
    "max pool": lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True, return_indices=True),
    "average pool": lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 3, 2, 1, divisor_override=2)),
    "adaptive": lambda x: (F.adaptive_avg_pool2d(x, (4, 3)), *F.adaptive_max_pool2d(x, (4, 3), True)),
    "resize": lambda x: [
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, (4, 9), mode="bicubic", align_corners=True),
        F.interpolate(x, scale_factor=1.3, mode="bilinear", align_corners=True),
        F.interpolate(x, (1, 4), mode="nearest-exact"),
        F.interpolate(x, (x.shape[2] * 2, x.shape[3] + 1)),
    ],
    "grid": lambda x: F.grid_sample(x, lz.array(GRID).expand(x.shape[0], -1, -1, -1), padding_mode="border"),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, x[:, :1, :, :1] > 0),
    ),
    "losses": lambda x: (
        F.cross_entropy(x, x.argmin(1), weight=BIAS**2, ignore_index=1, label_smoothing=0.1),
        F.cross_entropy(x, x.softmax(1), reduction="none"),
    ),
}


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_ops_over_free_dimensions(name, tmp_path):
    calls = [floats(2, 4, 7, 5)], [floats(3, 4, 6, 8)]
    check(Function(IMAGE_OPS[name]), [lz.input((-1, 4, -1, -1), name="x")], tmp_path, *calls)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap_and_round_as_ours_do(dtype, tmp_path):
    def arithmetic(a, b):
        ordered = (a // b, a % b, lz.fmod(a, b), lz.maximum(a, b), a < b, a == b, lz.where(a > b, a, b))
        return (a + b, a - b, a * b, a & b, a ^ b, a << (b & 7), a >> (b & 7), *ordered)

    limits = np.iinfo(dtype)
    a, b = RANDOM.integers(limits.min + 1, limits.max, (2, 40), dtype)
    declarations = [lz.input((-1,), dtype, name) for name in "ab"]
    check(Function(arithmetic), declarations, tmp_path, [a, b | 1], [a, b % 5 + 1])


@pytest.mark.parametrize("kind", [lz.nn.LSTM, lz.nn.GRU, lz.nn.RNN])
def test_a_recurrent_layer_is_one_node(kind, tmp_path):
    layer = kind(3, 5, num_layers=2, bidirectional=True, batch_first=True)
    module = Function(lambda x: layer(x)[0])
    module.layer = layer
    loaded = check(module, [lz.input((-1, -1, 3))], tmp_path, [floats(2, 6, 3)], [floats(1, 9, 3)])
    assert ops_in(tmp_path / "model.onnx").count(kind.__name__) == 4
    assert dict(loaded.named_parameters()).keys() == dict(module.named_parameters()).keys()


def test_branches_and_loops(tmp_path):
    weight = lz.parameter(floats(3))

    def flow(x):
        doubled = lz.cond(x.sum() > 0, lambda: x * weight, lambda: x[:1] - 1)
        steps, grown = lz.while_loop(
            lambda i, y: y.abs().sum() < 50, lambda i, y: (i + 1, lz.cat([y, y * 2])), [lz.array(0), x]
        )
        last, all_states = lz.scan(lambda state, row: (state * weight + row,) * 2, [weight], x, reverse=True)
        return doubled, steps, grown, last, all_states

    calls = [np.abs(floats(2, 3))], [-np.abs(floats(4, 3))], [np.full((1, 3), 99, np.float32)]
    check(Function(flow), [lz.input((-1, 3))], tmp_path, *calls)
    assert {"If", "Loop"} <= set(ops_in(tmp_path / "model.onnx"))


def test_random_numbers_have_their_distributions(tmp_path):
    module = Function(
        lambda x: (lz.rand_like(x), lz.randn_like(x), lz.randint(3, 9, (9000,)), lz.randperm(50))
    )
    lz.save(module, tmp_path / "model.onnx", inputs=[lz.input((-1,))])
    uniform, normal, integers, order = run(open_checked(tmp_path / "model.onnx"), floats(9000))
    assert (uniform.mean(), normal.mean(), normal.std()) == pytest.approx((0.5, 0, 1), abs=0.05)
    assert np.bincount(integers)[3:] == pytest.approx([1500] * 6, rel=0.15)
    assert sorted(order) == list(range(50)) != list(order)


class Net(lz.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = lz.nn.Conv2d(3, 4, 3)
        self.norm = lz.nn.BatchNorm2d(4, momentum=0.3)
        self.drop = lz.nn.Dropout(0.5)
        self.layer_norm = lz.nn.LayerNorm(4)
        self.fc = lz.nn.Linear(4, 2)
        self.temperature = lz.parameter(np.float32(2))
        self.register_buffer("offset", lz.array(floats(2)))

    def forward(self, x):
        features = self.layer_norm(self.norm(self.conv(x)).relu().mean((2, 3)))
        return self.fc(self.drop(features)) / self.temperature + self.offset


def test_names_dimensions_and_metadata_are_kept(tmp_path):
    path = tmp_path / "model.onnx"
    declaration = lz.input((-1, 3, -1, 8), name="image")
    lz.save(Net(), path, inputs=[declaration], output_names=["scores"], metadata={"author": "Zoë"})
    for _ in range(2):
        session = open_checked(path)
        ports = [(each.name, each.shape) for each in session.get_inputs() + session.get_outputs()]
        assert ports == [("image", ["image_0", 3, "image_2", 8]), ("scores", ["scores_0", 2])]
        assert session.get_modelmeta().custom_metadata_map == {"author": "Zoë"}
        assert {each.name for each in onnx.load(path).graph.initializer} == Net().state_dict().keys()
        assert onnx.load(path).opset_import[0].version == 18
        layers = ["Conv", "BatchNormalization", "Relu", "ReduceMean", "LayerNormalization", "Dropout", "Gemm"]
        assert ops_in(path) == [*layers, "Div", "Add"]
        lz.save(lz.load(path), path)


def test_the_file_trains_as_the_module_does(tmp_path):
    net = Net()
    net.freeze("conv.bias")
    images = floats(16, 3, 8, 8)
    loaded = check(net, [lz.input((-1, 3, 8, 8))], tmp_path, [images])
    kinds = [{name: x.requires_grad for name, x in each.named_parameters()} for each in (net, loaded)]
    assert kinds[0] == kinds[1]
    assert not np.allclose(loaded.train()(images).numpy(), loaded(images).numpy())
    loaded = lz.load(tmp_path / "model.onnx")
    for each in (net, loaded):
        lz.manual_seed(1)
        lz.optim.SGD(each.parameters(), lr=0.1).step((each.train()(images) ** 2).mean())
    for name, value in net.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("kind", ["int8", "int4", "bf16"])
def test_narrow_weights_stay_narrow(kind, tmp_path):
    net = lz.nn.Sequential(lz.nn.Embedding(9, 64), lz.nn.Linear(64, 64))
    lz.narrow_weights(net, kind)
    check(net, [lz.input((-1,), "int64")], tmp_path, [np.array([8, 0, 3])])
    assert (tmp_path / "model.onnx").stat().st_size < 64 * 64 * 3


def test_tied_weights_stay_one_and_equal_ones_two(tmp_path):
    net = lz.nn.Sequential(*(lz.nn.Linear(3, 3, bias=False) for _ in range(3)))
    net[1].weight = net[0].weight
    net[2].weight.write(net[0].weight.numpy())
    loaded = check(net, [lz.input((-1, -1, 3))], tmp_path, [floats(2, 5, 3)])
    assert [name for name, _ in loaded.named_parameters()] == ["0.weight", "2.weight"]


def test_outputs_that_repeat_or_compute_nothing(tmp_path):
    weight = lz.parameter(floats(2))
    module = Function(lambda x: (x, x, weight, lz.ones(2), *[x + 1] * 2))
    check(module, [lz.input((-1,), name="x")], tmp_path, [floats(3)])


def test_large_weights_go_to_a_second_file(tmp_path):
    path = tmp_path / "model.onnx"
    x = floats(2, 40)
    for limit, data in [(1000, "model.onnx.data"), (1000, "model.onnx.1.data"), (None, "model.onnx")]:
        net = lz.nn.Sequential(lz.nn.Linear(40, 30), lz.nn.Linear(30, 20))
        lz.save(net, path, inputs=[x], max_file_bytes=limit)
        assert {each.name for each in tmp_path.iterdir()} == {"model.onnx", data}
        assert_same(run(open_checked(path), x), as_arrays(net(x)))
        assert_same(as_arrays(lz.load(path)(x)), as_arrays(net(x)))
    with pytest.raises(lz.Error, match="never split"):
        lz.save(net, tmp_path / "model.lz", inputs=[x], max_file_bytes=1000)


@pytest.mark.models
def test_a_model_past_two_gigabytes(tmp_path):
    table = lz.parameter(lz.arange(2**29 + 2**20, dtype="int32").to("float32").reshape(-1, 1024))
    rows = np.array([0, table.shape[0] - 1])
    check(Function(lambda ids: table[ids]), [lz.input((-1,), "int64")], tmp_path, [rows])
    assert (tmp_path / "model.onnx.data").stat().st_size > 2**31


def test_every_op_that_onnx_lacks_is_named_and_the_old_file_stays(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    lengths = np.array([2])

    def both(x):
        return F.ctc_loss(x, np.array([[1, 2]]), lengths * 2, lengths), lz.grad((x * x).sum(), [x])[0]

    with pytest.raises(lz.Error, match="ONNX cannot express ctcLoss, grad"):
        lz.save(Function(both), path, inputs=[lz.input((4, 1, 3))])
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
