"""Generated C++, built as a user builds it, against the runtime."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lazulite as lz
from generated_program import STRICT, build, outputs_of, write_raw
from infer_files import Files
from infer_suites import WORKLOADS
from lazulite import nn
from lazulite.nn import functional as F

LAZULITE = Path(os.environ["LAZULITE_BUILD"], "bin", "lazulite")

SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
HOSTILE_NAMES = [
    *['a "quoted" name', "a/b\\", "line\nbreak\r", "class", "Class", "*/ ??/", "0", "errno", "EOF", "linux"],
    *["‮é", "a_b", "__", 'R"source(', "$1", "x" * 300, "std", "Inputs", "tensor"],
]


def command(*words, status=0):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr if status else result.stdout


def assert_matches(found, expected, name="", tolerance=1e-4):
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(found, expected, name)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
    return np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=name)


def every_kind_of_op(image, tokens, special, rng):
    def weight(*shape):
        return lz.parameter(rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5))

    rows = F.embedding(tokens, weight(11, 24))
    heads = rows.reshape(2, 7, 4, 6).transpose(1, 2)
    shared = heads[:, ::2]
    conv = F.conv2d(image, weight(6, 6, 3, 3), weight(6), padding=1)
    wide = F.conv2d(image, weight(45, 6, 1, 1))
    deep = F.conv2d(wide, weight(48, 45, 3, 3), padding=1)
    return {
        "residual": (conv + image).relu(),
        "deep": deep,
        "deep residual": lz.relu6(F.conv2d(deep, weight(48, 48, 3, 3), weight(48), padding=1) + deep),
        "grouped": F.conv2d(image, weight(4, 3, 3, 2), stride=(2, 1), padding=2, dilation=2, groups=2),
        "depthwise": lz.relu6(F.conv2d(wide, weight(45, 1, 3, 3), weight(45), 2, 1, groups=45)),
        "transposed": F.conv_transpose2d(
            image, weight(6, 2, 3, 3), stride=2, padding=1, output_padding=1, groups=2
        ),
        "volume": F.conv3d(image.unsqueeze(1), weight(2, 1, 2, 3, 3), padding=1),
        "max pool": F.max_pool2d(wide, 3, 2, 1, ceil_mode=True),
        "average pool": F.avg_pool2d(wide, 3, 2, 1, ceil_mode=True),
        "adaptive pool": F.adaptive_avg_pool2d(image, (4, 5)),
        "global pool": wide.mean((2, 3)),
        "resized": F.interpolate(image, scale_factor=1.5, mode="bilinear"),
        "group norm": F.group_norm(image, 3, weight(6), weight(6)),
        "padded": lz.roll(F.pad(image, (2, 1, 0, 3), mode="reflect"), 2, 1)[:, ::-2, 1:],
        "joined": lz.cat([image.split(2, 1)[2], F.pad(image, (0, 0, 0, 0, 1, 0), value=3.0)], 1),
        "attention": F.scaled_dot_product_attention(
            heads, shared, shared, tokens[:, None, None] > 3, enable_gqa=True
        ),
        "encoder": F.layer_norm(F.gelu(rows @ weight(24, 35)), (35,), weight(35)).tanh(),
        "batched": rows.mT[:, None] @ weight(3, 7, 2),
        "long sum": (wide.flatten() * 0.1).sigmoid().sum(),
        "positions": lz.cumsum(tokens != 1, 1) // 2 % 3,
        "best": lz.argmax(rows, 1),
        "gathered": lz.gather(rows, 2, tokens[..., None] - 5),
        "any": (rows > 0.4).any(-1),
        "least": tokens.amin(0),
        "exp": special.exp(),
        "erf": special.erf(),
        "erfc": lz.erfc(special),
        "erf in float64": special.double().erf(),
        "tanh": special.tanh(),
        "sigmoid": special.sigmoid(),
        "relu": special.relu(),
        "maximum": lz.maximum(special, special.flip(0)),
        "an input": tokens,
        "a weight": weight(3) * 2,
        "nothing": image[:, :0],
    }


def test_every_kind_of_op_under_any_name_matches_the_runtime(tmp_path, rng):
    arrays = [
        rng.standard_normal((2, 6, 9, 10), np.float32),
        rng.integers(0, 11, (2, 7)),
        np.float32([np.nan, np.inf, -np.inf, 0, 1e-4, -0.3, 2, -5, 90, -90, 4]),
    ]
    inputs = [
        lz.input(a.shape, a.dtype.name, name=name)
        for a, name in zip(arrays, ["int", "in\n", "?"], strict=True)
    ]
    outputs = every_kind_of_op(*inputs, rng)
    for output, name in zip(outputs.values(), HOSTILE_NAMES, strict=False):
        output.name = name
    model = lz.extract(inputs, list(outputs.values()))
    assert model.output_names[: len(HOSTILE_NAMES)] == HOSTILE_NAMES
    lz.compile_to_cpp(model, tmp_path, name="time", main=True)
    program = [build(tmp_path, "-O0", "-fsanitize=address"), tmp_path / "time.params"]

    expected = [output.numpy() for output in model(*arrays)]
    for name, found, right in zip(
        outputs, outputs_of(program, tmp_path, arrays, expected), expected, strict=True
    ):
        assert_matches(found, right, name)
    assert 'a "quoted" name' in command(program[0], status=2)

    files = [*write_raw(tmp_path, arrays), *[tmp_path / "unused"] * len(expected)]
    np.full((2, 7), 11).tofile(files[1])
    assert "out of range" in command(*program, *files, status=1)
    np.zeros(13, np.int64).tofile(files[1])
    assert "expected 112 bytes" in command(*program, *files, status=1)


def test_a_quantised_model_rounds_as_the_runtime_does(tmp_path, rng):
    x = rng.standard_normal((2, 24), np.float32)
    model = lz.quantize(nn.Linear(24, 5), activations="static", samples=x)
    x = x[:1] * 2
    lz.compile_to_cpp(lz.trace(model, [lz.input(x.shape)]), tmp_path, name="small", main=True)
    expected = model(x).numpy()
    (found,) = outputs_of([build(tmp_path, "-O0"), tmp_path / "small.params"], tmp_path, [x], [expected])
    assert_matches(found, expected)


def lenet():
    return nn.Sequential(
        *[nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(800, 500), nn.ReLU6(), nn.Linear(500, 10)],
    )


@pytest.fixture(scope="module")
def lenet_trainer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lenet")
    lz.manual_seed(0)
    lz.save(lenet(), folder / "lenet.lz", inputs=[lz.input((-1, 1, 28, 28), name="image")])
    options = f"--name lenet --output {folder} --shape image=8,1,28,28 --train --lr 3e-4 --main --json"
    report = json.loads(command(LAZULITE, "compile", folder / "lenet.lz", *options.split()))
    assert [Path(file).name for file in report["written"]] == [
        "lenet.h",
        "lenet.cpp",
        "lenet.params",
        "main.cpp",
    ]
    assert [(each["name"], each["shape"]) for each in report["inputs"]] == [
        ("image", [8, 1, 28, 28]),
        ("labels", [8]),
    ]
    build(folder, "-O3")
    return folder


def digits(rng, steps):
    labels = rng.integers(0, 10, (steps, 8))
    images = rng.standard_normal((10, 1, 28, 28))[labels] + rng.standard_normal((steps, 8, 1, 28, 28))
    return images.astype(np.float32), labels


def losses_of(program, folder, arrays, saved):
    command(*program, *write_raw(folder, arrays), folder / "losses.raw", saved)
    return np.fromfile(folder / "losses.raw", np.float32)


def runtime_losses(model, optimizer, loss_of, *arrays):
    model.train()
    losses = []
    for *inputs, target in zip(*arrays, strict=True):
        loss = loss_of(model(*inputs), target)
        optimizer.step(loss)
        losses.append(loss.item())
    return losses


def test_a_lenet_step_follows_the_runtime_for_100_steps_across_a_restart(lenet_trainer, tmp_path, rng):
    images, labels = digits(rng, 100)
    program, saved = lenet_trainer / "program", tmp_path / "saved.params"
    first = losses_of([program, lenet_trainer / "lenet.params"], tmp_path, [images[:60], labels[:60]], saved)
    rest = losses_of([program, saved], tmp_path, [images[60:], labels[60:]], saved)

    model = lz.load(lenet_trainer / "lenet.lz")
    expected = runtime_losses(
        model, lz.optim.AdamW(model.parameters(), lr=3e-4), F.cross_entropy, images, labels
    )
    assert np.mean(expected[-10:]) < np.mean(expected[:10]) / 2
    # Sooner or later a pooling window's two largest values round the other way, and AdamW magnifies that.
    np.testing.assert_allclose(first[:5], expected[:5], rtol=1e-4)
    np.testing.assert_allclose([*first, *rest], expected, atol=0.02)

    tuned = lz.load(lenet_trainer / "lenet.lz")
    lz.load_trained_params(tuned, saved)
    assert_matches(tuned(images[0]).numpy(), model(images[0]).numpy(), tolerance=0.05)


def test_a_bad_batch_stops_a_step(lenet_trainer, tmp_path, rng):
    images, labels = digits(rng, 2)
    for arrays, cause in [
        ([images, labels + 10], "a label is out of range"),
        ([images * np.float32(np.nan), labels], "the loss is not finite"),
        ([images, labels[:1]], "another number of batches"),
    ]:
        files = [lenet_trainer / "lenet.params", *write_raw(tmp_path, arrays), tmp_path / "losses.raw"]
        assert cause in command(lenet_trainer / "program", *files, status=1)


def test_a_wrong_or_damaged_params_file_is_refused(lenet_trainer, tmp_path, rng):
    good = (lenet_trainer / "lenet.params").read_bytes()
    lz.manual_seed(1)
    example = np.zeros((8, 1, 28, 28), np.float32)
    lz.compile_to_cpp(lenet(), tmp_path, name="lenet", inputs=[example], train=lz.CompiledTraining(lr=3e-4))
    sibling = (tmp_path / "lenet.params").read_bytes()
    assert len(sibling) == len(good)

    def flipped(at):
        return good[:at] + bytes([good[at] ^ 0x80]) + good[at + 1 :]

    path = tmp_path / "bad.params"
    words = [lenet_trainer / "program", path, *write_raw(tmp_path, digits(rng, 1)), tmp_path / "losses.raw"]
    assert "cannot be read" in command(*words, status=1)
    damaged = [
        good[:-1],
        good[:64],
        good + b"\0",
        *map(flipped, [16, 39, 40, 63, 64, len(good) // 2, len(good) - 1]),
    ]
    model = lz.load(lenet_trainer / "lenet.lz")
    for contents, cause in [
        (b"", "not a .params file"),
        (flipped(0), "not a .params file"),
        (flipped(8), "another version"),
        *[(each, "is damaged") for each in damaged],
    ]:
        path.write_bytes(contents)
        assert cause in command(*words, status=1)
        with pytest.raises(lz.FileError, match=cause if contents else "bad.params"):
            lz.load_trained_params(model, path)
    path.write_bytes(sibling)
    assert "for other code" in command(*words, status=1)
    with pytest.raises(lz.Error, match="no parameter or buffer"):
        lz.load_trained_params(nn.Linear(2, 2), path)


def test_a_version_1_params_file_still_loads():
    layer = nn.Linear(2, 1)
    lz.load_trained_params(layer, Path(__file__).with_name("fixtures") / "version1.params")
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1.5, -2.0]], [0.25])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 1)
        self.image = nn.Sequential(
            *[nn.Conv2d(6, 8, 3, 2, 1, groups=2), nn.BatchNorm2d(8), nn.ReLU(), nn.Upsample(scale_factor=2)],
            *[nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.AvgPool2d(2), nn.Flatten(2)],
        )
        self.words = nn.Embedding(9, 4, padding_idx=0)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.2, activation="gelu", batch_first=True)

    def forward(self, image, tokens):
        return self.encoder(lz.cat([self.words(tokens), self.image(self.stem(image))], 1))[:, 0]


def test_embedded_code_trains_with_batch_statistics_dropout_and_frozen_layers(tmp_path, rng):
    arrays = [
        rng.standard_normal((6, 3, 3, 8, 8), np.float32),
        rng.integers(0, 9, (6, 3, 5)),
        rng.standard_normal((6, 3, 4), np.float32),
    ]
    model = lz.trace(Mixed(), [arrays[0][0], arrays[1][0]])
    model.freeze("stem.*")
    settings = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}
    training = lz.CompiledTraining(loss="mse", optimizer="sgd", **settings)
    shapes = {name: array.shape[1:] for name, array in zip(model.input_names, arrays, strict=False)}
    compiled = lz.compile_to_cpp(
        model, tmp_path, name="mixed", shapes=shapes, embed=True, main=True, train=training
    )
    assert [file.name for file in compiled.files] == ["mixed.h", "mixed.cpp", "main.cpp"]
    found = losses_of([build(tmp_path, "-O0", *SANITIZED)], tmp_path, arrays, tmp_path / "saved.params")

    expected = runtime_losses(model, lz.optim.SGD(model.parameters(), **settings), F.mse_loss, *arrays)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    tuned = Mixed()
    lz.load_trained_params(tuned, tmp_path / "saved.params")
    for name, value in model.state_dict().items():
        if not name.startswith("stem") and "num_batches" not in name:
            np.testing.assert_allclose(
                tuned.state_dict()[name].numpy(), value.numpy(), atol=1e-4, err_msg=name
            )


def test_the_manuals_program_gives_the_output_and_a_kept_tensor(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/ahead-of-time.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    folder = tmp_path / "generated"
    (folder / "app.cpp").write_text(re.search(r"```cpp\n(.*?)```", page, re.S)[1])
    printed = command(build(folder, "-O0", "-fno-exceptions", "-fno-rtti"))
    names["image"].write(np.full((1, 1, 28, 28), 0.5, np.float32))
    expected = [names[name].numpy().flat[0] for name in ("scores", "features")]
    np.testing.assert_allclose(np.float32(printed.split()), expected, rtol=1e-3)

    assert "poolMaxima" not in (folder / "net.cpp").read_text()
    command("g++", *STRICT, "-c", folder / "net.cpp", "-fno-exceptions", "-o", "net.o")
    assert not re.search("alloc|operator new|throw", command("nm", "-uC", "net.o"))


@pytest.mark.parametrize("length", [8, 64, 96])
def test_an_encoders_arena_is_close_to_its_live_tensors(length, tmp_path):
    layers = nn.Sequential(
        *[nn.TransformerEncoderLayer(192, 6, 768, activation="gelu", batch_first=True) for _ in range(3)]
    )
    compiled = lz.compile_to_cpp(
        layers, tmp_path, name="net", inputs=[np.zeros((2, length, 192), np.float32)]
    )
    assert 2 * length * 768 * 4 < compiled.live_bytes <= compiled.arena_bytes <= 1.1 * compiled.live_bytes


def test_the_command_trains_only_what_is_unfrozen(lenet_trainer, tmp_path):
    words = [LAZULITE, "compile", lenet_trainer / "lenet.lz", "--name", "head", "--output", tmp_path]
    assert "--train" in command(*words, "--unfreeze", "7.*", status=2)
    command(*words, "--train", "--unfreeze", "7.*")
    assert "findWeightGradient" not in (tmp_path / "head.cpp").read_text()
    original, other = lz.load(lenet_trainer / "lenet.lz").state_dict(), lenet()
    other.load_state_dict({name: np.zeros(value.shape, np.float32) for name, value in original.items()})
    lz.load_trained_params(other, tmp_path / "head.params")
    assert [name for name, value in other.state_dict().items() if value.numpy().any()] == [
        "7.weight",
        "7.bias",
    ]


def test_every_op_without_a_kernel_is_named_and_nothing_is_written(tmp_path):
    x = lz.input((-1, 4), name="x")
    outputs = [
        lz.argsort(x),
        lz.nonzero(x).sum(),
        x.double() @ x.double().mT,
        (x.half() * x.half()).float(),
        lz.bernoulli(x),
    ]
    with pytest.raises(lz.Error) as caught:
        lz.compile_to_cpp(lz.extract([x], outputs), tmp_path / "out", name="net")
    for name in ["argsort", "nonzero", "matmul (on float64)", "float16", "randomUniform"]:
        assert name in str(caught.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "../net"}, "must be a letter"),
        ({"name": "class"}, "has a meaning"),
        ({"name": "Main"}, "has a meaning"),
        ({"shapes": {}}, "give its shape"),
        ({"shapes": {"x": (1, 2, 4)}}, "cannot have the shape"),
        ({"shapes": {"x": (0, 2, 3)}}, "no elements"),
        ({"shapes": {"y": (1,)}}, 'no input "y"'),
        ({"keep": ["inner"]}, 'no tensor named "inner"'),
        ({"train": lz.CompiledTraining()}, "no trainable parameter"),
        ({"train": lz.CompiledTraining(loss="hinge")}, "no loss"),
        ({"train": lz.CompiledTraining(momentum=0.9)}, "for the optimizer sgd"),
        ({"train": lz.CompiledTraining(lr=-1)}, "at least 0"),
    ],
)
def test_bad_options_are_explained(options, cause, tmp_path):
    x = lz.input((-1, -1, 3), name="x")
    with pytest.raises(lz.Error, match=cause):
        lz.compile_to_cpp(
            lz.extract([x], [x.exp()]), tmp_path, **{"name": "net", "shapes": {"x": (1, 2, 3)}, **options}
        )


@pytest.fixture(scope="module", params=["lenet", "mobilenet_v2", "resnet18", "minilm"])
def full_size(request, tmp_path_factory):
    files, case = (
        Files(Path(os.environ["LAZULITE_BUILD"], "benchmarks", "infer")),
        WORKLOADS[request.param].with_batch(1),
    )
    files.export([case])
    model = lz.load(files.path(case, "onnx"))
    x = lz.load_safetensors(files.path(case, "safetensors"))["x"].numpy()
    folder = tmp_path_factory.mktemp(request.param)
    compiled = lz.compile_to_cpp(model, folder, name="net", main=True)
    assert compiled.arena_bytes <= 1.1 * compiled.live_bytes
    expected = model(x).numpy()

    def check(*flags, compiler="g++", emulator=()):
        program = [*emulator, build(folder, *flags, compiler=compiler), folder / "net.params"]
        assert_matches(outputs_of(program, folder, [x], [expected])[0], expected)

    return check


@pytest.mark.models
@pytest.mark.parametrize("flags", [["-O3"], ["-O2", "-march=native", *SANITIZED]], ids=["plain", "sanitized"])
def test_a_full_size_model_matches_the_runtime(full_size, flags):
    full_size(*flags)


@pytest.mark.models
def test_a_full_size_model_gives_the_same_answer_on_aarch64(full_size):
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs Debian's g++-aarch64-linux-gnu and qemu-user")
    full_size("-O3", "-static", compiler="aarch64-linux-gnu-g++", emulator=["qemu-aarch64"])
