"""The optimizers and schedules take PyTorch's steps."""

import pickle

import numpy as np
import pytest
import torch

import lazulite as lz

SHAPES = [(4, 3), (3,), (2, 3, 2), ()]

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    ("Adafactor", {}),
    ("Adafactor", {"beta2_decay": -0.5, "eps": (0.3, 2.0), "d": 1.05, "weight_decay": 0.1}),
]


def parameters(library, dtype=np.float32):
    random = np.random.default_rng(0)
    return [
        library.tensor(np.asarray(random.normal(size=shape), dtype), requires_grad=True) for shape in SHAPES
    ]


def loss_at(step, weights):
    return sum(((w * (index + step + 1)).sin() + 0.1 * w * w).sum() for index, w in enumerate(weights))


def values(weights):
    return np.concatenate([w.detach().numpy().ravel() for w in weights])


def step_by_habit(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("fused", [True, False], ids=["step(loss)", "backward"])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_an_optimizer_follows_pytorch(name, settings, fused, dtype, tolerance):
    results = {}
    for library in (lz, torch):
        weights = parameters(library, dtype)
        groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.02}]
        optimizer = getattr(library.optim, name)(groups, 0.005, **settings)
        for step in range(6):
            optimizer.param_groups[0]["lr"] *= 1.2
            # The last parameter joins late, so its step count differs.
            loss = loss_at(step, weights if step > 1 else weights[:-1])
            optimizer.step(loss) if fused and library is lz else step_by_habit(optimizer, loss)
        results[library] = values(weights) - values(parameters(library, dtype))
    np.testing.assert_allclose(results[lz], results[torch], atol=tolerance * np.abs(results[torch]).max())


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_a_restored_optimizer_goes_on_identically(name, settings):
    weights = parameters(lz)
    optimizer = getattr(lz.optim, name)(weights, 0.01, **settings)
    for step in range(3):
        optimizer.step(loss_at(step, weights))
    copies = [lz.parameter(w.numpy()) for w in weights]
    state = optimizer.state_dict()
    optimizer.step(loss_at(3, weights))

    restored = getattr(lz.optim, name)(copies)
    restored.load_state_dict(pickle.loads(pickle.dumps(state)))
    restored.step(loss_at(3, copies))
    np.testing.assert_array_equal(values(copies), values(weights))


@pytest.mark.parametrize("way", ["in the step", "by habit"])
@pytest.mark.parametrize(("max_norm", "max_value"), [(1.0, None), (1e6, None), (None, 0.5), (2.0, 1.0)])
def test_accumulating_and_clipping_follow_pytorch(way, max_norm, max_value):
    results, norms = {}, {lz: [], torch: []}
    for library in (lz, torch):
        weights = parameters(library)
        optimizer = library.optim.SGD(weights, 0.01, momentum=0.5)
        for step in range(3):
            if library is lz and way == "in the step":
                optimizer.set_clipping(max_norm, max_value)
                optimizer.accumulate(loss_at(step, weights))
                optimizer.step(loss_at(step + 1, weights[:2]))
                continue
            optimizer.zero_grad()
            loss_at(step, weights).backward()
            loss_at(step + 1, weights[:2]).backward()
            if max_value:
                library.nn.utils.clip_grad_value_(weights, max_value)
            if max_norm:
                norms[library].append(library.nn.utils.clip_grad_norm_(weights, max_norm).item())
            optimizer.step()
        results[library] = values(weights)
    np.testing.assert_allclose(results[lz], results[torch], atol=1e-6)
    if way == "by habit":
        np.testing.assert_allclose(norms[lz], norms[torch], rtol=1e-5)


