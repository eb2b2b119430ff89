"""Saves PyTorch models in each of PyTorch's forms, and compares what loads with them."""

import io
import warnings
import zipfile

import numpy as np
import torch
from comparing import as_arrays, as_tuple, assert_all_close
from torch import nn
from torch.utils._pytree import tree_leaves

import lazulite as lz


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def saved(module, inputs, form, free=None):
    """The bytes of a file. For an export, `free` has the free axes of each input."""
    archive = io.BytesIO()
    inputs = tuple(x.detach().clone() for x in inputs)
    with warnings.catch_warnings(action="ignore"):
        if form in ("traced", "scripted"):
            traced = form == "traced"
            script = (
                torch.jit.trace(module, inputs, check_trace=False) if traced else torch.jit.script(module)
            )
            return script.save_to_buffer()
        shapes = torch.export.ShapesCollection()
        for x, axes in zip(inputs, free or (), strict=False):
            shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        program = torch.export.export(module, inputs, dynamic_shapes=shapes if free else None)
        torch.export.save(program.run_decompositions() if form == "decomposed" else program, archive)
    return archive.getvalue()


def arrays(inputs):
    return [x.detach().numpy() for x in inputs]


def assert_same_outputs(model, module, inputs, tolerance=1e-4):
    expected = tree_leaves(module(*[x.clone() for x in inputs]))
    outputs = as_tuple(model(*arrays(inputs)))
    lz.read(outputs)
    assert_all_close(as_arrays(outputs), arrays(map(torch.as_tensor, expected)), tolerance)


def weighted_total(outputs, convert):
    random, total = np.random.default_rng(0), 0
    for output in outputs:
        if str(getattr(output, "dtype", "")).endswith("float32"):
            weights = np.asarray(random.normal(size=tuple(output.shape)), np.float32)
            total = total + (output * convert(weights)).sum()
    return total


def assert_same_gradients(model, module, inputs, by_inputs=False, tolerance=2e-3):
    """By every parameter, which must have PyTorch's name, or else by the floating-point inputs."""
    theirs, ours = dict(module.named_parameters()), dict(model.named_parameters())
    assert set(ours) == set(theirs)
    given, own = list(inputs), arrays(inputs)
    for i, x in enumerate(inputs):
        if by_inputs and x.is_floating_point():
            theirs[i], ours[i] = x.clone().requires_grad_(), lz.parameter(own[i])
            given[i], own[i] = theirs[i].clone(), ours[i]
    theirs = {name: weight for name, weight in theirs.items() if weight.requires_grad}
    loss = weighted_total(tree_leaves(module(*given)), torch.from_numpy)
    expected = arrays(torch.autograd.grad(loss, list(theirs.values()), materialize_grads=True))
    loss = weighted_total(as_tuple(model(*own)), lz.array)
    gradients = lz.grad(loss, [ours[name] for name in theirs])
    lz.read(gradients)
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = 1e-2 * np.median([np.abs(each).max() for each in expected])
    for name, actual, wanted in zip(theirs, gradients, expected, strict=True):
        # An input's gradient sums those of many ops, so a few huge elements must not set the scale.
        is_input = isinstance(name, int)
        scale = max(np.median(np.abs(wanted)), 1e-2) if is_input else max(np.abs(wanted).max(), floor)
        np.testing.assert_allclose(actual.numpy(), wanted, tolerance, tolerance * scale, err_msg=str(name))


def edited(archive, change):
    """`change` gets each entry's name and contents, and returns the new contents."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return result.getvalue()


def replaced(archive, ending, old, new):
    return edited(archive, lambda name, data: data.replace(old, new) if name.endswith(ending) else data)


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.drop, self.head = nn.Conv2d(1, 2, 3), nn.Dropout(0.5), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.drop(self.conv(x).view(x.shape[0], -1)))
