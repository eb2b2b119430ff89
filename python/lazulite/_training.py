"""Checkpoints and the Trainer, with Python's callables and objects in place of the C++ options."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lazulite._core import top
from lazulite._core.nn import Module
from lazulite._core.schedules import LRScheduler
from lazulite._core.top import EpochReport, StepReport, TrainingResult, Variable
from lazulite.data import DataLoader
from lazulite.optim import Optimizer

Path = str | os.PathLike[str]
Score = Callable[[Any, Any], Variable]
_NOTHING: Mapping[str, Any] = {}


def _parts(
    scheduler: Any,
    loader: Any,
    others: Mapping[str, Any],
    frozen: bool,
    random: bool,
    identity: Mapping[str, str],
) -> top._CheckpointParts:
    functions = {name: (part.state_dict, part.load_state_dict) for name, part in others.items()}
    return top._CheckpointParts(scheduler, loader, functions, frozen, random, dict(identity))


def save_checkpoint(
    path: Path,
    model: Module,
    optimizer: Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    loader: DataLoader | None = None,
    *,
    others: Mapping[str, Any] = _NOTHING,
    frozen_parameters: bool = True,
    random_state: bool = True,
    identity: Mapping[str, str] = _NOTHING,
) -> None:
    """Writes the state of a run, whole or not at all. `others` have `state_dict` and `load_state_dict`."""
    parts = _parts(scheduler, loader, others, frozen_parameters, random_state, identity)
    top._save_checkpoint(path, model, optimizer, parts)  # type: ignore[arg-type]


def load_checkpoint(
    path: Path,
    model: Module,
    optimizer: Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    loader: DataLoader | None = None,
    *,
    others: Mapping[str, Any] = _NOTHING,
    frozen_parameters: bool = True,
    random_state: bool = True,
    identity: Mapping[str, str] = _NOTHING,
) -> None:
    """Restores the given parts, all or nothing. The file must have the same `identity`."""
    parts = _parts(scheduler, loader, others, frozen_parameters, random_state, identity)
    top._load_checkpoint(path, model, optimizer, parts)  # type: ignore[arg-type]


class Metric(NamedTuple):
    """A Trainer's metric: `score(outputs, targets)` gives a batch's mean."""

    name: str
    score: Score
    higher_is_better: bool = True


def _packed(variables: Sequence[Variable]) -> Any:
    return variables[0] if len(variables) == 1 else tuple(variables)


def _listed(result: Any) -> list[Variable]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _over_lists(score: Score) -> Score:
    return lambda outputs, targets: score(_packed(outputs), _packed(targets))


def _native(metric: Metric | str) -> top._Metric:
    if not isinstance(metric, str):
        return top._Metric(metric.name, _over_lists(metric.score), metric.higher_is_better)
    if match := re.fullmatch(r"(?:top(\d+)_)?accuracy", metric):
        return top._accuracy(int(match[1] or 1))
    if metric == "mae":
        return top._mean_absolute_error()
    raise top.Error(
        f'a metric is "accuracy", "top5_accuracy" or the like, "mae", or a Metric, not "{metric}"'
    )


def _require_loaders(*given: object) -> None:
    for each in given:
        if each is not None and not isinstance(each, DataLoader):
            raise TypeError(
                f"the Trainer takes a lazulite.data.DataLoader, not a {type(each).__name__}; "
                "put a data set into one, as DataLoader(dataset, batch_size)"
            )


class Trainer:
    """The training loop, with validation, early stopping, checkpoints and logs, as in docs/trainer.md.

    A batch's last `targets` fields go to `loss(outputs, targets)`, by default the cross-entropy, and the
    others to the model. One output or target is passed as itself, and several as a tuple.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        *,
        epochs: int = 1,
        targets: int = 1,
        loss: Score | None = None,
        forward: Callable[..., Any] | None = None,
        metrics: Sequence[Metric | str] = (),
        scheduler: LRScheduler | None = None,
        accumulate: int = 1,
        guard_gradients: bool = True,
        max_skipped_steps: int = 10,
        monitor: str = "loss",
        patience: int | None = None,
        min_improvement: float = 0,
        keep_best: bool | None = None,
        checkpoint: Path | None = None,
        checkpoint_seconds: float = 60,
        checkpoint_steps: int = 0,
        checkpoint_others: Mapping[str, Any] = _NOTHING,
        checkpoint_frozen: bool = True,
        log: Path | None = None,
        curves: Path | None = None,
        progress: bool = True,
        on_step: Callable[[StepReport], object] | None = None,
        on_epoch: Callable[[EpochReport], object] | None = None,
        frozen_trunk: bool = True,
        feature_cache_bytes: int = 1 << 30,
        memory_budget: int = 0,
    ) -> None:
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self._settings = {
            "epochs": epochs,
            "targets": targets,
            "loss": None if loss is None else _over_lists(loss),
            "forward": None if forward is None else lambda inputs: _listed(forward(*inputs)),
            "metrics": [_native(metric) for metric in metrics],
            "schedule": scheduler,
            "accumulate": accumulate,
            "guard_gradients": guard_gradients,
            "max_skipped_steps": max_skipped_steps,
            "monitor": monitor,
            "patience": patience,
            "min_improvement": min_improvement,
            "keep_best": keep_best,
            "checkpoint": checkpoint,
            "checkpoint_seconds": checkpoint_seconds,
            "checkpoint_steps": checkpoint_steps,
            "checkpoint_parts": _parts(None, None, checkpoint_others, checkpoint_frozen, True, {}),
            "log": log,
            "curves": curves,
            "progress": progress,
            "on_step": on_step,
            "on_epoch": on_epoch,
            "frozen_trunk": frozen_trunk,
            "feature_cache_bytes": feature_cache_bytes,
            "memory_budget": memory_budget,
        }
        self._cancelled = False
        self._running: top._Trainer | None = None
        self._in_cpp()  # refuses bad options at once

    def _in_cpp(self) -> top._Trainer:
        # Made for each call: a callback that refers to this object would keep it from being collected.
        options = top._TrainerOptions()
        for name, value in self._settings.items():
            if value is not None:
                setattr(options, name, value)
        return top._Trainer(self.model, self.optimizer, options)

    def fit(self, training: DataLoader, validation: DataLoader | None = None) -> TrainingResult:
        """Trains, going on from the checkpoint if there is one."""
        _require_loaders(training, validation)
        self._running = running = self._in_cpp()
        try:
            if self._cancelled:
                running.cancel()
            return running.fit(training, validation)  # type: ignore[arg-type]
        finally:
            self._running, self._cancelled = None, False

    def cancel(self) -> None:
        """Ends the running or the next `fit` after its current batch. Any thread may call it."""
        self._cancelled = True
        if running := self._running:
            running.cancel()

    def evaluate(self, loader: DataLoader) -> dict[str, float]:
        """The loss and the metrics in eval mode, by name."""
        _require_loaders(loader)
        return self._in_cpp().evaluate(loader)

    def predict(self, loader: DataLoader) -> Any:
        """The outputs for all samples, in the data set's order."""
        _require_loaders(loader)
        return _packed(self._in_cpp().predict(loader))