def test_grad_reads_as_in_pytorch_before_and_after_the_step():
    seen = {lz: [], torch: []}
    for library, gradients in seen.items():
        weights = parameters(library)
        optimizer = library.optim.SGD(weights, 0.01)
        shared = weights[0].exp()
        shared.sum().backward(retain_graph=True)
        (shared * shared).sum().backward()
        gradients.append(values([weights[0].grad]))
        assert weights[1].grad is None
        optimizer.step()
        step_by_habit(optimizer, loss_at(1, weights))
        gradients.append(values([w.grad for w in weights]))
        optimizer.zero_grad(set_to_none=False)
        gradients.append(values([w.grad for w in weights]))
    np.testing.assert_allclose(np.concatenate(seen[lz]), np.concatenate(seen[torch]), atol=1e-5)


def test_two_networks_train_against_each_other_as_in_pytorch():
    results = {}
    for library in (lz, torch):
        maker, judge, *_ = parameters(library)
        maker_optimizer, judge_optimizer = (library.optim.SGD([w], 0.1) for w in (maker, judge))
        for _ in range(3):
            fake = maker.tanh()
            step_by_habit(judge_optimizer, (fake.detach() @ judge).sigmoid().sum())
            step_by_habit(maker_optimizer, -(fake @ judge).sigmoid().sum())
        results[library] = values([maker, judge])
    np.testing.assert_allclose(results[lz], results[torch], atol=1e-5)


SCHEDULES = {
    "step": lambda s, o: [s.StepLR(o, 3, 0.5)],
    "cosine": lambda s, o: [s.CosineAnnealingLR(o, 12, 0.01)],
    "warm-up": lambda s, o: [s.LinearLR(o, 0.1, 0.9, 4)],
    "function": lambda s, o: [s.LambdaLR(o, lambda step: min(step / 4, 1))],
    "one cycle": lambda s, o: [s.OneCycleLR(o, [1.0, 2.0], 13)],
    "linear cycle": lambda s, o: [
        s.OneCycleLR(o, 1.0, epochs=4, steps_per_epoch=5, anneal_strategy="linear", cycle_momentum=False)
    ],
    "warm-up, then cosine": lambda s, o: [
        s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 8)], [4])
    ],
    "two at once": lambda s, o: [s.LinearLR(o, 0.1), s.StepLR(o, 2, 0.7)],
}


def scheduled(library, make):
    weights = parameters(library)
    optimizer = library.optim.Adam([{"params": weights[:1]}, {"params": weights[1:], "lr": 0.5}], 0.1)
    return optimizer, make(library.optim.lr_scheduler, optimizer)


def history(optimizer, schedules, steps):
    rows = []
    for _ in range(steps):
        rows.append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
        optimizer.step()
        for schedule in schedules:
            schedule.step()
    return rows


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_follows_pytorch(name):
    ours, theirs = (history(*scheduled(library, SCHEDULES[name]), 13) for library in (lz, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_restored_schedule_goes_on_identically(name):
    optimizer, schedules = scheduled(lz, SCHEDULES[name])
    history(optimizer, schedules, 5)
    new_optimizer, new_schedules = scheduled(lz, SCHEDULES[name])
    for new, old in zip([new_optimizer, *new_schedules], [optimizer, *schedules], strict=True):
        new.load_state_dict(old.state_dict())
    np.testing.assert_allclose(
        history(new_optimizer, new_schedules, 5), history(optimizer, schedules, 5), rtol=1e-12
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda w: lz.optim.SGD(iter(())), "no parameters"),
        (lambda w: lz.optim.SGD(w[0]), "list of parameters"),
        (lambda w: lz.optim.SGD([{"params": w, "learning_rate": 1}]), 'no setting "learning_rate"'),
        (lambda w: lz.optim.Adam(w, betas=(0.9, 1.0)), "beta2"),
        (lambda w: lz.optim.lr_scheduler.StepLR(lz.optim.SGD(w), 0), "at least 1"),
        (lambda w: lz.optim.lr_scheduler.OneCycleLR(lz.optim.Adafactor(w), 0.1, 10), "no momentum"),
    ],
)
def test_a_mistake_is_named(build, cause):
    with pytest.raises(lz.Error, match=cause):
        build(parameters(lz))
