"""Transforms as in `torchvision.transforms`. An image is a uint8 array [height, width, channels]."""

from collections.abc import Sequence

from lazulite._core import data as _data
from lazulite._core import top

Size = int | Sequence[int]
Amount = float | tuple[float, float]


def _sides(size: Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) not in (1, 2):
        raise top.ShapeError(f"a size is one number, or a height and a width, not {size}")
    return sides[0], sides[-1]


def _factors(amount: Amount) -> tuple[float, float]:
    return amount if isinstance(amount, Sequence) else (max(1 - amount, 0), 1 + amount)


class Transform(_data._Transform):
    """The base of the transforms. Call one with an image; random ones then follow `manual_seed`."""


class Compose(Transform):
    """Each transform in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        if not all(isinstance(each, Transform) for each in transforms):
            raise top.TypeError("Compose takes transforms from lazulite.transforms, which run without Python")
        super().__init__(transforms)


class Resize(Transform):
    """To a height and a width, or with one number, the shorter side to that. It always antialiases."""

    def __init__(self, size: Size, interpolation: str = "bilinear", max_size: int | None = None) -> None:
        if not isinstance(size, Sequence) or len(size) == 1:
            super().__init__([_data._resize_shorter_side(_sides(size)[0], interpolation, max_size)])
        elif max_size is None:
            super().__init__([_data._resize(*_sides(size), interpolation)])
        else:
            raise top.Error("Resize: max_size goes with a size for the shorter side only")


class CenterCrop(Transform):
    """The middle of the image, which is padded with black if it is too small."""

    def __init__(self, size: Size) -> None:
        super().__init__([_data._center_crop(*_sides(size))])


class Pad(Transform):
    """By one amount all round, by two (across and down), or by four (left, top, right and bottom)."""

    def __init__(self, padding: Size, fill: int = 0) -> None:
        four = isinstance(padding, Sequence) and len(padding) == 4
        left, above, right, below = padding if isinstance(padding, Sequence) and four else _sides(padding) * 2
        super().__init__([_data._pad(left, above, right, below, fill)])


class RandomCrop(Transform):
    """A crop at a random place in the image with `padding` black pixels on each side."""

    def __init__(self, size: Size, padding: int = 0) -> None:
        super().__init__([_data._random_crop(*_sides(size), padding)])


class RandomResizedCrop(Transform):
    """A region of a random share of the area and a random ratio of the sides, resized to `size`."""

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        super().__init__([_data._random_resized_crop(*_sides(size), scale, ratio, interpolation)])


class RandomHorizontalFlip(Transform):
    """Swaps left and right with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__([_data._random_horizontal_flip(p)])


class RandomVerticalFlip(Transform):
    """Swaps top and bottom with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__([_data._random_vertical_flip(p)])


class ColorJitter(Transform):
    """Changes each by up to an amount in either direction, or within a pair of bounds, in a random order."""

    def __init__(
        self, brightness: Amount = 0, contrast: Amount = 0, saturation: Amount = 0, hue: Amount = 0
    ) -> None:
        shifts = hue if isinstance(hue, Sequence) else (-hue, hue)
        super().__init__(
            [_data._color_jitter(_factors(brightness), _factors(contrast), _factors(saturation), shifts)]
        )


class Grayscale(Transform):
    """Grey, in 1 channel or in 3."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__([_data._grayscale(num_output_channels)])


class ToTensor(Transform):
    """To float32 [channels, height, width] in the range 0 to 1."""

    def __init__(self, *, channels_last: bool = False) -> None:
        super().__init__([_data._to_tensor(channels_last)])


class Normalize(Transform):
    """`(x - mean) / std` for each channel. Given an image, it also does what `ToTensor` does."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], *, channels_last: bool = False) -> None:
        super().__init__([_data._normalize(mean, std, channels_last)])
