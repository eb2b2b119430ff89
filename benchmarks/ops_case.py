"""One row of the op benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A shape stands for trainable normal floats. An array is taken as it is, and gets no gradient.
Input = tuple[int, ...] | NDArray[Any]


@dataclass(frozen=True)
class Case:
    name: str
    # Gets the library (torch or lazulite), then a variable for each input.
    function: Callable[..., Any]
    small: Sequence[Input]
    large: Sequence[Input]
    backward: bool = True


def indices(limit: int, *shape: int) -> NDArray[np.int64]:
    return np.random.default_rng(limit).integers(limit, size=shape)


def fractions(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random(shape, np.float32)
