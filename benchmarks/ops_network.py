"""The op benchmark's rows for contractions, pooling, resampling, attention and recurrences."""

from collections.abc import Callable
from typing import Any

from ops_case import Case, Input


def call(name: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
    return lambda t, *inputs: getattr(t.nn.functional, name)(*inputs, *arguments, **options)


def depthwise(t: Any, x: Any, weight: Any) -> Any:
    return t.nn.functional.conv2d(x, weight, padding=1, groups=x.shape[1])


def grid_sample(t: Any, x: Any, grid: Any) -> Any:
    return t.nn.functional.grid_sample(x, grid * 0.4, align_corners=False)


def rotary(t: Any, x: Any, cos: Any, sin: Any) -> Any:
    if t.__name__ == "lazulite":
        return t.nn.functional.rotary(x, cos, sin)
    first, second = x.chunk(2, -1)
    return t.cat([first * cos - second * sin, second * cos + first * sin], -1)


def recurrent(mode: str, gates: int) -> Case:
    def layer(t: Any, x: Any, *weights: Any) -> Any:
        # Small weights keep the gates from saturating, as they are in a real layer.
        weights = tuple(weight * 0.1 for weight in weights)
        if t.__name__ == "lazulite":
            return t.nn.functional.recurrent(mode, x, *weights)[0]
        zeros = t.zeros(1, x.shape[1], weights[1].shape[1])
        state = (zeros, zeros) if mode == "lstm" else zeros
        return getattr(t, mode)(x, state, weights, True, 1, 0.0, True, False, False)[0]

    def inputs(steps: int, batch: int, size: int) -> list[Input]:
        return [(steps, batch, size), *[(gates * size, size)] * 2, *[(gates * size,)] * 2]

    return Case(mode, layer, small=inputs(4, 2, 8), large=inputs(50, 32, 128))


IMAGE: list[Input] = [(1, 4, 8, 8)]
IMAGES: list[Input] = [(8, 32, 56, 56)]
HEADS: list[Input] = [(1, 2, 8, 8)] * 3

CASES = [
    Case("matmul", lambda t, a, b: a @ b, small=[(8, 8), (8, 8)], large=[(512, 512), (512, 512)]),
    Case(
        "matmul batched", lambda t, a, b: a @ b, small=[(4, 8, 8)] * 2, large=[(96, 128, 32), (96, 32, 128)]
    ),
    Case("linear", call("linear"), small=[(4, 16), (8, 16), (8,)], large=[(256, 384), (1536, 384), (1536,)]),
    Case("linear one row", call("linear"), small=[(1, 16), (8, 16)], large=[(1, 1024), (2048, 1024)]),
    Case(
        "einsum",
        lambda t, a, b: t.einsum("bqhd,bkhd->bhqk", a, b),
        small=[(1, 4, 2, 8)] * 2,
        large=[(8, 128, 6, 64)] * 2,
    ),
    Case("conv1d", call("conv1d"), small=[(1, 4, 16), (4, 4, 3)], large=[(4, 64, 1000), (64, 64, 7)]),
    Case("conv2d 3x3", call("conv2d", padding=1), [*IMAGE, (4, 4, 3, 3)], [(8, 64, 28, 28), (64, 64, 3, 3)]),
    Case("conv2d strided", call("conv2d", stride=2), [*IMAGE, (4, 4, 3, 3)], [*IMAGES, (64, 32, 3, 3)]),
    Case("conv2d pointwise", call("conv2d"), [*IMAGE, (4, 4, 1, 1)], [*IMAGES, (64, 32, 1, 1)]),
    Case("conv2d depthwise", depthwise, [*IMAGE, (4, 1, 3, 3)], [*IMAGES, (32, 1, 3, 3)]),
    Case("conv2d grouped", call("conv2d", groups=4), [*IMAGE, (8, 1, 3, 3)], [*IMAGES, (32, 8, 3, 3)]),
    Case(
        "conv3d", call("conv3d"), [(1, 2, 4, 4, 4), (2, 2, 3, 3, 3)], [(2, 16, 16, 24, 24), (32, 16, 3, 3, 3)]
    ),
    Case(
        "conv_transpose2d",
        call("conv_transpose2d", stride=2, padding=1),
        small=[*IMAGE, (4, 4, 4, 4)],
        large=[(8, 64, 28, 28), (64, 32, 4, 4)],
    ),
    Case("max_pool2d", call("max_pool2d", 3, 2, 1), IMAGE, IMAGES),
    Case("avg_pool2d", call("avg_pool2d", 2), IMAGE, IMAGES),
    Case("adaptive_avg_pool2d", call("adaptive_avg_pool2d", 5), IMAGE, IMAGES),
    Case("interpolate nearest", call("interpolate", scale_factor=2), IMAGE, IMAGES),
    Case("interpolate bilinear", call("interpolate", scale_factor=2, mode="bilinear"), IMAGE, IMAGES),
    Case("interpolate bicubic", call("interpolate", size=224, mode="bicubic"), IMAGE, [(2, 3, 480, 640)]),
    Case("grid_sample", grid_sample, [*IMAGE, (1, 4, 4, 2)], [(4, 16, 64, 64), (4, 64, 64, 2)]),
    Case("attention", call("scaled_dot_product_attention"), HEADS, [(8, 12, 128, 32)] * 3),
    Case(
        "attention causal", call("scaled_dot_product_attention", is_causal=True), HEADS, [(1, 4, 768, 64)] * 3
    ),
    Case(
        "attention dropout",
        call("scaled_dot_product_attention", dropout_p=0.1),
        HEADS,
        [(2, 12, 128, 32)] * 3,
    ),
    Case("rotary", rotary, [(1, 2, 8, 8), (8, 4), (8, 4)], [(4, 9, 256, 64), (256, 32), (256, 32)]),
    recurrent("lstm", 4),
    recurrent("gru", 3),
]
