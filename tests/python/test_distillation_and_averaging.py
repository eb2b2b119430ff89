"""The distillation and next-token losses, and the moving average of the weights."""

import numpy as np
import pytest
import torch
from torch_parity import assert_matches_torch

import lazulite as lz
from lazulite.nn import functional as F


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((6, 5), -1), ((2, 4, 5), -1), ((2, 5, 3), 1)])
def test_the_distillation_loss(rng, shape, axis, labelled):
    labels = rng.integers(0, 5, np.delete(shape, axis))
    labels.flat[1] = -100

    def loss(library, student, teacher, labels):
        if library is lz:
            options = {"temperature": 3, "teacher_weight": 0.7, "dim": axis}
            return F.distillation_loss(student, teacher, labels if labelled else None, **options)
        functional = torch.nn.functional
        kept = labels != -100 if labelled else labels > -101
        student, teacher = student.movedim(axis, -1)[kept], teacher.detach().movedim(axis, -1)[kept]
        soft = 9 * functional.kl_div(
            (student / 3).log_softmax(1), (teacher / 3).softmax(1), reduction="batchmean"
        )
        return 0.7 * soft + 0.3 * functional.cross_entropy(student, labels[kept]) if labelled else soft

    assert_matches_torch(loss, *rng.normal(size=(2, *shape)).astype(np.float32), labels)


def test_a_class_that_both_rule_out_adds_nothing():
    student = lz.parameter(np.array([[1, 2, -np.inf]], np.float32))
    loss = F.distillation_loss(student, np.array([[2, 1, -np.inf]], np.float32))
    assert loss.item() == pytest.approx(F.distillation_loss([[1.0, 2.0]], [[2.0, 1.0]]).item())
    assert np.isfinite(lz.grad(loss, [student])[0].numpy()).all()
    with pytest.raises(lz.ShapeError, match=r"teacher's have \[1, 2\]"):
        F.distillation_loss(student, [[2.0, 1.0]])


def test_the_next_token_loss(rng):
    def loss(library, logits, ids, mask):
        if library is lz:
            return F.next_token_loss(logits, ids, mask)
        return torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids.masked_fill(mask == 0, -100)[:, 1:])

    mask = np.array([[0, 0, 1, 1], [1, 1, 1, 0]])
    assert_matches_torch(
        loss, rng.normal(size=(2, 4, 5)).astype(np.float32), rng.integers(0, 5, (2, 4)), mask
    )


def state(model):
    return {name: value.numpy() for name, value in model.state_dict().items()}


@pytest.mark.parametrize("warmup", [False, True])
def test_the_average_follows_its_formula_across_a_checkpoint(rng, warmup, tmp_path):
    model = lz.nn.Sequential(lz.nn.Linear(3, 4), lz.nn.BatchNorm1d(4), lz.nn.Linear(4, 1))
    model[0].bias.requires_grad = False
    optimizer = lz.optim.SGD(model.parameters(), lr=0.1)
    average = lz.optim.MovingAverage(model, 0.3, warmup=warmup)
    expected = state(model)
    for step in range(1, 6):
        optimizer.step(model(rng.normal(size=(8, 3)).astype(np.float32)).square().mean())
        average.update()
        decay = min(0.3, (1 + step) / (10 + step)) if warmup else 0.3
        expected = {
            name: decay * expected[name] + (1 - decay) * value for name, value in state(model).items()
        }
        lz.save_checkpoint(tmp_path / "state.lz", model, optimizer, others={"average": average})
        average = lz.optim.MovingAverage(model, 0.3, warmup=warmup)
        lz.load_checkpoint(tmp_path / "state.lz", model, optimizer, others={"average": average})

    own = state(model)
    assert sorted(average.weights()) == sorted(own.keys() - {"0.bias"})
    with average:
        for name, value in state(model).items():
            np.testing.assert_allclose(value, expected[name], atol=1e-6)
        with pytest.raises(lz.Error, match="restore it first"):
            average.update()
    for name, value in state(model).items():
        np.testing.assert_array_equal(value, own[name])
    with pytest.raises(lz.Error, match='"updates" is missing'):
        average.load_state_dict({})
