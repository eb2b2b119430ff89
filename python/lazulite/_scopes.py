"""Settings that last for a `with` block, or for each call of a decorated function."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from lazulite._core import top


@contextmanager
def no_grad() -> Iterator[None]:
    """What this thread builds here cannot be differentiated, and lets go of its graph once it is read."""
    with closing(top._open_grad_mode(False)):
        yield


@contextmanager
def enable_grad() -> Iterator[None]:
    """Undoes an enclosing `no_grad`."""
    with closing(top._open_grad_mode(True)):
        yield


@contextmanager
def precision(name: str) -> Iterator[None]:
    """This thread's matmuls and convolutions compute in 'f32', or in 'bf16' where the CPU has it."""
    with closing(top._open_precision(name)):
        yield


@contextmanager
def nan_check() -> Iterator[None]:
    """Every op in the process runs unfused, and the first to give a NaN raises an error that names it."""
    with closing(top._open_nan_check()):
        yield
