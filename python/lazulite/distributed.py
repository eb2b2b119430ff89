"""Data-parallel training in the processes that `mpirun` starts."""

import importlib

from lazulite._core.nn import Module
from lazulite._core.optim import _DataParallel, _Optimizer, _rank_and_size
from lazulite._core.top import Error

__all__ = ["DataParallel", "get_rank", "get_world_size"]


def _world() -> object:
    try:
        return importlib.import_module("lazulite._mpi").world()
    except ModuleNotFoundError as error:
        raise Error("this build of Lazulite has no MPI; configure it with -DLAZULITE_MPI=ON") from error


def get_rank() -> int:
    """The number of this process, from 0."""
    return _rank_and_size(_world())[0]


def get_world_size() -> int:
    """The number of processes: 1 without `mpirun`."""
    return _rank_and_size(_world())[1]


class DataParallel(_DataParallel):
    """Keeps `model` the same in every process, starting from the weights of rank 0."""

    def __init__(self, model: Module, optimizer: _Optimizer, bucket_cap_mb: float = 4) -> None:
        super().__init__(_world(), model, optimizer, int(bucket_cap_mb * 2**20))
