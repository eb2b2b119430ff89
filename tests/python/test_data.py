"""Data sets, the loader and its progress bar, and IDX files."""

import gzip
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import lazulite as lz


def test_a_shuffled_epoch_keeps_fields_together_and_follows_the_seed():
    def two_epochs():
        lz.manual_seed(3)
        loader = lz.data.DataLoader(
            lz.data.TensorDataset(np.arange(10), np.arange(10) * 2.0), 4, shuffle=True
        )
        batches = [(x.numpy(), y.numpy()) for _ in range(2) for x, y in loader]
        assert [len(x) for x, _ in batches] == [4, 4, 2] * 2
        assert all((2 * x == y).all() for x, y in batches)
        return np.concatenate([x for x, _ in batches]).reshape(2, 10).tolist()

    first, second = two_epochs()
    assert sorted(first) == sorted(second) == list(range(10)) != first != second
    assert two_epochs() == [first, second]


def test_any_sequence_of_samples_is_collated():
    samples = [{"image": np.full((2, 2), i, np.float32), "extra": (i, f"name {i}")} for i in range(5)]
    _, batch = lz.data.DataLoader(samples, 2, drop_last=True)
    assert batch["image"].shape == (2, 2, 2)
    assert (batch["extra"][0].numpy().tolist(), batch["extra"][1]) == ([2, 3], ["name 2", "name 3"])
    assert list(lz.data.DataLoader([1, 2, 3], 2, collate_fn=sum)) == [3, 3]


def test_the_bar_shows_on_a_terminal_only():
    command = [sys.executable, "-c", "import lazulite as lz; list(lz.data.DataLoader([1, 2], progress=True))"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    reader, terminal = pty.openpty()
    with os.fdopen(reader, "rb", 0) as screen, os.fdopen(terminal, "wb") as stream:
        subprocess.run(command, stderr=stream, check=True)
        shown = screen.read(4096).decode()
    assert "epoch 1" in shown and "100%" in shown


def test_a_compressed_idx_file_is_read_and_checked(tmp_path):
    path = tmp_path / "numbers.gz"
    packed = gzip.compress(bytes([0, 0, 0x0D, 1, 0, 0, 0, 2]) + np.array([1.5, -2], ">f4").tobytes())
    path.write_bytes(packed)
    assert lz.data.read_idx(path).numpy().tolist() == [1.5, -2]
    path.write_bytes(packed[:-8] + bytes(4) + packed[-4:])
    with pytest.raises(lz.Error, match="incorrect data check"):
        lz.data.read_idx(path)
    path.write_bytes(packed[:-12])
    with pytest.raises(lz.Error, match="truncated"):
        lz.data.read_idx(path)
