"""Seeded random graphs against PyTorch, in which fusion, layouts and memory reuse meet."""

import random

import numpy as np
import pytest
from torch_parity import assert_matches_torch

import lazulite as lz


def partner(r, x, earlier):
    """An earlier variable that broadcasts against `x`, perhaps after a reduction."""
    y = r.choice(earlier)
    unfit = [axis for axis in range(4) if y.shape[axis] not in (1, x.shape[axis])]
    return y.mean(unfit, keepdim=True) if unfit else y


def convolved(t, r, x):
    weight = np.random.default_rng(r.randrange(99)).uniform(-0.3, 0.3, (r.choice([3, 8]), x.shape[1], 3, 3))
    return t.nn.functional.conv2d(x, t.tensor(weight.astype(np.float32)), padding=1)


def axes(r):
    return r.sample(range(4), r.randint(1, 3))


# Each takes the library, the generator, a variable of rank 4 and a partner. All are smooth, so that rounding
# moves no element across a kink.
STEPS = [
    lambda t, r, x, y: x + y,
    lambda t, r, x, y: x * y.tanh(),
    lambda t, r, x, y: x / (y * y + 1),
    lambda t, r, x, y: x * 0.5 - y,
    lambda t, r, x, y: x.sigmoid(),
    lambda t, r, x, y: t.nn.functional.gelu(x),
    lambda t, r, x, y: x.mean(axes(r), keepdim=True),
    lambda t, r, x, y: x - x.mean(axes(r), keepdim=True),
    lambda t, r, x, y: x * (x.square().mean(axes(r), keepdim=True) + 1).rsqrt(),
    lambda t, r, x, y: x.softmax(r.randrange(4)),
    lambda t, r, x, y: x.logsumexp(axes(r), keepdim=True),
    lambda t, r, x, y: x.double().sin().float(),
    lambda t, r, x, y: x.permute(r.sample(range(4), 4)),
    lambda t, r, x, y: x.reshape(r.sample(list(x.shape), 4)),
    lambda t, r, x, y: x[:, x.shape[1] // 2 :, :, ::2],
    lambda t, r, x, y: t.cat([x, x + y], r.randrange(4)),
    lambda t, r, x, y: x.chunk(2, r.randrange(4))[-1],
    lambda t, r, x, y: x.roll(2, r.randrange(4)).flip(axes(r)),
    lambda t, r, x, y: x.tril(),
    lambda t, r, x, y: x.index_select(1, t.tensor([x.shape[1] - 1, 0, 0])),
    lambda t, r, x, y: t.nn.functional.pad(x, (1, 0, 0, 2), r.choice(["constant", "replicate"])),
    lambda t, r, x, y: (x @ x.transpose(2, 3)) * (1 / x.shape[3]),
    lambda t, r, x, y: convolved(t, r, x),
    lambda t, r, x, y: convolved(t, r, x),
]


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_match_pytorch(seed):
    for graph in range(20 * seed, 20 * seed + 20):

        def build(t, *inputs, graph=graph):
            r = random.Random(graph)
            variables = [x.clone() for x in inputs]
            if t is lz:
                # Work on parameters alone would be taken out of the plan.
                lz.read(variables[0])
            variables.reverse()
            for _ in range(12):
                x = r.choice(variables[-2:])
                variables.append(r.choice(STEPS)(t, r, x, partner(r, x, variables)))
            return variables[-1], r.choice(variables[2:])

        generator = np.random.default_rng(graph)
        shapes = [(2, *generator.choice([1, 3, 8, 17, 40], 3)) for _ in range(2)]
        arrays = [generator.standard_normal(shape, np.float32) for shape in shapes]
        try:
            assert_matches_torch(build, *arrays, tolerance=1e-4)
        except Exception as error:
            error.add_note(f"in graph {graph}")
            raise
