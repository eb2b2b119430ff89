"""The Trainer against hand-written loops, and serving while it runs."""

import copy
import csv
import os
import pty
import subprocess
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn
from lazulite.nn import functional as F

SAMPLES = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)
LABELS = SAMPLES[:, :3].argmax(1)


def network(seed=0):
    lz.manual_seed(seed)
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


def loader(batch_size=8, samples=SAMPLES, labels=LABELS, shuffle=True):
    return lz.data.DataLoader(lz.data.TensorDataset(samples, labels), batch_size, shuffle, seed=1)


def trainer(model, lr=0.05, **options):
    return lz.Trainer(model, lz.optim.AdamW(model.parameters(), lr), **{"progress": False} | options)


def bits(*parts):
    return [{name: x.numpy().tobytes() for name, x in part.state_dict().items()} for part in parts]


def assert_close(model, expected):
    for name, value in expected.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], value, atol=2e-5, err_msg=name)


def test_it_does_what_the_plain_loop_does():
    def start():
        model = network()
        optimizer = lz.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        return model, optimizer, lz.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8), loader()

    expected, optimizer, scheduler, batches = start()
    losses, right = [], 0
    for x, labels in [*batches, *batches]:
        scores = expected(x)
        optimizer.step(loss := F.cross_entropy(scores, labels))
        scheduler.step()
        losses.append(loss.item())
        right += (scores.argmax(1) == labels).sum().item()

    model, optimizer, scheduler, batches = start()
    steps = []
    options = {"metrics": ["accuracy", "top3_accuracy"], "on_step": steps.append, "keep_best": False}
    fitter = lz.Trainer(model.eval(), optimizer, epochs=2, scheduler=scheduler, **options)
    first, second = fitter.fit(batches, loader(7)).history
    assert not model.training
    assert_close(model, expected)
    assert [(each.epoch, each.step) for each in steps] == [(1 + i // 4, 1 + i) for i in range(8)]
    assert [each.loss for each in steps] == pytest.approx(losses, abs=1e-5)
    assert first.training["loss"] == pytest.approx(np.average(losses[:4], weights=[8, 8, 8, 6]), abs=1e-5)
    assert first.training["accuracy"] + second.training["accuracy"] == pytest.approx(right / 30)
    scores = model(SAMPLES)
    whole = {
        "loss": F.cross_entropy(scores, LABELS).item(),
        "accuracy": (scores.numpy().argmax(1) == LABELS).mean(),
        "top3_accuracy": 1,
    }
    assert second.validation == pytest.approx(whole) and fitter.evaluate(loader(4)) == pytest.approx(whole)
    np.testing.assert_allclose(fitter.predict(loader(7)), scores, atol=1e-6)


def test_accumulated_batches_are_one_large_batch():
    def fit(batch_size, accumulate):
        lz.manual_seed(0)
        model = nn.Linear(5, 1)
        options = {"epochs": 2, "loss": F.mse_loss, "metrics": ["mae"], "accumulate": accumulate}
        optimizer = lz.optim.SGD(model.parameters(), 0.1)
        return model, lz.Trainer(model, optimizer, **options).fit(
            loader(batch_size, labels=SAMPLES[:, :1])
        ).history[1]

    (model, report), (expected, expected_report) = fit(4, 3), fit(12, 1)
    assert_close(model, expected)
    assert report.steps == 6 and report.training == pytest.approx(expected_report.training, rel=1e-5)


def test_it_stops_early_and_keeps_the_best_epoch():
    model, weights, marks = network(), [], [3, 5, 4, 5.05, 1, 9]
    mark = lz.Metric("mark", lambda outputs, targets: lz.array(float(marks[len(weights)])))
    options = {"metrics": [mark], "monitor": "mark", "patience": 3, "min_improvement": 0.1}
    fitter = trainer(model, epochs=6, on_epoch=lambda _: weights.append(bits(model)), **options)
    result = fitter.fit(loader(), loader())
    assert (result.ending, result.best_epoch, len(result.history)) == ("stopped early", 2, 5)
    assert bits(model) == weights[1] != weights[4]


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("fault", ["loss", "gradients"])
def test_a_step_that_is_not_finite_is_reported_and_changes_nothing(fault, accumulate, capfd):
    model, states, steps = network(), [], []

    def loss(scores, labels):
        spoil = {
            "loss": float("nan"),
            "gradients": lz.sqrt(lz.relu(scores - 1e6).sum() + (scores - scores.detach()).sum()),
        }
        return F.cross_entropy(scores, labels) + (spoil[fault] if len(steps) == 1 else 0)

    def note(step):
        steps.append(step)
        states.append(bits(model, fitter.optimizer))

    fitter = trainer(model, loss=loss, on_step=note, accumulate=accumulate, progress=True)
    (report,) = fitter.fit(loader(5)).history
    assert states[0] == states[1] != states[2]
    assert [fault in step.skipped for step in steps[:3]] == [False, True, False]
    assert report.skipped_steps == 1 and np.isfinite(report.training["loss"])
    assert all(np.isfinite(value).all() for value in model.state_dict().values())
    assert "skipped step 2" in capfd.readouterr().err


def test_a_run_that_has_diverged_ends():
    with pytest.raises(lz.NonFiniteLoss, match="3 steps in a row"):
        trainer(network(), max_skipped_steps=2).fit(loader(samples=SAMPLES * np.nan))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_cancelled_at_every_step_is_the_unbroken_one(frozen, tmp_path):
    def fit(seed, cancels, **options):
        model = network(seed)
        if frozen:
            model.freeze("[01].*")

        def on_step(step):
            if step.step == 6:
                model.unfreeze()
            if cancels:
                fitter.cancel()

        optimizer = lz.optim.AdamW(model.parameters(), 0.3)
        scheduler = lz.optim.lr_scheduler.OneCycleLR(optimizer, 0.3, 12)
        fitter = lz.Trainer(model, optimizer, epochs=3, scheduler=scheduler, on_step=on_step, **options)
        result = fitter.fit(loader(), loader(labels=LABELS[::-1]))
        return result, (
            bits(model),
            [(each.training, each.validation) for each in result.history],
            result.best_epoch,
        )

    _, expected = fit(0, False)
    runs = [fit(seed, True, checkpoint=tmp_path / "state.lz") for seed in range(14)]
    assert [(result.ending, result.resumed) for result, _ in runs[::6]] == [
        ("cancelled", False),
        ("cancelled", True),
        ("finished", True),
    ]
    assert runs[-1][1] == runs[-2][1] == expected


class Counted:
    repeatable = True

    def __init__(self):
        self.reads = 0

    def __len__(self):
        return len(SAMPLES)

    def __getitem__(self, index):
        self.reads += 1
        return SAMPLES[index], LABELS[index]


class Net(nn.Module):
    def __init__(self, mixes_samples):
        super().__init__()
        self.trunk, self.head, self.mixes_samples = network()[:4], nn.Linear(8, 3), mixes_samples
        self.trunk.freeze()

    def forward(self, x):
        features = self.trunk(x - x.mean(0) if self.mixes_samples else x)
        return self.head(features.reshape(x.shape[0], -1))


@pytest.mark.parametrize("kind", ["in code", "loaded", "mixes samples"])
def test_a_frozen_trunks_features_are_computed_once(kind, tmp_path):
    def fit(**options):
        model = Net(kind == "mixes samples")
        if kind == "loaded":
            lz.save(model, tmp_path / "model.lz", inputs=[SAMPLES])
            model = lz.load(tmp_path / "model.lz")
        training, validation = Counted(), Counted()
        before = model.state_dict()
        trainer(model, epochs=5, **options).fit(
            lz.data.DataLoader(training, 8, True), lz.data.DataLoader(validation, 7)
        )
        changed = [name for name, value in model.state_dict().items() if (value != before[name]).any()]
        assert changed == ["head.weight", "head.bias"]
        return model, max(training.reads, validation.reads)

    (model, reads), (expected, all_reads) = fit(), fit(feature_cache_bytes=0)
    assert_close(model, expected)
    assert all_reads >= 150 and (reads >= 150 if kind == "mixes samples" else reads < 45)


def test_the_log_and_the_curves(tmp_path):
    name = 'a "<b>", & c'
    metrics = ["accuracy", lz.Metric(name, lambda scores, labels: scores.mean())]
    files = {"log": tmp_path / "log.csv", "curves": tmp_path / "curves.svg"}
    history = trainer(network(), epochs=3, metrics=metrics, **files).fit(loader(), loader()).history
    rows = list(csv.DictReader(files["log"].read_text().splitlines()))
    assert [(row["epoch"], row["steps"], row["lr"]) for row in rows] == [
        (f"{i}", f"{4 * i}", "0.05") for i in (1, 2, 3)
    ]
    assert [float(row[f"val_{name}"]) for row in rows] == pytest.approx(
        [each.validation[name] for each in history]
    )
    picture = ElementTree.parse(files["curves"])
    assert {name, "loss", "accuracy", "validation"} <= {text.text for text in picture.findall(".//{*}text")}
    assert [len(line.get("points").split()) for line in picture.findall(".//{*}polyline")] == [3] * 6


def test_a_terminal_shows_the_time_left():
    code = """if True:
        import lazulite as lz
        model = lz.nn.Linear(1, 2)
        loader = lz.data.DataLoader(lz.data.TensorDataset(lz.zeros((4, 1)), [0] * 4))
        lz.Trainer(model, lz.optim.SGD(model.parameters()), epochs=2).fit(loader)"""
    reader, terminal = pty.openpty()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(terminal, "wb") as stream:
        subprocess.run([sys.executable, "-c", code], stderr=stream, check=True)
        shown = screen.read(4096).decode()
    assert "epoch 2/2 [" in shown and "s<00m:00s]" in shown and "epoch 2/2  loss" in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"monitor": "f1"}, "cannot be monitored"),
        ({"metrics": ["f1"]}, "a metric is"),
        ({"targets": 2}, "none is left for the model"),
        ({"log": "no such folder/log.csv"}, "does not exist"),
        ({"metrics": [lz.Metric("all", lambda scores, labels: scores)]}, "must be one number"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, cause):
    with pytest.raises(lz.Error, match=cause):
        trainer(network(), **options).fit(loader())


