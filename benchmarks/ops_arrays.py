"""The op benchmark's rows for everything but contractions, pooling and resampling.

Where PyTorch gives a view, the row makes it contiguous, since Lazulite's results always are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ops_case import Case, fractions, indices

SMALL, LARGE = (16, 64), (1024, 1024)
SMALL_IMAGES, LARGE_IMAGES = (2, 8, 8, 8), (8, 64, 48, 48)


def matrices(name: str, function: Callable[..., Any], count: int = 1, backward: bool = True) -> Case:
    return Case(name, function, [SMALL] * count, [LARGE] * count, backward)


def images(name: str, function: Callable[..., Any], vectors: int = 0) -> Case:
    small, large = ([shape, *[shape[1:2]] * vectors] for shape in (SMALL_IMAGES, LARGE_IMAGES))
    return Case(name, function, small, large)


def paired(
    name: str, function: Callable[..., Any], other: Callable[[int, int], Any], backward: bool = True
) -> Case:
    """A matrix, and an array made from its sizes."""
    return Case(name, function, [SMALL, other(*SMALL)], [LARGE, other(*LARGE)], backward)


def activation(name: str) -> Case:
    return matrices(name, lambda t, x: getattr(t.nn.functional, name)(x))


def ctc_inputs(steps: int, batch: int, classes: int, length: int) -> list[Any]:
    return [
        (steps, batch, classes),
        indices(classes - 1, batch, length) + 1,
        np.full(batch, steps),
        np.full(batch, length),
    ]


CASES = [
    matrices("add", lambda t, a, b: a + b, 2),
    Case("multiply, broadcast", lambda t, a, b: a * b, [SMALL, SMALL[1:]], [LARGE, LARGE[1:]]),
    matrices("divide", lambda t, a, b: a / b, 2),
    matrices("exp", lambda t, x: x.exp()),
    matrices("sin", lambda t, x: x.sin()),
    paired("pow", lambda t, x, base: base**x, fractions),
    matrices("compare", lambda t, a, b: a < b, 2, backward=False),
    paired("where", lambda t, x, mask: t.where(mask, x, 0.0), lambda *shape: fractions(*shape) < 0.5),
    matrices("cast", lambda t, x: x.bfloat16()),
    *map(
        activation, ["relu", "sigmoid", "tanh", "gelu", "silu", "hardswish", "leaky_relu", "elu", "softplus"]
    ),
    matrices("sum", lambda t, x: x.sum()),
    matrices("sum of columns", lambda t, x: x.sum(0)),
    matrices("amax of rows", lambda t, x: x.amax(1)),
    matrices("var of rows", lambda t, x: x.var(1)),
    matrices("logsumexp", lambda t, x: x.logsumexp(1)),
    matrices("softmax", lambda t, x: x.softmax(1)),
    Case(
        "layer_norm",
        lambda t, x, w, b: t.nn.functional.layer_norm(x, w.shape, w, b),
        [SMALL, (64,), (64,)],
        [LARGE, (1024,), (1024,)],
    ),
    images("batch_norm", lambda t, x, w, b: t.nn.functional.batch_norm(x, None, None, w, b, True), 2),
    images("group_norm", lambda t, x, w, b: t.nn.functional.group_norm(x, 4, w, b), 2),
    matrices("transpose", lambda t, x: x.t().contiguous()),
    images("permute to NHWC", lambda t, x: x.permute(0, 2, 3, 1).contiguous()),
    matrices("strided slice", lambda t, x: x[1:, ::2].contiguous()),
    matrices("cat", lambda t, a, b: t.cat([a, b], 1), 2),
    matrices("stack", lambda t, a, b: t.stack([a, b], 2), 2),
    matrices("chunk", lambda t, x: [part.contiguous() for part in x.chunk(4, 1)]),
    matrices("tile", lambda t, x: x.repeat(1, 2)),
    images("pad", lambda t, x: t.nn.functional.pad(x, (1, 1, 1, 1))),
    images("pad, reflect", lambda t, x: t.nn.functional.pad(x, (1, 1, 1, 1), "reflect")),
    matrices("flip", lambda t, x: x.flip([1])),
    matrices("roll", lambda t, x: x.roll(5, 1)),
    matrices("tril", lambda t, x: x.tril()),
    paired("embedding", lambda t, w, i: t.nn.functional.embedding(i, w), lambda rows, _: indices(rows, rows)),
    paired("index by two arrays", lambda t, x, i: x[i, i], lambda rows, _: indices(rows, 64 * rows)),
    paired("index by mask", lambda t, x, mask: x[mask], lambda *shape: fractions(*shape) < 0.5),
    paired("index_add", lambda t, x, i: x.index_add(0, i, x), lambda rows, _: indices(rows, rows)),
    paired("gather", lambda t, x, i: x.gather(1, i), lambda *shape: indices(shape[1], *shape)),
    paired("scatter_add", lambda t, x, i: x.scatter_add(1, i, x), lambda *shape: indices(shape[1], *shape)),
    matrices("nonzero", lambda t, x: (x > 0).nonzero(), backward=False),
    Case(
        "unique",
        lambda t, x: x.unique(return_counts=True),
        [indices(99, 1024)],
        [indices(9999, 200_000)],
        False,
    ),
    matrices("argmax", lambda t, x: x.argmax(1), backward=False),
    Case("sort", lambda t, x: x.sort()[0], [SMALL], [(256, 1024)]),
    matrices("topk", lambda t, x: x.topk(5)[0]),
    matrices("cumsum", lambda t, x: x.cumsum(1)),
    matrices("rand", lambda t, x: t.rand_like(x), backward=False),
    matrices("randn", lambda t, x: t.randn_like(x), backward=False),
    activation("dropout"),
    paired(
        "cross_entropy",
        lambda t, x, y: t.nn.functional.cross_entropy(x, y),
        lambda rows, classes: indices(classes, rows),
    ),
    paired("mse_loss", lambda t, x, y: t.nn.functional.mse_loss(x, y), fractions),
    paired("huber_loss", lambda t, x, y: t.nn.functional.huber_loss(x, y), fractions),
    paired(
        "bce_with_logits", lambda t, x, y: t.nn.functional.binary_cross_entropy_with_logits(x, y), fractions
    ),
    Case(
        "ctc_loss",
        lambda t, x, *rest: t.nn.functional.ctc_loss(x.log_softmax(2), *rest),
        ctc_inputs(16, 2, 8, 4),
        ctc_inputs(150, 16, 40, 30),
    ),
]
