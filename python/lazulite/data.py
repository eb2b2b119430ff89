"""Data sets and loaders, as in `torch.utils.data`."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lazulite._core import top
from lazulite._core.data import _Order, _Tensors
from lazulite._core.data import read_idx as read_idx

if TYPE_CHECKING:
    from lazulite._typing import VariableLike


class Dataset:
    """A base for data sets. A loader takes any object with `__len__` and `__getitem__`."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError


class TensorDataset(Dataset):
    """Arrays with the samples along their first axes. A loader cuts its batches from them in C++."""

    def __init__(self, *tensors: "VariableLike") -> None:
        self._tensors = _Tensors(tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, index: int) -> tuple[top.Variable, ...]:
        return tuple(field[0] for field in self._tensors.batch([range(len(self))[index]]))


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


class DataLoader:
    """Each loop over a loader is one epoch, whose order depends only on its number and on `seed`.

    Left out, the seed follows `manual_seed`. `progress` shows a bar if stderr is a terminal.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        collate_fn: Callable[[list[Any]], Any] = default_collate,
        drop_last: bool = False,
        seed: int | None = None,
        progress: bool = False,
    ) -> None:
        self.dataset = dataset
        self.collate_fn = collate_fn
        self._batch_size = batch_size
        self._order = _Order(len(dataset), batch_size, shuffle, drop_last, seed, progress)

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch."""
        return self._batch_size

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the number of the next loop, to resume a run."""
        self._order.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        epoch = self._order.next_epoch()
        while not epoch.done():
            if type(self.dataset) is TensorDataset and self.collate_fn is default_collate:
                yield tuple(self.dataset._tensors.batch(epoch.indices()))
            else:
                yield self.collate_fn([self.dataset[index] for index in epoch.indices()])
            epoch.advance()
