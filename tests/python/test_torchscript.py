"""TorchScript: scripted control flow, the types of inputs, the command, and files that would run code."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from comparing import as_arrays, assert_all_close
from loaded_graphs import ops_of, runtime_for
from torch import Tensor, nn
from torch_formats import Function, Pooled, assert_same_gradients, assert_same_outputs, replaced, saved

import lazulite as lz
from lazulite import torchscript


def branch(x):
    if x.sum() > 0:
        y, scale = x.sin(), 2
    elif x.min() < -1.5:
        y, scale = x * x, 3
    else:
        y, scale = x[:, :2], 5
    return y * scale


def nested_loops(x):
    total = torch.zeros_like(x[0])
    for i in range(x.size(0)):
        row = x[i]
        while row.abs().sum() < 20:
            row = row * 1.5 + 0.1 * i
        for j in range(3):
            total = total + row[j] * row
    return total


def early_exit(x):
    for i in range(x.size(0)):
        if x[i, 0] > 0.5:
            return x[i] * i
        if x[i, 1] > 0:
            continue
        x = x * 2
        if x.abs().max() > 6:
            break
    return x.sum(0)


def growing_list(x):
    rows: list[Tensor] = []
    state = x[0] * 0
    for row in x.unbind(0):
        state = (state + row).tanh()
        if row[0] != 0:
            rows.append(state)
    return torch.stack(rows, 1), torch.cat(rows), len(rows)


def changes_in_place(x):
    y = x.clone()
    column = y[:, 0]
    for i in range(y.size(0)):
        if y[i, 1] > 0:
            y[i] += i
    return column * 2


def containers(x):
    parts = {"a": x * 2, "b": x.cos() * x.detach()}
    sizes = [size + 1 for size in x.shape]
    sizes.insert(0, sizes.pop())
    total = x.new_zeros(sizes[::-1]).sum()
    with torch.no_grad():
        scale = x.abs().max()
    for name, value in parts.items():
        total = total + value * (len(name) / scale if name in ["b"] else x.size(0) ** 0.5 * scale)
    return total


@pytest.mark.parametrize(
    "function", [branch, nested_loops, early_exit, growing_list, changes_in_place, containers]
)
def test_scripted_functions_follow_the_data(function, tmp_path):
    model = lz.load(saved(function, [], "scripted"))
    lz.save(model, tmp_path / "model.lz")
    lz.save(model, tmp_path / "model.onnx")
    stored, run = lz.load(tmp_path / "model.lz"), runtime_for(tmp_path / "model.onnx")
    torch.manual_seed(0)
    for x in (torch.rand(1, 3) + 0.5, -torch.rand(4, 3), -2 * torch.rand(3, 4) - 1, torch.randn(5, 3)):
        assert_same_outputs(stored, function, [x])
        assert_same_gradients(model, Function(function), [x], by_inputs=True)
        assert_all_close(run({"x": x.numpy()}), as_arrays(model(x.numpy())))


def test_a_scripted_function_takes_any_rank_and_dtype():
    model = lz.load(saved(early_exit, [], "scripted"))
    assert ops_of(model)["whileLoop"] == 1
    assert_same_outputs(model, early_exit, [torch.randn(3, 2, 1, dtype=torch.float64)])


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(9, 4), nn.Linear(4, 4)

    def forward(self, tokens, rounds: int, damping: float = 0.5, bias: Tensor | None = None):
        assert tokens.size(1) < 6, "too long"
        x = self.table(tokens)
        for _ in range(rounds):
            x = self.mix(x).tanh() * damping
        return x if bias is None else x + bias


def many_parts(x):
    return x + torch.ones([1000000]).unbind(0)[1]


def many_items(x):
    items: list[float] = torch.ones([1000000]).tolist()
    return x + items[1]


@pytest.mark.parametrize("function", [many_parts, many_items])
def test_a_size_cannot_make_a_list_past_the_limit(function):
    with pytest.raises(lz.Error, match="than the limit of 16384"):
        lz.load(saved(function, [], "scripted"))


def test_numbers_become_inputs_and_assertions_stay():
    module, tokens = Cell(), torch.randint(9, (2, 5))
    model = lz.load(saved(module, [], "scripted"))
    assert model.input_types == {"tokens": ((-1, -1), lz.int64), "rounds": ((), lz.int64)}
    for rounds in (0, 3):
        assert_same_outputs(model, module, [tokens, torch.tensor(rounds)])
    assert_same_gradients(model, module, [tokens, torch.tensor(2)])
    with pytest.raises(lz.Error, match="too long"):
        model(np.zeros((1, 6), np.int64), np.array(1)).numpy()


def test_examples_give_structured_inputs():
    def mixed(parts: list[Tensor], named: dict[str, Tensor]):
        return {"sum": parts[0] + parts[1] * named["scale"]}

    a, b, scale = torch.randn(3, 2, 2, 2)
    model = lz.from_torch(torch.jit.script(mixed), ([a, b], {"scale": scale}))
    assert (model.input_names, model.output_names) == (["parts_0", "parts_1", "scale"], ["sum"])
    assert_same_outputs(model, lambda a, b, scale: a + b * scale, [a, b, scale])


def test_tied_weights_stay_one():
    module, inputs = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), [torch.randn(2, 4)]
    module[2].weight = module[0].weight
    model = lz.load(saved(module, inputs, "traced"))
    assert_same_gradients(model, module, inputs)
    assert set(model.state_dict()) == set(module.state_dict())


def test_the_weights_of_a_frozen_module_train():
    module, inputs = Pooled().eval(), [torch.randn(2, 1, 4, 4)]
    model = lz.load(torch.jit.freeze(torch.jit.script(module)).save_to_buffer())
    assert_same_outputs(model, module, inputs)
    assert sorted(w.shape for w in model.parameters()) == sorted(tuple(w.shape) for w in module.parameters())


def test_the_command_converts_and_the_library_names_it(tmp_path, capsys):
    module, inputs = Pooled().eval(), [torch.randn(3, 1, 4, 4)]
    source, target = tmp_path / "in.pt", tmp_path / "out.lz"
    source.write_bytes(saved(module, inputs, "traced"))
    refused = subprocess.run(
        [Path(os.environ["LAZULITE_BUILD"], "bin/lazulite"), "info", source], capture_output=True, text=True
    )
    assert "python -m lazulite.torchscript IN.pt OUT.lz" in refused.stderr
    assert torchscript.main([str(source), str(target), "--input", "?x1x4x4"]) == 0
    assert [shape for shape, _ in lz.load(target).input_types.values()] == [(-1, 1, 4, 4)]
    assert_same_outputs(lz.load(target), module, inputs)
    source.write_bytes(source.read_bytes()[:-99])
    assert torchscript.main([str(source), str(target)]) == 1
    assert "truncated" in capsys.readouterr().err


@pytest.mark.models
def test_the_command_runs_as_a_module(tmp_path):
    (tmp_path / "in.pt").write_bytes(saved(branch, [], "scripted"))
    subprocess.run(
        [sys.executable, "-m", "lazulite.torchscript", tmp_path / "in.pt", tmp_path / "out.lz"], check=True
    )
    assert_same_outputs(lz.load(tmp_path / "out.lz"), branch, [torch.randn(2, 3)])


class Restoring(nn.Module):
    def forward(self, x):
        return x

    @torch.jit.export
    def __getstate__(self):
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        print("restored")
        self.training = state


def test_code_that_loading_would_run_is_refused(capfd):
    plain = saved(Cell(), [], "scripted")
    for archive, cause in [
        (saved(Restoring(), [], "scripted"), "__setstate__"),
        (replaced(plain, ".py", b"float=0.5", b"float=float(torch.rand([1]))"), "would evaluate"),
        (replaced(plain, ".py", b"Final[int] = 4", b"Final[int] = torch.add(2, 2)"), "would evaluate"),
        (replaced(plain, ".py", b"\n", b"\r"), "control characters"),
        (replaced(plain, "data.pkl", b"collections\nOrderedDict", b"builtins\nprint"), "would call"),
    ]:
        with pytest.raises(lz.FileError, match=cause + ".*never runs code"):
            lz.load(archive)
    assert "restored" not in capfd.readouterr().out
