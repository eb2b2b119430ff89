"""Images decode as in Pillow, transforms agree with torchvision, and folders become data sets."""

import numpy as np
import pytest
import torch
import torchvision.transforms as theirs
from PIL import Image, ImageOps

import lazulite as lz

ours = lz.transforms


def picture(height=37, width=53, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 3 + 1, width // 3 + 1, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def largest_difference(found, expected):
    expected = np.atleast_3d(np.asarray(expected))
    assert found.shape == expected.shape
    return np.abs(found.numpy().astype(float) - expected).max()


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpg", "RGB", {"progressive": True, "subsampling": 0}),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("really_png.jpg", "RGB", {"format": "PNG"}),
        *(("a.png", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("a.png", "P", {"transparency": 3}),
    ],
)
def test_decoding_agrees_with_pillow(name, mode, options, tmp_path):
    picture().convert(mode).save(tmp_path / name, **options)
    expected = Image.open(tmp_path / name).convert("RGB")
    assert largest_difference(lz.data.read_image(tmp_path / name), expected) <= (mode == "CMYK")
    assert largest_difference(lz.data.read_image(tmp_path / name, 1), expected.convert("L")) <= (
        mode == "CMYK"
    )


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(tmp_path / "deep.png")
    assert lz.data.read_image(tmp_path / "deep.png", 1).numpy().ravel().tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_a_photo_upright(orientation, name, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture().save(tmp_path / name, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / name))
    assert largest_difference(lz.data.read_image(tmp_path / name), expected) == 0


def test_a_large_jpeg_is_decoded_no_larger_than_needed(tmp_path):
    picture(301, 403).save(tmp_path / "large.jpg")
    shapes = [lz.data.read_image(tmp_path / "large.jpg", least_side=side).shape[:2] for side in (37, 38, 151)]
    assert shapes == [(38, 51), (76, 101), (301, 403)]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_an_unreadable_image_is_named(name, tmp_path):
    picture().save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for size in range(0, len(whole) - 20, 41):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(lz.FileError, match=name):
            lz.data.read_image(tmp_path / name)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("Resize", (size,)) for size in (16, 37, 90, (11, 70), (50, 20), (37, 9), (1, 1))),
        *(("CenterCrop", (size,)) for size in (20, 22, (40, 10), (42, 56))),
        *(("Pad", (padding, 7)) for padding in (2, (1, 3), (1, 2, 3, 4))),
        ("RandomHorizontalFlip", (1,)),
        ("RandomVerticalFlip", (1,)),
        ("RandomVerticalFlip", (0,)),
        ("RandomResizedCrop", (24, (1, 1), (0.5, 0.5))),
        *(("ColorJitter", [0] * place + [(factor, factor)]) for place in range(3) for factor in (0.4, 1.7)),
        ("Grayscale", (1,)),
        ("Grayscale", (3,)),
    ],
)
def test_a_transform_gives_torchvisions_pixels(name, arguments, mode):
    image = picture().convert(mode)
    found = getattr(ours, name)(*arguments)(np.atleast_3d(np.asarray(image)))
    assert largest_difference(found, getattr(theirs, name)(*arguments)(image)) == 0


@pytest.mark.parametrize("interpolation", ["nearest", "bicubic"])
@pytest.mark.parametrize("size", [15, 81])
def test_other_filters_and_a_longest_side(size, interpolation):
    expected = theirs.Resize(size, theirs.InterpolationMode(interpolation), size + 6)(picture())
    assert (
        largest_difference(ours.Resize(size, interpolation, size + 6)(np.asarray(picture())), expected) == 0
    )


@pytest.mark.parametrize("shift", [-0.5, -0.13, 0.02, 0.4])
def test_a_shift_of_hue_is_torchvisions_on_tensors(shift):
    pixels = np.array(picture())
    expected = theirs.functional.adjust_hue(torch.from_numpy(pixels).permute(2, 0, 1), shift).permute(1, 2, 0)
    assert largest_difference(ours.ColorJitter(hue=(shift, shift))(pixels), expected) <= 1