def test_readers_see_whole_snapshots_while_training_goes_on():
    def fit(readers):
        model, done, seen = network(), threading.Event(), []
        served = lz.ServedModel(model)
        published = {1: served(SAMPLES).numpy()}

        def publish(_):
            version = served.publish(model)
            published[version] = copy.deepcopy(model).eval()(SAMPLES).numpy()

        def read():
            while not done.wait(0.0002):
                snapshot, version = served.snapshot()
                seen.append((version, snapshot(SAMPLES).numpy()))

        threads = [threading.Thread(target=read) for _ in range(readers)]
        for thread in threads:
            thread.start()
        first, _ = served.snapshot()
        try:
            trainer(model, epochs=20, on_step=publish).fit(loader(), loader())
        finally:
            done.set()
            for thread in threads:
                thread.join()
        for version, answer in [*seen, (1, first(SAMPLES)), (81, served(SAMPLES))]:
            np.testing.assert_allclose(answer, published[version], atol=1e-5)
        return bits(model), len({version for version, _ in seen})

    (weights, versions), (expected, _) = fit(2), fit(0)
    assert weights == expected and versions > 1


@pytest.mark.parametrize("call", ["fit", "evaluate", "predict"])
def test_a_data_set_in_place_of_a_loader_is_named(call):
    model = lz.nn.Linear(2, 2)
    trainer = lz.Trainer(model, lz.optim.SGD(model.parameters()))
    with pytest.raises(TypeError, match="DataLoader, not a TensorDataset"):
        getattr(trainer, call)(lz.data.TensorDataset(lz.zeros((4, 2)), [0, 1] * 2))
