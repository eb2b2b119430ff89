"""A loaded model trains as it is: its parameters, modes, name patterns, parts and head."""

import numpy as np
import onnx
import pytest
import torch
from comparing import as_arrays, assert_all_close
from loaded_graphs import runtime_for
from onnx import helper, numpy_helper

import lazulite as lz

nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(6), nn.Linear(6, 6)

    def forward(self, x):
        return x + self.fc(self.norm(x))


class Net(nn.Module):
    def __init__(self, finish=lambda scores: scores):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.Conv2d(6, 6, 1), nn.BatchNorm2d(6)
        )
        self.blocks = nn.Sequential(Block(), Block())
        self.drop, self.fc, self.finish = nn.Dropout(0.5), nn.Linear(6, 7), finish

    def forward(self, x):
        tokens = self.stem(x).relu().flatten(2).transpose(1, 2)
        return self.finish(self.fc(self.drop(self.blocks(tokens).mean(1))))


def exported(net, path, batch=1, **options):
    torch.onnx.export(
        net, (torch.randn(batch, 3, 5, 5),), path, input_names=["x"], **{"dynamo": False} | options
    )
    return lz.load(path)


def with_norms(net, path):
    return exported(net, path, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture
def x(rng):
    return rng.normal(size=(4, 3, 5, 5)).astype(np.float32)


def names(pairs):
    return {name for name, _ in pairs}


def trained(model):
    return {name for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("dynamo", [False, True])
def test_equal_tensors_that_the_exporter_merged_train_apart(dynamo, net, x, tmp_path):
    model = exported(net, tmp_path / "net.onnx", dynamo=dynamo)
    norms = {f"blocks.{i}.norm.{role}" for i in (0, 1) for role in ("weight", "bias")}
    assert norms <= names(model.named_parameters())
    lz.optim.SGD(model.parameters(), lr=1).step((model(x) ** 2).sum())
    state = dict(model.named_parameters())
    assert len({state[name].numpy().tobytes() for name in norms}) == 4


def test_norms_and_dropout_follow_the_mode(net, x, tmp_path):
    model = with_norms(net, tmp_path / "net.onnx")
    net = Net().eval()
    net.load_state_dict(
        {key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()}, False
    )
    assert names(model.named_parameters()) == names(net.named_parameters())
    assert names(model.named_buffers()) == {f"stem.{i}.running_{s}" for i in (1, 3) for s in ("mean", "var")}
    assert_all_close(as_arrays(model(x)), [net(torch.tensor(x)).detach().numpy()])

    model.train(), net.train()
    assert not np.allclose(model(x).numpy(), model(x).numpy())
    net(torch.tensor(x)), net(torch.tensor(x))
    for name, statistic in model.named_buffers():
        np.testing.assert_allclose(statistic.numpy(), net.get_buffer(name), atol=1e-5)


def graph_of(nodes, stored, shape=("n", 8, 8)):
    graph = helper.make_graph(
        [helper.make_node(op, inputs.split(), [output]) for output, op, inputs in nodes],
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


ANGLES = np.arange(8)[:, None] * 0.1 ** np.arange(4)
NOISE = np.random.default_rng(0).normal(size=(8, 8))


@pytest.mark.parametrize(
    ("name", "contents", "op", "is_parameter"),
    [
        ("val_3", NOISE, "MatMul", True),
        ("ramp", np.linspace(-1, 1, 64).reshape(8, 8), "MatMul", True),
        ("identity", np.eye(8), "MatMul", True),
        ("b", np.zeros(8), "Add", True),
        ("onnx::Mul_7", np.ones(8), "Mul", True),
        ("pos_embed", NOISE, "Add", True),
        ("block.gamma", 0.1, "Mul", True),
        ("eps", 1e-5, "Add", False),
        ("attention.scale", 0.125, "Mul", False),
        ("val_4", [0.125], "Mul", False),
        ("attn.bias", np.tril(np.ones((8, 8))), "Mul", False),
        ("causal", np.triu(np.full((8, 8), -np.inf), 1), "Add", False),
        ("encoder.pe", np.hstack([np.sin(ANGLES), np.cos(ANGLES)]), "Add", False),
        ("onnx::Add_12", NOISE, "Add", False),
        ("bn.running_var", NOISE[0], "Div", False),
        ("val_9", [8, 8, 8, 8, 16, 16, 32, 32], "Mul", False),
    ],
)
def test_only_weights_become_parameters(name, contents, op, is_parameter):
    nodes = [("centred", "Sub", "x offset"), ("h", "MatMul", "centred w"), ("y", op, f"h {name}")]
    source = graph_of(nodes, {"offset": NOISE[1], "w": NOISE.T, name: contents}).SerializeToString()
    assert names(lz.load(source).named_parameters()) == {"w"} | ({name} if is_parameter else set())


def test_weights_that_nodes_hold_train_where_the_file_stores_none():
    source = graph_of([("h", "MatMul", "x w"), ("y", "Add", "h b")], {"w": NOISE, "b": NOISE[0]})
    nodes = [helper.make_node("Constant", [], [each.name], value=each) for each in source.graph.initializer]
    nodes += source.graph.node
    source.graph.ClearField("initializer"), source.graph.ClearField("node")
    source.graph.node.extend(nodes)
    assert names(lz.load(source.SerializeToString()).named_parameters()) == {"w", "b"}


def test_patterns_match_nodes_and_the_paths_that_they_suggest(net, tmp_path):
    lz.save(exported(net, tmp_path / "net.onnx"), tmp_path / "net.lz")
    for model in (lz.load(tmp_path / "net.onnx"), lz.load(tmp_path / "net.lz")):
        ((name, _),) = lz.find_parameters(model, "/blocks/blocks.1/fc/MatMul")
        assert name.startswith("onnx::MatMul") and "blocks.1.fc.weight" in lz.parameter_names(model)[name]
        model.freeze()
        model.unfreeze("blocks.1.*")
        assert trained(model) == {name, "blocks.1.fc.bias", "blocks.1.norm.weight", "blocks.1.norm.bias"}
        assert names(lz.find_parameters(lz.nn.Sequential(model), "0.blocks.1.fc.weight")) == {f"0.{name}"}
        with pytest.raises(lz.Error, match="no parameter"):
            model.freeze("blocks.2.*")


@pytest.mark.parametrize(
    "finish", [lambda s: s, lambda s: s.softmax(1), lambda s: s.view(1, 7, 1).log_softmax(1).view(1, 7)]
)
def test_the_head_is_found_and_replaced(finish, x, tmp_path):
    model = exported(Net(finish).eval(), tmp_path / "net.onnx")
    head = lz.find_head(model)
    assert (head.parameters, head.in_features, head.num_classes) == (["fc.weight", "fc.bias"], 6, 7)

    tuned = lz.replace_head(model, 3)
    state = {name: weight.numpy() for name, weight in tuned.named_parameters()}
    assert state.keys() == names(model.named_parameters())
    features = lz.load(tmp_path / "net.onnx", outputs=[head.features])(x).numpy()
    assert_all_close(as_arrays(tuned(x)), [features @ state["fc.weight"].T + state["fc.bias"]])

    labels, optimizer = np.array([0, 1, 2, 0]), lz.optim.Adam(tuned.parameters(), lr=0.05)
    for _ in range(30):
        optimizer.step(lz.nn.functional.cross_entropy(tuned(x), labels))
    tuned.set_metadata("classes", "a,b,c")
    lz.save(tuned, tmp_path / "tuned.onnx")
    np.testing.assert_array_equal(runtime_for(tmp_path / "tuned.onnx")({"x": x})[0].argmax(1), labels)
    assert lz.load(tmp_path / "tuned.onnx").metadata["classes"] == "a,b,c"


def test_a_convolution_can_be_the_head(x, tmp_path):
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 7, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    tuned = lz.replace_head(exported(nn.Sequential(*layers), tmp_path / "net.onnx"), 2)
    assert tuned(x).shape == (4, 2)
    assert lz.find_head(tuned).in_features == 4


def test_a_head_that_is_tied_leaves_the_other_use_alone():
    model = lz.load(
        graph_of([("h", "MatMul", "x w"), ("y", "MatMul", "h w")], {"w": NOISE}).SerializeToString()
    )
    shapes = {name: weight.shape for name, weight in lz.replace_head(model, 3).named_parameters()}
    assert shapes == {"w": (8, 8), "w_1": (8, 3)}


def test_any_module_can_be_the_head(net, x, tmp_path):
    model = exported(net, tmp_path / "net.onnx")
    head = lz.nn.Sequential(lz.nn.Dropout(0.5), lz.nn.Linear(6, 2))
    features = lz.split_at(model, [lz.find_head(model).features])[0](x)
    for tuned in (lz.replace_head(model, head), lz.replace_head(model, head, lz.find_head(model).features)):
        assert names(tuned.named_parameters()) ^ names(model.named_parameters()) == {
            "fc.weight", "fc.bias", "head.1.weight", "head.1.bias"
        }  # fmt: skip
        assert_all_close(as_arrays(tuned(x)), as_arrays(head.eval()(features)))
        assert not np.allclose(tuned.train()(x).numpy(), tuned(x).numpy())


def test_a_model_without_a_head_says_so():
    source = graph_of([("h", "MatMul", "x w"), ("y", "Add", "h x")], {"w": NOISE}).SerializeToString()
    with pytest.raises(lz.Error, match="no head"):
        lz.find_head(lz.load(source))


def test_a_split_passes_on_what_goes_around_it(net, x, tmp_path):
    model = exported(net, tmp_path / "net.onnx")
    trunk, rest = lz.split_at(model, ["/blocks/blocks.1/fc/Add_output_0"])
    assert trunk.output_names == ["/blocks/blocks.1/fc/Add_output_0", "/blocks/blocks.0/Add_output_0"]
    assert names(rest.named_parameters()) == {"fc.weight", "fc.bias"}
    assert_all_close(as_arrays(rest(*trunk(x))), as_arrays(model(x)))


def test_the_frozen_trunk_ends_before_the_last_dropout(net, x, tmp_path):
    model = with_norms(net, tmp_path / "net.onnx")
    assert lz.split_frozen(model)[0] is None
    model.freeze()
    model.unfreeze("fc.*")
    trunk, rest = lz.split_frozen(model)
    features = trunk(x).numpy()
    assert features.shape == (4, 6) and not trained(trunk)
    assert_all_close(as_arrays(rest(features)), as_arrays(model(x)))
    assert not np.allclose(rest.train()(features).numpy(), rest(features).numpy())


def test_a_wrong_input_lists_what_the_model_expects(net, x, tmp_path):
    model = exported(net, tmp_path / "net.onnx")
    for error, inputs in [
        (lz.Error, {"image": x}),
        (lz.Error, {}),
        (TypeError, {"x": x.astype(np.float64)}),
        (lz.ShapeError, {"x": x[:, :2]}),
        (lz.ShapeError, {"x": x[0]}),
    ]:
        with pytest.raises(error, match=r'The model expects "x": float32\s*\[.*, 3, 5, 5\]'):
            model(inputs)


def test_free_sizes_that_do_not_fit_the_graph_list_it_too():
    model = lz.load(graph_of([("y", "MatMul", "x w")], {"w": NOISE}, ("n", "m")).SerializeToString())
    with pytest.raises(lz.ShapeError, match=r'matmul "w".*had the shapes \[2, 5\]. The model expects "x"'):
        model(np.ones((2, 5), np.float32))