def test_normalising_in_one_step_or_two():
    statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = theirs.Compose([theirs.ToTensor(), theirs.Normalize(*statistics)])(picture())
    for steps in ([ours.ToTensor(), ours.Normalize(*statistics)], [ours.Normalize(*statistics)]):
        assert largest_difference(ours.Compose(steps)(np.asarray(picture())), expected) < 1e-6
    last = ours.Normalize(*statistics, channels_last=True)(np.asarray(picture()))
    assert largest_difference(last, expected.permute(1, 2, 0)) < 1e-6
    with pytest.raises(lz.ShapeError, match="come last"):
        ours.Compose([ours.ToTensor(), ours.Resize(8)])(np.asarray(picture()))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomResizedCrop", (8,)),
        ("RandomCrop", (30, 4)),
        ("RandomHorizontalFlip", (0.3,)),
        ("ColorJitter", (0.4,) * 3),
    ],
)
def test_random_choices_are_spread_as_torchvisions(name, arguments):
    y, x = np.mgrid[:40, :60]
    ramps = np.dstack([4 * x, 6 * y, x + y]).astype(np.uint8)
    torch.manual_seed(0)
    found = np.stack([getattr(ours, name)(*arguments)(ramps).numpy() for _ in range(500)])
    expected = np.stack([getattr(theirs, name)(*arguments)(Image.fromarray(ramps)) for _ in range(500)])
    spread = expected.std(0).max()
    assert np.abs(found.mean(0) - expected.mean(0)).max() < 0.25 * spread
    assert np.abs(found.std(0) - expected.std(0)).max() < 0.25 * spread


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(["dog/b.JPG", "dog/a.png", "cat/deep/c.Jpeg", "cat/d.PNG", "stray.png"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture(20 + seed, 30, seed).save(tmp_path / name)
    for name in ["dog/Thumbs.db", "dog/._a.png", ".DS_Store"]:
        (tmp_path / name).write_text("not a photo")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cat/deep/up").symlink_to("..")
    return tmp_path


def test_a_folder_for_each_class(photos):
    dataset = lz.data.ImageFolder(photos, ours.Compose([ours.Resize((8, 8)), ours.ToTensor()]))
    assert [file.name for file in dataset.files] == ["d.PNG", "c.Jpeg", "a.png", "b.JPG"]
    assert (dataset.classes, dataset.targets, len(dataset.skipped)) == (["cat", "dog"], [0, 0, 1, 1], 4)
    ((images, labels),) = lz.data.DataLoader(dataset, 4)
    assert (images.shape, labels.numpy().tolist()) == ((4, 3, 8, 8), dataset.targets)
    assert lz.data.ImageFolder(photos, classes=["ant", "dog", "cat"]).targets == [2, 2, 1, 1]
    with pytest.raises(lz.ShapeError, match="one size"):
        list(lz.data.DataLoader(lz.data.ImageFolder(photos), 4))
    with pytest.raises(lz.FileError, match="a folder of JPEG or PNG files for each class"):
        lz.data.ImageFolder(photos / "dog")
    (photos / "dog/broken.jpg").write_text("<html>")
    with pytest.raises(lz.FileError, match=r"broken\.jpg"):
        list(lz.data.DataLoader(lz.data.ImageFolder(photos), 1))


def test_augmentation_depends_on_the_seed_and_the_epoch_alone(photos):
    def two_epochs(batch_size, workers, cache_bytes):
        transform = ours.Compose([ours.Resize(16), ours.RandomResizedCrop(8), ours.ColorJitter(0.3, hue=0.1)])
        dataset = lz.data.ImageFolder(photos, transform, cache_bytes=cache_bytes)
        loader = lz.data.DataLoader(dataset, batch_size, num_workers=workers, seed=5)
        return [np.concatenate([images.numpy() for images, _ in loader]).tobytes() for _ in range(2)]

    first, second = two_epochs(4, 0, 0)
    assert first != second
    assert two_epochs(1, 3, 1 << 20) == [first, second]
