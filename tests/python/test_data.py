"""Data sets, the loader and its progress bar, and files of arrays."""

import gzip
import itertools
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


def numbers_in(loader):
    return [batch[0].numpy().tolist() for batch in loader]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("taken", [0, 1, 3, 4])
def test_a_loader_goes_on_from_its_saved_position(taken, workers):
    def make(seed):
        numbers = lz.data.TensorDataset(np.arange(14))
        return lz.data.DataLoader(numbers, 4, shuffle=True, seed=seed, num_workers=workers)

    unbroken = make(1)
    expected = numbers_in(unbroken) + numbers_in(unbroken)
    first, resumed = make(1), make(2)
    seen = numbers_in(itertools.islice(first, taken))
    resumed.load_state_dict(first.state_dict())
    while resumed.epoch < 2:
        seen += numbers_in(resumed)
    assert seen == expected


def test_a_position_is_refused_by_a_loader_that_batches_otherwise():
    with pytest.raises(lz.Error, match="batch_size = 2, not 3"):
        lz.data.DataLoader([0] * 6, 3).load_state_dict(lz.data.DataLoader([0] * 6, 2).state_dict())


def test_sequences_are_padded_and_masked():
    ids = [[5, 6, 7], [8], [1, 2, 3, 4, 5]]
    dataset = lz.data.SequenceDataset(ids, ids, [0, 1, 0], padding=(9, -100), multiple=4, mask=True)
    first, second = lz.data.DataLoader(dataset, 2)
    assert [field.numpy().tolist() for field in first] == [
        [[5, 6, 7, 9], [8, 9, 9, 9]],
        [[1, 1, 1, 0], [1, 0, 0, 0]],
        [[5, 6, 7, -100], [8, -100, -100, -100]],
        [0, 1],
    ]
    assert second[0].shape == (1, 8)
    with pytest.raises(lz.ShapeError, match="sample 1 of field 0"):
        lz.data.SequenceDataset([np.zeros((2, 3)), np.zeros((2, 4))])


def test_buckets_save_padding_and_lose_no_sample(rng):
    sequences = [np.ones(length, np.int64) for length in rng.integers(1, 100, 203)]
    dataset = lz.data.SequenceDataset(sequences, range(203), multiple=1)
    plain, bucketed = (list(lz.data.DataLoader(dataset, 8, True, bucket_batches=n)) for n in (0, 13))
    assert sorted(np.concatenate([index.numpy() for _, index in bucketed])) == list(range(203))
    widths = [ids.shape[1] for ids, _ in bucketed]
    assert sum(widths) < 0.65 * sum(ids.shape[1] for ids, _ in plain)
    assert widths[:13] != sorted(widths[:13])


def test_a_share_of_each_class_is_held_out():
    labels = [0] * 20 + [1] * 10 + [2] * 2 + [3]
    training, validation = lz.data.hold_out(lz.data.TensorDataset(labels), 0.2, by=labels)
    assert sorted(training.indices + validation.indices) == list(range(33))
    assert numbers_in(lz.data.DataLoader(validation, 99)) == [[0, 0, 0, 0, 1, 1, 2]]


ARRAYS = {
    **{
        code: np.arange(6).reshape(2, 3).astype(code)
        for code in "? i1 u1 <i2 >u2 <i4 >i8 <f2 >f4 <f8".split()
    },
    "scalar": np.array(1.5),
    "empty": np.zeros((0, 3), np.float32),
    "fortran": np.asfortranarray(np.arange(24.0).reshape(2, 3, 4)),
}


def assert_same_array(found, expected):
    assert (found.dtype.name, found.shape, found.tolist()) == (
        expected.dtype.name,
        expected.shape,
        expected.tolist(),
    )


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_files_go_both_ways(name, tmp_path):
    np.save(tmp_path / "theirs.npy", ARRAYS[name])
    for mapped in (False, True):
        array = lz.data.read_npy(tmp_path / "theirs.npy", mapped)
        assert_same_array(array.numpy(), ARRAYS[name])
    lz.data.write_npy(array, tmp_path / "ours.npy")
    assert_same_array(np.load(tmp_path / "ours.npy"), ARRAYS[name])


@pytest.mark.parametrize("compressed", [False, True])
def test_npz_files_go_both_ways(compressed, tmp_path):
    (np.savez_compressed if compressed else np.savez)(tmp_path / "theirs.npz", **ARRAYS)
    lz.data.write_npz(lz.data.read_npz(tmp_path / "theirs.npz"), tmp_path / "ours.npz", compressed)
    with np.load(tmp_path / "ours.npz") as ours:
        assert set(ours) == set(ARRAYS)
        for name, expected in ARRAYS.items():
            assert_same_array(ours[name], expected)


def test_arrays_that_cannot_be_read_are_refused_with_the_cause(tmp_path):
    path = tmp_path / "array.npy"
    for array, cause in [([{}], "pickled"), (["text"], "<U4"), (np.zeros(1, "i4,f4"), "records")]:
        np.save(path, array)
        with pytest.raises(lz.FileError, match=cause):
            lz.data.read_npy(path)
    np.save(path, np.arange(4))
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(lz.FileError, match=r"array\.npy"):
            lz.data.read_npy(path)
    archive = tmp_path / "arrays.npz"
    np.savez(archive, x=np.full(9, ord("q"), np.uint8))
    archive.write_bytes(archive.read_bytes().replace(b"q" * 9, b"r" * 9))
    with pytest.raises(lz.FileError, match=r'"x".*CRC'):
        lz.data.read_npz(archive)
