"""Subclassing nn.Module: registration, state, containers and copies."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite import nn

DUPLICATES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


class Scale(nn.Module):
    def __init__(self, factor=2.0):
        super().__init__()
        self.weight = nn.Parameter([factor, factor])
        self.register_parameter("bias", None)
        self.register_buffer("shift", np.ones(2, np.float32))
        self.register_buffer("table", np.zeros(2, np.float32), persistent=False)

    def forward(self, x, extra=0):
        assert self.bias is None
        return x * self.weight + self.shift + self.table + extra


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Scale(), Scale(3.0)])
        self.head = Scale()
        self.head.weight = self.blocks[0].weight
        self.notes = {"last": self.blocks[1]}

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x, extra=1)


def test_attributes_register_as_in_pytorch():
    net = Net()
    assert [name for name, _ in net.named_parameters()] == ["blocks.0.weight", "blocks.1.weight"]
    assert list(net.state_dict()) == [
        f"{owner}.{name}" for owner in ("blocks.0", "blocks.1", "head") for name in ("weight", "shift")
    ]
    assert [name for name, _ in net.named_modules()] == ["", "blocks", "blocks.0", "blocks.1", "head"]
    assert next(net.parameters()) is net.head.weight is net.get_parameter("blocks.0.weight")
    assert_array_equal(net(ROWS), ((ROWS * 2 + 1) * 3 + 1) * 2 + 2)


def test_members_are_replaced_and_deleted():
    net = Net()
    net.head = Scale(5.0)
    assert len(list(net.parameters())) == 3
    net.head.shift = lz.zeros(2)
    assert net.head.shift.kind == "buffer"
    with pytest.raises(TypeError, match="write"):
        net.head.weight = lz.zeros(2)
    with pytest.raises(TypeError):
        net.head = 3
    del net.head
    assert not hasattr(net, "head")
    assert len(list(net.parameters())) == 2


def test_forgetting_init_or_forward_is_a_clear_error():
    class Early(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter([1.0])

    with pytest.raises(lz.Error, match="super"):
        Early()
    with pytest.raises(lz.Error, match="does not define forward"):
        nn.Module()(ROWS)


def test_a_child_lives_as_long_as_its_parent_and_no_longer():
    net = Net()
    net.head.note = "kept"
    gc.collect()
    assert net.head.note == "kept"
    head = weakref.ref(net.head)
    del net
    gc.collect()
    assert head() is None


def test_modes_and_caches_reach_every_child():
    class Frozen(Scale):
        cleared = False

        def train(self, mode=True):
            return super().train(False)

        def on_clear_cache(self):
            self.cleared = True

    net = Net()
    net.head = Frozen()
    assert net.eval() is net
    assert not any(module.training for module in net.modules())
    net.train().clear_cache()
    assert (net.blocks[0].training, net.head.training, net.head.cleared) == (True, False, True)


def test_load_state_dict_is_all_or_nothing():
    net = Net()
    before = net.state_dict()
    zeros = {name: np.zeros(2, np.float32) for name in before}
    with pytest.raises(lz.ShapeError, match=r"head\.shift"):
        net.load_state_dict(zeros | {"head.shift": np.zeros(3)})
    assert net.head.weight.tolist() == [2, 2]
    net.load_state_dict(zeros)
    assert (net.head.weight.tolist(), before["head.weight"].tolist()) == ([0, 0], [2, 2])
    assert net.load_state_dict({"other": 1.0}, strict=False).unexpected_keys == ["other"]


def test_freezing_converting_and_zero_grad():
    net = Net().to("float64")
    net.freeze("blocks.1.*")
    net(ROWS).sum().backward()
    assert [each.grad is not None for each in net.parameters()] == [True, False]
    assert net.head.weight.grad.dtype == "float64"
    net.zero_grad()
    assert net.head.weight.grad is None


def test_containers():
    a, b, c = Scale(), Scale(), Scale()
    modules = nn.ModuleList(each for each in (a, c))
    modules.insert(1, b)
    del modules[0]
    assert (list(modules), modules[-1], list(modules[:1]), len(modules)) == ([b, c], c, [b], 2)
    assert [name for name, _ in modules.named_parameters()] == ["0.weight", "1.weight"]
    table = nn.ModuleDict({"train": a, "keys": b})
    del table["keys"]
    assert (table.items(), "keys" in table) == ([("train", a)], False)
    assert list(nn.ParameterList([a.weight]).parameters()) == [a.weight]
    assert list(nn.ParameterDict({"w": a.weight}).state_dict()) == ["w"]


def test_repr_shows_the_tree():
    assert repr(Net()).splitlines() == [
        *(
            "Net(",
            "  (blocks): ModuleList(",
            "    (0): Scale()",
            "    (1): Scale()",
            "  )",
            "  (head): Scale()",
            ")",
        )
    ]


@pytest.mark.parametrize("first", DUPLICATES)
@pytest.mark.parametrize("second", DUPLICATES)
def test_a_copy_is_independent_and_keeps_ties(first, second):
    net = Net()
    net.head.eval()
    net.freeze("blocks.1.*")
    expected = net(ROWS)
    twin = second(first(net))
    net.head.weight.write([0, 0])
    assert type(twin) is Net
    assert_array_equal(twin(ROWS), expected)
    assert twin.head.weight is twin.blocks[0].weight
    assert twin.notes["last"] is twin.blocks[1]
    assert list(twin.state_dict()) == list(net.state_dict())
    assert (twin.training, twin.head.training, twin.blocks[1].weight.requires_grad) == (True, False, False)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_traced_module_is_copied_inside_another(duplicate):
    net = Net()
    net.head = lz.trace(Scale(7.0), [ROWS])
    twin, weight = duplicate([net, net.head.weight])
    assert weight is twin.head.weight
    weight.write([0, 0])
    assert_array_equal(twin.head(ROWS), np.ones((3, 2)))
    assert_array_equal(net.head(ROWS), ROWS * 7 + 1)


class WithAttributes(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(2, 2), nn.LeakyReLU(0.5)])
        self.layers[1].owner = [self]
        self.shortcuts = {"first": self.layers[0], "bias": (self.layers[0].bias,)}
        self.repeats, self.lock, self.step = 2, threading.Lock(), self.once

    def once(self, x):
        return self.layers[1](self.shortcuts["first"](x) - 9) + self.shortcuts["bias"][0]

    def forward(self, x):
        return self.step(x) * self.repeats


def test_a_snapshot_has_the_attributes_and_nothing_of_the_live_model():
    net = WithAttributes()
    expected = net(ROWS).numpy()
    served = lz.ServedModel(net)
    for each in net.parameters():
        each.write(np.zeros(each.shape, np.float32))
    net.layers.append(nn.ReLU())
    snapshot, _ = served.snapshot()
    assert_array_equal(served(ROWS), expected)
    assert len(snapshot.layers) == 2
    assert snapshot.layers[1].owner[0] is snapshot


def test_a_quantised_copy_keeps_its_layers_settings(rng):
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.LeakyReLU(0.5), nn.MaxPool2d(2), nn.Flatten(0))
    x = rng.standard_normal((2, 2, 6, 6), np.float32)
    for options in ({}, {"activations": "static", "samples": [x]}):
        np.testing.assert_allclose(lz.quantize(net, **options)(x), net(x), atol=0.05)


class Doubled(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width, bias=False)

    def forward(self, x):
        return super().forward(x) * 2


@pytest.mark.parametrize("duplicate", [*DUPLICATES, lambda x: DUPLICATES[1](copy.deepcopy(x))])
def test_built_in_layers_and_their_subclasses_are_copied(duplicate):
    net = nn.Sequential(Doubled(2), nn.BatchNorm1d(2), nn.Linear(2, 4), Scale())
    net[3] = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)
    net(ROWS)
    net.eval()
    random_state = lz.get_rng_state()
    twin = duplicate(net)
    assert lz.get_rng_state() == random_state
    assert repr(twin) == repr(net)
    assert_array_equal(twin(ROWS), net(ROWS))
    assert_array_equal(twin[0](ROWS), 2 * (ROWS @ net[0].weight.T))
    assert not set(twin.parameters()) & set(net.parameters())


def test_a_built_in_model_is_pickled_with_its_new_head():
    model = lz.models.mobilenet_v3_small()
    model.set_submodule("classifier.3", nn.Linear(1024, 2))
    state = pickle.loads(pickle.dumps(model)).state_dict()
    assert list(state) == list(model.state_dict())
    for name, value in model.state_dict().items():
        assert_array_equal(state[name], value)
