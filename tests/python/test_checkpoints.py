"""A checkpoint resumes a run bit for bit, and is whole or absent whatever happens to its file."""

import contextlib
import resource
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lazulite as lz

FIXTURES = Path(__file__).parent / "fixtures"
FIXTURE = FIXTURES / "version1.checkpoint"

# With the settings that make each keep all the state that it can.
OPTIMIZERS = {
    "sgd": partial(lz.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.01),
    "amsgrad": partial(lz.optim.Adam, amsgrad=True, eps=1e-3, weight_decay=0.01),
    "rmsprop": partial(lz.optim.RMSprop, momentum=0.5, centered=True, eps=1e-3),
    "adafactor": partial(lz.optim.Adafactor, eps=(1e-3, 1e-3)),
}


class Run:
    def __init__(self, seed, width=4, optimizer=None):
        lz.manual_seed(seed)
        self.model = lz.nn.Sequential(
            lz.nn.Linear(3, width), lz.nn.BatchNorm1d(width), lz.nn.Dropout(), lz.nn.Linear(width, 2)
        )
        self.optimizer = (optimizer or lz.optim.AdamW)(self.model.parameters())
        self.scheduler = lz.optim.lr_scheduler.OneCycleLR(
            self.optimizer, 0.1, 12, cycle_momentum=optimizer is None
        )
        samples = lz.data.TensorDataset(
            np.sin(np.arange(48, dtype=np.float32)).reshape(16, 3), np.arange(16) % 2
        )
        self.loader = lz.data.DataLoader(samples, 4, shuffle=True)
        self.parts = self.model, self.optimizer, self.scheduler, self.loader

    def train(self, until):
        while self.scheduler.last_epoch < until:
            for x, labels in self.loader:
                self.optimizer.step(lz.nn.functional.cross_entropy(self.model(x), labels))
                self.scheduler.step()
                if self.scheduler.last_epoch == until:
                    break
        return self

    def fit(self, checkpoint="", until=None):
        self.model.freeze("0.*")
        self.average = lz.optim.MovingAverage(self.model)

        def on_step(report):
            self.average.update()
            if report.step == until:
                trainer.cancel()

        trainer = lz.Trainer(
            self.model,
            self.optimizer,
            epochs=3,
            metrics=["accuracy"],
            scheduler=self.scheduler,
            checkpoint=checkpoint,
            checkpoint_others={"average": self.average},
            on_step=on_step,
            progress=False,
        )
        return trainer.fit(self.loader, lz.data.DataLoader(self.loader.dataset, 16))

    def state(self):
        parts = [{name: x.numpy().tobytes() for name, x in part.state_dict().items()} for part in self.parts]
        return parts, lz.get_rng_state()


@pytest.mark.parametrize("step", [0, 4, 6])
def test_a_resumed_run_is_the_unbroken_one(step, tmp_path):
    expected = Run(0).train(12).state()
    lz.save_checkpoint(tmp_path / "state.lz", *Run(0).train(step).parts)
    resumed = Run(1)
    lz.load_checkpoint(tmp_path / "state.lz", *resumed.parts)
    assert resumed.train(12).state() == expected


def assert_close(found, expected):
    # The first bias has no gradient but rounding errors, which Adam magnifies.
    for name in ("1.weight", "1.running_var", "3.weight", "3.bias", *{"0.weight"} & set(expected)):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("kind", [None, *OPTIMIZERS])
def test_a_file_of_version_1_still_resumes(kind):
    expected = Run(0, optimizer=OPTIMIZERS.get(kind)).train(12).model.state_dict()
    resumed = Run(1, optimizer=OPTIMIZERS.get(kind))
    lz.load_checkpoint(FIXTURES / f"version1_{kind}.checkpoint" if kind else FIXTURE, *resumed.parts)
    assert resumed.scheduler.last_epoch == 6
    assert_close(resumed.train(12).model.state_dict(), expected)


def test_a_trainers_file_of_version_1_still_resumes(tmp_path):
    expected = (unbroken := Run(0)).fit()
    resumed = Run(1)
    found = resumed.fit(shutil.copy(FIXTURES / "version1_trainer.checkpoint", tmp_path))
    assert (found.resumed, found.best_epoch) == (True, expected.best_epoch)
    for one, other in zip(found.history, expected.history, strict=True):
        assert (one.epoch, one.steps) == (other.epoch, other.steps)
        assert one.training == pytest.approx(other.training, abs=1e-4)
        assert one.validation == pytest.approx(other.validation, abs=1e-4)
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict())
    assert_close(resumed.average.weights(), unbroken.average.weights())


def test_a_damaged_file_changes_nothing(tmp_path):
    run, path = Run(1), tmp_path / "state.lz"
    before, whole = run.state(), FIXTURE.read_bytes()
    for damaged in [*(whole[:at] for at in range(0, len(whole), 53)), whole + bytes(1), whole + bytes(64)]:
        path.write_bytes(damaged)
        with pytest.raises(lz.FileError, match=r"state\.lz"):
            lz.load_checkpoint(path, *run.parts)
    assert run.state() == before


def test_a_part_that_does_not_fit_changes_nothing(tmp_path):
    def refused(run, cause, *parts, path=FIXTURE, **options):
        before = run.state()
        with pytest.raises(lz.Error, match=cause):
            lz.load_checkpoint(path, *(parts or run.parts), **options)
        assert run.state() == before

    refused(Run(1, width=5), r"0\.weight")
    run = Run(1).train(2)
    refused(run, "batch_size", *run.parts[:3], lz.data.DataLoader(run.loader.dataset, 2, shuffle=True))
    refused(run, "another order", run.model, lz.optim.AdamW(list(run.model.parameters())[::-1]))
    refused(run, "another kind of optimizer", run.model, lz.optim.SGD(run.model.parameters()))
    refused(run, "without the part", others={"average": run.model})
    refused(run, "another run", identity={"data": "cats"})
    lz.save(run.model, tmp_path / "model.lz", inputs=[lz.zeros((2, 3))])
    refused(run, "a model, not a checkpoint", path=tmp_path / "model.lz")


def test_frozen_parameters_can_be_left_out(tmp_path):
    trained, resumed = Run(0, 500), Run(1, 500)
    for run in (trained, resumed):
        run.model.freeze("0.*")
    lz.save_checkpoint(tmp_path / "all.lz", trained.train(1).model)
    lz.save_checkpoint(tmp_path / "some.lz", trained.model, frozen_parameters=False)
    assert (tmp_path / "some.lz").stat().st_size <= (tmp_path / "all.lz").stat().st_size - 8000
    with pytest.raises(lz.Error, match="missing"):
        lz.load_checkpoint(tmp_path / "some.lz", resumed.model)
    lz.load_checkpoint(tmp_path / "some.lz", resumed.model, frozen_parameters=False)
    np.testing.assert_array_equal(resumed.model[3].weight, trained.model[3].weight)


@contextlib.contextmanager
def room_for(size):
    """Writes fail part of the way through a file, as on a full disk."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path):
    run, path = Run(0).train(3), tmp_path / "state.lz"
    lz.save_checkpoint(path, *run.parts)
    saved = run.state()
    run.train(6)
    for room in (0, 100, path.stat().st_size - 1):
        with pytest.raises(lz.FileError, match="cannot save the checkpoint"), room_for(room):
            lz.save_checkpoint(path, *run.parts)
        assert list(tmp_path.iterdir()) == [path]
    lz.load_checkpoint(path, *run.parts)
    assert run.state() == saved
