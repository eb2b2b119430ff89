"""What holds for every format that we write: limits, saving over a file in use, and sizes past 2 GB."""

import struct
from pathlib import Path

import numpy as np
import pytest
import transformers
from memory_cap import refusals_under_cap
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn

CORPUS = Path(__file__).parents[1] / "fuzz" / "corpus"
RANK, ELEMENTS, UNPACKED = "limit of 16", f"limit of {2**48} elements", "limit is 1032 times"

REFUSALS = {
    "lz.load(path)": {
        "lz/refused-rank.lz": RANK,
        "lz/refused-elements.lz": ELEMENTS,
        "lz/refused-ops.lz": "limit of 4000000 ops",
        "lz/refused-nesting.lz": "limit of 32",
        "lz/refused-shared-lists.lz": "again and again",
        "lz/refused-result-count.lz": "wrong number of outputs",
    },
    "lz.load_safetensors(path)": {
        "safetensors/refused-rank.safetensors": RANK,
        "safetensors/refused-elements.safetensors": ELEMENTS,
        "safetensors/refused-nesting.safetensors": "limit of 64 levels",
    },
    "(lz.data.read_npz if path.endswith('z') else lz.data.read_npy)(path)": {
        "npy/refused-rank.npy": RANK,
        "npy/refused-elements.npy": ELEMENTS,
        "npy/refused-unpacked-size.npz": UNPACKED,
    },
    "lz.data.read_idx(path)": {
        "idx/refused-rank": RANK,
        "idx/refused-elements": ELEMENTS,
        "idx/refused-unpacked-size.gz": UNPACKED,
    },
}


@pytest.mark.parametrize("load", REFUSALS)
def test_a_file_past_a_limit_is_refused_in_little_memory(load):
    results = refusals_under_cap([CORPUS / name for name in REFUSALS[load]], load)
    for (name, cause), (text, _) in zip(REFUSALS[load].items(), results, strict=True):
        assert cause in text, name


def test_a_safetensors_header_of_countless_values_is_refused_before_it_is_parsed(tmp_path):
    header = b'{"a":[' + b"{}," * 10_000_000 + b"0]}"
    (tmp_path / "file").write_bytes(struct.pack("<Q", len(header)) + header)
    [(text, _)] = refusals_under_cap([tmp_path / "file"], "lz.load_safetensors(path)")
    assert "limit of 4000000" in text


def layers():
    """Their weights are large enough to stay in the file until they are needed."""
    return nn.Sequential(nn.Linear(96, 128), nn.Linear(128, 64))


def assert_same_weights(model, expected):
    assert model.state_dict().keys() == expected.keys()
    for name, value in model.state_dict().items():
        assert_array_equal(value, expected[name])


def from_safetensors(path):
    model = layers()
    model.load_state_dict(lz.load_safetensors(path))
    return model


def from_checkpoint(path):
    model = layers()
    lz.load_checkpoint(path, model)
    return model


def traced():
    return lz.trace(layers(), [lz.input((None, 96))])


FORMATS = {
    "model.lz": (traced, lz.save, lz.load),
    "model.onnx": (traced, lz.save, lz.load),
    "external.onnx": (traced, lambda model, path: lz.save(model, path, max_file_bytes=1000), lz.load),
    "model.safetensors": (layers, lz.save, from_safetensors),
    "state.checkpoint": (layers, lambda model, path: lz.save_checkpoint(path, model), from_checkpoint),
}


@pytest.mark.parametrize("name", FORMATS)
def test_saving_over_the_file_of_a_live_model_is_safe(name, tmp_path, rng):
    make, save, load = FORMATS[name]
    path, x = tmp_path / name, rng.standard_normal((2, 96), np.float32)
    first = make()
    save(first, path)
    unread, running = load(path), load(path)
    running(x).numpy()
    # Three saves, since external data alternates between two names.
    save(load(path), path)
    assert_same_weights(load(path), first.state_dict())
    for other in (make(), make()):
        save(other, path)
        assert_same_weights(load(path), other.state_dict())
    for model in (unread, running):
        assert_allclose(model(x[:1]), first(x[:1]), atol=1e-5)
        assert_same_weights(model, first.state_dict())


@pytest.mark.parametrize("limit", [None, 30_000])
def test_saving_over_the_folder_of_a_live_model_is_safe(limit, tmp_path):
    config = transformers.GPT2Config(vocab_size=200, n_positions=8, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2Model(config).save_pretrained(tmp_path / "source")
    first, other, path = lz.load(tmp_path / "source"), lz.load(tmp_path / "source"), tmp_path / "model"
    other.load_state_dict({name: value + 1 for name, value in first.state_dict().items()})
    lz.save(first, path, max_file_bytes=limit)
    unread = lz.load(path)
    lz.save(lz.load(path), path, max_file_bytes=limit)
    assert_same_weights(lz.load(path), first.state_dict())
    for _ in range(2):
        lz.save(other, path, max_file_bytes=limit)
    assert_same_weights(lz.load(path), other.state_dict())
    assert_same_weights(unread, first.state_dict())


def test_writing_over_a_mapped_array_is_safe(tmp_path):
    path, numbers = tmp_path / "numbers.npy", np.arange(10_000)
    lz.data.write_npy(numbers, path)
    mapped = lz.data.read_npy(path, mapped=True)
    lz.data.write_npy(mapped, path)
    assert_array_equal(lz.data.read_npy(path), numbers)
    lz.data.write_npy(np.zeros(3), path)
    assert_array_equal(mapped, numbers)


class Table(nn.Module):
    """One tensor past 2 GB, and a small one that lies behind it."""

    def __init__(self, seed):
        super().__init__()
        rows = lz.arange(2**19 + 2**10).to("float32").reshape(-1, 1)
        self.a_table = nn.Parameter(rows + lz.arange(1024) * seed)
        self.b_shift = nn.Parameter(lz.arange(1024).to("float32") * seed)

    def forward(self, ids):
        return self.a_table[ids] + self.b_shift


@pytest.mark.models
@pytest.mark.parametrize("name", ["model.lz", "model.onnx", "model.safetensors", "state.checkpoint"])
def test_a_model_past_two_gigabytes_saves_and_loads(name, tmp_path):
    path, ids = tmp_path / name, np.array([0, 2**19 - 1, 2**19, 2**19 + 2**10 - 1])
    if name.endswith("checkpoint"):
        lz.save_checkpoint(path, Table(1))
        lz.load_checkpoint(path, loaded := Table(0))
    elif name.endswith("safetensors"):
        lz.save(Table(1), path)
        (loaded := Table(0)).load_state_dict(lz.load_safetensors(path))
    else:
        lz.save(Table(1), path, inputs=[ids])
        loaded = lz.load(path)
    assert max(each.stat().st_size for each in tmp_path.iterdir()) > 2**31
    assert_array_equal(loaded(ids), ids[:, None] + 2 * np.arange(1024))
