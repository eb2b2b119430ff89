"""Runs one function on PyTorch and on Lazulite, and compares the values, dtypes and gradients."""

import numpy as np
import torch
from comparing import as_tuple, assert_near

import lazulite as lz


def assert_close(ours, theirs, what, tolerance):
    assert_near(ours.numpy(), theirs.detach().numpy(), tolerance, what=what)


def assert_matches_torch(function, *arrays, gradients=True, tolerance=2e-5):
    """`function` gets the library, then a variable for each array. The floating ones are trainable."""
    context = f"for shapes {[array.shape for array in arrays]}"
    trained = [gradients and array.dtype.kind == "f" for array in arrays]
    inputs = {
        library: [
            library.tensor(array, requires_grad=flag) for array, flag in zip(arrays, trained, strict=True)
        ]
        for library in (lz, torch)
    }
    theirs = as_tuple(function(torch, *inputs[torch]))
    ours = as_tuple(function(lz, *inputs[lz]))
    assert len(ours) == len(theirs), context

    random = np.random.default_rng(0)
    losses = {lz: 0, torch: 0}
    for index, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        assert_close(own, other, f"result {index} {context}", tolerance)
        if other.requires_grad:
            weights = np.asarray(random.uniform(-1, 1, other.shape), other.detach().numpy().dtype)
            losses[lz] += (own * weights).sum()
            losses[torch] += (other * torch.tensor(weights)).sum()
    if not isinstance(losses[torch], torch.Tensor):
        return

    by = {
        library: [x for x, flag in zip(inputs[library], trained, strict=True) if flag] for library in inputs
    }
    expected = torch.autograd.grad(losses[torch], by[torch], materialize_grads=True)
    for index, pair in enumerate(zip(lz.grad(losses[lz], by[lz]), expected, strict=True)):
        assert_close(*pair, f"gradient {index} {context}", 3 * tolerance)
