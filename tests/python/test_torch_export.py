"""Archives of `torch.export`: what they can hold, and what is refused."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from comparing import as_arrays, assert_all_close
from loaded_graphs import ops_of, runtime_for
from torch import nn
from torch_formats import (
    Function,
    Pooled,
    arrays,
    assert_same_gradients,
    assert_same_outputs,
    edited,
    replaced,
    saved,
)

import lazulite as lz


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(1, 1)
        self.second.weight = self.first.weight
        self.second.bias.requires_grad = False
        self.strided = nn.Parameter(torch.randn(6, 4).T[:, 1:5])
        self.register_buffer("repeated", torch.randn(1).expand(4), persistent=False)
        self.plain = torch.randn(4)

    def forward(self, x):
        y = self.second(self.first(x)) @ self.strided + self.repeated + self.plain
        with torch.no_grad():
            scale = y.abs().amax(1, keepdim=True)
        return {"scaled": y / scale, "parts": [y.sum(1), y.masked_fill(y > 0, float("-inf")).exp()]}


@pytest.fixture(scope="module")
def weights():
    torch.manual_seed(0)
    module = Weights()
    return module, saved(module, [torch.randn(2, 4)], "exported", [(0,)])


def test_tied_strided_and_frozen_weights_keep_their_names(weights):
    module, archive = weights
    model, inputs = lz.load(archive), [torch.randn(5, 4)]
    assert_same_outputs(model, module, inputs)
    assert_same_gradients(model, module, inputs)
    assert (model.input_names, model.output_names) == (["x"], ["scaled", "parts.0", "parts.1"])
    assert set(model.state_dict()) == set(module.state_dict())
    assert [name for name, weight in model.named_parameters() if not weight.requires_grad] == ["second.bias"]


def test_a_file_is_recognised_by_its_content(weights, tmp_path):
    (tmp_path / "model.onnx").write_bytes(weights[1])
    assert_same_outputs(lz.load(tmp_path / "model.onnx"), weights[0], [torch.randn(1, 4)])


def test_damaged_archives_are_refused_with_the_cause(weights):
    archive = weights[1]
    for damaged, cause in [
        (archive[:-40], "truncated"),
        (archive[: len(archive) // 2], "truncated"),
        (archive.replace(b'"target"', b'"tarjet"', 1), "model.json.* is damaged"),
        (replaced(archive, "model.json", b'"target"', b'"tarjet"'), "damaged.*target"),
        (replaced(archive, "model.json", b'"major": 8', b'"major": 9'), "version 9"),
        (replaced(archive, "config.json", b'"use_pickle": false', b'"use_pickle": true'), "never executed"),
        (replaced(archive, "config.json", b'{"as_int": 1}]', b'{"as_int": -1}]'), "outside its data"),
        (edited(archive, lambda name, data: data[:-4] if "/weight_" in name else data), "outside its data"),
        (replaced(archive, "config.json", b'{"as_int": 1}]', b'{"as_int": 1e300}]'), "of an integer"),
    ]:
        with pytest.raises(lz.FileError, match=cause):
            lz.load(damaged)


@pytest.mark.models
def test_no_change_to_the_graph_crashes_the_reader(weights, rng):
    with zipfile.ZipFile(io.BytesIO(weights[1])) as archive:
        (text,) = [archive.read(name) for name in archive.namelist() if name.endswith("models/model.json")]
    ops, refused = list(lz.converted_ops("torch")), 0
    for op in ops:
        stored = json.loads(text)
        nodes = stored["graph_module"]["graph"]["nodes"]
        nodes[rng.integers(len(nodes))]["target"] = op
        try:
            lz.load(replaced(weights[1], "model.json", text, json.dumps(stored).encode()))
        except lz.Error:
            refused += 1
    assert 0 < refused < len(ops)


def test_pickles_in_an_archive_are_never_executed(weights, tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    archive = edited(weights[1], lambda name, data: pickle.dumps(Writes()) if name.endswith(".pt") else data)
    assert_same_outputs(lz.load(archive), weights[0], [torch.randn(1, 4)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_bare_state_dict_is_refused_with_the_way_on(as_zip, tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "model.pt", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(lz.FileError, match=r"model\.pt.*bare state_dict.*from_torch"):
        lz.load(tmp_path / "model.pt")


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total.add_(x.detach().sum(0))
        return self.norm(x) + self.total


@pytest.mark.parametrize("form", ["exported", pytest.param("decomposed", marks=pytest.mark.models)])
def test_a_batch_norm_moves_its_statistics_and_other_buffers_give_their_updates(form):
    x = torch.randn(4, 3)
    model, module = lz.load(saved(Counting().train(), [x], form)), Counting().train()
    assert model.output_names == ["output", "total.updated"]
    model.train()
    for _ in range(2):
        output, total = model(x.numpy())
        assert_all_close([output.numpy()], arrays([module(x)]))
        dict(model.named_buffers())["total"].write(total.numpy())
    for name in ("total", "norm.running_mean", "norm.running_var"):
        assert_all_close([model.state_dict()[name].numpy()], arrays([module.state_dict()[name]]))


class Steered(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.layer(x).sin(), lambda x: x.cos() * x.shape[0], (x,))
        rounds, y = torch.while_loop(
            lambda i, y: (y.abs().sum() < 50) & (i < 9),
            lambda i, y: (i + 1, y * 2 + self.layer(y).tanh()),
            (torch.tensor(0), y),
        )
        return y, rounds

    def eagerly(self, x):
        y, rounds = self.layer(x).sin() if x.sum() > 0 else x.cos() * x.shape[0], 0
        while y.abs().sum() < 50 and rounds < 9:
            y, rounds = y * 2 + self.layer(y).tanh(), rounds + 1
        return y, torch.tensor(rounds)


@pytest.mark.models
def test_cond_and_while_loop_follow_the_data(tmp_path):
    torch.manual_seed(0)
    module = Steered()
    model = lz.load(saved(module, [torch.randn(2, 3)], "exported", [(0,)]))
    assert (ops_of(model)["cond"], ops_of(model)["whileLoop"]) == (1, 1)
    lz.save(model, tmp_path / "model.onnx")
    module.forward = module.eagerly
    for x in (torch.rand(4, 3), -torch.rand(1, 3)):
        assert_same_outputs(model, module, [x])
        assert_same_gradients(model, module, [x], by_inputs=True)
        assert_all_close(runtime_for(tmp_path / "model.onnx")({"x": x.numpy()}), as_arrays(model(x.numpy())))


@pytest.mark.models
def test_scan_and_map_run_along_a_free_axis():
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan

    def running(x):
        last, sums = scan(lambda total, row: (total * 0.5 + row, total.sin()), torch.zeros(3), x)
        return last, sums, map_rows(lambda row, other: row * other, x, last)

    module = Function(running)
    assert_same_outputs(
        lz.load(saved(module, [torch.randn(2, 3)], "exported", [(0,)])), module, [torch.randn(5, 3)]
    )


@pytest.mark.parametrize("batch", [1, 2])
def test_an_export_with_a_fixed_batch_takes_any(batch):
    module = Pooled().eval()
    assert_same_outputs(
        lz.load(saved(module, [torch.randn(batch, 1, 4, 4)], "exported")), module, [torch.randn(5, 1, 4, 4)]
    )


def test_an_offset_into_the_base_of_a_slice_is_refused():
    module = Function(lambda x: x[1:].as_strided((2,), (1,), 1))
    with pytest.raises(lz.TypeError, match="offset into the base of a slice"):
        lz.load(saved(module, [torch.randn(4)], "exported"))


def test_a_fixed_batch_whose_samples_are_mixed_stays_fixed():
    module = Function(lambda x: x.view(3, 4).softmax(1).view(2, 6))
    model = lz.load(saved(module, [torch.randn(2, 6)], "exported"))
    assert_same_outputs(model, module, [torch.randn(2, 6)])
    with pytest.raises(lz.ShapeError):
        model(np.zeros((4, 6), np.float32))


def test_from_torch_gives_a_copy_that_follows_its_own_mode():
    module, x = Pooled().train(), torch.randn(3, 1, 4, 4)
    model = lz.from_torch(module, x[:2].numpy())
    assert module.drop.training
    assert_same_outputs(model, module.eval(), [x])
    assert_same_gradients(model, module, [x])
    model.train()
    assert not np.allclose(model(x.numpy()).numpy(), module(x).detach().numpy())


@torch.library.custom_op("example::scaled", mutates_args=())
def scaled(x: torch.Tensor, factors: list[float], offset: int) -> torch.Tensor:
    return x * factors[1] + offset


scaled.register_fake(lambda x, factors, offset: torch.empty_like(x))


@pytest.mark.parametrize("form", ["exported", "traced"])
def test_ops_without_a_converter_are_named_together_and_can_be_added(form):
    module, x = Function(lambda x: scaled(x.lgamma().relu(), [1.0, 2.5], 3).lgamma()), torch.rand(2, 3)
    archive = saved(module, [x], form)
    with pytest.raises(
        lz.FileError, match=r"aten::lgamma \(.* and 1 more\), example::scaled.*register_converter"
    ):
        lz.load(archive)
    lz.register_converter("torch", "aten::lgamma", lambda node: node.inputs[0] + 1)
    lz.register_converter(
        "torch",
        "example::scaled",
        lambda node: node.inputs[0] * node.attributes["factors"][1] + node.attributes["offset"],
    )
    try:
        assert_same_outputs(lz.load(archive), lambda x: (x + 1) * 2.5 + 4, [x])
    finally:
        for op in ("aten::lgamma", "example::scaled"):
            lz.register_converter("torch", op, None)
