"""The C++ layers of which PyTorch has a variant for each number of spatial axes."""

from typing import Any, ClassVar

from lazulite._core.nn import Dropout, InstanceNorm, Module
from lazulite._core.top import Variable

__all__ = ["Dropout1d", "Dropout2d", "Dropout3d", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


def _forward_batched(layer: Module, input: Any, unbatched_rank: int | None) -> Variable:
    if len(input.shape) == unbatched_rank:
        return Module.forward(layer, input[None])[0]
    return Module.forward(layer, input)


class _ChannelDropout(Dropout):
    _unbatched_rank: ClassVar[int | None] = None

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p, inplace, unit="channel")

    def forward(self, input: Any) -> Variable:
        result = _forward_batched(self, input, self._unbatched_rank)
        if vars(self)["inplace"] and isinstance(input, Variable):
            input._assign(result)
        return result


class Dropout1d(_ChannelDropout):
    """Drops whole channels of [N, C, L] or [C, L]."""

    _unbatched_rank = 2


class Dropout2d(_ChannelDropout):
    """Drops whole channels of [N, C, H, W]."""


class Dropout3d(_ChannelDropout):
    """Drops whole channels of [N, C, D, H, W] or [C, D, H, W]."""

    _unbatched_rank = 4


class _InstanceNorm(InstanceNorm):
    _unbatched_rank: ClassVar[int]

    def forward(self, input: Any) -> Variable:
        return _forward_batched(self, input, self._unbatched_rank)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of [N, C, L] or [C, L]."""

    _unbatched_rank = 2


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of [N, C, H, W] or [C, H, W]."""

    _unbatched_rank = 3


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of [N, C, D, H, W] or [C, D, H, W]."""

    _unbatched_rank = 4
