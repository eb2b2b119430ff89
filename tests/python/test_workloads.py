"""The benchmark's models, as C++ defines them, follow PyTorch for five AdamW steps from the same weights.

In float32 a ReLU input near 0 can round to either side. That moves every gradient below it by about 1%, in
PyTorch as in Lazulite, and AdamW's steps magnify it. So the exact comparison is made in float64.
"""

import copy
import math
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from checkpoint_names import with_checkpoint_names
from torch_workloads import WORKLOADS, Variant

STEPS = 5
RATE = 1e-6


def train_in_pytorch(model, inputs, labels):
    """Gives what follow_pytorch.cpp stores."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE)
    results, losses = {}, []
    for x, y in zip(inputs.chunk(STEPS), labels.chunk(STEPS), strict=True):
        optimizer.zero_grad()
        logits = model(x)
        loss = torch.nn.functional.cross_entropy(logits, y)
        loss.backward()
        if not losses:
            results["logits"] = logits.detach()
            results |= {f"gradient.{name}": p.grad for name, p in model.named_parameters() if p.requires_grad}
        optimizer.step()
        losses.append(loss.item())
    state = {
        f"state.{name}": value for name, value in model.state_dict().items() if value.is_floating_point()
    }
    return with_checkpoint_names({**results, **state, "losses": torch.tensor(losses, dtype=torch.float64)})


def train_in_lazulite(name, size, model, inputs, labels, folder):
    save_file(with_checkpoint_names(model.state_dict()), folder / "weights.safetensors")
    settings = {"batch": torch.tensor(len(labels) // STEPS), "lr": torch.tensor(RATE, dtype=torch.float64)}
    save_file({"inputs": inputs, "labels": labels, **settings}, folder / "batches.safetensors")
    subprocess.run(
        [Path(os.environ["LAZULITE_BUILD"], "bin", "follow_pytorch"), name, size, folder], check=True
    )
    return load_file(folder / "results.safetensors")


def set_up(name, size, seed=0):
    torch.manual_seed(seed)
    workload = WORKLOADS[name]
    batch, *sample = workload.shape
    if size == "small":
        batch, sample = 4, [{224: 64, 128: 16}.get(length, length) for length in sample]
    model = workload.model(Variant(small=size == "small", dropout=False)).train()
    inputs, labels = workload.random_input((batch, *sample)), torch.randint(workload.classes, (batch,))
    # With one batch throughout, the loss changes only by what the steps do.
    return model, torch.cat([inputs] * STEPS), torch.cat([labels] * STEPS)


def in_float64(model, inputs, labels):
    return copy.deepcopy(model).double(), inputs.double() if inputs.is_floating_point() else inputs, labels


def first_state(model):
    return {
        f"state.{name}": value.clone() for name, value in with_checkpoint_names(model.state_dict()).items()
    }


def worst_error(ours, theirs, first, prefix=""):
    """The largest relative error of a tensor, and its name. That of a state is relative to its change."""
    assert ours.keys() == theirs.keys()
    # Some gradients, such as that of a bias before a batch norm, are 0 but for rounding.
    errors = (
        ((ours[name] - value).norm().item() / ((value - first.get(name, 0)).norm().item() + 1e-7), name)
        for name, value in theirs.items()
        if name.startswith(prefix)
    )
    return max(errors, key=lambda entry: entry[0] if math.isfinite(entry[0]) else math.inf)


@pytest.mark.parametrize("size", ["small", pytest.param("full", marks=pytest.mark.models)])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_float32_loss_follows_pytorch(name, size, tmp_path):
    problem = set_up(name, size)
    ours = train_in_lazulite(name, size, *problem, tmp_path)
    theirs = train_in_pytorch(*problem)
    assert worst_error(ours, theirs, {}, "logits")[0] < 5e-4
    fall = (theirs["losses"][0] - theirs["losses"][-1]).item()
    torch.testing.assert_close(ours["losses"], theirs["losses"], rtol=0, atol=0.02 * fall)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_float64_tensor_matches_pytorch(name, tmp_path):
    problem = in_float64(*set_up(name, "small"))
    first = first_state(problem[0])
    ours = train_in_lazulite(name, "small", *problem, tmp_path)
    error, tensor = worst_error(ours, train_in_pytorch(*problem), first)
    # Hugging Face's Llama takes its norms and angles in float32 whatever its dtype.
    assert error < (1e-3 if name == "smollm_lora" else 1e-4), tensor


def test_every_float32_tensor_of_resnet18_matches_pytorch(tmp_path):
    # Most seeds put no ReLU input near 0, and a fault would show with all of them.
    for seed in range(1, 9):
        problem = set_up("resnet18", "small", seed)
        first = first_state(problem[0])
        ours = train_in_lazulite("resnet18", "small", *problem, tmp_path)
        exact = train_in_pytorch(*in_float64(*problem))
        if worst_error(ours, exact, first, "gradient")[0] < 1e-4:
            break
    # A weight of 1 changes by only some dozens of float32's steps.
    for prefix, limit in (("logits", 1e-4), ("gradient", 1e-4), ("state", 0.1)):
        error, tensor = worst_error(ours, exact, first, prefix)
        assert error < limit, tensor
    for name in exact:
        if "running" in name:
            torch.testing.assert_close(ours[name].double(), exact[name], rtol=1e-4, atol=2e-5)
