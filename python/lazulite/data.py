"""Data sets and loaders, as in `torch.utils.data`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lazulite._core import data as _data
from lazulite._core import top
from lazulite._core.data import read_idx as read_idx
from lazulite._core.data import read_image as read_image
from lazulite._core.data import read_npy as read_npy
from lazulite._core.data import read_npz as read_npz
from lazulite._core.data import write_npy as write_npy
from lazulite._core.data import write_npz as write_npz

if TYPE_CHECKING:
    from lazulite._typing import VariableLike
    from lazulite.transforms import Transform


class Dataset:
    """A base for data sets. A loader takes any object with `__len__` and `__getitem__`.

    One whose samples never change may set `repeatable = True`, so that a Trainer keeps a frozen trunk's
    features. One whose samples differ in length may list them in `lengths`, for a loader's buckets.
    """

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError


class _CppDataset(Dataset):
    _samples: _data._Samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[top.Variable, ...]:
        return tuple(field[0] for field in self._samples.batch([range(len(self))[index]]))


def _cpp_samples(dataset: Any) -> _data._Samples | None:
    """What builds the data set's batches in C++, unless Python code has a say in its samples."""
    getter = getattr(type(dataset), "__getitem__", None)
    if getter is Subset.__getitem__ and (whole := _cpp_samples(dataset.dataset)) is not None:
        return _data._subset(whole, dataset.indices)
    return dataset._samples if getter is _CppDataset.__getitem__ else None


class TensorDataset(_CppDataset):
    """Arrays with the samples along their first axes."""

    def __init__(self, *tensors: "VariableLike") -> None:
        self._samples = _data._tensors(tensors)


class SequenceDataset(_CppDataset):
    """Fields that each list an array or a number for every sample. A batch pads the arrays at their ends.

    `padding` holds each field's value, by default 0. Lengths are rounded up to a `multiple`, since each needs
    a plan of its own. `mask` adds a field after the first, which is 0 on that field's padding.
    """

    def __init__(
        self,
        *fields: Iterable["VariableLike"],
        padding: Sequence[float] = (),
        multiple: int = 8,
        mask: bool = False,
    ) -> None:
        arrays = [[top.array(sample) for sample in field] for field in fields]
        self._samples = _data._sequences(arrays, padding, multiple, mask)


class ImageFolder(_CppDataset):
    """JPEG and PNG files with their classes, from a folder for each class or from a CSV file of labels.

    It has `classes`, `files`, their labels in `targets`, and the other files in `skipped`. Give it a training
    set's `classes` to number another set alike. Images are kept as they are before the first random
    transform, up to `cache_bytes`. `channels` and `least_side` are those of `read_image`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: "Transform | None" = None,
        *,
        classes: Sequence[str] = (),
        channels: int = 3,
        least_side: int = 0,
        cache_bytes: int = 256 << 20,
    ) -> None:
        if not isinstance(transform, _data._Transform | None):
            raise top.TypeError(
                "ImageFolder takes a transform from lazulite.transforms; for another, override __getitem__"
            )
        names: list[Any] = [os.fsencode(name) for name in classes]
        images = _data._Images(
            root, transform or _data._Transform([]), names, channels, least_side, cache_bytes
        )
        self._samples = images
        self.files, self.targets, found, self.skipped = images.listing()
        self.classes = [os.fsdecode(name) for name in found]


class CsvDataset(_CppDataset):
    """A CSV file's rows as float32 features and a target. It has `feature_names` and `classes`.

    `label` names the target's column, by default one called "label", "class" or "target", or else the last.
    `target` is "classes", "numbers", "none", or "auto" for classes unless there are fractions. The other
    options are worked out from the file; where it is ambiguous, the error names the one to give.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        label: str = "",
        features: Sequence[str] = (),
        *,
        target: str = "auto",
        classes: Sequence[str] = (),
        separator: str | None = None,
        decimal: str | None = None,
        header: bool | None = None,
    ) -> None:
        self._samples = table = _data._Csv(path, label, features, target, classes, separator, decimal, header)
        self.feature_names, self.classes = table.names()


class Subset(Dataset):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Iterable[int]) -> None:
        self.dataset = dataset
        self.indices = [range(len(dataset))[index] for index in indices]
        self.repeatable = getattr(dataset, "repeatable", False)
        if hasattr(dataset, "lengths"):
            self.lengths = [dataset.lengths[index] for index in self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices[index]]


def hold_out(
    dataset: Any, share: float = 0.2, *, by: Iterable[int] | None = None, seed: int = 0
) -> tuple[Subset, Subset]:
    """A part to train on, and `share` of the samples to validate on: of each class, given labels `by`."""
    labels = [0] * len(dataset) if by is None else [int(label) for label in by]
    if len(labels) != len(dataset):
        raise top.ShapeError(f"hold_out: there are {len(labels)} labels for {len(dataset)} samples")
    training, validation = _data._hold_out(labels, share, seed)
    return Subset(dataset, training), Subset(dataset, validation)


def default_collate(batch: list[Any]) -> Any:
    """Stacks samples into variables, inside the tuples, lists or dictionaries that each sample has."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(default_collate(list(field)) for field in zip(*batch, strict=True))
    return top.array(top.stack([top.array(sample) for sample in batch]))


class DataLoader(_data._Loader):
    """Each loop over a loader is one epoch, whose order depends only on its number and on `seed`.

    Left out, the seed follows `manual_seed`. `progress` shows a bar if stderr is a terminal. `num_workers`
    threads build batches ahead of the loop, by default a few for images, of this module's data sets only.
    `bucket_batches` sorts the samples of so many batches at a time by length, to need less padding.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        num_workers: int | None = None,
        collate_fn: Callable[[list[Any]], Any] = default_collate,
        drop_last: bool = False,
        seed: int | None = None,
        progress: bool = False,
        bucket_batches: int = 0,
    ) -> None:
        def fetch(indices: list[int]) -> Any:
            return collate_fn([dataset[index] for index in indices])

        self.dataset = dataset
        self.collate_fn = collate_fn
        self._batch_size = batch_size
        samples = _cpp_samples(dataset) if collate_fn is default_collate else None
        self._fetch = fetch if samples is None else None
        if samples is None:
            if num_workers:
                raise top.Error("DataLoader: workers cannot run a data set or a collate_fn written in Python")
            repeatable = collate_fn is default_collate and getattr(dataset, "repeatable", False)
            lengths = getattr(dataset, "lengths", []) if bucket_batches else []
            samples = _data._python_samples(len(dataset), fetch, repeatable, lengths)
        super().__init__(samples, batch_size, shuffle, drop_last, seed, progress, num_workers, bucket_batches)

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch."""
        return self._batch_size

    def __iter__(self) -> Iterator[Any]:
        epoch = self._next_epoch()
        while not epoch.done():
            yield self._fetch(epoch.indices()) if self._fetch else tuple(epoch.batch())
            epoch.advance()
